"""Carries a repair out. Steps are sent as they were deployed, so no edit of the stack file comes with them."""

import json
from collections.abc import Callable
from typing import Any

from gpurig.base.problems import Refused, refuse
from gpurig.doctor.live.repairs import Repair
from gpurig.machine.jobs import folder_of, list_jobs
from gpurig.plan import Step
from gpurig.plan.payload import build_payloads, result_of
from gpurig.remote.command import send_step
from gpurig.remote.ssh import Access, Connection, last_words
from gpurig.state import State

Say = Callable[[str], None]


def busy_with(access: Access, state: State) -> str:
    try:
        running = [job for job in list_jobs(access, folder_of(state)) if job.state == "running"]
    except (ConnectionError, Refused):
        return "the machine did not say whether a job is running"
    return f"job {', '.join(str(job.id) for job in running)} is running" if running else ""


def carry_out(repair: Repair, access: Access, state: State, is_root: bool, say: Say) -> dict[str, Any]:
    """Returns verify's report, if it ran. Stops at the first failure."""
    for command in repair.commands:
        say(f"$ {command}")
        done = Connection(access).run(command)
        if done.returncode != 0:
            raise refuse("--fix", f"`{command}` failed: {last_words(done)}.", "Nothing after it was tried.")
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
        raise refuse("--fix", f"The {job['step']} step failed.", "Nothing after it was tried.")
    return output
