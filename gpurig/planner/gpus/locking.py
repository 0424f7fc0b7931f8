"""Chooses the GPU to lock. Only the package indexes can tell that a package's own needs rule one out."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from gpurig.base.problems import Problem, Refused
from gpurig.plan.chosen_gpu import as_planned, with_gpu
from gpurig.plan.facts import Facts
from gpurig.plan.lock import Lock
from gpurig.planner import draft_plan
from gpurig.planner.gpus.candidates import Chooser, obstacles
from gpurig.planner.gpus.explain import KEY, with_price
from gpurig.spec import Spec


def lock_choice(
    stack: str, spec: Spec, facts: Facts, before: Lock | None, lock_one: Callable[[Spec], tuple[Lock, list[Problem]]]
) -> tuple[Lock, list[Problem]]:
    """Returns the lock and its problems for the first GPU on which the resolved packages run."""
    chooser = Chooser(spec, facts, partial(draft_plan, stack))
    is_open = not (chooser.choice.taken or facts.host)
    kept = _as_before(stack, spec, facts, before) if is_open else None
    first = kept or as_planned(spec, draft_plan(stack, spec, facts).machine)
    try:
        return lock_one(first)
    except Refused as refused:
        if not is_open or refused.problems[0].code != "incompatible":
            raise
        message = f"Passed over {first.machine.gpu}: {refused.problems[0].message}"
        others = map(chooser.planned, (one for one in chooser.in_order() if one.gpu != first.machine.gpu))
        for one in (one for one in others if not one.obstacles):
            with suppress(Refused):
                lock, problems = lock_one(with_gpu(spec, one.gpu))
                note = Problem("warning", "limitation", KEY, message, f"The lock has {with_price(one)}.")
                return lock, [note, *problems]
        raise


def _as_before(stack: str, spec: Spec, facts: Facts, before: Lock | None) -> Spec | None:
    """Returns the spec with the GPU of the earlier lock, if that meets the request and the stack still works on it."""
    if earlier := before and before.chosen_from(spec.machine):
        with suppress(Refused):
            plan = draft_plan(stack, plain := with_gpu(spec, earlier), facts)
            # After a stock-out, the machine may be in another zone than the default.
            return None if (obstacles(spec, plan) if spec.machine.zones else plan.errors) else plain
    return None
