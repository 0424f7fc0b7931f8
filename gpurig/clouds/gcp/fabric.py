"""The fabric on GCP: placement, jumbo frames, a type's extra networks, and NCCL's settings for them."""

import hashlib
from functools import cache
from ipaddress import IPv4Network

from gpurig.catalog import TABLES, read_toml
from gpurig.catalog.models.base import Entry, Sourced
from gpurig.clouds.gcp.resources import RDMA_NIC
from gpurig.plan import FabricPlan, MachinePlan, NicPlan, Plan, Step
from gpurig.plan.findings import Findings

PATH = "network.fabric"
_TRANSPORTS = {"sockets": "TCP sockets", "verbs": "its own RDMA transport", "gib": "RDMA with Google's gIB plugin"}


class Network(Sourced):
    jumbo_mtu: int
    address_range: str


class Placement(Sourced):
    """The name prefixes of the machine types that take a compact placement policy."""

    prefixes: tuple[str, ...]
    flex_start_prefixes: tuple[str, ...]


class Wiring(Sourced):
    """A type's interfaces besides the first."""

    gvnics: int
    rdma_nics: int = 0
    mtu: int
    # What Google offers for the type and gpurig cannot install, with the reason.
    lacks: str = ""


class Gib(Sourced):
    """Google's NCCL plugins for RDMA."""

    url: str
    suite: str
    key: str
    package: str
    version: str
    libraries: str
    # Text that occurs in the name of each image that the plugin runs on.
    images: str


class NcclVariables(Sourced):
    sockets: dict[str, str]
    verbs: dict[str, str]
    gib: dict[str, str]


class GcpFabric(Entry):
    network: Network
    placement: Placement
    types: dict[str, Wiring]
    gib: Gib
    nccl: NcclVariables


@cache
def gcp_fabric() -> GcpFabric:
    return GcpFabric.model_validate(read_toml(TABLES / "gcp-fabric.toml"))


def plan_fabric(machine: MachinePlan, findings: Findings) -> FabricPlan:
    """Returns the machine type's fabric. Its kind is recorded on VMs, so the kinds' names must never change."""
    facts = gcp_fabric()
    wiring, compact = facts.types.get(str(machine.type)), _is_compact(machine, findings)
    placed = "compact placement" if compact else "no placement policy"
    if not wiring:
        findings.reasons["fabric"] = f"{placed}; one NIC"
        return FabricPlan("compact" if compact else "jumbo", compact, facts.network.jumbo_mtu)
    nics, transport = _nics(wiring, str(machine.region)), _transport(machine, wiring)
    findings.reasons["fabric"] = f"{placed}; {len(nics)} more NICs; NCCL uses {_TRANSPORTS[transport]}"
    if wiring.lacks:
        message = f"gpurig does not install {wiring.lacks}. NCCL uses TCP on the {len(nics)} GPU NICs, which is slower."
        findings.warn("limitation", PATH, message, "For RDMA between GPUs, choose a3-ultragpu-8g or a4-highgpu-8g.")
    if transport == "verbs":
        message = "Google's gIB plugin needs drivers that this image lacks, so NCCL uses its own RDMA, which is slower."
        findings.warn("limitation", PATH, message, "Write `image: accelerator` under gpurig:machine.")
    return FabricPlan("rdma" if wiring.rdma_nics else "multi-nic", compact, wiring.mtu, nics)


def _is_compact(machine: MachinePlan, findings: Findings) -> bool:
    placement, name = gcp_fabric().placement, str(machine.type)
    if machine.provisioning == "reservation":
        why_not = "The reservation decides where the VMs are, so gpurig adds no placement policy."
    elif not name.startswith(placement.prefixes):
        why_not = f"{name} takes no compact placement policy, so the VMs may be anywhere in the zone."
    elif machine.provisioning == "flex-start" and not name.startswith(placement.flex_start_prefixes):
        why_not = f"With flex-start, {name} gets no compact placement policy, so the VMs may be anywhere in the zone."
    else:
        return True
    findings.info("limitation", PATH, why_not)
    return False


def _nics(wiring: Wiring, region: str) -> tuple[NicPlan, ...]:
    """Returns the extra NICs. Ranges differ by region, because old and new subnets share a network in a move."""
    wanted = [("GVNIC", f"n{number}") for number in range(1, wiring.gvnics + 1)] + [(RDMA_NIC, "r")] * wiring.rdma_nics
    ranges = list(IPv4Network(gcp_fabric().network.address_range).subnets(new_prefix=24))
    first = int.from_bytes(hashlib.sha256(region.encode()).digest()[:4])
    return tuple(
        NicPlan(kind, network, subnet=str(ranges[(first + place) % len(ranges)]), mtu=wiring.mtu)
        for place, (kind, network) in enumerate(wanted)
    )


def _transport(machine: MachinePlan, wiring: Wiring) -> str:
    if not wiring.rdma_nics:
        return "sockets"
    return "gib" if gcp_fabric().gib.images in (machine.image or "") else "verbs"


def steps(plan: Plan, after: tuple[str, ...]) -> list[Step]:
    facts = gcp_fabric()
    # A rehearsal's guests have one link between them.
    if plan.rehearsal or not plan.fabric.nics:
        return []
    transport = _transport(plan.machine, facts.types[str(plan.machine.type)])
    carrying = [nic for nic in plan.fabric.nics if nic.type == RDMA_NIC] or plan.fabric.nics
    parameters = {
        "TRANSPORT": transport,
        "SUBNETS": " ".join(nic.subnet for nic in carrying),
        "VARIABLES": " ".join(f"{name}={value}" for name, value in getattr(facts.nccl, transport).items()),
        "WAIT_SECONDS": "120",
    }
    if transport == "gib":
        keys = ("url", "suite", "key", "package", "version", "libraries")
        parameters |= {f"GIB_{key.upper()}": getattr(facts.gib, key) for key in keys}
    files = ("lib/apt.sh", "lib/repository.sh")
    # Never reused: a machine from a baked image has other interface names.
    return [Step("fabric", 20, parameters, files, after, reuse_result=False, script="steps/fabric-gcp.sh")]
