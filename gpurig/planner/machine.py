"""Chooses the zone, and the cheapest machine type in it that fits."""

from gpurig.base.problems import refuse
from gpurig.catalog.offers import MachineType
from gpurig.clouds import cloud_named, vm_cloud
from gpurig.clouds.prices import machine_price
from gpurig.plan import MachinePlan
from gpurig.plan.facts import Facts
from gpurig.plan.findings import Findings
from gpurig.planner.image import plan_image
from gpurig.planner.machine_types import fitting_types
from gpurig.spec import Machine


def plan_machine(wanted: Machine, facts: Facts, findings: Findings, disk_type: str | None = None) -> MachinePlan:
    if cloud_named(wanted.cloud).runs_local_guests:
        return _plan_sandbox(wanted)
    image, cloud = plan_image(wanted), vm_cloud(wanted.cloud).catalog
    kept_disk_type = next((disk.type for disk in facts.data_disks if disk.ever_attached), None)
    types = fitting_types(wanted, findings, kept_disk_type or disk_type)
    zone = _real_zone(wanted, _choose_zone(wanted, types, facts, findings), facts, findings)
    here = [machine for machine in types if _is_offered(wanted, machine, zone)] or types
    cheapest = min(here, key=lambda machine: _price_rank(wanted, machine, zone))
    machine = _type_in_use(here, facts) or cheapest
    if machine != cheapest:
        findings.reasons["type"] = f"the VM has it, and it still fits: {machine.cpus} vCPUs, {machine.memory:g} GB"
    elif machine.cpus:
        how = "as asked" if wanted.type else "the cheapest that fits"
        if not wanted.type and _price_rank(wanted, machine, zone)[0]:
            how = "the smallest that fits, as prices are not known"
            if not machine.gpu and vm_cloud(wanted.cloud).lists_zones:
                fix = "If it is not, name another in machine.type."
                findings.warn("not-in-catalog", "machine.type", f"{machine.name} may not be offered in {zone}.", fix)
        findings.reasons["type"] = f"{how}: {machine.cpus} vCPUs, {machine.memory:g} GB"
    attachable = cloud.attachable.get(str(machine.gpu)) if machine.family == "n1" else None
    disk_types = cloud.family_of(machine.name).disk_types
    if disk_type and disk_type not in disk_types:
        message = f"{machine.name} cannot have {disk_type}."
        raise refuse("incompatible", "disks.type", message, f"Choose from: {', '.join(disk_types)}.")
    return MachinePlan(
        cloud=wanted.cloud,
        os=wanted.os,
        gpu=machine.gpu,
        gpu_count=machine.gpu_count,
        type=machine.name,
        zone=zone,
        region=region_of_zone(wanted, zone),
        image=image,
        accelerator_type=attachable.accelerator_type if attachable else None,
        disk_type=disk_type or disk_types[0],
        provisioning=wanted.provisioning,
        backend=wanted.backend,
    )


def _type_in_use(fitting: list[MachineType], facts: Facts) -> MachineType | None:
    """Returns the VM's type, so new prices change nothing; None if an edit lets a smaller one of its family fit."""
    own = next((machine for machine in fitting if facts.vm and machine.name == facts.vm.settings.get("type")), None)
    others = (machine for machine in fitting if own and machine.family == own.family and machine != own)
    return None if own and any(one.cpus <= own.cpus and one.memory <= own.memory for one in others) else own


def _plan_sandbox(wanted: Machine) -> MachinePlan:
    if wanted.one_gpu and wanted.one_gpu.model != "NONE":
        message = "The sandbox has no GPU."
        raise refuse("unsupported", "machine.gpu", message, "Write none, or try a cloud stack with `gpurig rehearse`.")
    return MachinePlan(cloud=wanted.cloud, os=wanted.os, image=wanted.image, backend=wanted.backend)


def region_of_zone(wanted: Machine, zone: str) -> str:
    cloud = vm_cloud(wanted.cloud).catalog
    if not (region := cloud.region_of(zone)):
        message = f"{zone!r} is not a zone of {cloud.title}."
        raise refuse("invalid-value", "machine.zones", message, f"Write one such as {cloud.default_zone}.")
    return region


def _listed_in(wanted: Machine, machine: MachineType) -> frozenset[str]:
    return vm_cloud(wanted.cloud).offers.zones(machine.name, str(machine.gpu))


def _is_offered(wanted: Machine, machine: MachineType, zone: str) -> bool:
    return not _listed_in(wanted, machine).isdisjoint((zone, region_of_zone(wanted, zone)))


def is_listed(wanted: Machine, machine: MachinePlan) -> bool:
    """Returns whether the catalog lists the planned machine in its zone."""
    kind = MachineType(str(machine.type), "", 0, 0, machine.gpu, machine.gpu_count)
    return _is_offered(wanted, kind, str(machine.zone))


def _price_rank(wanted: Machine, machine: MachineType, zone: str) -> tuple[bool, float, int, float]:
    price = machine_price(wanted.cloud, machine, region_of_zone(wanted, zone), wanted.provisioning)
    return price is None, price.hourly if price else 0, machine.cpus, machine.memory


def lies_in(wanted: Machine, zone: str | None, places: tuple[str, ...]) -> bool:
    """Returns whether the zone is in one of the places, each of which is a zone or a whole region."""
    return zone is not None and (zone in places or region_of_zone(wanted, zone) in places)


