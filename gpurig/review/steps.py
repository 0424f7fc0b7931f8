"""Which steps an `up` would run, and why."""

import re
from typing import Literal, NamedTuple

from gpurig.plan import LateParameter
from gpurig.plan.step_summary import package_versions
from gpurig.review.sections import BUCKETS, VARIABLES, service_of
from gpurig.review.sides import Planned, PlannedStep

_PACKAGE_LISTS = ("CONDA", "PYPI", "CONDA_PINS", "PYPI_PINS")
_MOST_NAMED = 6
_OF_ALL_NODES = {LateParameter.NODE_ADDRESSES, LateParameter.NODE_IDENTITIES}
_OF_VARIABLES = r"variables|SECRET_NAMES|secret\..*|\[secret:(.*\.)?(env|secrets)\.\w+\]"
_PLAIN_NAMES = {"MOUNTS": "the buckets", "settings.json": "its command or settings"}
_UNDONE = {VARIABLES: "the variables are removed", BUCKETS: "the buckets are unmounted"}
NEW_MACHINE = "the machine is new"


class StepChange(NamedTuple):
    name: str
    # "checks" means that Pulumi replaces the step's command, but the machine returns its recorded result.
    action: Literal["runs", "checks", "leaves"]
    why: str


def step_changes(base: Planned | None, head: Planned) -> list[StepChange]:
    """Returns what `up` would do with each affected step. `base` is None for a new machine."""
    if base is None:
        return [StepChange(name, "runs", NEW_MACHINE) for name in head.steps]
    # On a cloud, adding or removing a jump host changes the resource type of every step.
    route_changes = not head.host and bool(base.network["jump_host"]) != bool(head.network["jump_host"])
    changes: list[StepChange] = []
    for name, step in head.steps.items():
        old = base.steps.get(name)
        if old is None:
            changes.append(StepChange(name, "runs", "it is new"))
        elif base.workers != head.workers and (step.after_all or step.parameters.keys() & _OF_ALL_NODES):
            changes.append(StepChange(name, "runs", "the nodes change"))
        elif old.inputs != step.inputs:
            rerun = [other.name for other in changes if other.name in step.built_on and other.action == "runs"]
            changes.append(StepChange(name, "runs", _why(old, step, rerun)))
        elif not old.is_done:
            changes.append(StepChange(name, "runs", "the machine has not finished it"))
        elif awaited := [f"`{other.name}`" for other in changes if other.name in step.after_all]:
            changes.append(StepChange(name, "runs", f"it follows {_some(awaited)}"))
        elif old.trigger != step.trigger or route_changes:
            why = "the SSH route changes" if route_changes else "the command that starts it changes"
            changes.append(StepChange(name, "checks" if step.reuse_result else "runs", why))
    left = ((name, step) for name, step in base.steps.items() if name not in head.steps)
    return changes + [
        StepChange(name, "leaves", f"it leaves the stack, and {_undone(name, one)}") for name, one in left
    ]


def _undone(name: str, step: PlannedStep) -> str:
    if service_of(name, step.parameters):
        return "the service is stopped"
    return _UNDONE.get(name, "nothing is uninstalled")


def _why(old: PlannedStep, new: PlannedStep, rerun_below: list[str]) -> str:
    values, named = [], []
    for key in _differing(old.parameters, new.parameters):
        before, after = old.parameters.get(key, ""), new.parameters.get(key, "")
        # Only numbers are shown, since other values may be long or private.
        if all(re.fullmatch(r"([0-9][0-9.]{0,14})?", value) for value in (before, after)):
            values.append(f"`{key}` {before or 'none'} → {after or 'none'}")
        elif key not in _PACKAGE_LISTS:
            named.append(key)
    named += _differing(old.files, new.files)
    if old.variables != new.variables:
        # These only repeat what the variables say.
        named = [name for name in named if not re.fullmatch(_OF_VARIABLES, name)]
    named = [_PLAIN_NAMES.get(name, f"`{name}`") for name in named]
    reasons = [_some(values), _variables(old, new), _packages(old, new), named and f"a change in {_some(named)}"]
    reasons.append(rerun_below and f"built on {_some([f'`{name}`' for name in rerun_below])}")
    return "; ".join(str(reason) for reason in reasons if reason) or "what it is built on changes"


def _variables(old: PlannedStep, new: PlannedStep) -> str:
    moves = [
        f"{'changes' if name in old.variables else 'adds'} `{name}`" if name in new.variables else f"drops `{name}`"
        for name in _differing(old.variables, new.variables)
    ]
    return _some(moves)


def _packages(old: PlannedStep, new: PlannedStep) -> str:
    if all(old.parameters.get(key) == new.parameters.get(key) for key in _PACKAGE_LISTS):
        return ""
    was_pinned, is_pinned = (any(step.parameters.get(key) for key in _PACKAGE_LISTS[2:]) for step in (old, new))
    keys = tuple(
        f"{kind}_PINS" if all(step.parameters.get(f"{kind}_PINS") for step in (old, new)) else kind
        for kind in _PACKAGE_LISTS[:2]
    )
    before, after = _versions(old, keys), _versions(new, keys)
    moves = [
        f"`{name}` {before[name] or 'any'} → {after[name] or 'any'}"
        if name in before and name in after
        else f"{'adds' if name in after else 'drops'} `{name}`"
        for name in _differing(before, after)
    ]
    if was_pinned != is_pinned:
        moves.append("its packages are now locked" if is_pinned else "its packages are no longer locked")
    return _some(moves) or "its packages' builds, hashes or order change"


def _versions(step: PlannedStep, keys: tuple[str, ...]) -> dict[str, str]:
    return package_versions("\n".join(step.parameters.get(key, "") for key in keys))


def _differing(before: dict[str, str], after: dict[str, str]) -> list[str]:
    return [key for key in after | before if before.get(key) != after.get(key)]


def _some(items: list[str]) -> str:
    more = len(items) - _MOST_NAMED
    return ", ".join(items[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
