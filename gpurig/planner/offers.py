"""Lists the GPU machines that a stack could ask for, at the prices that a plan gives them."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from gpurig.base.problems import Refused
from gpurig.catalog.offers import MachineType, Price
from gpurig.clouds import cloud_named, vm_cloud
from gpurig.clouds.prices import machine_price, price_date
from gpurig.plan import MachinePlan
from gpurig.plan.findings import Findings
from gpurig.plan.prices import LivePrices
from gpurig.planner import draft_plan
from gpurig.planner.cost import BUDGET_KEY
from gpurig.planner.gpu_requests import gpu_memory
from gpurig.planner.machine_types import all_types, fitting_types
from gpurig.planner.retirements import check_retirements
from gpurig.planner.software import plan_software
from gpurig.spec import Machine, Spec
from gpurig.spec.gpus import Gpu

# The warnings that leave open whether the software runs.
_DOUBTS = ("incompatible", "not-in-catalog", "not-checked")
Provisioning = Literal["standard", "spot"]
# A cloud, and a GPU model that it has.
Model = tuple[str, str]


class Offer(NamedTuple):
    cloud: str
    machine: MachineType
    provisioning: Provisioning
    region: str
    # The zones of the region that have it, where the catalog lists zones.
    zones: tuple[str, ...]
    price: Price | None
    as_of: str | None

    @property
    def gpu(self) -> Gpu:
        return Gpu(str(self.machine.gpu), self.machine.gpu_count)

    @property
    def model(self) -> Model:
        return self.cloud, str(self.machine.gpu)

    @property
    def gpu_memory_gb(self) -> int | None:
        return gpu_memory(self.machine.gpu, self.machine.family)

    @property
    def keys(self) -> dict[str, str | list[str]]:
        """Returns the keys under `gpurig:machine` that ask for this offer."""
        keys: dict[str, str | list[str]] = {"cloud": self.cloud, "gpu": str(self.gpu), "type": self.machine.name}
        keys["zones"] = [self.region]
        return keys | ({} if self.provisioning == "standard" else {"provisioning": self.provisioning})


class Verdict(NamedTuple):
    """Why a GPU model cannot be used, and what to know if it can."""

    reasons: list[str]
    cautions: list[str]
    # Whether the rules could not tell if the software runs.
    is_doubtful: bool


def regions_of(cloud: str) -> list[str]:
    return sorted(set(map(vm_cloud(cloud).region_of, vm_cloud(cloud).offers.every_zone())))


def machines_of(cloud: str, provisioning: Provisioning) -> list[MachineType]:
    """Returns the types with GPUs among which a plan chooses, which leaves out hosts too small to be set up."""
    machines = []
    for gpu in dict.fromkeys(Gpu(str(one.gpu), one.gpu_count) for one in all_types(cloud)):
        with suppress(Refused):
            wanted = Machine.model_construct(cloud=cloud, gpu=gpu, provisioning=provisioning)
            machines += fitting_types(wanted, Findings())
    return machines


def offers_of(
    cloud: str,
    machines: Iterable[MachineType],
    provisioning: Provisioning,
    places: Collection[str] | None,
    live: LivePrices,
) -> Iterator[Offer]:
    """Yields each machine in each region that has it. `places` limits them to these zones and regions."""
    entry = vm_cloud(cloud)
    region_of = {zone: entry.region_of(zone) for zone in entry.offers.every_zone()}
    for machine in machines:
        by_region: dict[str, list[str]] = {}
        for zone in sorted(entry.offers.zones(machine.name, str(machine.gpu))):
            if places is None or zone in places or region_of[zone] in places:
                by_region.setdefault(region_of[zone], []).append(zone)
        for region, zones in by_region.items():
            price = machine_price(cloud, machine, region, provisioning, live)
            as_of = price_date(cloud, machine.name, region, provisioning, live) if price else None
            yield Offer(cloud, machine, provisioning, region, tuple(zones) * entry.lists_zones, price, as_of)


def by_price(offers: Iterable[Offer]) -> list[Offer]:
    """Returns the offers cheapest first, and those of unknown price last. A tie goes to the default region."""
    offers = list(offers)
    clouds = map(vm_cloud, {one.cloud for one in offers})
    usual = {cloud.region_of(cloud.catalog.default_zone) for cloud in clouds}

    def rank(one: Offer) -> tuple[bool, float, int, int, bool, str]:
        hourly = round(one.price.hourly, 4) if one.price else 0
        return not one.price, hourly, one.machine.gpu_count, one.machine.cpus, one.region not in usual, one.region

    return sorted(offers, key=rank)


def first_of_each(offers: Iterable[Offer], key: Callable[[Offer], object]) -> list[Offer]:
    first: dict[object, Offer] = {}
    for offer in offers:
        first.setdefault(key(offer), offer)
    return list(first.values())


def verdict_on(offer: Offer, stack: Spec | None) -> Verdict:
    """Judges the offer's GPU model: whether its cloud retires it, and whether the stack's software runs on it."""
    spec, findings = _spec_for(offer, stack), Findings()
    if stack is None:
        check_retirements(spec, findings)
    else:
        with findings.collecting():
            # A plan would also search for the nearest software that works, which is slow and not shown.
            machine = MachinePlan(cloud=offer.cloud, os=spec.machine.os, gpu=offer.gpu.model)
            plan_software(spec, machine, Findings(), seeks_nearest=False)
            plan = draft_plan("offer", spec)
            findings.problems += [one for one in (*plan.problems, *plan.unbuildable) if one.path != BUDGET_KEY]
    cautions = [one for one in findings.problems if one.severity == "warning" and one.code in (*_DOUBTS, "retired")]
    reasons, notes = (list(dict.fromkeys(one.message for one in found)) for found in (findings.errors, cautions))
    return Verdict(reasons, notes, any(one.code in _DOUBTS for one in cautions))


def _spec_for(offer: Offer, stack: Spec | None) -> Spec:
    """Returns a stack with the offer's machine and this software. Disks, networks and limits play no part."""
    machine = Machine.model_construct(
        cloud=offer.cloud, gpu=offer.gpu, type=offer.machine.name, provisioning=offer.provisioning
    )
    if stack is None:
        return Spec.model_construct(machine=machine)
    # An existing machine's system is a fact about that machine, and not a wish.
    if not cloud_named(stack.machine.cloud).uses_existing_machines:
        machine = machine.model_copy(update={"os": stack.machine.os})
    if stack.machine.cloud == offer.cloud:
        machine = machine.model_copy(update={"image": stack.machine.image})
    return Spec.model_construct(
        machine=machine, software=stack.software, mirrors=stack.mirrors, ignore_rules=stack.ignore_rules
    )
