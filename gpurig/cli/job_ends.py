"""What follows a job's end on this computer: its results, the machine's stop, and reading a stopped machine."""

import shlex
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict

from gpurig.base.problems import Problem, Refused, refuse
from gpurig.cli import project_copy
from gpurig.cli.job_places import Machine
from gpurig.cli.output import job_words
from gpurig.cli.output.job_words import print_to_stderr
from gpurig.cli.output.report import Report
from gpurig.engine.power import jobs_when_stopped, power_of, stopped_ranks
from gpurig.machine import jobs, remembered
from gpurig.machine.jobs import Job
from gpurig.machine.last_known import LastKnown
from gpurig.state import State
from gpurig.state.nodes import in_parallel
from gpurig.state.target import Target

# A third of the time for which the machine honours a hold; see bootstrap/jobs/ending.py.
_RENEW_SECONDS = 15
STOP_SECONDS = 300


def finish(machines: Sequence[Machine], job: Job, pulls: Sequence[str], report: Report) -> None:
    """Fetches the results of a job that has ended, lets the machine stop, and waits for that."""
    first, target = machines[0], machines[0].target
    with _holding(first, job):
        report.fields["pulled"] = project_copy.fetch_results(target, first.state, report, first.node, job, pulls)
    if any(problem.severity == "error" for problem in report.problems) and job.then_stop:
        print_to_stderr(f"The results stay on the machine. {_how_to_fetch(target, pulls)}")
    other_work = [work for listed in in_parallel(lambda one: _hold(one, job, False), machines) for work in listed]
    if not job.then_stop or job.state == "cancelled":
        return
    if other_work:
        print_to_stderr(f"The machine stops after what else runs there: {', '.join(dict.fromkeys(other_work))}.")
        print_to_stderr(f"`gpurig cancel {target.arguments} {job.id}` calls that off.")
    report.fields["stopped"] = not other_work and _has_stopped(first, report)


def _hold(machine: Machine, job: Job, is_needed: bool) -> list[str]:
    """A hold that cannot be renewed or released runs out by itself."""
    with suppress(ConnectionError, Refused):
        return jobs.hold(machine.access, machine.folder, str(job.id), is_needed)
    return []


@contextmanager
def _holding(machine: Machine, job: Job) -> Iterator[None]:
    is_done = threading.Event()

    def renew() -> None:
        pause = 1
        while not is_done.wait(pause):
            _hold(machine, job, True)
            pause = _RENEW_SECONDS

    (renewing := threading.Thread(target=renew, daemon=True)).start()
    try:
        yield
    finally:
        is_done.set()
    renewing.join()


def _has_stopped(machine: Machine, report: Report) -> bool:
    target, deadline = machine.target, time.monotonic() + STOP_SECONDS
    print_to_stderr("The machine is stopping itself; you need not wait for it.")
    with suppress(KeyboardInterrupt):
        while "running" in (powers := set(power_of(target).values())) and time.monotonic() < deadline:
            time.sleep(0.3 if target.is_local else 5)
        if powers == {"stopped"}:
            remembered.forget(target)
            LastKnown(machine.state).note(stopped_at=time.time())
            print_to_stderr("The machine is stopped. The next `gpurig run` starts it again.")
            return True
        message = "The machine has not been seen to stop. It may still be saving /scratch."
        fix = f"`gpurig logs {target.arguments}` shows why it has not, and `gpurig stop {target.arguments}` stops it."
        report.note([Problem("warning", "still-billed", target.name, message, fix)])
    return False


def _how_to_fetch(target: Target, pulls: Sequence[str]) -> str:
    options = shlex.join(word for path in pulls for word in ("--pull", path))
    return f"To fetch them: gpurig run {target.arguments} {options} --then stop -- true"


@contextmanager
def if_stopped(target: Target, state: State) -> Iterator[list[list[Job]]]:
    """Ends the block quietly if the machine is stopped. The yielded list then holds its jobs, as last known."""
    found: list[list[Job]] = []
    try:
        yield found
    except Refused as refused:
        codes = {problem.code for problem in refused.problems}
        is_cluster_down = codes == {"unreachable"} and 1 < len(state.nodes) == len(stopped_ranks(target))
        if not (codes == {"stopped"} or is_cluster_down):
            raise
        found.append(jobs_when_stopped(target, state))


def stopped_warning(target: Target, what: str) -> Problem:
    return Problem("warning", "stopped", target.name, what, f"`gpurig start {target.arguments}` starts it.")


@contextmanager
def following(
    target: Target, state: State, report: Report, which: str | None, pulls: Sequence[str] = ()
) -> Iterator[None]:
    """Reports the job's last known end if the block finds the machine stopped."""
    with if_stopped(target, state) as stopped:
        yield
    for known in stopped:
        report.note([stopped_warning(target, "The machine is stopped, so the job's output cannot be read.")])
        if not (named := [one for one in known if which in (None, str(one.id), one.name)]):
            raise refuse("not-found", "JOB", "Nothing is known here of such a job.")
        job = named[-1]
        status = job_words.exit_status(job)
        report.fields |= {"job": asdict(job), "exit_status": 1 if status is None else status}
        print_to_stderr(job_words.describe_state(job))
        if pulls:
            message = "The results were not fetched, and stay on the machine."
            report.note([Problem("error", "stopped", "--pull", message, _how_to_fetch(target, pulls))])
