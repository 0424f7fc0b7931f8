"""What exists in the project already. Every question goes through the provider, so mocks and rehearsals answer it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import pulumi

from gpurig.base.names import MAX_NODES, OWNER_LABEL, data_disk_name, node_name, resource_name, vm_name
from gpurig.base.problems import Refused, refuse
from gpurig.catalog import catalog
from gpurig.catalog.offers import offers
from gpurig.clouds.gcp.resources import gcp_place, gcp_setting, original_in, subnet_parts
from gpurig.plan import settings_in
from gpurig.plan.facts import Facts, FoundDisk, FoundSubnet, FoundVm, split_superseded
from gpurig.plan.program_inputs import how_to_skip, is_skipped, skipping_note

from .invoke import Answer, ask_each, ask_one, failed

# Google's words for a region, such as me-central2, that it lists but has never opened to the project.
_NEVER_OPENED = "Access to the region is unavailable"
# And those for any zone that it lists, and in which the project can have nothing.
_CLOSED = ("Permission denied on 'locations/", "LOCATION_POLICY_VIOLATED", "Unknown zone")
# Of nodes that have left the cluster and whose disks someone has deleted.
_LONGEST_GAP = 8
_ORIGINS = ("snapshot", "image", "sourceDisk", "sourceInstantSnapshot", "sourceStorageObject")
# What every VM had before its settings were recorded on it. Its image's family and its MTU cannot be read back.
_UNRECORDED = {"provisioning": "standard", "boot-type": "pd-balanced"} | dict.fromkeys(
    ("reservation", "max-run", "account", "shielded", "local-ssds", "subnet", "nic"), "none"
)


class Project(NamedTuple):
    id: str
    # The stack's own zones, which must answer.
    zones: Sequence[str]

    def is_home(self, region: str) -> bool:
        """A stock-out can have moved the stack to any zone of such a region."""
        return region in map(_region, self.zones)


def configured(key: str) -> str | None:
    return gcp_setting(key, pulumi.Config("gcp").get(key))


def look_up(
    stack: str,
    zones: Sequence[str],
    project: str,
    subnet: str | None = None,
    everywhere: bool = False,
    nodes: int = 1,
    every_node: bool = False,
) -> Facts:
    name = resource_name(stack)
    place = Project(project, zones)
    found, vms = find_data_disks(stack, place, zones), _find_vms(name, place, zones)
    searched = list(zones)
    # No function lists disks or VMs across zones. A VM in a wanted zone spares asking each in turn.
    if everywhere or not vms:
        others = [zone for zone in all_zones(place) if zone not in zones]
        found += find_data_disks(stack, place, others)
        used = [str(disk.zone) for disk in found if disk.ever_attached]
        vms = vms or _find_vms(name, place, used or others)
        if every_node:
            # The second node's disk is sought everywhere, and every other node's wherever the stack has been.
            searched += [str(disk.zone) for disk in (*found, *find_data_disks(stack, place, others, (1,)))]
            far = _data_disks(stack, place, searched, range(1, MAX_NODES))
            nodes = max([nodes, *(rank + 1 for rank, disks in far.items() if disks)])
        if nodes > 1:
            # A stock-out can have left workers without their head in another zone of the region.
            searched += [zone for zone in others if place.is_home(_region(zone))]
    reach = nodes + _LONGEST_GAP if everywhere else nodes
    workers = _find_workers(stack, place, [*vms, *(str(disk.zone) for disk in found), *searched], reach)
    default = gcp_place(*map(pulumi.Config("gcp").get, ("zone", "region")))
    facts = _node(found, vms)._replace(project=project, default_zone=default, workers=workers)
    # A used disk holds the machine to its zone, which need not be the first.
    places = [str(disk.zone) for disk in facts.together.data_disks if disk.ever_attached] or zones
    return facts._replace(subnet=_find_subnet(subnet, project, places) if subnet else None)


def _find_vms(name: str, project: Project, zones: Sequence[str]) -> dict[str, Answer]:
    """The head's, by zone. gpurig 0.1 gave every VM its stack's name."""
    found = _find("instances", {vm_name(name), name}, project, zones)
    return found[vm_name(name)] or found[name]


def _find_workers(stack: str, project: Project, zones: Sequence[str], last: int) -> dict[int, Facts]:
    """Each is asked for by name: up to the rank `last`, and then onward for as long as any turns up."""
    workers: dict[int, Facts] = {}
    asked = 0
    while ranks := range(asked + 1, min(last + 1, MAX_NODES)):
        names = {rank: node_name(resource_name(stack), rank) for rank in ranks}
        disks, vms = _data_disks(stack, project, zones, ranks), _find("instances", names.values(), project, zones)
        workers |= {rank: _node(disks[rank], vms[name]) for rank, name in names.items() if disks[rank] or vms[name]}
        asked, last = ranks[-1], max(workers) + _LONGEST_GAP if workers else 0
    return workers


def _node(found: Sequence[FoundDisk], vms: Mapping[str, Answer]) -> Facts:
    disks, superseded = split_superseded(found)
    vm_zone, vm = max(vms.items(), key=lambda one: _found_vm(one[1]).moves, default=(None, None))
    return Facts(
        data_disks=disks,
        superseded_disks=superseded,
        vm_zone=vm_zone,
        vm_stopped=vm is not None and vm.get("currentStatus") in ("STOPPING", "STOPPED", "TERMINATED"),
        vm=_found_vm(vm) if vm else None,
    )


def _region(zone: str) -> str:
    return zone.rpartition("-")[0]


def all_zones(project: Project) -> list[str]:
    """Asked of the project and not the catalog, since a machine without a GPU can have been anywhere."""
    if note := skipping_note():
        pulumi.warn(note)
    homes = sorted(set(map(_region, project.zones)))
    listed = homes if is_skipped() else _names("getRegions", [{"project": project.id}])
    regions = [region for region in listed if project.is_home(region) or not is_skipped(region)]
    return _names("getZones", [{"project": project.id, "region": region} for region in regions])


def _names(function: str, questions: list[dict[str, str]]) -> list[str]:
    names: list[str] = []
    for answer in ask_each(function, questions):
        if isinstance(answer, Exception):
            raise failed("the project's zones", answer)
        names += answer.get("names") or []
    return sorted(names)


def find_data_disks(
    stack: str, project: Project, zones: Iterable[str], ranks: Sequence[int] = (0,)
) -> tuple[FoundDisk, ...]:
    return tuple(disk for disks in _data_disks(stack, project, zones, ranks).values() for disk in disks)


def _data_disks(stack: str, project: Project, zones: Iterable[str], ranks: Sequence[int]) -> dict[int, list[FoundDisk]]:
    names = {rank: data_disk_name(stack, rank) for rank in ranks}
    found = _find("disks", names.values(), project, zones)
    return {
        rank: [
            _found_disk(project.id, zone, name, disk) for zone, disk in found[name].items() if not _boots(name, disk)
        ]
        for rank, name in names.items()
    }


def _boots(name: str, disk: Answer) -> bool:
    """Whether it is the boot disk of a VM that gpurig 0.1 made for a stack whose name ends in -data."""
    return any(user.endswith(f"/instances/{name}") for user in disk.get("users") or [])


def _found_disk(project: str, zone: str, name: str, disk: Answer) -> FoundDisk:
    return FoundDisk(
        # The full id: before CLI 3.252, importing by a shorter one could get the disk deleted later.
        id=f"projects/{project}/zones/{zone}/disks/{name}",
        zone=zone,
        size_gb=int(disk["size"]),
        attached=bool(disk.get("users")),
        ever_attached=any(disk.get(key) for key in ("lastAttachTimestamp", *_ORIGINS)),
        type=disk.get("type"),
        serial=disk.get("diskId"),
        copy_of=original_in(disk.get("snapshot") or ""),
        created=disk.get("creationTimestamp"),
        owner=_owner(disk),
    )


def _find(kind: str, names: Iterable[str], project: Project, zones: Iterable[str]) -> dict[str, dict[str, Answer]]:
    """By name, and then by zone."""
    found: dict[str, dict[str, Answer]] = {name: {} for name in names}
    places = [(name, zone) for zone in dict.fromkeys(zones) for name in found]
    questions = [{"name": name, "zone": zone, "project": project.id} for name, zone in places]
    answers = ask_each("getDisk" if kind == "disks" else "getInstance", questions)
    for (name, zone), answer in zip(places, answers, strict=True):
        # The provider's whole wording for a 404: some refusals also say "not found", about the project.
        absences = (f"/{kind}/{name} not found", _NEVER_OPENED, *(() if zone in project.zones else _CLOSED))
        if not isinstance(answer, Exception):
            found[name][zone] = answer | {"id": f"projects/{project.id}/zones/{zone}/{kind}/{name}"}
        elif not any(absence in str(answer) for absence in absences):
            raise _unanswered(f"{kind}/{name} in {zone}", answer, project, _region(zone))
    return found


def _unanswered(what: str, error: Exception, project: Project, region: str) -> Refused:
    if any(words in str(error) for words in _CLOSED):
        return failed(what, error, "machine.zones", "Google has not opened this zone to the project. Name another.")
    if project.is_home(region):
        return failed(what, error)
    return failed(what, error, "machine.cloud", how_to_skip(region))


def _found_vm(vm: Answer) -> FoundVm:
    metadata = vm.get("metadata") or {}
    settings = settings_in(metadata)
    # The provider leaves these out where it may not read the boot disk.
    sizes = [params.get("size") for disk in vm.get("bootDisks") or [] for params in disk.get("initializeParams") or []]
    return FoundVm(
        settings or _UNRECORDED | _type_and_gpu(vm),
        boot_gb=int(next(filter(None, sizes), 0)),
        has_local_ssd=bool(vm.get("scratchDisks")),
        id=vm["id"],
        owner=_owner(vm),
    )


def _owner(found: Answer) -> str | None:
    return (found.get("effectiveLabels") or found.get("labels") or {}).get(OWNER_LABEL)


def _type_and_gpu(vm: Answer) -> dict[str, str]:
    machine_type, gpu = vm["machineType"].rpartition("/")[2], "none"
    models = catalog().clouds["gcp"].attachable_by_accelerator
    listed = offers("gcp").machine_types.get(machine_type)
    for accelerator in vm.get("guestAccelerators") or []:
        kind = accelerator["type"].rpartition("/")[2]
        gpu = f"{models.get(kind) or (listed and listed.gpu) or kind}:{int(accelerator['count'])}"
    return {"type": machine_type, "gpu": gpu}


def _find_subnet(typed: str, project: str, zones: Sequence[str]) -> FoundSubnet:
    regions = list(map(_region, zones))
    if not (parts := subnet_parts(typed, project, regions[0])):
        fix = "Write its name, or projects/PROJECT/regions/REGION/subnetworks/NAME."
        raise refuse("network.subnet", f"{typed} is not a subnet of GCP.", fix)
    if elsewhere := [zone for zone, region in zip(zones, regions, strict=True) if region != parts["region"]]:
        message = f"This subnet is in {parts['region']}, but the machine could be in {elsewhere[0]}."
        raise refuse("network.subnet", message, "Keep machine.zones, and the data disk, within the subnet's region.")
    subnet_id = "projects/{project}/regions/{region}/subnetworks/{name}".format_map(parts)
    answer = ask_one("getSubnetwork", parts, subnet_id, f"{subnet_id} not found", path="network.subnet")
    if answer is None:
        fix = f"See `gcloud compute networks subnets list-usable --project {parts['project']}`."
        raise refuse("network.subnet", f"There is no {subnet_id}.", fix)
    return FoundSubnet(subnet_id, "projects/" + answer["network"].partition("projects/")[2])
