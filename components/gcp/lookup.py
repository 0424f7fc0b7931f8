"""Looks up what exists in the project. Every fact comes from the provider, so mocks and rehearsals answer it."""

import re
from collections.abc import Iterable, Mapping, Sequence

from gpurig.base.names import MAX_NODES, NODE_MARK, OWNER_LABEL, data_disk_name, node_name, resource_name, vm_name
from gpurig.base.problems import Refused, refuse
from gpurig.catalog import catalog
from gpurig.catalog.offers import offers
from gpurig.clouds.gcp.resources import gcp_place, gcp_setting, original_in, subnet_parts
from gpurig.plan import settings_in
from gpurig.plan.facts import DiskFacts, Facts, SubnetFacts, VmFacts, split_superseded
from gpurig.plan.program_inputs import how_to_skip

from ..providers import cloud_config
from ..secret_inputs import UNKNOWN_TEXT
from .invoke import Answer, ask_each, ask_one, lookup_failed
from .search import Project, region_of

# Google's error for a region, such as me-central2, that it lists but has never opened to the project.
_NEVER_OPENED = "Access to the region is unavailable"
# Google's errors for a listed zone in which the project can have nothing.
_CLOSED = ("Permission denied on 'locations/", "LOCATION_POLICY_VIOLATED", "Unknown zone")
# Up to a region's worth of zones, asking each by name is cheaper than listing the project.
_FEW_ZONES = 4
# How many ranks in a row may be missing, because those nodes left the cluster and their disks were deleted.
_LONGEST_GAP = 8
_ORIGINS = ("snapshot", "image", "sourceDisk", "sourceInstantSnapshot", "sourceStorageObject")
# The settings of a VM from before gpurig recorded them. Its image family and its MTU cannot be read back.
_UNRECORDED = {"provisioning": "standard", "boot-type": "pd-balanced"} | dict.fromkeys(
    ("reservation", "max-run", "account", "shielded", "local-ssds", "subnet", "nic"), "none"
)


def configured(key: str) -> str | None:
    return gcp_setting(key, cloud_config().get(f"gcp:{key}"))


def look_up(
    stack: str,
    zones: Sequence[str],
    project: str,
    subnet: str | None = None,
    everywhere: bool = False,
    nodes: int = 1,
    every_node: bool = False,
) -> Facts:
    name, place = resource_name(stack), Project(project, zones)
    first, rest = zones[:_FEW_ZONES], zones[_FEW_ZONES:]
    found, vms = find_data_disks(stack, place, first), _find_vms(name, place, first)
    if everywhere or rest or nodes > 1 or not vms:
        place = place.indexed(name)
        found += find_data_disks(stack, place, rest)
        vms |= _find_vms(name, place, rest)
    searched = list(zones)
    # If a wanted zone has the VM, the others need not be searched.
    if everywhere or not vms:
        listed, unlisted = [zone for _, zone in place.listed], place.unlisted_zones()
        others = [zone for zone in (*listed, *unlisted) if zone not in zones]
        found += find_data_disks(stack, place, others)
        used = [str(disk.zone) for disk in found if disk.ever_attached]
        vms = vms or _find_vms(name, place, [*listed, *used] if used else others)
        searched += listed
        if every_node:
            # Search all zones for the second node's disk, and the stack's known zones for the other nodes' disks.
            second = find_data_disks(stack, place, [zone for zone in others if zone not in listed], (1,))
            searched += [str(disk.zone) for disk in (*found, *second)]
        if nodes > 1:
            # A stock-out can have left workers without their head in another zone of the region.
            searched += [zone for zone in others if place.is_home(region_of(zone))]
    reach = MAX_NODES if every_node else max([nodes + _LONGEST_GAP * everywhere, *_listed_ranks(name, place)])
    workers = _find_workers(stack, place, [*vms, *(str(disk.zone) for disk in found), *searched], reach)
    default = gcp_place(*map(cloud_config().get, ("gcp:zone", "gcp:region")))
    facts = _facts_of(found, vms)._replace(project=project, default_zone=default, workers=workers)
    # A used disk ties the machine to its zone, which need not be the first of `zones`.
    places = [str(disk.zone) for disk in facts.together.data_disks if disk.ever_attached] or zones
    return facts._replace(subnet=_find_subnet(subnet, project, places) if subnet else None)


def _find_vms(name: str, project: Project, zones: Sequence[str]) -> dict[str, Answer]:
    """Returns the head's VMs by zone. gpurig 0.1 gave every VM its stack's name."""
    found = _find("instances", {vm_name(name), name}, project, zones)
    return found[vm_name(name)] or found[name]


def _listed_ranks(name: str, project: Project) -> list[int]:
    ranks = (re.match(f"{name}{NODE_MARK}([0-9]+)", one) for one, _ in project.listed)
    return [int(found[1]) for found in ranks if found]


def _find_workers(stack: str, project: Project, zones: Sequence[str], last: int) -> dict[int, Facts]:
    """Returns the workers by rank. Each is queried by name, up to rank `last` and onward while any is found."""
    workers: dict[int, Facts] = {}
    asked = 0
    while ranks := range(asked + 1, min(last + 1, MAX_NODES)):
        names = {rank: node_name(resource_name(stack), rank) for rank in ranks}
        disks, vms = _data_disks(stack, project, zones, ranks), _find("instances", names.values(), project, zones)
        workers |= {rank: _facts_of(disks[rank], vms[name]) for rank, name in names.items() if disks[rank] or vms[name]}
        asked, last = ranks[-1], max(workers) + _LONGEST_GAP if workers else 0
    return workers


