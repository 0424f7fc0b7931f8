"""Which quotas a plan draws on, and how much of them its stack holds already. Pure."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple, Protocol

from gpurig.catalog import TABLES, read_toml
from gpurig.clouds import vm_cloud
from gpurig.plan import Plan
from gpurig.plan.facts import Facts

_PLURALS = {"network": "networks", "address": "addresses"}


class Quota(NamedTuple):
    name: str
    # None for a quota that counts all regions together.
    region: str | None = None
    # The id in Google's Cloud Quotas or AWS's Service Quotas.
    id: str | None = None
    # Google's dimension and its value, where one id serves several families.
    family: tuple[str, str] | None = None
    # The service code in AWS's Service Quotas.
    service: str = "ec2"


class Need(NamedTuple):
    # The stack key that causes this need.
    path: str
    unit: str
    amount: int
    # Room in any one of these is enough.
    quotas: tuple[Quota, ...]
    # Counts instead of `quotas` if its limit is above zero.
    preemptible: Quota | None = None
    # Many projects have no such limit.
    optional: bool = False


class Vm(NamedTuple):
    type: str
    region: str
    provisioning: str = "standard"
    # Needed only for an n1, since the catalog knows every other type's GPUs.
    gpu: str | None = None
    gpu_count: int = 0


class Reading(NamedTuple):
    # Infinite where there is no limit.
    limit: float
    used: float


class Reader(Protocol):
    # The fix to show when a quota cannot be read.
    access: str

    def read(self, quota: Quota) -> Reading | None:
        """Returns the limit and usage, or None where the account has no such quota. Raises CloudApiError."""

    def how_to_ask(self, quota: Quota, now: Reading, limit: float) -> str: ...


class QuotaRules(Protocol):
    """What the `quota` module of a cloud exports."""

    def needs_of_node(self, plan: Plan) -> list[Need]: ...

    def held_by_node(self, plan: Plan, facts: Facts) -> list[Need]: ...

    def network_need(self, region: str) -> Need: ...

    def address_need(self, region: str) -> Need: ...


@cache
def names() -> dict[str, Any]:
    return read_toml(TABLES / "quotas.toml")


def needs_of(plan: Plan) -> list[Need]:
    """Returns the needs of all the plan's nodes together."""
    among = f" for {len(plan.nodes)} nodes" if plan.workers else ""
    needs = sum_needs(need for node in plan.nodes for need in _rules(plan).needs_of_node(node))
    return [need._replace(unit=need.unit + among) for need in needs]


def sum_needs(needs: Iterable[Need]) -> list[Need]:
    totals: dict[Need, int] = {}
    for need in needs:
        kind = need._replace(amount=0)
        totals[kind] = totals.get(kind, 0) + need.amount
    return [
        kind._replace(amount=amount, unit=_PLURALS.get(kind.unit, kind.unit) if amount > 1 else kind.unit)
        for kind, amount in totals.items()
    ]


def held_by(plan: Plan, facts: Facts) -> list[Need]:
    """Returns the current usage that the planned machine keeps, or that is released before it is created."""
    # A node that leaves is deleted last, so it makes no room.
    return [need for node in plan.nodes for need in _rules(plan).held_by_node(node, facts.of_node(node.rank))]


def cpus_of(cloud: str, machine_type: str) -> int:
    """Returns the type's number of vCPUs, or 0 if it is not known."""
    if listed := vm_cloud(cloud).offers.machine_types.get(machine_type):
        return listed.cpus
    named = re.match(r"\w+-(?:standard|highmem|highcpu|custom)-([0-9]+)", machine_type)
    return int(named[1]) if named else 0


def quota_from(entry: Mapping[str, Any], region: str | None = None) -> Quota:
    family = entry.get("family")
    return Quota(entry["name"], region, entry.get("id"), family and (family[0], family[1]), entry.get("service", "ec2"))


def _rules(plan: Plan) -> QuotaRules:
    rules = vm_cloud(plan.machine.cloud).provider.quota()
    assert rules
    return rules


def planned_vm(plan: Plan) -> Vm:
    machine = plan.machine
    return Vm(str(machine.type), str(machine.region), machine.provisioning, machine.gpu, machine.gpu_count)


def running_vm(plan: Plan, facts: Facts) -> Vm | None:
    if facts.vm is None or facts.vm_stopped:
        return None
    settings, region = facts.vm.settings, vm_cloud(plan.machine.cloud).region_of(str(facts.vm_zone))
    model, _, count = settings.get("gpu", "none").partition(":")
    provisioning = settings.get("provisioning", "standard")
    return Vm(settings.get("type", ""), region, provisioning, model if count else None, int(count or 0))
