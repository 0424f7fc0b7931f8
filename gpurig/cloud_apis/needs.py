"""Which quotas a plan draws on, and how much of them its stack holds already. Pure."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

import tomli

from gpurig.catalog import catalog
from gpurig.catalog.offers import TABLES, offers
from gpurig.found import Facts
from gpurig.plan import Plan

_PLURALS = {"network": "networks", "address": "addresses"}


class Quota(NamedTuple):
    name: str
    # None for one that counts all regions together.
    region: str | None = None
    # In Cloud Quotas, or in Service Quotas.
    id: str | None = None
    # Google's dimension and its value, where one id serves several families.
    family: tuple[str, str] | None = None
    # In Service Quotas.
    service: str = "ec2"


class Need(NamedTuple):
    # The stack's key that asks for it.
    path: str
    unit: str
    amount: int
    # One with room is enough.
    quotas: tuple[Quota, ...]
    # Takes the place of those, once the project has any of it.
    preemptible: Quota | None = None
    # Many projects have no such limit.
    optional: bool = False


class Vm(NamedTuple):
    type: str
    region: str
    provisioning: str = "standard"
    # The catalog knows these of every type but an n1.
    gpu: str | None = None
    gpu_count: int = 0


@cache
def names() -> dict[str, Any]:
    return tomli.loads((TABLES / "quotas.toml").read_text(encoding="utf-8"))


def needs_of(plan: Plan) -> list[Need]:
    """Of all its nodes together."""
    among = f" for {len(plan.nodes)} nodes" if plan.workers else ""
    needs = added_up(need for node in plan.nodes for need in _needs_of_node(node))
    return [need._replace(unit=need.unit + among) for need in needs]


def added_up(needs: Iterable[Need]) -> list[Need]:
    totals: dict[Need, int] = {}
    for need in needs:
        kind = need._replace(amount=0)
        totals[kind] = totals.get(kind, 0) + need.amount
    return [
        kind._replace(amount=amount, unit=_PLURALS.get(kind.unit, kind.unit) if amount > 1 else kind.unit)
        for kind, amount in totals.items()
    ]


def _needs_of_node(plan: Plan) -> list[Need]:
    machine, region = plan.machine, str(plan.machine.region)
    vm = Vm(str(machine.type), region, machine.provisioning, machine.gpu, machine.gpu_count)
    if machine.cloud == "aws":
        return [*aws_needs(vm), *_network_needs(plan, region)]
    disks = [(machine.disk_type, plan.boot_disk_gb)]
    disks += [(plan.data_disk.type or machine.disk_type, plan.data_disk.size_gb)] if plan.data_disk else []
    return [*gcp_needs(vm), *disk_needs(disks, region), *_network_needs(plan, region)]


def held_by(plan: Plan, facts: Facts) -> list[Need]:
    """What counts as used today, but is kept for the planned machine or given up before it is made."""
    # A node that leaves is deleted last, so it makes no room.
    return [need for node in plan.nodes for need in _held_by_node(node, facts.of_node(node.rank))]


def _held_by_node(plan: Plan, facts: Facts) -> list[Need]:
    machine, found = plan.machine, facts.vm
    disks = [(disk.type or machine.disk_type, disk.size_gb) for disk in facts.data_disks if disk.zone == machine.zone]
    held = disk_needs(disks, str(machine.region)) if machine.cloud == "gcp" else []
    if found is None:
        return held
    region = region_of_zone(machine.cloud, str(facts.vm_zone))
    if not facts.vm_stopped:
        model, _, count = found.settings.get("gpu", "none").partition(":")
        provisioning = found.settings.get("provisioning", "standard")
        vm = Vm(found.settings.get("type", ""), region, provisioning, model if count else None, int(count or 0))
        held += aws_needs(vm) if machine.cloud == "aws" else gcp_needs(vm)
    if machine.cloud == "gcp":
        boot = (found.settings.get("boot-type", machine.disk_type), found.boot_gb or plan.boot_disk_gb)
        held += disk_needs([boot], region)
        held += [address_need("gcp", region, "addresses_in_use")] if plan.network.public_address else []
    return held


def region_of_zone(cloud: str, zone: str) -> str:
    return catalog().clouds[cloud].region_of(zone) or zone


def cpus_of(cloud: str, machine_type: str) -> int:
    """0 where that is not known."""
    if listed := offers(cloud).machine_types.get(machine_type):
        return listed.cpus
    named = re.match(r"\w+-(?:standard|highmem|highcpu|custom)-([0-9]+)", machine_type)
    return int(named[1]) if named else 0


def aws_needs(vm: Vm, cpus: int = 0) -> list[Need]:
    """A reservation takes its quota when it is made."""
    entry: dict[str, Any] = next((entry for entry in names()["aws"] if re.match(entry["types"], vm.type)), {})
    quotas = tuple(_quota(name, vm.region) for name in entry.get(vm.provisioning, []))
    cpus = cpus_of("aws", vm.type) or cpus
    return [Need("machine.type", "vCPUs", cpus, quotas)] if quotas and cpus else []


def gcp_needs(vm: Vm) -> list[Need]:
    if vm.provisioning == "reservation":
        return []
    table, needs = names()["gcp"], []
    is_preemptible = vm.provisioning in ("spot", "flex-start")
    listed = offers("gcp").machine_types.get(vm.type)
    gpu, count = (listed.gpu, listed.gpu_count) if listed and listed.gpu else (vm.gpu, vm.gpu_count)
    if entry := table["gpus"].get(vm.type) or table["gpus"].get(gpu):
        standard = tuple(_quota(name, vm.region) for name in entry["standard"])
        preemptible = _quota(entry["preemptible"], vm.region) if is_preemptible else None
        needs.append(Need("machine.gpu", f"x {gpu}", count, standard, preemptible))
    if gpu:
        needs.append(Need("machine.gpu", f"x {gpu}", count, (_quota(table["all_gpus"]),), optional=True))
    if (name := table["cpus"].get(vm.type.partition("-")[0])) and (cpus := cpus_of("gcp", vm.type)):
        preemptible = _quota(table["preemptible_cpus"], vm.region) if is_preemptible else None
        needs.append(Need("machine.type", "vCPUs", cpus, (_quota(name, vm.region),), preemptible))
        needs.append(Need("machine.type", "vCPUs", cpus, (_quota(table["all_cpus"]),), optional=True))
    return needs


def disk_needs(disks: Iterable[tuple[str | None, int]], region: str) -> list[Need]:
    sizes: dict[Quota, int] = {}
    for disk_type, size_gb in disks:
        if name := names()["gcp"]["disks"].get(disk_type):
            quota = _quota(name, region)
            sizes[quota] = sizes.get(quota, 0) + size_gb
    return [Need("disks", "GB of disk", size, (quota,), optional=True) for quota, size in sizes.items()]


def _network_needs(plan: Plan, region: str) -> list[Need]:
    cloud = plan.machine.cloud
    # The head has the networks that all nodes share. On AWS, further interfaces are in the same one.
    further = {nic.network for nic in plan.fabric.nics} if cloud == "gcp" else ()
    networks = (0 if plan.network.subnet else 1) + len(further) if plan.rank == 0 else 0
    needs = [network_need(cloud, region)] * networks
    if plan.network.public_address:
        needs += [address_need(cloud, region, "addresses_in_use")] if cloud == "gcp" else []
        needs.append(address_need(cloud, region))
    return needs


def network_need(cloud: str, region: str) -> Need:
    quota = _quota(names()["network"][cloud]["networks"], region if cloud == "aws" else None)
    return Need("network.subnet", "network", 1, (quota,), optional=True)


def address_need(cloud: str, region: str, kind: str = "static_addresses") -> Need:
    return Need(
        "network.publicAddress", "address", 1, (_quota(names()["network"][cloud][kind], region),), optional=True
    )


def _quota(entry: Mapping[str, Any], region: str | None = None) -> Quota:
    family = entry.get("family")
    return Quota(entry["name"], region, entry.get("id"), family and (family[0], family[1]), entry.get("service", "ec2"))