def _facts_of(found: Sequence[DiskFacts], vms: Mapping[str, Answer]) -> Facts:
    disks, superseded = split_superseded(found)
    vm_zone, vm = max(vms.items(), key=lambda one: _vm_facts(one[1]).moves, default=(None, None))
    return Facts(
        data_disks=disks,
        superseded_disks=superseded,
        vm_zone=vm_zone,
        vm_stopped=vm is not None and vm.get("currentStatus") in ("STOPPING", "STOPPED", "TERMINATED"),
        vm=_vm_facts(vm) if vm else None,
    )


def find_data_disks(
    stack: str, project: Project, zones: Iterable[str], ranks: Sequence[int] = (0,)
) -> tuple[DiskFacts, ...]:
    return tuple(disk for disks in _data_disks(stack, project, zones, ranks).values() for disk in disks)


def _data_disks(stack: str, project: Project, zones: Iterable[str], ranks: Sequence[int]) -> dict[int, list[DiskFacts]]:
    names = {rank: data_disk_name(stack, rank) for rank in ranks}
    found = _find("disks", names.values(), project, zones)

    def disks_named(name: str) -> list[DiskFacts]:
        in_zones = found[name].items()
        return [_disk_facts(project.id, zone, name, disk) for zone, disk in in_zones if not _is_boot_disk(name, disk)]

    return {rank: disks_named(name) for rank, name in names.items()}


def _is_boot_disk(name: str, disk: Answer) -> bool:
    """Returns whether this is the boot disk of a VM that gpurig 0.1 made for a stack whose name ends in -data."""
    return any(user.endswith(f"/instances/{name}") for user in disk.get("users") or [])


def _disk_facts(project: str, zone: str, name: str, disk: Answer) -> DiskFacts:
    return DiskFacts(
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
    """Returns the disks or instances that exist, by name and then by zone."""
    found: dict[str, dict[str, Answer]] = {name: {} for name in names}
    places = [(name, zone) for zone in dict.fromkeys(zones) for name in found if project.may_hold(kind, name, zone)]
    questions = [{"name": name, "zone": zone, "project": project.id} for name, zone in places]
    answers = ask_each("getDisk" if kind == "disks" else "getInstance", questions)
    for (name, zone), answer in zip(places, answers, strict=True):
        # Match the provider's full text for a 404, since some denials also say "not found" about the project.
        absences = (f"/{kind}/{name} not found", _NEVER_OPENED, *(() if zone in project.zones else _CLOSED))
        if answer == {}:
            continue
        if not isinstance(answer, Exception):
            found[name][zone] = answer | {"id": f"projects/{project.id}/zones/{zone}/{kind}/{name}"}
        elif not any(absence in str(answer) for absence in absences):
            raise _lookup_error(f"{kind}/{name} in {zone}", answer, project, region_of(zone))
    return found


def _lookup_error(what: str, error: Exception, project: Project, region: str) -> Refused:
    if any(words in str(error) for words in _CLOSED):
        return lookup_failed(
            what, error, "machine.zones", "Google has not opened this zone to the project. Name another."
        )
    if project.is_home(region):
        return lookup_failed(what, error)
    return lookup_failed(what, error, "machine.cloud", how_to_skip(region))


def _vm_facts(vm: Answer) -> VmFacts:
    metadata = vm.get("metadata") or {}
    settings = settings_in(metadata)
    # The provider leaves these out where it may not read the boot disk.
    sizes = [params.get("size") for disk in vm.get("bootDisks") or [] for params in disk.get("initializeParams") or []]
    return VmFacts(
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


def _find_subnet(typed: str, project: str, zones: Sequence[str]) -> SubnetFacts:
    regions = list(map(region_of, zones))
    if not (parts := subnet_parts(typed, project, regions[0])):
        fix = "Write its name, or projects/PROJECT/regions/REGION/subnetworks/NAME."
        raise refuse("invalid-value", "network.subnet", f"{typed} is not a subnet of GCP.", fix)
    if elsewhere := [zone for zone, region in zip(zones, regions, strict=True) if region != parts["region"]]:
        message = f"This subnet is in {parts['region']}, but the machine could be in {elsewhere[0]}."
        fix = "Keep machine.zones, and the data disk, within the subnet's region."
        raise refuse("invalid-value", "network.subnet", message, fix)
    subnet_id = "projects/{project}/regions/{region}/subnetworks/{name}".format_map(parts)
    answer: Answer | None = {}
    if UNKNOWN_TEXT not in typed:
        answer = ask_one("getSubnetwork", parts, subnet_id, f"{subnet_id} not found", path="network.subnet")
    if answer is None:
        fix = f"See `gcloud compute networks subnets list-usable --project {parts['project']}`."
        raise refuse("invalid-value", "network.subnet", f"There is no {subnet_id}.", fix)
    network = answer["network"] if answer else "projects/{project}/global/networks/{name}".format_map(parts)
    return SubnetFacts(subnet_id, "projects/" + network.partition("projects/")[2])
