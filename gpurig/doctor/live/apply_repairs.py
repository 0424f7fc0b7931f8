"""Applies a repair. Steps are rerun as they were deployed, so edits to the stack file are not applied."""

import json
from collections.abc import Callable
from typing import Any

from gpurig.base.problems import Refused, refuse
from gpurig.doctor.live.repairs import Repair
from gpurig.machine.jobs import folder_of, list_jobs
from gpurig.plan import Step
from gpurig.plan.payload import build_payloads, result_of
from gpurig.remote.command import send_step
from gpurig.remote.ssh import Access, Connection, last_error_line
from gpurig.state import State

Say = Callable[[str], None]
_STOPPED = "Nothing after it was tried."


def busy_reason(access: Access, state: State) -> str:
    try:
        running = [job for job in list_jobs(access, folder_of(state)) if job.state == "running"]
    except (ConnectionError, Refused):
        return "the machine did not say whether a job is running"
    return f"job {', '.join(str(job.id) for job in running)} is running" if running else ""


def apply_repair(repair: Repair, access: Access, state: State, is_root: bool, say: Say) -> dict[str, Any]:
    """Applies the repair, stopping at the first failure. Returns the report of `verify`, if that step ran."""
    for command in repair.commands:
        say(f"$ {command}")
        done = Connection(access).run(command)
        if done.returncode != 0:
            raise refuse("machine-error", "--fix", f"`{command}` failed: {last_error_line(done)}.", _STOPPED)
    if repair.reboot:
        step = Step("reboot", 5, reuse_result=False, folder=folder_of(state), as_root=not is_root)
        payload = build_payloads([step])[step.name]
        _send(access, payload.command, json.loads(payload.stdin), say)
    report = {}
    for name in repair.steps:
        command, job = state.commands[name]
        output = _send(access, command, job | {"reuse_result": False}, say)
        report = result_of(output) if name == "verify" else {}
    return report


def _send(access: Access, command: str, job: dict[str, Any], say: Say) -> str:
    say(f"{job['step']}: running")
    status, output = send_step(access, command, job, lambda line: say(f"{job['step']}: {line}"))
    if status != 0:
        raise refuse("step-failed", "--fix", f"The {job['step']} step failed.", _STOPPED)
    return output
