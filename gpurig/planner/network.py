"""The MTU, the way in, and who may connect."""

import ipaddress

from gpurig.aws_provider import DEFAULT_ADDRESS_QUOTA
from gpurig.catalog import catalog
from gpurig.found import Facts
from gpurig.plan import NetworkPlan, SshLogin
from gpurig.planner.findings import Findings
from gpurig.planner.machine import limits_of
from gpurig.spec import Login, Network, Spec

# From the least that IPv6 allows to the largest jumbo frame in common use.
_HOST_MTU_RANGE = (1280, 9216)


def login_of(wanted: Login) -> SshLogin:
    return SshLogin(str(wanted.address), wanted.port, wanted.user, wanted.host_key)


def plan_network(spec: Spec, findings: Findings, facts: Facts | None = None) -> NetworkPlan:
    wanted, cloud = spec.network, spec.machine.cloud
    jump_host = login_of(wanted.jump_host) if wanted.jump_host and cloud != "sandbox" else None
    plan = NetworkPlan(_mtu(spec, findings), 22, (), None, jump_host=jump_host)
    if cloud == "host":
        return plan
    if "0.0.0.0/0" in wanted.ssh_from:
        findings.add(
            "warning", "network.sshFrom", "SSH is open to the whole internet.", "List only your own addresses."
        )
    if cloud != "sandbox":
        _check_subnet(spec, findings)
        _check_aws_addresses(spec, findings)
        plan = plan._replace(
            subnet=wanted.subnet,
            found_subnet=facts.subnet if facts else None,
            public_address=wanted.public_address,
            tier=wanted.tier.upper() if wanted.tier and cloud == "gcp" else None,
        )
    listed = tuple(source for source in dict.fromkeys(wanted.ssh_from) if source != "auto")
    if spec.rehearsal:
        return plan._replace(ssh_port=spec.rehearsal.ssh_port, ssh_from=(*listed, "127.0.0.1/32"))
    if "auto" not in wanted.ssh_from:
        return plan._replace(ssh_from=listed)
    if plan.public_address and not jump_host:
        return plan._replace(ssh_from=listed, address_service=wanted.address_service or catalog().address_service)
    return plan._replace(ssh_from=tuple(dict.fromkeys((*listed, *_jump_hosts_range(wanted, findings)))))


def _mtu(spec: Spec, findings: Findings) -> int | None:
    wanted, cloud, limits = spec.network, spec.machine.cloud, limits_of(spec.machine)
    is_others_network = cloud == "host" or (cloud == "gcp" and wanted.subnet is not None)
    if "mtu" not in wanted.model_fields_set and is_others_network:
        findings.reasons["mtu"] = "the network is not ours, and the stack names none"
        return None
    mtu = wanted.mtu if "mtu" in wanted.model_fields_set else limits.default_mtu
    low, high = _HOST_MTU_RANGE if cloud == "host" else limits.mtu_range
    if not low <= mtu <= high:
        findings.add("error", "network.mtu", f"{mtu} is out of range.", f"Write a number from {low} to {high}.")
    findings.reasons["mtu"] = "for the interface and Docker"
    if cloud == "gcp" and not is_others_network:
        findings.reasons["mtu"] = "for the network, the interface and Docker; a change needs the VM stopped"
    elif cloud == "gcp":
        findings.add("info", "network.mtu", "An existing network keeps its own MTU.", "Write no more than that.")
    return mtu


def _check_subnet(spec: Spec, findings: Findings) -> None:
    wanted = spec.network
    if spec.machine.cloud == "aws" and wanted.subnet and not wanted.subnet.startswith("subnet-"):
        findings.add("error", "network.subnet", f"{wanted.subnet} is not a subnet's id.", "Write subnet-… as AWS does.")
    if not (wanted.public_address or wanted.subnet):
        message = "In a network of its own, a machine without a public address could not be reached or download."
        findings.add("error", "network.publicAddress", message, "Name a subnet that has NAT in network.subnet.")


def _check_aws_addresses(spec: Spec, findings: Findings) -> None:
    nodes, is_public = spec.machine.nodes, spec.network.public_address
    if spec.machine.cloud != "aws" or nodes == 1:
        return
    if spec.rehearsal and not is_public:
        message = "A rehearsal cannot reach a cluster's nodes at their private addresses."
        findings.add("error", "network.publicAddress", message, "Rehearse with true.")
    elif is_public and nodes > DEFAULT_ADDRESS_QUOTA and not spec.rehearsal:
        message = (
            f"{nodes} nodes take {nodes} Elastic IPs, and AWS's default quota is {DEFAULT_ADDRESS_QUOTA} a region."
        )
        fix = "Raise EC2-VPC Elastic IPs in Service Quotas, or use a subnet with NAT and `publicAddress: false`."
        findings.add("warning", "machine.nodes", message, fix)


def _jump_hosts_range(wanted: Network, findings: Findings) -> tuple[str, ...]:
    """What `auto` means where SSH does not come from the deployer's public address."""
    try:
        address = ipaddress.IPv4Address(wanted.jump_host.address if wanted.jump_host else "")
    except ValueError:
        address = None
    if address and address.is_global == wanted.public_address:
        return (f"{address}/32",)
    whose = "the jump host's" if wanted.jump_host else "your VPN's"
    which = "public" if wanted.public_address else "private"
    message = "auto cannot know the address that SSH will come from."
    findings.add("error", "network.sshFrom", message, f"Write {whose} {which} address or range in its place.")
    return ()
