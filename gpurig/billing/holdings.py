"""What a deployed stack holds on its cloud, and what each thing costs. Its file may have changed, so is not read."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from gpurig import aws_provider
from gpurig.catalog import catalog
from gpurig.catalog.offers import MachineType, offers
from gpurig.cloud_apis.needs import region_of_zone
from gpurig.engine.clouds import CLOUDS
from gpurig.engine.state import State, revealed
from gpurig.found import Facts, FoundDisk, FoundVm
from gpurig.ownership import OWNER_LABEL
from gpurig.plan import settings_in
from gpurig.planner.cost import HOURS_A_MONTH, disk_price, local_ssd_type
from gpurig.planner.prices import machine_price
from gpurig.planner.vm import LOCAL_SSD_GB

MACHINE = "machine"
_ADDRESS = {"gcp": "gcp:compute/address:Address", "aws": aws_provider.ADDRESS}
_STOPPED = ("TERMINATED", "STOPPED", "SUSPENDED", "stopped")
_STOPPING = ("PENDING_STOP", "STOPPING", "DEPROVISIONING", "SUSPENDING", "stopping")


class RecordedVm(NamedTuple):
    """As the state has it."""

    cloud: str
    # Never reused, unlike a GCP name.
    id: str
    zone: str
    created: float | None
    outputs: Mapping[str, Any]

    @property
    def power(self) -> str:
        """stopped, stopping, or else running."""
        status = self.outputs.get(CLOUDS[self.cloud].running[0])
        return "stopped" if status in _STOPPED else "stopping" if status in _STOPPING else "running"


class Billed(NamedTuple):
    what: str
    id: str
    detail: str
    # US dollars at list prices; None where the catalog has none.
    hourly: float | None
    # Seconds since the epoch.
    since: float | None = None
    # None for a single machine's.
    node: int | None = None


class Holding(NamedTuple):
    """A node, also one that has left the cluster and whose disk is kept."""

    rank: int
    state: State
    facts: Facts


def holdings(state: State, found: Facts | None = None) -> list[Holding]:
    """The head first. Without what a lookup has `found`, as the state has it."""
    states = {node.rank: node.state for node in state.nodes}
    ranks = sorted({*states, *(found.workers if found else ())})
    every = ((rank, states.get(rank, State({}))) for rank in ranks)
    return [Holding(rank, own, found.of_node(rank) if found else recorded_facts(own)) for rank, own in every]


def billed_together(cloud: str, held: Sequence[Holding]) -> list[Billed]:
    return [
        item._replace(node=one.rank if len(held) > 1 else None)
        for one in held
        for item in billed(cloud, one.state, one.facts)
    ]


def recorded_vm(state: State) -> RecordedVm | None:
    """Of a cluster, the head's."""
    for name, cloud in CLOUDS.items():
        for vm in _existing(state.nodes[0].state, cloud.vm):
            outputs = revealed(vm["outputs"])
            if name == "gcp" and not outputs.get("project"):
                # A VM that was adopted after a killed run has only its inputs, until a refresh.
                outputs["project"] = vm["id"].split("/")[1]
            zone = outputs.get("zone") or outputs.get("availabilityZone") or ""
            return RecordedVm(name, str(outputs.get("instanceId") or vm["id"]), zone, _time(vm.get("created")), outputs)
    return None


def recorded_cloud(state: State) -> str | None:
    kinds = {resource["type"].partition(":")[0] for resource in state.resources}
    return next((name for name in CLOUDS if name in kinds), None)


def recorded_facts(state: State) -> Facts:
    """What a lookup would have found when the state was last refreshed."""
    disks = tuple(
        FoundDisk(
            disk["id"],
            disk["outputs"].get(cloud.disk_zone),
            int(disk["outputs"].get("size") or 0),
            attached=True,
            ever_attached=True,
            type=disk["outputs"].get("type"),
            created=disk["outputs"].get("creationTimestamp")
            or disk["outputs"].get("createTime")
            or disk.get("created"),
            owner=_owner(disk["outputs"]),
        )
        for cloud in CLOUDS.values()
        for disk in _existing(state, cloud.disk)
    )
    if (vm := recorded_vm(state)) is None:
        return Facts(data_disks=disks)
    notes = vm.outputs.get("metadata") or vm.outputs.get("tags") or {}
    settings = settings_in(notes)
    boot = (vm.outputs.get("bootDisk") or {}).get("initializeParams") or vm.outputs.get("rootBlockDevice") or {}
    found = FoundVm(
        settings,
        int(boot.get("size") or boot.get("volumeSize") or 0),
        id=vm.outputs.get("name") or vm.id,
        owner=_owner(vm.outputs),
    )
    return Facts(data_disks=disks, vm_zone=vm.zone, vm_stopped=vm.power != "running", vm=found)


