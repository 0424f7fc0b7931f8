"""The GPUs that a choice allows on a cloud, in order, each with its plan or with what stands in its way."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from gpurig.base.problems import Problem, Refused
from gpurig.clouds import cloud_named
from gpurig.plan import Plan
from gpurig.plan.chosen_gpu import as_chosen, with_gpu
from gpurig.plan.facts import Facts
from gpurig.plan.findings import Findings
from gpurig.plan.lock import Lock
from gpurig.planner.cost import estimate
from gpurig.planner.machine import is_listed, plan_machine
from gpurig.planner.machine_types import all_types
from gpurig.spec import Machine, Spec
from gpurig.spec.gpus import Gpu, GpuChoice, LeastMemory

# Plans a stack that names a single GPU.
Planner = Callable[[Spec, Facts, Lock | None], Plan]
# After a shortage, a request for memory goes on to at most this many other GPUs, and without a limit of the stack's
# own to at most this many times the price.
_MOST_OTHERS, _MOST_DEARER = 3, 2


class Candidate(NamedTuple):
    gpu: Gpu
    # Whether the stack names the model, and not only its memory.
    is_named: bool
    # Infinite if no machine fits.
    hourly: float = float("inf")
    plan: Plan | None = None
    obstacles: tuple[Problem, ...] = ()


class Others(NamedTuple):
    """What `gpurig up` may go on to when a GPU cannot be had."""

    usable: list[Candidate]
    # The next that would work, but costs more than the stack has agreed to.
    too_dear: Candidate | None = None


def as_vms(wanted: Machine) -> Machine:
    """Returns the section with the cloud whose machine types it gets, which for GKE is GCP."""
    provider = cloud_named(wanted.cloud).provider
    return wanted.model_copy(update={"cloud": provider.name}) if provider else wanted


def obstacles(spec: Spec, plan: Plan) -> list[Problem]:
    """Returns what keeps the plan from being built. A zone that lacks the machine counts, though it only warns."""
    if not plan.machine.zone or is_listed(as_vms(spec.machine), plan.machine):
        return plan.errors
    places = ", ".join(spec.machine.zones) if plan.machine.zone in spec.machine.zones[:1] else plan.machine.zone
    message, fix = f"It is not offered in {places}.", "Name other zones in machine.zones."
    return [Problem("error", "not-in-catalog", "machine.zones", message, fix), *plan.errors]


@dataclass(frozen=True)
class Chooser:
    spec: Spec
    facts: Facts
    planner: Planner

    @property
    def choice(self) -> GpuChoice:
        assert isinstance(self.spec.machine.gpu, GpuChoice)
        return self.spec.machine.gpu

    def in_order(self) -> Iterator[Candidate]:
        """Yields each GPU once, without its plan: named ones in their order, and those of one size by price."""
        seen = set()
        for option in self.choice.options:
            for one in [Candidate(option, True)] if isinstance(option, Gpu) else self._with_memory(option):
                if one.gpu not in seen:
                    seen.add(one.gpu)
                    yield one._replace(is_named=one.gpu in self.choice.options)

    def _with_memory(self, option: LeastMemory) -> list[Candidate]:
        types = all_types(as_vms(self.spec.machine).cloud)
        meeting = [one for one in types if option.is_met_by(one.gpu, one.family)]
        if self.spec.machine.type:
            meeting = [one for one in meeting if one.name == self.spec.machine.type]
        else:
            meeting = [one for one in meeting if one.gpu_count == option.number]
        return self.by_price(dict.fromkeys(Gpu(str(one.gpu), option.number) for one in meeting))

    def by_price(self, gpus: Iterable[Gpu]) -> list[Candidate]:
        return sorted(map(self._priced, gpus), key=lambda one: one.hourly)

    def _priced(self, gpu: Gpu) -> Candidate:
        """Returns the GPU with the catalog's price of its machine, which is found much faster than a plan."""
        wanted = as_vms(with_gpu(self.spec, gpu).machine)
        try:
            return Candidate(gpu, False, self._price(wanted))
        except Refused as refused:
            unfit = Candidate(gpu, False, obstacles=refused.problems)
        # A GPU whose machines are too small ranks by its usual price, so that the plan says why it is passed over.
        with suppress(Refused):
            return unfit._replace(hourly=self._price(wanted.model_copy(update={"cpus": None, "memory": None})))
        return unfit

    def _price(self, wanted: Machine) -> float:
        machine = plan_machine(wanted, self.facts.together, Findings(), self.spec.disks.type)
        return estimate(machine, self.spec.disks).judged_hourly

    def planned(self, one: Candidate, lock: Lock | None = None) -> Candidate:
        try:
            plan = self.planner(with_gpu(self.spec, one.gpu), self.facts, lock)
        except Refused as refused:
            return one._replace(obstacles=refused.problems)
        return one._replace(plan=plan, obstacles=tuple(obstacles(self.spec, plan)))

    def others(self, plan: Plan) -> Others:
        """Returns the GPUs to try if that of `plan` cannot be had. They stay in the stack's zones, or in its region."""
        wanted, machine = self.spec.machine, plan.machine
        if not cloud_named(wanted.cloud).has_vms or wanted.provisioning == "reservation":
            return Others([])
        own = as_chosen(wanted, Gpu(str(machine.gpu), machine.gpu_count), machine.type)
        # The zones that were looked up are those of this plan's type.
        near = self.facts._replace(default_zone=machine.region, offering_zones=(), fallback_zone=None)
        chooser = Chooser(self.spec, near, self.planner)
        has_limit = self.spec.limits.hourly_cost is not None
        most = float("inf") if has_limit else _MOST_DEARER * estimate(machine, self.spec.disks).judged_hourly
        usable: list[Candidate] = []
        too_dear = None
        for one in chooser.in_order():
            is_dear = not one.is_named and one.hourly > most
            has_enough = not one.is_named and _unnamed(usable) == _MOST_OTHERS
            if one.gpu == own or one.obstacles or has_enough or (is_dear and too_dear):
                continue
            if not (one := chooser.planned(one)).obstacles:
                usable, too_dear = (usable, one) if is_dear else ([*usable, one], too_dear)
        return Others(usable, too_dear)


def _unnamed(candidates: Sequence[Candidate]) -> int:
    return sum(not one.is_named for one in candidates)
