"""Lists and prices what a deployed stack has in its cloud. The stack file may have changed, so it is not read."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from gpurig.base.names import OWNER_LABEL
from gpurig.clouds import providers, vm_cloud
from gpurig.clouds.inventory import MACHINE
from gpurig.clouds.price_cache import cached_prices
from gpurig.clouds.prices import HOURS_A_MONTH, disk_price, price_date, running_price
from gpurig.clouds.provider import RecordedVm
from gpurig.plan import settings_in
from gpurig.plan.facts import DiskFacts, Facts, VmFacts
from gpurig.state import State

_STOPPED = ("TERMINATED", "STOPPED", "SUSPENDED", "stopped")
_STOPPING = ("PENDING_STOP", "STOPPING", "DEPROVISIONING", "SUSPENDING", "stopping")


class Billed(NamedTuple):
    what: str
    id: str
    detail: str
    # US dollars at list prices; None where the catalog has none.
    hourly: float | None
    # Seconds since the epoch.
    since: float | None = None
    # The node's rank, or None for a single machine.
    node: int | None = None
    # Set where a month may cost less than its hours, as with GCP's sustained-use discount.
    month_price: float | None = None
    # The date of a VM's price.
    as_of: str | None = None

    @property
    def monthly(self) -> float | None:
        return self.month_price or (self.hourly and self.hourly * HOURS_A_MONTH)


class Holding(NamedTuple):
    """A node's state and facts. The node may have left the cluster, with its disk kept."""

    rank: int
    state: State
    facts: Facts


def holdings(state: State, found: Facts | None = None) -> list[Holding]:
    """Returns each node's holding, the head first. The facts are those that a lookup `found`, or else the state's."""
    states = {node.rank: node.state for node in state.nodes}
    ranks = sorted({*states, *(found.workers if found else ())})
    every = ((rank, states.get(rank, State({}))) for rank in ranks)
    return [Holding(rank, own, found.of_node(rank) if found else recorded_facts(own)) for rank, own in every]


def billed_together(cloud: str, held: Sequence[Holding]) -> list[Billed]:
    items = ((one.rank, item) for one in held for item in billed(cloud, one.state, one.facts))
    return [item._replace(node=rank if len(held) > 1 else None) for rank, item in items]


def recorded_vm(state: State) -> RecordedVm | None:
    """Returns the VM as the state records it. For a cluster, returns the head's VM."""
    for name, cloud in providers().items():
        for vm in _existing(state.nodes[0].state, cloud.vm):
            outputs = cloud.vm_outputs(vm)
            status, zone = outputs.get(cloud.running[0]), outputs.get(cloud.zone_output) or ""
            power = "stopped" if status in _STOPPED else "stopping" if status in _STOPPING else "running"
            vm_id = str(outputs.get("instanceId") or vm["id"])
            return RecordedVm(name, vm_id, zone, _time(vm.get("created")), outputs, power)
    return None


def recorded_vms(state: State) -> dict[int, RecordedVm]:
    """Returns each node's VM, by rank."""
    return {node.rank: vm for node in state.nodes if (vm := recorded_vm(node.state))}


def running_ranks(state: State) -> list[int]:
    """Returns the ranks of the nodes whose cloud VM the state records as running."""
    return [rank for rank, vm in recorded_vms(state).items() if vm.power == "running"]


def recorded_cloud(state: State) -> str | None:
    kinds = {resource["type"].partition(":")[0] for resource in state.resources}
    return next((name for name in providers() if name in kinds), None)