def _owner(outputs: Mapping[str, Any]) -> str | None:
    labels = revealed(outputs.get("effectiveLabels") or outputs.get("labels") or outputs.get("tags")) or {}
    return labels.get(OWNER_LABEL)


def billed(cloud: str, state: State, facts: Facts) -> list[Billed]:
    """The machine first, and only while it runs."""
    runs = facts.vm is not None and not facts.vm_stopped
    items = _vm_items(cloud, recorded_vm(state), facts.vm, str(facts.vm_zone), runs) if facts.vm else []
    for disk in (*facts.data_disks, *facts.superseded_disks):
        is_left_over = disk in facts.superseded_disks or not (disk.ever_attached or disk.attached)
        what = "leftover disk" if is_left_over else "data disk"
        items.append(_disk(cloud, what, disk.id, disk.type, str(disk.zone), disk.size_gb, _time(disk.created)))
    for address in _existing(state, _ADDRESS[cloud]):
        outputs = address["outputs"]
        hourly = offers(cloud).address_price(str(outputs.get("region")).rpartition("/")[2], runs)
        detail = f"static, {outputs.get('address') or outputs.get('publicIp')}"
        items.append(Billed("address", address["id"], detail, hourly, _time(address.get("created"))))
    return items


def running_machine(cloud: str, recorded: RecordedVm | None, vm: FoundVm, zone: str) -> Billed:
    """With its GPUs and Local SSDs."""
    region, name = region_of_zone(cloud, zone), vm.settings.get("type", "")
    provisioning, (gpu, _, count) = (
        vm.settings.get("provisioning", "standard"),
        vm.settings.get("gpu", "").partition(":"),
    )
    kind = MachineType(name, name.partition("-")[0], 0, 0, gpu if count else None, int(count or 0))
    price = machine_price(cloud, kind, region, provisioning)
    hourly = price.hourly if price else None
    if hourly and (ssds := vm.settings.get("local-ssds", "")).isdigit():
        hourly += (
            disk_price(cloud, local_ssd_type(provisioning), region, int(ssds) * LOCAL_SSD_GB) or 0
        ) / HOURS_A_MONTH
    detail = ", ".join(filter(None, (name, count and f"{count} x {gpu}", provisioning.replace("standard", ""))))
    return Billed(MACHINE, recorded.id if recorded else zone, detail, hourly, recorded.created if recorded else None)


def _vm_items(cloud: str, recorded: RecordedVm | None, vm: FoundVm, zone: str, runs: bool) -> list[Billed]:
    machine = running_machine(cloud, recorded, vm, zone)
    items = [machine] if runs else []
    if not runs and vm.settings.get("provisioning") == "reservation":
        name = vm.settings.get("reservation", "")
        items.append(Billed("reservation", name, f"{name}, whether it is used or not", None))
    return [
        *items,
        _disk(cloud, "boot disk", machine.id, vm.settings.get("boot-type"), zone, vm.boot_gb, machine.since),
    ]


def _disk(
    cloud: str, what: str, disk_id: str, kind: str | None, zone: str, size_gb: int, since: float | None
) -> Billed:
    kind = kind or catalog().clouds[cloud].disk_type
    monthly = disk_price(cloud, kind, region_of_zone(cloud, zone), size_gb)
    return Billed(what, disk_id, f"{size_gb} GB {kind} in {zone}", monthly / HOURS_A_MONTH if monthly else None, since)


def _existing(state: State, resource_type: str) -> list[dict[str, Any]]:
    # A failed replacement leaves what it deleted listed.
    return [one for one in state.of_type(resource_type) if one.get("outputs") and not one.get("pendingReplacement")]


def _time(rfc3339: str | None) -> float | None:
    return datetime.fromisoformat(rfc3339).timestamp() if rfc3339 else None
