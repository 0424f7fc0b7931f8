"""Plans the MTU, the SSH route, and who may connect."""

import ipaddress

from gpurig.catalog import catalog
from gpurig.clouds import cloud_named
from gpurig.plan import NetworkPlan, SshLogin
from gpurig.plan.facts import Facts
from gpurig.plan.findings import Findings
from gpurig.spec import Login, Network, Spec


def login_of(wanted: Login) -> SshLogin:
    return SshLogin(str(wanted.address), wanted.port, wanted.user, wanted.host_key)


def plan_network(spec: Spec, findings: Findings, facts: Facts | None = None, service: str = "SSH") -> NetworkPlan:
    """Returns the network's plan. `service` is what messages call the thing that `network.sshFrom` opens."""
    wanted, cloud = spec.network, cloud_named(spec.machine.cloud)
    jump_host = login_of(wanted.jump_host) if wanted.jump_host and "network.jumpHost" in cloud.keys else None
    plan = NetworkPlan(_mtu(spec, findings), 22, (), None, jump_host=jump_host)
    if "network.sshFrom" not in cloud.keys:
        return plan
    if "0.0.0.0/0" in wanted.ssh_from:
        message = f"{service} is open to the whole internet."
        findings.warn("insecure", "network.sshFrom", message, "List only your own addresses.")
    if cloud.has_vms:
        if not (wanted.public_address or wanted.subnet):
            message = "Without a public address or a subnet, the machine would be unreachable and could not download."
            fix = "Name a subnet that has NAT in network.subnet."
            findings.error("invalid-value", "network.publicAddress", message, fix)
        cloud.check_network(spec, findings)
        plan = plan._replace(
            subnet=wanted.subnet,
            found_subnet=facts.subnet if facts else None,
            public_address=wanted.public_address,
            tier=wanted.tier.upper() if wanted.tier and "network.tier" in cloud.keys else None,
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
    wanted, cloud = spec.network, cloud_named(spec.machine.cloud)
    is_others_network = cloud.network_has_mtu and wanted.subnet is not None
    mtu = wanted.mtu if "mtu" in wanted.model_fields_set else None if is_others_network else cloud.default_mtu
    if mtu is None:
        findings.reasons["mtu"] = "the network is not ours, and the stack names none"
        return None
    low, high = cloud.mtu_range
    if not low <= mtu <= high:
        message = f"{mtu} is out of range."
        findings.error("invalid-value", "network.mtu", message, f"Write a number from {low} to {high}.")
    findings.reasons["mtu"] = "for the interface and Docker"
    if cloud.network_has_mtu and not is_others_network:
        findings.reasons["mtu"] = "for the network, the interface and Docker; a change needs the VM stopped"
    elif is_others_network:
        findings.info("limitation", "network.mtu", "An existing network keeps its own MTU.", "Write no more than that.")
    return mtu


def _jump_hosts_range(wanted: Network, findings: Findings) -> tuple[str, ...]:
    """Returns the range that `auto` stands for when SSH does not come from the deployer's public address."""
    try:
        address = ipaddress.IPv4Address(wanted.jump_host.address if wanted.jump_host else "")
    except ValueError:
        address = None
    if address and address.is_global == wanted.public_address:
        return (f"{address}/32",)
    whose = "the jump host's" if wanted.jump_host else "your VPN's"
    which = "public" if wanted.public_address else "private"
    message = "auto cannot know the address that SSH will come from."
    findings.error("invalid-value", "network.sshFrom", message, f"Write {whose} {which} address or range in its place.")
    return ()
