"""Plans the sides of a comparison. `python -m gpurig.review.plan_export` does so for another revision's `diff`.

It reads a JSON list of requests from standard input, and prints `{"format": FORMAT, "sides": [...]}`.
"""

import dataclasses
import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from gpurig.base.problems import Problem, Refused
from gpurig.clouds import cloud_named
from gpurig.config import stackfile
from gpurig.config.parse import parse_spec
from gpurig.engine.offline_facts import offline_facts
from gpurig.plan import Plan, Step
from gpurig.plan.facts import DiskFacts, Facts, VmFacts
from gpurig.plan.lock import read_lock
from gpurig.plan.payload import Payload, build_payloads, digest
from gpurig.planner import draft_plan
from gpurig.planner.targets.changes import with_change_since
from gpurig.review.sections import variables_in
from gpurig.review.sides import Planned, PlannedStep, PlanRequest, Side
from gpurig.spec import Spec

# Increase this with any change to `sides.py` that an earlier revision would misread.
FORMAT = 2
_HOST_KEYS = ("folder", "sudo", "allow_reboot", "allow_driver_change")


def plan_side(request: PlanRequest) -> Side:
    side = Side()
    try:
        file = stackfile.load(str(request.file), request.overrides)
        side.config = {key: digest(_plain(value)) for key, value in file.config.items()}
        side.problems += file.problems
        spec = _spec(file, request.folders)
        if any(problem.severity == "error" for problem in side.problems):
            return side
        # Fetched prices are left out, since another revision, and another reviewer, may not have them.
        facts = offline_facts(file, spec)._replace(prices=None)
        lock = read_lock(request.lock) if request.lock else None
        if lock and request.may_ignore_lock and lock.changed_keys(spec):
            lock, side.ignored_lock = None, True
        plan = draft_plan(request.name, spec, facts, lock)
        # Without its steps, which take most of the time and are exported below.
        offline, side.plans_afresh = export_plan(plan._replace(steps=()), spec, file), True
        # The base is also planned against its own machine, so that both sides get the same facts.
        before = offline if request.is_base else request.before
        is_buildable = bool(plan.steps and not plan.unbuildable if request.is_base else before and before.steps)
        if before and is_buildable and not offline.moves_away_from(before):
            plan = draft_plan(request.name, spec, _facts(before, plan, facts, side.problems), lock)
            if not cloud_named(plan.machine.cloud).provider:
                plan = with_change_since(before.vm["settings"], plan)
        side.plan = export_plan(plan, spec, file)
        side.plan.asked["assumes_disk"] = bool(plan.data_disk) and "data" not in spec.disks.model_fields_set
        # The report has its own section for machine changes, so they count as problems only if the plan is refused.
        reported = [] if plan.unbuildable else [change.problem for change in plan.changes]
        side.problems += [one for one in (*plan.problems, *plan.unbuildable) if one not in reported]
    except Refused as refused:
        side.problems += refused.problems
    return side


def _spec(file: stackfile.StackFile, folders: list[Path]) -> Spec:
    """Returns the parsed spec, looking for the files that the stack names in each of `folders` in turn."""
    try:
        return parse_spec(file.config, folders[0])
    except Refused:
        if len(folders) == 1:
            raise
        return _spec(file, folders[1:])


def _facts(before: Planned, wanted: Plan, offline: Facts, problems: list[Problem]) -> Facts:
    """Returns the facts that the program would look up if `before` were deployed."""
    machine, disk = before.machine, before.data_disk
    zone = machine["zone"]
    if zone and zone == machine["region"] == wanted.machine.region and zone != wanted.machine.zone:
        zone = wanted.machine.zone
        message = f"Only the account knows where in {machine['region']} the machine is. This report assumes {zone}."
        problems.append(Problem("warning", "not-checked", "machine.zones", message, "Check that with a preview."))
    disks = (DiskFacts(disk["name"], zone, disk["size_gb"], True, True, disk["type"]),) if disk else ()
    vm = VmFacts(before.vm["settings"], before.boot_disk_gb, before.has_scratch)
    facts = offline._replace(data_disks=disks, vm_zone=zone, vm=vm if zone else None)
    if before.host:
        return facts
    stem = disk["name"].removesuffix("-data") if disk else ""
    workers = {
        int(rank): facts._replace(data_disks=tuple(one._replace(id=f"{stem}--{rank}-data") for one in disks))
        for rank in before.workers
    }
    return facts._replace(workers=workers)


def export_plan(plan: Plan, spec: Spec, file: stackfile.StackFile) -> Planned:
    steps = () if plan.unbuildable else plan.steps
    payloads, provider = build_payloads(steps), cloud_named(plan.machine.cloud).provider
    parts = {
        "workers": [worker_title(worker) for worker in plan.workers],
        "steps": {step.name: export_step(step, payloads[step.name]) for step in steps},
        "has_scratch": plan.vm.has_scratch,
        "change": plan.vm.change,
        "changes": plan.changes,
        "asked": {
            "project": file.text(provider.account_key) if provider and provider.account_key else None,
            "on_host": {key: getattr(spec.machine, key) for key in _HOST_KEYS} if plan.host else {},
            "ssh_keys": spec.network.ssh_keys,
            "limits": dict(spec.limits) | {"idle_stop": plan.idle_minutes},
        },
    }
    return Planned.model_validate(_plain(plan._asdict() | parts))


def worker_title(plan: Plan) -> str:
    return plan.host.login.title if plan.host else str(plan.rank)


def export_step(step: Step, payload: Payload) -> PlannedStep:
    job = json.loads(payload.stdin)
    secrets = job.get("secrets", {})
    return PlannedStep(
        variables={name: digest(secrets.get(value, value)) for name, value in variables_in(job["files"]).items()},
        trigger=payload.trigger,
        inputs=payload.inputs_hash + payload.seal,
        parameters=job["parameters"],
        files={name: digest(text) for name, text in (job["files"] | secrets).items()},
        built_on=list(step.built_on),
        after_all=list(step.after_all),
        reuse_result=step.reuse_result,
        may_reboot=step.may_reboot,
    )


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        value = dict(value)
    elif dataclasses.is_dataclass(value):
        value = vars(value)
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, int | float) else str(value)


if __name__ == "__main__":
    sides = [plan_side(PlanRequest.model_validate(request)) for request in json.load(sys.stdin)]
    json.dump({"format": FORMAT, "sides": _plain(sides)}, sys.stdout)
