"""Goes on to the stack's other GPUs when one cannot be had, and keeps the lock true to what is made."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from pulumi import automation

from gpurig.base.problems import Problem, Refused
from gpurig.engine.calls import Say
from gpurig.engine.facts import revealed_secrets, spec_of
from gpurig.plan import MachinePlan, Plan
from gpurig.plan.chosen_gpu import with_gpu
from gpurig.plan.facts import Facts
from gpurig.plan.lock import Lock, read_lock
from gpurig.planner import draft_plan
from gpurig.planner.cost import BUDGET_KEY
from gpurig.planner.gpus.candidates import Candidate, Chooser, Others
from gpurig.planner.gpus.explain import with_price
from gpurig.planner.gpus.kept import carried_over
from gpurig.spec.gpus import Gpu, GpuChoice
from gpurig.state import pulumi_errors
from gpurig.state.target import Kind, Target

T = TypeVar("T")


def other_gpus(target: Target, plan: Plan, facts: Facts) -> Others:
    """Returns the GPUs to try if that of `plan` cannot be had. A VM that exists is never given up for another GPU."""
    spec = spec_of(target)
    if facts.together.vm or not isinstance(spec.machine.gpu, GpuChoice):
        return Others([])
    return Chooser(spec, facts, partial(draft_plan, target.name)).others(plan)


class NotMade(Refused):
    """Raised when a GPU could not be had, and no VM is left."""

    @classmethod
    def of(cls, ending: Refused | automation.CommandError) -> "NotMade":
        return cls(ending.problems if isinstance(ending, Refused) else pulumi_errors.explain(str(ending)))


def try_other_gpus(
    target: Target,
    plan: Plan,
    facts: Facts,
    ending: Refused | automation.CommandError,
    attempt: Callable[[Gpu, MachinePlan], T],
    say: Say,
) -> T:
    """Returns the first attempt that succeeds, after `plan` came to this ending. Raises Refused with every ending."""
    facts = facts.with_each(_without_unused_disks)
    others = other_gpus(target, plan, facts)
    problems, last = list(NotMade.of(ending).problems), plan.machine.gpu
    for other in others.usable:
        assert other.plan
        say(f"The {last} cannot be had. Going on to {with_price(other)}.")
        try:
            with _locked_for(target, other, facts, say):
                return attempt(other.gpu, other.plan.machine)
        except NotMade as not_made:
            problems, last = [*problems, *not_made.problems], other.gpu.model
    if dear := others.too_dear:
        message = f"The next GPU is {with_price(dear)}, which costs too much more to be tried unasked."
        fix = f"To allow it, set {BUDGET_KEY} to that or more, or add it to a list in machine.gpu."
        problems.append(Problem("info", "over-budget", "machine.gpu", message, fix))
    raise Refused(dict.fromkeys(problems)) from None


def _without_unused_disks(node: Facts) -> Facts:
    """Returns the facts as they are after giving up, which deletes what was made for the VM."""
    return node.without_vm()._replace(data_disks=tuple(disk for disk in node.data_disks if disk.ever_attached))


@contextmanager
def _locked_for(target: Target, other: Candidate, facts: Facts, say: Say) -> Iterator[None]:
    """Changes the stack's lock to another GPU, and back if that cannot be had. A run that is killed leaves it true."""
    if not (target.use_lock and (before := read_lock(target.lock_file))):
        yield
        return
    assert other.plan
    spec = with_gpu(spec_of(target), other.gpu)
    lock, unsuited = carried_over(before, spec), f"The locked versions do not suit the {other.gpu}"
    # The lock belongs to the stack file as it is written, and to its real machine.
    if target.file.overridden or target.kind != Kind.BACKEND:
        if not lock:
            raise NotMade([Problem("error", "lock", "machine.gpu", f"{unsuited}.")])
        yield
        return
    if not lock:
        say(f"{unsuited}, so versions are chosen for it.")
        lock = _new_lock(target, other, facts, before)
    written, machine = target.lock_file.read_bytes(), other.plan.machine
    lock.model_copy(update={"type": machine.type, "zone": machine.zone}).write(target.lock_file)
    try:
        yield
    except NotMade:
        target.lock_file.write_bytes(written)
        raise
    say(f"{target.lock_file} now holds the {other.gpu}; commit it.")


def _new_lock(target: Target, other: Candidate, facts: Facts, before: Lock) -> Lock:
    from gpurig.planner.resolve import make_lock  # loads the package solvers

    spec, offline = with_gpu(spec_of(target), other.gpu), Facts(default_zone=facts.default_zone)
    try:
        return make_lock(target.name, spec, offline, before, reveal=lambda: revealed_secrets(target.file)).lock
    except Refused as refused:
        raise NotMade(refused.problems) from None