def _real_zone(wanted: Machine, place: str, facts: Facts, findings: Findings) -> str:
    """Returns the subnet's zone, or a zone in `place` that offers the machine. Offline, a region stays a region."""
    if facts.subnet and facts.subnet.zone:
        held = tuple(str(disk.zone) for disk in facts.data_disks if disk.ever_attached) or wanted.zones
        if held and not lies_in(wanted, facts.subnet.zone, held):
            message = f"This subnet is in {facts.subnet.zone}, but the machine must be in {' or '.join(held)}."
            raise refuse("incompatible", "network.subnet", message, "Name a subnet there.")
        findings.reasons["zone"] = "the subnet is there"
        return facts.subnet.zone
    return next((zone for zone in sorted(facts.offering_zones) if lies_in(wanted, zone, (place,))), place)


def _in_default_region(wanted: Machine, zone: str, facts: Facts) -> bool:
    return not facts.default_zone or region_of_zone(wanted, zone) == region_of_zone(wanted, facts.default_zone)


def fallback_zones(wanted: Machine, machine: MachinePlan, facts: Facts, failed: str) -> list[str]:
    """Returns the zones to try next: the stack's other zones or, if it names none, the rest of the region."""
    return [zone for zone in possible_zones(wanted, machine, facts, failed) if zone != failed]


def possible_zones(wanted: Machine, machine: MachinePlan, facts: Facts, near: str) -> list[str]:
    """Returns the stack's zones that offer the machine or, if it names none, those in the region of `near`."""
    if wanted.provisioning == "reservation" or (facts.subnet and facts.subnet.zone):
        return []
    cloud = vm_cloud(wanted.cloud)
    offering = cloud.zones(sorted(facts.offering_zones or cloud.offers.zones(str(machine.type), str(machine.gpu))))
    places, named = wanted.zones or (region_of_zone(wanted, near),), cloud.zones(wanted.zones)
    zones = [zone for place in places for zone in offering if lies_in(wanted, zone, (place,))]
    # The catalog lists no zones for a machine without a GPU.
    others = list(dict.fromkeys(zones if offering else named))
    # A subnet or regional image exists in one region, and the program would notice only after deleting the VM.
    if facts.subnet:
        return [zone for zone in others if f"/regions/{region_of_zone(wanted, zone)}/" in facts.subnet.id]
    if cloud.is_regional_image(str(machine.image)):
        return [zone for zone in others if region_of_zone(wanted, zone) == machine.region]
    return others


def _zones_in(wanted: Machine, places: tuple[str, ...], listed: list[str]) -> tuple[str, ...]:
    cloud = vm_cloud(wanted.cloud)
    if unknown := [place for place in places if not cloud.zones([place])]:
        path = "machine.zones" if wanted.zones else f"{cloud.name}:region"
        message = f"The catalog knows no zone of {unknown[0]}."
        raise refuse("not-in-catalog", path, message, "Name one of its zones in machine.zones.")
    return tuple(cloud.zones(places, listed))


def _choose_zone(wanted: Machine, types: list[MachineType], facts: Facts, findings: Findings) -> str:
    cloud = vm_cloud(wanted.cloud)
    default = facts.default_zone or cloud.catalog.default_zone
    listed = sorted({zone for machine in types for zone in _listed_in(wanted, machine)})
    # A default region says only where a new machine goes.
    exists_in = [*(disk.zone for disk in facts.data_disks if disk.ever_attached), facts.vm_zone]
    if cloud.is_listed_region(default):
        default = next(filter(None, exists_in), default)
    places = wanted.zones or (default,)
    zones = _zones_in(wanted, places, listed)
    offering = [zone for zone in zones if any(_is_offered(wanted, machine, zone) for machine in types)]
    if facts.offering_zones:
        offering = [place for place in zones if any(lies_in(wanted, zone, (place,)) for zone in facts.offering_zones)]
    is_placed = wanted.zones or facts.default_zone or facts.data_disks or facts.vm_zone or facts.fallback_zone
    if listed and not (offering or is_placed):
        findings.reasons["zone"] = f"the cheapest that offers it, since {default} does not"
        anywhere = cloud.zones(listed)
        return min(
            anywhere, key=lambda zone: min(_price_rank(wanted, m, zone) for m in types if _is_offered(wanted, m, zone))
        )
    for zone in zones:
        if listed and zone not in offering:
            region = region_of_zone(wanted, zone)
            near = [other for other in facts.offering_zones or listed if other.startswith(region)] or listed[:3]
            message = f"This machine is not listed in {zone}."
            findings.warn("not-in-catalog", "machine.zones", message, f"Try {', '.join(near)}.")

    held = [disk.zone for disk in facts.data_disks if disk.zone and disk.ever_attached]
    for zone in held:
        if lies_in(wanted, zone, places) or not wanted.zones:
            findings.reasons["zone"] = "the data disk is there"
            return zone
    if held:
        fix = f"Add {held[0]} to the list, or let `gpurig up --move` copy the data over."
        message = f"This stack's data disk is in {held[0]} and cannot follow the VM."
        raise refuse("not-as-deployed", "machine.zones", message, fix)
    if facts.fallback_zone:
        findings.reasons["zone"] = "another has run out"
        return facts.fallback_zone
    if facts.vm_fell_back and not wanted.zones and _in_default_region(wanted, str(facts.vm_zone), facts):
        findings.reasons["zone"] = "the VM is there, since a stock-out"
        return str(facts.vm_zone)
    if lies_in(wanted, facts.vm_zone, places) or (facts.vm_zone and not (offering or wanted.zones)):
        findings.reasons["zone"] = "the VM is there"
        return str(facts.vm_zone)
    if wanted.zones:
        findings.reasons["zone"] = "the first in machine.zones that offers it" if offering else "as asked"
    else:
        findings.reasons["zone"] = f"in {cloud.name}:region" if cloud.is_listed_region(default) else "the default"
    return (offering or zones)[0]
