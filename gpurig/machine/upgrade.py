"""Runs an upgrade's actions on a deployed machine. Each action is a step whose code is in bootstrap/upgrade."""

import json
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpurig.base import paths
from gpurig.base.problems import Refused, problems_in, refuse
from gpurig.base.secret import Secret
from gpurig.machine import jobs
from gpurig.machine.usage import tail_command
from gpurig.plan import Step
from gpurig.plan.payload import MAC_SCRIPTS, build_payloads, result_of
from gpurig.remote.command import TIMEOUT_SECONDS, send_step
from gpurig.remote.ssh import UNREACHABLE, Access, Connection, explain_failure
from gpurig.state import SentStep, State, pulumi_errors

# Enough for two builds of the kernel module, each at the driver step's timeout.
_TIMEOUT_MINUTES = 90
_LIBRARY = ("lib/apt.sh", "lib/kernel.sh", "lib/driver-sources.sh", "lib/fabric.sh", "lib/signed.sh")
_GPU_PROCESSES = "nvidia-smi --query-compute-apps=pid,process_name --format=csv,noheader"

# bootstrap/upgrade/record.py's Record, with the machine's `boot_id`.
Status = dict[str, Any]


class StepFailed(Exception):
    def __init__(self, cause: str, log: str = "") -> None:
        super().__init__(cause)
        # The log's path on the machine.
        self.log = log


def refuse_a_mac() -> Refused:
    return refuse("unsupported", "machine.os", "gpurig does not upgrade a Mac.", "Use Software Update there.")


def deployed_steps(state: State) -> tuple[SentStep, SentStep]:
    """Returns the deployed `driver` and `verify` steps. Refuses if gpurig may not change the driver."""
    steps = state.commands
    if any(step.job["script"].startswith(MAC_SCRIPTS) for step in steps.values()):
        raise refuse_a_mac()
    if "verify" not in steps:
        message = "The machine has never been verified, so an upgrade could not be verified either."
        raise refuse("not-verified", "", message, "Run `gpurig up` first.")
    if "driver" not in steps:
        message = "gpurig installed no driver on this machine."
        raise refuse("unsupported", "software.driver", message, "Upgrade it with apt.")
    if steps["driver"].job["parameters"].get("SOURCE", "preinstalled") == "preinstalled":
        message = "The driver came with the machine, so gpurig could neither rebuild it nor put it back."
        fix = "Upgrade it as its maker says, take a newer image, or have gpurig install one."
        raise refuse("unsupported", "software.driver.source", message, fix)
    return steps["driver"], steps["verify"]


@dataclass(frozen=True)
class Machine:
    """Each method raises ConnectionError if the machine cannot be reached."""

    access: Access
    driver: SentStep
    verify_step: SentStep
    # The sandbox boots the newest kernel by itself, with no boot loader.
    is_local_guest: bool
    say: Callable[[str], None]

    def act(self, action: str, **given: str) -> Status:
        # RUN makes each call a distinct step, which the runner runs once even if a dropped connection resends it.
        parameters = {"SHOWN": "", "REASON": "", "ROLLBACK": "", "RUN": uuid.uuid4().hex, "ACTION": action}
        parameters |= {"LOCAL_GUEST": "yes" if self.is_local_guest else ""} | given
        code = sorted(f"upgrade/{file.name}" for file in (paths.BOOTSTRAP / "upgrade").glob("*.py"))
        step = Step(
            # No step of a stack can have a dot in its name.
            f"upgrade.{action}",
            _TIMEOUT_MINUTES,
            self.driver.job["parameters"] | parameters,
            (*_LIBRARY, *code),
            script="upgrade/run.sh",
            folder=self.driver.job.get("folder"),
            secrets={marker: Secret(text) for marker, text in self.driver.job.get("secrets", {}).items()},
        )
        return self._run(self.driver.command, json.loads(build_payloads([step])[step.name].stdin))

    def verify(self) -> dict[str, Any]:
        """Runs `verify` with exactly the inputs in the state, so that the next `up` finds the step done."""
        return self._run(self.verify_step.command, self.verify_step.job)

    def reboot(self) -> None:
        before, deadline = self.act("reboot")["boot_id"], time.monotonic() + TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            time.sleep(1)
            try:
                now = self.ask("echo boot $(cat /proc/sys/kernel/random/boot_id)")
            except ConnectionError:
                continue
            if "boot " in now and before not in now:
                return
        raise ConnectionError(f"The machine has not come back from its reboot in {TIMEOUT_SECONDS // 60} minutes.")

    def work_in_progress(self) -> list[str]:
        running = [job for job in jobs.list_jobs(self.access, self.driver.job.get("folder")) if job.state == "running"]
        processes = (line.partition(", ") for line in self.ask(_GPU_PROCESSES).splitlines())
        return [
            *(f"job {job.id} ({job.name})" if job.name else f"job {job.id}" for job in running),
            *(f"GPU process {pid} ({name})" for pid, _, name in processes if pid.isdigit()),
        ]

    def read_log(self, path: str) -> str:
        return self.ask(tail_command([path]))

    def ask(self, command: str) -> str:
        try:
            done = Connection(self.access).run(command, timeout=60)
        except ConnectionError:
            raise ConnectionError("The machine does not answer.") from None
        if done.returncode == UNREACHABLE:
            raise ConnectionError(explain_failure(self.access, done.stderr).message)
        return done.stdout

    def _run(self, command: str, job: dict[str, Any]) -> dict[str, Any]:
        def say(line: str) -> None:
            if not line.startswith(("Step ", "  | ", pulumi_errors.LOG_MARK, "error: ")):
                self.say(line)

        status, output = send_step(self.access, command, job, say)
        if status == 0:
            return result_of(output)
        if causes := list(pulumi_errors.failed_steps(output).values()):
            raise StepFailed(causes[0].rstrip("."), *pulumi_errors.step_logs(output)[:1])
        if problems := problems_in(output):
            raise ConnectionError(str(problems[0]))
        raise StepFailed(output.rpartition("\n")[2] or "ssh gave no reason")
