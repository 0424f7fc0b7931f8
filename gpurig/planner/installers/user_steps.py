"""The user's own scripts. They run one at a time, after all of ours but `verify`, so none races another for apt."""

import difflib
from dataclasses import replace

from gpurig.base.problems import Refused, refuse
from gpurig.catalog import catalog
from gpurig.clouds import cloud_named
from gpurig.plan import Recipe, Step
from gpurig.plan.findings import Findings
from gpurig.planner.installers.common import WITH_VARIABLES, SoftwareRequest, StepContext
from gpurig.planner.installers.order import in_order
from gpurig.spec.builds import UserStep
from gpurig.spec.variables import as_file

# These names are reserved even if the stack has no such step: `verify` and the machine's records use step names.
_OURS = ("ready", "mtu", "kernel", "prepare", "scratch", "driver", "cuda", "cudnn", "elixir", "livebook")
_OURS_TOO = ("containers", "images", "verify")
_OUR_PREFIXES = ("env-", "build-", "image-")


def recipes(request: SoftwareRequest) -> dict[str, Recipe]:
    return {}


def _reserved_name_error(name: str) -> Refused:
    message = "gpurig keeps this name for a step of its own."
    return refuse("invalid-value", f"steps.{name}", message, f"Rename it, such as my-{name}.")


def check(request: SoftwareRequest, findings: Findings) -> None:
    for name, wanted in request.spec.steps.items():
        if name in (*_OURS, *_OURS_TOO, *catalog().frameworks) or name.startswith(_OUR_PREFIXES):
            findings.problems += _reserved_name_error(name).problems
        if wanted.root and cloud_named(request.machine.cloud).uses_existing_machines:
            path = f"steps.{name}.root"
            if not (request.host.sudo if request.host else request.spec.machine.sudo):
                findings.error("credentials", path, "This takes sudo without a password.", "Remove this key.")
            else:
                message = "It runs through sudo, which the host must grant without a password. `down` does not undo it."
                findings.warn("limitation", path, message)


def steps(context: StepContext) -> list[Step]:
    ours = [step.name for step in context.earlier]
    for name in context.spec.steps:
        if name in ours:
            raise _reserved_name_error(name)
    made = [_step(name, wanted, context) for name, wanted in context.spec.steps.items()]
    ordered: list[Step] = []
    for step in in_order(made, "steps"):
        earlier = [*ours, *(other.name for other in ordered)]
        ordered.append(replace(step, after=tuple(name for name in earlier if name not in step.built_on)))
    return ordered


def _step(name: str, wanted: UserStep, context: StepContext) -> Step:
    return Step(
        name,
        wanted.minutes,
        {"LOGIN_USER": context.plan.login_user, "AS_ROOT": "yes" if wanted.root else ""},
        (WITH_VARIABLES,),
        built_on=tuple(sorted({_step_name(other, name, context) for other in wanted.after})),
        script="steps/user.sh",
        changes_system=wanted.root,
        texts={"script": wanted.text, "variables": as_file(wanted.env)},
    )


def _step_name(other: str, name: str, context: StepContext) -> str:
    """Returns the step that `other` refers to. An environment, build or image may be named without its prefix."""
    known = [*(step.name for step in context.earlier), *sorted(context.spec.steps)]
    if other in known:
        return other
    if len(meant := [prefix + other for prefix in _OUR_PREFIXES if prefix + other in known]) == 1:
        return meant[0]
    path = f"steps.{name}.after"
    if other == "verify":
        raise refuse("invalid-value", path, "verify comes after every other step.", "Remove it from the list.")
    choices = [choice for choice in known if choice != name]
    close = "".join(f"Did you mean {one}? " for one in difflib.get_close_matches(other, choices, n=1))
    message = f"This stack has no step {other!r}."
    raise refuse("invalid-value", path, message, f"{close}Choose from: {', '.join(choices)}.")
