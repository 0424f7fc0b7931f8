"""Carries a repair out. Steps are sent as they were deployed, so no edit of the stack file comes with them."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from typing import Any

from gpurig.base.problems import Refused, refuse
from gpurig.base.secret import revealed
from gpurig.doctor.live.repairs import Repair
from gpurig.machine.jobs import folder_of, list_jobs
from gpurig.plan import Step
from gpurig.plan.payload import RESULT_MARK, build_payloads, result_of
from gpurig.remote.command import ACCESS_VARIABLE
from gpurig.remote.ssh import last_words, run_command
from gpurig.state import State

Access = Mapping[str, Any]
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
        done = run_command(access, command)
        if done.returncode != 0:
            raise refuse("--fix", f"`{command}` failed: {last_words(done)}.", "Nothing after it was tried.")
    if repair.reboot:
        step = Step("reboot", 5, reuse_result=False, folder=folder_of(state), as_root=not is_root)
        payload = build_payloads([step])[step.name]
        _send(access, payload.command, json.loads(payload.stdin), say)
    commands = {resource["urn"]: resource.get("inputs", {}).get("create") for resource in state.resources}
    sent = {job["step"]: (revealed(commands[urn]), job) for urn, job in state.jobs.items()}
    report = {}
    for name in repair.steps:
        command, job = sent[name]
        output = _send(access, command, job | {"reuse_result": False}, say)
        report = result_of(output) if name == "verify" else {}
    return report


def _send(access: Access, command: str, job: dict[str, Any], say: Say) -> str:
    """As Pulumi does for a host's steps, which outlasts a reboot or a dropped connection."""
    say(f"{job['step']}: running")
    lines = []
    with subprocess.Popen(
        [sys.executable, "-m", "gpurig.remote.command", "step", command],
        env=os.environ | {ACCESS_VARIABLE: json.dumps(access)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        assert process.stdin and process.stdout
        with process.stdin:
            process.stdin.write(json.dumps(job))
        for line in process.stdout:
            lines.append(line)
            if not line.startswith(RESULT_MARK):
                say(f"{job['step']}: {line.rstrip()}")
    if process.returncode != 0:
        raise refuse("--fix", f"The {job['step']} step failed.", "Nothing after it was tried.")
    return "".join(lines)
