"""Plans the draft, and drops or replaces each value that the planner refuses, reporting every change."""

import math

from gpurig.base.problems import Problem, Refused
from gpurig.clouds import vm_cloud
from gpurig.clouds.prices import LOCAL_SSD_GB
from gpurig.config.defaults import system_in
from gpurig.config.parse import parse_spec
from gpurig.importer.draft import Draft
from gpurig.importer.writing import config_of
from gpurig.plan.prices import dollars
from gpurig.planner import draft_plan
from gpurig.planner.cost import describe_hourly_cost
from gpurig.planner.vm import label_problem

_LIMIT = "limits.hourlyCost"
# Dropping one of these keys would give a very different machine, so the user must decide.
_ESSENTIAL = ("machine.gpu", "machine.type", "machine.provisioning", "network.publicAddress")


def fit(draft: Draft) -> None:
    _replace_retired(draft)
    _infer_gpu(draft)
    while True:
        problems = _problems(draft)
        # Each round removes a value, so the loop ends.
        if not [problem for problem in problems if problem.severity == "error" and _drop_refused(draft, problem)]:
            break
    draft.problems += problems
    image = draft.values.get("machine.image")
    if image and image != "deep-learning" and not system_in(image):
        message = "The image's name does not tell its system, so debian-12 is assumed. If that is wrong, `up` stops."
        fix = "Write the system here, or remove machine.image to get a plain one."
        draft.warn("not-checked", "machine.os", message, fix)


def _problems(draft: Draft) -> list[Problem]:
    try:
        plan = draft_plan(draft.name, parse_spec(config_of(draft)))
    except Refused as refused:
        return list(refused.problems)
    errors = plan.errors
    scratch = f"{plan.vm.local_ssds * LOCAL_SSD_GB}GB"
    if draft.values.get("disks.scratch", scratch) != scratch:
        draft.drop("--local-ssd", f"This machine gets {plan.reasons.get('scratch', 'none')}.")
    if [error.path for error in errors] == [_LIMIT]:
        draft.put(_LIMIT, math.ceil(plan.cost.judged_hourly))
        monthly = "" if plan.cost.estimate else f", {dollars(plan.cost.monthly)} a month"
        message = f"This machine costs {describe_hourly_cost(plan.cost)}{monthly}."
        draft.warn("over-budget", _LIMIT, message, "The limit is set to allow that; check it before `up`.")
    warnings = [problem for problem in plan.problems if problem.severity == "warning"]
    return [*(error for error in errors if error.path != _LIMIT), *warnings]


def _drop_refused(draft: Draft, error: Problem) -> bool:
    key, values = ".".join(error.path.split(".")[:2]), draft.values
    if key not in values or key in _ESSENTIAL:
        return False
    flag = draft.origins[key] or key
    if error.path == "machine.shielded.secureBoot":
        values[key]["secureBoot"] = False
        draft.drop("--shielded-secure-boot", f"{error.message} {error.fix}")
    elif key == "machine.labels" and (bad := [name for name in values[key] if _is_about(draft, name, error)]):
        del values[key][bad[0]]
        draft.drop(f"{flag} {bad[0]}", f"It would be refused. {error.fix}")
    else:
        del values[key]
        draft.drop(flag, f"{error.message} The default is used.")
    return True


def _is_about(draft: Draft, label: str, error: Problem) -> bool:
    return label_problem(draft.cloud, label, draft.values["machine.labels"][label]) == error


def _replace_retired(draft: Draft) -> None:
    cloud, values = vm_cloud(draft.cloud).catalog, draft.values
    model, _, count = values.get("machine.gpu", "").partition(":")
    named = {"gpu": model, "type": values.get("machine.type", "").partition(".")[0]}
    for retired in cloud.retirements:
        if retired.ends is None and (name := named.get(retired.kind)) in retired.names:
            key = f"machine.{retired.kind}"
            reason = f"{cloud.title} has retired {name}, so it is replaced by {retired.successor}."
            draft.drop(draft.origins[key], reason)
            if retired.kind == "gpu" and values.pop("machine.type", None):
                draft.drop(draft.origins["machine.type"], f"The type follows from the {retired.successor}.")
            values[key] = f"{retired.successor}:{count}" if retired.kind == "gpu" else retired.successor


def _infer_gpu(draft: Draft) -> None:
    named = draft.values.get("machine.type")
    listed = vm_cloud(draft.cloud).offers.machine_types.get(named or "")
    if "machine.gpu" in draft.values:
        return
    if listed and listed.gpu:
        draft.put("machine.gpu", f"{listed.gpu}:{listed.gpu_count}")
        return
    draft.put("machine.gpu", "none")
    fix = "To get a GPU, write a model such as L4 here, and remove machine.type or name a type that has it."
    if named and not listed:
        draft.warn("not-in-catalog", "machine.gpu", f"{named} is not in the catalog, so no GPU is assumed.", fix)
    else:
        draft.warn("limitation", "machine.gpu", "The command names no GPU.", fix)
