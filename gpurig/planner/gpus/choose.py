"""Plans a stack that leaves its GPU open, as one that names the chosen GPU."""

from dataclasses import replace

from gpurig.base.problems import Refused, refuse
from gpurig.clouds import cloud_named, vm_cloud
from gpurig.plan import Plan
from gpurig.plan.chosen_gpu import with_gpu
from gpurig.plan.facts import Facts
from gpurig.plan.lock import Lock
from gpurig.planner.gpu_requests import require_known_models
from gpurig.planner.gpus.candidates import Candidate, Chooser, Planner, as_vms
from gpurig.planner.gpus.explain import KEY, nothing_fits, passed_over, why_first, with_reasons
from gpurig.planner.gpus.host import gpu_of_host
from gpurig.planner.gpus.kept import carried_over, existing_gpu
from gpurig.planner.targets.server import vague_gpu_error
from gpurig.spec import Spec
from gpurig.spec.gpus import Gpu

# The disk's zone lacks the machine, or the machine cannot attach its type.
_DISK_OBSTACLES = (("not-in-catalog", "machine.zones"), ("incompatible", "machine.type"))


def plan_choice(stack: str, spec: Spec, facts: Facts, lock: Lock | None, planner: Planner) -> Plan:
    """Returns the plan for the GPU that exists or is being tried, else for the locked one, else for the best."""
    chooser, cloud = Chooser(spec, facts, planner), cloud_named(spec.machine.cloud)
    choice = chooser.choice
    if cloud.runs_local_guests:
        # The sandbox refuses any GPU, and says what to do.
        return planner(with_gpu(spec, Gpu(str(choice), 1)), facts, None)
    if cloud.uses_declared_servers:
        raise vague_gpu_error()
    if cloud.uses_existing_machines:
        gpu, why, problems = gpu_of_host(spec.machine, facts, lock)
        return with_reasons(_plan_with(stack, chooser, gpu, lock), why, problems)
    require_known_models(choice)
    _require_known_type(spec)
    if existing := existing_gpu(spec.machine, facts, lock):
        return _plan_existing(stack, chooser, existing, lock)
    if choice.taken:
        return with_reasons(_plan_with(stack, chooser, choice.taken, lock), f"it meets {choice}")
    locked = lock and lock.chosen_from(spec.machine)
    if locked and not _disk_rules_out(chooser, locked):
        plan = planner(with_gpu(spec, locked), facts, lock)
        return with_reasons(plan, f"locked, and it meets {choice}", others=chooser.others(plan))
    return _plan_best(stack, chooser, lock)


def _require_known_type(spec: Spec) -> None:
    named = spec.machine.type
    if named and named not in vm_cloud(as_vms(spec.machine).cloud).offers.machine_types:
        message = f"{named} is not in the catalog, so its GPU is not known."
        raise refuse("not-in-catalog", "machine.type", message, f"Check its name, or write its GPU's model in {KEY}.")


def _plan_with(stack: str, chooser: Chooser, gpu: Gpu | None, lock: Lock | None) -> Plan:
    """Returns the plan for this GPU. A lock for another of the choice's GPUs gives its versions, if they suit."""
    spec = with_gpu(chooser.spec, gpu)
    carried = lock and carried_over(lock, spec)
    if lock and not carried:
        message = f"The lock was made for the {lock.gpu}, and its versions do not suit this machine's {gpu}."
        fix = f"Write `gpu: {gpu}`, and run `gpurig lock {stack}`. That lock also fits {chooser.choice}."
        raise refuse("lock", KEY, message, fix)
    return chooser.planner(spec, chooser.facts, carried)


def _plan_existing(stack: str, chooser: Chooser, gpu: Gpu, lock: Lock | None) -> Plan:
    """Returns the plan that keeps the machine's GPU. Its errors are no reason to replace the machine unasked."""
    try:
        plan = _plan_with(stack, chooser, gpu, lock)
    except Refused as refused:
        first, *rest = refused.problems
        if first.code not in ("incompatible", "unsupported", "retired"):
            raise
        kept = f"The machine keeps its {gpu} while that meets {chooser.choice}; for another, leave it out of {KEY}."
        raise Refused([replace(first, fix=f"{first.fix} {kept}".strip()), *rest]) from None
    return with_reasons(plan, f"the machine has it, and it meets {chooser.choice}")


def _disk_rules_out(chooser: Chooser, gpu: Gpu) -> bool:
    """Returns whether this GPU cannot have the kept data disk, of which a lock knows nothing."""
    if not chooser.facts.used_disks:
        return False
    found = chooser.planned(Candidate(gpu, True)).obstacles
    return any((one.code, one.path) in _DISK_OBSTACLES for one in found)


def _plan_best(stack: str, chooser: Chooser, lock: Lock | None) -> Plan:
    passed: list[Candidate] = []
    for one in chooser.in_order():
        if (one := chooser.planned(one)).plan and not one.obstacles:
            plan = _plan_with(stack, chooser, one.gpu, lock) if lock else one.plan
            # An offline plan knows no disk, so it may have shown one of these.
            notes = passed_over(passed, "warning" if chooser.facts.used_disks else "info")
            return with_reasons(plan, why_first(chooser.choice, one), notes, chooser.others(plan))
        passed.append(one)
    # As with a single GPU, a plan that is only over budget or cannot be set up is still shown.
    shown = [one.plan for one in passed if one.plan and one.obstacles == tuple(one.plan.errors)]
    if not shown or lock:
        raise nothing_fits(chooser, passed)
    return with_reasons(min(shown, key=lambda plan: plan.cost.judged_hourly), f"the cheapest of {chooser.choice}")