def recorded_facts(state: State) -> Facts:
    """Returns what a lookup would have found when the state was last refreshed."""
    disks = tuple(
        DiskFacts(
            disk["id"],
            outputs.get(cloud.zone_output),
            int(outputs.get("size") or 0),
            attached=True,
            ever_attached=True,
            type=outputs.get("type"),
            created=outputs.get("creationTimestamp") or outputs.get("createTime") or disk.get("created"),
            owner=cloud.labels_of(outputs).get(OWNER_LABEL),
        )
        for cloud in providers().values()
        for disk in _existing(state, cloud.disk)
        if (outputs := disk["outputs"])
    )
    if (vm := recorded_vm(state)) is None:
        return Facts(data_disks=disks)
    settings = settings_in(vm.outputs.get("metadata") or vm.outputs.get("tags") or {})
    boot = (vm.outputs.get("bootDisk") or {}).get("initializeParams") or vm.outputs.get("rootBlockDevice") or {}
    boot_gb = int(boot.get("size") or boot.get("volumeSize") or 0)
    owner = providers()[vm.cloud].labels_of(vm.outputs).get(OWNER_LABEL)
    found = VmFacts(settings, boot_gb, id=vm.outputs.get("name") or vm.id, owner=owner)
    return Facts(data_disks=disks, vm_zone=vm.zone, vm_stopped=vm.power != "running", vm=found)


def billed(cloud: str, state: State, facts: Facts) -> list[Billed]:
    """Returns what a node is billed for. The machine comes first, and is listed only while it runs."""
    runs = facts.vm is not None and not facts.vm_stopped
    items = _vm_items(cloud, recorded_vm(state), facts.vm, str(facts.vm_zone), runs) if facts.vm else []
    for disk in (*facts.data_disks, *facts.superseded_disks):
        is_left_over = disk in facts.superseded_disks or not (disk.ever_attached or disk.attached)
        what = "leftover disk" if is_left_over else "data disk"
        items.append(_disk(cloud, what, disk.id, disk.type, str(disk.zone), disk.size_gb, _time(disk.created)))
    for address in _existing(state, providers()[cloud].address):
        outputs = address["outputs"]
        hourly = vm_cloud(cloud).offers.address_price(str(outputs.get("region")).rpartition("/")[2], runs)
        detail = f"static, {outputs.get('address') or outputs.get('publicIp')}"
        items.append(Billed("address", address["id"], detail, hourly, _time(address.get("created"))))
    return items


def running_machine(cloud: str, recorded: RecordedVm | None, vm: VmFacts, zone: str) -> Billed:
    region, settings = vm_cloud(cloud).region_of(zone), vm.settings
    live = cached_prices(cloud, region)
    detail, price = running_price(cloud, settings, zone, live)
    as_of = price_date(cloud, settings.get("type", ""), region, settings.get("provisioning", "standard"), live)
    machine = Billed(MACHINE, recorded.id if recorded else zone, detail, None, recorded.created if recorded else None)
    return machine._replace(hourly=price.hourly, month_price=price.monthly, as_of=as_of) if price else machine


def _vm_items(cloud: str, recorded: RecordedVm | None, vm: VmFacts, zone: str, runs: bool) -> list[Billed]:
    machine = running_machine(cloud, recorded, vm, zone)
    items = [machine] if runs else []
    if not runs and vm.settings.get("provisioning") == "reservation":
        name = vm.settings.get("reservation", "")
        items.append(Billed("reservation", name, f"{name}, whether it is used or not", None))
    boot_disk = _disk(cloud, "boot disk", machine.id, vm.settings.get("boot-type"), zone, vm.boot_gb, machine.since)
    return [*items, boot_disk]


def _disk(
    cloud: str, what: str, disk_id: str, kind: str | None, zone: str, size_gb: int, since: float | None
) -> Billed:
    kind, region = kind or vm_cloud(cloud).catalog.disk_type, vm_cloud(cloud).region_of(zone)
    monthly = disk_price(cloud, kind, region, size_gb, cached_prices(cloud, region))
    return Billed(what, disk_id, f"{size_gb} GB {kind} in {zone}", monthly / HOURS_A_MONTH if monthly else None, since)


def _existing(state: State, resource_type: str) -> list[dict[str, Any]]:
    # A failed replacement leaves the deleted resource listed.
    return [one for one in state.of_type(resource_type) if one.get("outputs") and not one.get("pendingReplacement")]


def _time(rfc3339: str | None) -> float | None:
    return datetime.fromisoformat(rfc3339).timestamp() if rfc3339 else None
