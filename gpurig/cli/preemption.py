"""Looks after the machine while a job is followed and the connection is down."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from gpurig.base.problems import Interrupted, Refused, refuse
from gpurig.cli import bringing_up
from gpurig.cli.output.report import Report
from gpurig.clouds import providers
from gpurig.clouds.api_calls import CloudApiError
from gpurig.engine.power import jobs_when_stopped, stopped_ranks, was_preempted
from gpurig.machine.jobs import Job
from gpurig.machine.last_known import LastKnown
from gpurig.state import State
from gpurig.state.holdings import recorded_cloud
from gpurig.state.target import Target

LOOK_SECONDS = 20
RETRY_SECONDS = 60


@dataclass
class Minder:
    target: Target
    state: State
    report: Report
    say: Callable[[str], None]
    _since: float = field(default_factory=time.time)
    _looked_at: float = 0
    _said: set[str] = field(default_factory=set)

    def on_lost(self, job: Job) -> None:
        """Starts a preempted machine for a --restart job. Raises Refused if another job's machine has stopped."""
        if time.time() < self._looked_at + (0 if self.target.is_local else LOOK_SECONDS):
            return
        ranks, self._looked_at = stopped_ranks(self.target), time.time()
        if len(ranks) == len(self.state.nodes) and (not job.restart or self._has_ended(job)):
            raise refuse("stopped", self.target.name, "The machine has stopped.")
        if ranks and job.restart and self._was_preempted(ranks):
            self.say(f"The machine was preempted. Job {job.id} resumes once it runs again.")
            self._revive()
            self._said.clear()

    def _has_ended(self, job: Job) -> bool:
        """It may have, while this computer slept."""
        return any(one.id == job.id and one.ended for one in jobs_when_stopped(self.target, self.state))

    def _was_stopped_from_here(self) -> bool:
        return bool((LastKnown(self.state).get("stopped_at") or 0) > self._since)

    def _was_preempted(self, ranks: list[int]) -> bool:
        why = "The machine was stopped on purpose"
        try:
            if not self._was_stopped_from_here() and was_preempted(self.target, self.state, ranks):
                return True
        except CloudApiError as error:
            why = f"The machine has stopped, and the cloud does not say why ({error})"
        self._say_once(f"{why}, so it stays off. `gpurig start {self.target.arguments}` resumes the job.")
        return False

    def _revive(self) -> None:
        cloud = recorded_cloud(self.state)
        starts_by_itself = cloud and providers()[cloud].restarts_spot and not self.target.is_stand_in(self.state)
        while starts_by_itself or not self._has_started():
            self._say_once("Waiting for the cloud to have capacity. Ctrl-C ends the wait, and not the job.")
            time.sleep(RETRY_SECONDS)
            if self._was_stopped_from_here() or not stopped_ranks(self.target):
                return

    def _has_started(self) -> bool:
        try:
            bringing_up.start(self.target, self.report, may_ask=False)
        except Refused as refused:
            if isinstance(refused, Interrupted) or "stock-out" not in {one.code for one in refused.problems}:
                raise
            return False
        return True

    def _say_once(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            self.say(line)
