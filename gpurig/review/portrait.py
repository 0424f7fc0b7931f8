"""One side of a comparison, as plain data.

This file is also run as a script, with another revision's gpurig on the path. So it imports nothing from its own
package, and uses only what every release has.
"""

import dataclasses
import json
import re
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
from gpurig.plan.facts import Facts, FoundDisk, FoundVm
from gpurig.plan.lock import read_lock
from gpurig.plan.payload import Payload, build_payloads, digest
from gpurig.planner import draft_plan
from gpurig.spec import Spec

Data = dict[str, Any]
_HOST_KEYS = ("folder", "sudo", "allow_reboot", "allow_driver_change")
_ASKS_FOR_REBOOT = re.compile(r"reboot_if_needed|request_reboot|reboot-requested")


def portrait(request: Data) -> Data:
    """`request` is a `sides.Request`."""
    side: Data = {"config": {}, "plan": None}
    problems: list[Problem] = []
    try:
        file = stackfile.load(request["file"], request["overrides"])
        side["config"] = {key: digest(_plain(value)) for key, value in file.config.items()}
        # Earlier releases have none.
        problems += getattr(file, "problems", ())
        spec = _spec(file, request["folders"])
        if any(problem.severity == "error" for problem in problems):
            raise Refused(())
        name, facts = request["name"], offline_facts(file, spec)
        lock = read_lock(Path(request["lock"])) if request["lock"] else None
        if lock and request["may_ignore_lock"] and lock.changed_keys(spec):
            lock, side["ignored_lock"] = None, True
        plan = draft_plan(name, spec, facts, lock)
        offline, side["plans_afresh"] = described(plan, spec, file), True
        # The base is planned against its own machine too, so that both sides are told the same of it.
        before = offline if request["is_base"] else request["before"]
        if before and before["steps"] and not moves_away(before, offline):
            plan = draft_plan(name, spec, _facts(before, plan, facts, problems), lock)
        side["plan"] = described(plan, spec, file)
        side["plan"]["asked"]["assumes_disk"] = bool(plan.data_disk) and "data" not in spec.disks.model_fields_set
        problems += [*plan.problems, *plan.unbuildable]
    except Refused as refused:
        problems += refused.problems
    return side | {"problems": _plain(problems)}


def moves_away(before: Data, after: Data) -> bool:
    """Whether the stack would not find its old machine and disk."""
    projects = {side["asked"]["project"] for side in (before, after)} - {None}
    return bool(before["machine"]["cloud"] != after["machine"]["cloud"] or len(projects) > 1)


def _spec(file: stackfile.StackFile, folders: list[str]) -> Spec:
    """The files that the stack names are looked for in each of `folders` in turn."""
    try:
        return parse_spec(file.config, Path(folders[0]))
    except Refused:
        if len(folders) == 1:
            raise
        return _spec(file, folders[1:])


def _facts(before: Data, wanted: Plan, offline: Facts, problems: list[Problem]) -> Facts:
    """What the program would look up, had `before` been deployed."""
    machine, disk = before["machine"], before["data_disk"]
    zone = machine["zone"]
    if zone and zone == machine["region"] == wanted.machine.region and zone != wanted.machine.zone:
        zone = wanted.machine.zone
        message = f"Only the account knows where in {machine['region']} the machine is. This report assumes {zone}."
        problems.append(Problem("warning", "machine.zones", message, "Check that with a preview."))
    disks = (FoundDisk(disk["name"], zone, disk["size_gb"], True, True, disk.get("type")),) if disk else ()
    vm = FoundVm(before["vm"].get("settings", {}), before["boot_disk_gb"], before["has_scratch"])
    facts = offline._replace(data_disks=disks, vm_zone=zone, vm=vm if zone else None)
    if "workers" not in Facts._fields or before["host"]:
        return facts
    stem = disk["name"].removesuffix("-data") if disk else ""
    workers = {
        int(rank): facts._replace(data_disks=tuple(one._replace(id=f"{stem}--{rank}-data") for one in disks))
        for rank in before.get("workers", ())
    }
    return facts._replace(workers=workers)


def described(plan: Plan, spec: Spec, file: stackfile.StackFile) -> Data:
    steps = () if plan.unbuildable else plan.steps
    payloads, provider = build_payloads(steps), cloud_named(plan.machine.cloud).provider
    parts: Data = _plain({key: part for key, part in plan._asdict().items() if key not in ("steps", "workers")})
    return parts | {
        "workers": [worker_title(worker) for worker in getattr(plan, "workers", ())],
        "steps": {step.name: described_step(step, payloads[step.name]) for step in steps},
        "has_scratch": "scratch" in plan.reasons,
        "asked": {
            "project": file.text(provider.account_key) if provider and provider.account_key else None,
            "on_host": {key: getattr(spec.machine, key) for key in _HOST_KEYS} if plan.host else {},
            "ssh_keys": list(spec.network.ssh_keys),
            "limits": _plain(spec.limits) | {"idle_stop": getattr(plan, "idle_minutes", spec.limits.idle_stop)},
        },
    }


def worker_title(plan: Plan) -> str:
    if plan.host is None:
        return str(plan.rank)
    login = plan.host.login
    return (f"{login.user}@" if login.user else "") + login.address + (f":{login.port}" if login.port else "")


def described_step(step: Step, payload: Payload) -> Data:
    job, seal = json.loads(payload.stdin), getattr(payload, "seal", "")
    return {
        # What the Bootstrap component makes its trigger from, and what the machine records.
        "trigger": digest([payload.command, payload.stdin]),
        "inputs": payload.inputs_hash + seal,
        "parameters": job["parameters"],
        "files": {name: digest(text) for name, text in (job["files"] | job.get("secrets", {})).items()},
        "built_on": list(step.built_on),
        "after_all": list(getattr(step, "after_all", ())),
        "reuse_result": step.reuse_result,
        "may_reboot": bool(_ASKS_FOR_REBOOT.search(job["files"][job["script"]])),
    }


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
    json.dump([portrait(request) for request in json.load(sys.stdin)], sys.stdout)
