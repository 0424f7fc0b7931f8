"""A deployed machine, as an upgrade sees it. The work is in bootstrap/upgrade, and runs as steps of the runner."""

import json
import os
import shlex
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpurig.base import paths
from gpurig.base.problems import Refused, refuse
from gpurig.base.secret import Secret, revealed
from gpurig.machine import jobs
from gpurig.plan import Step
from gpurig.plan.payload import MAC_SCRIPTS, RESULT_MARK, build_payloads, result_of
from gpurig.remote.command import ACCESS_VARIABLE, PATIENCE_SECONDS
from gpurig.remote.ssh import explain_failure, run_command
from gpurig.state import State

# Two builds of the module, at the driver step's limit each.
_MINUTES = 90
_LIBRARY = ("lib/apt.sh", "lib/kernel.sh", "lib/driver-sources.sh", "lib/fabric.sh")
_GPU_PROCESSES = "nvidia-smi --query-compute-apps=pid,process_name --format=csv,noheader"
_LOG_MARK = "The whole log is on the machine: "
_LOG_BYTES = 1_000_000

# bootstrap/upgrade/record.py's Record, with the machine's `boot_id`.
Status = dict[str, Any]


class StepFailed(Exception):
    def __init__(self, cause: str, log: str = "") -> None:
        super().__init__(cause)
        # Its path on the machine.
        self.log = log


@dataclass(frozen=True)
class Deployed:
    """A step as Pulumi last ran it."""

    command: str
    job: dict[str, Any]


def refuse_a_mac() -> Refused:
    return refuse("machine.os", "gpurig does not upgrade a Mac.", "Use Software Update there.")


def deployed_steps(state: State) -> tuple[Deployed, Deployed]:
    """`driver` and `verify`, if the driver is one that gpurig may change."""
    inputs = {resource["urn"]: resource.get("inputs", {}) for resource in state.resources}
    steps = {job["step"]: Deployed(revealed(inputs[urn]["create"]), job) for urn, job in state.jobs.items()}
    if any(step.job["script"].startswith(MAC_SCRIPTS) for step in steps.values()):
        raise refuse_a_mac()
    if "verify" not in steps:
        raise refuse("", "The machine has never been verified, so an upgrade could not be.", "Run `gpurig up` first.")
    if "driver" not in steps:
        raise refuse("software.driver", "gpurig installed no driver on this machine.", "Upgrade it with apt.")
    if steps["driver"].job["parameters"].get("SOURCE", "preinstalled") == "preinstalled":
        message = "The driver came with the machine, so gpurig could neither rebuild it nor put it back."
        fix = "Upgrade it as its maker says, take a newer image, or have gpurig install one."
        raise refuse("software.driver.source", message, fix)
    return steps["driver"], steps["verify"]


@dataclass(frozen=True)
class Machine:
    """Each method raises ConnectionError if the machine cannot be reached."""

    access: dict[str, Any]
    driver: Deployed
    verify_step: Deployed
    # The sandbox boots the newest kernel by itself, with no boot loader.
    is_local_guest: bool
    say: Callable[[str], None]

    def act(self, action: str, **given: str) -> Status:
        # With inputs of its own, an action that is sent again after a dropped connection does not run twice.
        parameters = {"SHOWN": "", "REASON": "", "ROLLBACK": "", "RUN": uuid.uuid4().hex, "ACTION": action}
        parameters |= {"LOCAL_GUEST": "yes" if self.is_local_guest else ""} | given
        code = sorted(f"upgrade/{file.name}" for file in (paths.BOOTSTRAP / "upgrade").glob("*.py"))
        step = Step(
            # No step of a stack can have a dot in its name.
            f"upgrade.{action}",
            _MINUTES,
            self.driver.job["parameters"] | parameters,
            (*_LIBRARY, *code),
            script="upgrade/run.sh",
            folder=self.driver.job.get("folder"),
            secrets={marker: Secret(text) for marker, text in self.driver.job.get("secrets", {}).items()},
        )
        return self._run(self.driver.command, build_payloads([step])[step.name].stdin)

    def verify(self) -> dict[str, Any]:
        """With the very inputs that the state holds, so that the next `up` finds the step done."""
        return self._run(self.verify_step.command, json.dumps(self.verify_step.job))

    def reboot(self) -> None:
        before, deadline = self.act("reboot")["boot_id"], time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(1)
            try:
                now = self.ask("echo boot $(cat /proc/sys/kernel/random/boot_id)")
            except ConnectionError:
                continue
            if "boot " in now and before not in now:
                return
        raise ConnectionError(f"The machine has not come back from its reboot in {PATIENCE_SECONDS // 60} minutes.")

    def work_in_progress(self) -> list[str]:
        running = [job for job in jobs.list_jobs(self.access, self.driver.job.get("folder")) if job.state == "running"]
        processes = (line.partition(", ") for line in self.ask(_GPU_PROCESSES).splitlines())
        return [
            *(f"job {job.id} ({job.name})" if job.name else f"job {job.id}" for job in running),
            *(f"GPU process {pid} ({name})" for pid, _, name in processes if pid.isdigit()),
        ]

    def read_log(self, path: str) -> str:
        return self.ask(shlex.join(["tail", "-c", str(_LOG_BYTES), "--", path]))

    def ask(self, command: str) -> str:
        try:
            done = run_command(self.access, command, seconds=60)
        except ConnectionError:
            raise ConnectionError("The machine does not answer.") from None
        if failure := explain_failure(self.access, done.returncode, done.stderr):
            raise ConnectionError(failure.message)
        return done.stdout

    def _run(self, command: str, job: str) -> dict[str, Any]:
        """Through the program that runs a host's steps, which reconnects and attaches."""
        lines: list[str] = []
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "gpurig.remote.command", "step", command],
            env=os.environ | {ACCESS_VARIABLE: json.dumps(self.access)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as process:
            assert process.stdin and process.stdout
            process.stdin.write(job)
            process.stdin.close()
            for line in process.stdout:
                lines.append(line.rstrip())
                if not line.startswith((RESULT_MARK, "Step ", "  | ", _LOG_MARK, "error: ")):
                    self.say(lines[-1])
        if process.returncode != 0:
            raise _failure_in(lines)
        return result_of("\n".join(lines))


def _failure_in(lines: list[str]) -> Exception:
    causes = [line.partition(" failed: ")[2] for line in lines if line.startswith("Step ")]
    logs = [line.removeprefix(_LOG_MARK) for line in lines if line.startswith(_LOG_MARK)]
    if causes:
        return StepFailed(causes[0].rstrip("."), *logs[:1])
    last = lines[-1] if lines else "ssh gave no reason"
    return ConnectionError(last.removeprefix("error: ")) if last.startswith("error: ") else StepFailed(last)
