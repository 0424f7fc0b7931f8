"""The fabric on AWS: a cluster placement group, jumbo frames, and an EFA on each network card that takes one."""

from functools import cache

from gpurig.catalog import TABLES, catalog, read_toml
from gpurig.catalog.models.base import Entry, Sourced
from gpurig.catalog.offers import offers
from gpurig.plan import FabricPlan, MachinePlan, NicPlan, Plan, Step
from gpurig.plan.findings import Findings

_PATH = "network.fabric"


class Installer(Sourced):
    version: str
    url: str
    sha256: str
    # The operating systems for which the installer has NCCL's plugin.
    systems: list[str]


class Cards(Entry):
    first: int = 0
    count: int
    types: list[str]


class EfaFacts(Entry):
    installer: Installer
    cards: list[Cards]

    def cards_of(self, instance_type: str) -> range:
        """Returns the indexes of the network cards that take an EFA."""
        found = (range(one.first, one.first + one.count) for one in self.cards if instance_type in one.types)
        return next(found, range(0))


@cache
def efa_facts() -> EfaFacts:
    return EfaFacts.model_validate(read_toml(TABLES / "efa.toml"))


def plan_fabric(machine: MachinePlan, findings: Findings) -> FabricPlan:
    cards, compact = _efa_cards(machine, findings), _may_be_grouped(machine, findings)
    parts = [f"{len(cards)} x EFA for NCCL" if cards else "TCP", "jumbo frames"]
    findings.reasons["fabric"] = ", ".join([*parts, "a cluster placement group"] if compact else parts)
    # These have no IP address, so that a node has one route and takes one address of the subnet.
    nics = tuple(NicPlan("efa-only", card=card) for card in cards)
    return FabricPlan(_kind(cards), compact, catalog().clouds["aws"].mtu_range[1], nics)


def steps(plan: Plan, after: tuple[str, ...]) -> list[Step]:
    installer = efa_facts().installer
    if not plan.fabric.nics:
        return []
    parameters = {
        "VERSION": installer.version,
        "URL": installer.url.format(version=installer.version),
        "SHA256": installer.sha256,
        "DEVICES": str(0 if plan.rehearsal else len(plan.fabric.nics)),
        "CUDA_PREFIX": plan.software.recipes["cuda"].parameters["PREFIX"],
    }
    files = ("lib/apt.sh", "lib/kernel.sh", "lib/toolkit.sh")
    return [Step("fabric", 40, parameters, files, after=after, script="steps/efa.sh")]


def _kind(cards: range) -> str:
    """Returns a name that differs with the cards. Interfaces are fixed at launch, and a new kind replaces the VM."""
    if not cards:
        return "ena"
    return f"efa-{len(cards)}" + (f"-from-{cards.start}" if cards.start else "")


def _efa_cards(machine: MachinePlan, findings: Findings) -> range:
    facts = efa_facts()
    cards = facts.cards_of(str(machine.type))
    if cards and machine.os not in facts.installer.systems:
        message = f"AWS has no NCCL plugin for EFA on {machine.os}, so the nodes talk over TCP."
        fix = f"For EFA, write one of: {', '.join(facts.installer.systems)}."
        findings.warn("limitation", "machine.os", message, fix)
        return range(0)
    if not cards and machine.gpu:
        message = f"{machine.type} has no EFA, so the nodes talk over TCP."
        findings.info("limitation", _PATH, message, _suggest_efa_type(machine))
    return cards


def _suggest_efa_type(machine: MachinePlan) -> str:
    types = offers("aws").machine_types.values()
    fitting = [one for one in types if one.gpu == machine.gpu and efa_facts().cards_of(one.name)]
    smallest = min(fitting, key=lambda one: (one.cpus, one.memory), default=None)
    return f"The smallest type with this GPU and EFA is {smallest.name}." if smallest else ""


def _may_be_grouped(machine: MachinePlan, findings: Findings) -> bool:
    if machine.provisioning == "spot":
        message = "There is no placement group, since AWS allows none for spot instances that stop on interruption."
        findings.info("limitation", _PATH, message, "The nodes still share a zone.")
    # A reservation's capacity is placed already, and a Capacity Block refuses a group.
    return machine.provisioning == "standard"
