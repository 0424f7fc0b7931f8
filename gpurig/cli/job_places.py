"""The two places where `run`, `logs`, `jobs` and `cancel` can act: one machine, or all nodes of a cluster."""

import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from typing import Any

from gpurig.base.problems import Problem, Refused, Severity, refuse
from gpurig.cli.output import job_words
from gpurig.cli.output.job_words import describe_state, print_to_stderr, reattach_hint
from gpurig.cli.output.remote_output import RemoteOutput
from gpurig.cli.output.report import Report
from gpurig.cli.preemption import Minder
from gpurig.cli.running import ssh_errors, unreachable_problem
from gpurig.machine import cluster_jobs, jobs
from gpurig.machine.cluster_jobs import ClusterJob, Failure, JobNode, LinePrefixer
from gpurig.machine.jobs import Job
from gpurig.machine.last_known import LastKnown
from gpurig.plan.payload import MAC_SCRIPTS
from gpurig.remote.ssh import Access
from gpurig.state import State
from gpurig.state.nodes import access_to, chosen_nodes, problem_on_node
from gpurig.state.target import Target


@dataclass(frozen=True)
class Machine:
    target: Target
    state: State
    access: Access
    folder: str | None = None
    has_gpus: bool = False
    # None for a single machine.
    node: int | None = None

    def reaching(self) -> AbstractContextManager[None]:
        return ssh_errors(self.target, self.access, self.node)

    def start(self, nodes: Sequence[JobNode], request: dict[str, Any]) -> ClusterJob:
        numbered = {} if self.node is None else {"number": cluster_jobs.next_number(nodes)[0]}
        with self.reaching():
            return ClusterJob({self.node or 0: jobs.start_job(self.access, self.folder, request | numbered)})

    def follow(self, report: Report, which: str | None, waits: bool = True, tail: int | None = None) -> Job | None:
        """Streams the job's output, and nothing else, to standard output. Returns the job if it has ended."""
        with self.reaching():
            return self._follow(report, which, waits, tail)

    def _follow(self, report: Report, which: str | None, waits: bool, tail: int | None) -> Job | None:
        job, output, ends_a_line = None, RemoteOutput(report), True

        def say(line: str) -> None:
            nonlocal ends_a_line
            print_to_stderr(line if ends_a_line else f"\n{line}")
            ends_a_line = True

        minder = Minder(self.target, self.state, report, say)
        try:
            for event in jobs.read_job(self.access, self.folder, which, waits, tail):
                match event:
                    case jobs.Output(is_stderr, data):
                        output.write(is_stderr, data)
                        if not report.as_json and (is_stderr or sys.stdout.isatty()):
                            ends_a_line = data.endswith(b"\n")
                    case jobs.ConnectionLost(is_first=True):
                        say(f"The connection dropped. Trying again for up to {jobs.TIMEOUT_SECONDS // 60} minutes.")
                    case jobs.ConnectionLost() if job:
                        minder.on_lost(job)
                    case jobs.Job():
                        if event.state == "waiting" and not (job and job.state == "waiting"):
                            say(describe_state(event))
                        job, which = event, str(event.id)
                        report.fields["job"] = asdict(job)
                        LastKnown(self.state).note_jobs([job])
        except KeyboardInterrupt:
            say(f"\nThe job keeps running. {reattach_hint(self.target, which)}")
            report.fields["exit_status"] = 128 + signal.SIGINT
            return None
        except ConnectionError as error:
            if job and not isinstance(error, BrokenPipeError):
                say(f"The job may still be running. {reattach_hint(self.target, which)}")
            raise
        finally:
            output.close()
        assert job
        report.fields["exit_status"] = job_words.exit_status(job)
        for line in job_words.closing_lines(job):
            say(line)
        return job if job.is_over else None


def machines_of(
    target: Target, state: State, node: int | None, needs_all: bool = False
) -> tuple[list[Machine], list[JobNode]]:
    """Returns the selected machines, and every node that has a machine."""
    machines = []
    selected = chosen_nodes(target, state, node)
    for one in selected if needs_all or len(selected) == 1 else [one for one in selected if one.state.machine]:
        steps = one.state.jobs.values()
        if len(state.nodes) == 1 and not steps:
            raise target.not_up()
        if any(step.get("script", "").startswith(MAC_SCRIPTS) for step in steps):
            fix = f"On a Mac, use `gpurig ssh {target.arguments} -- COMMAND`."
            raise refuse("unsupported", "machine.os", "Jobs need Linux.", fix)
        has_gpus = any(step["parameters"].get("GPUS", "0") != "0" for step in steps)
        rank = one.rank if len(state.nodes) > 1 else None
        machines.append(Machine(target, state, access_to(target, one), jobs.folder_of(one.state), has_gpus, rank))
    return machines, cluster_jobs.job_nodes(state)


@dataclass(frozen=True)
class Cluster:
    target: Target
    state: State
    nodes: Sequence[JobNode]
    report: Report

    def problems(self, failures: Mapping[int, Failure], severity: Severity = "error") -> list[Problem]:
        found: list[Problem] = []
        for rank, failure in sorted(failures.items()):
            if isinstance(failure, Refused):
                found += [problem_on_node(rank, problem) for problem in failure.problems]
            else:
                found.append(unreachable_problem(self.target, f"ssh did not reach it: {failure}.", rank))
        return [replace(problem, severity=severity) for problem in found]

    def start(self, wanted: Mapping[str, Any]) -> ClusterJob:
        try:
            return cluster_jobs.start_everywhere(self.nodes, wanted)
        except cluster_jobs.NodesFailed as failed:
            print_to_stderr("The command has not run on any node.")
            raise Refused(self.problems(failed.failures)) from None

    def listed(self) -> list[ClusterJob]:
        """Returns the cluster's jobs. An unreachable node hides only the jobs that ran on that node alone."""
        wholes, failures = cluster_jobs.list_everywhere(self.nodes)
        if len(failures) == len(self.nodes):
            raise Refused(self.problems(failures))
        self.report.note(self.problems(failures, "warning"))
        LastKnown(self.state).note_jobs(whole.job for whole in wholes)
        return wholes

    def nodes_of(self, whole: ClusterJob) -> list[JobNode]:
        return [node for node in self.nodes if node.rank in whole.parts]

    def show_jobs(self) -> None:
        wholes = self.listed()
        self.report.fields["jobs"] = [whole.fields for whole in wholes]
        where = [f"all {one.job.node_count}" if one.job.node_count > 1 else f"node {min(one.parts)}" for one in wholes]
        lines = job_words.table([one.job for one in wholes], where) if wholes else ["The cluster has no jobs."]
        self.report.say_each(lines)

    def cancel(self, which: str | None, everything: bool) -> None:
        found = self.listed() if which is None else cluster_jobs.jobs_named(self.listed(), which)
        unfinished = [whole for whole in found if not whole.job.is_over]
        if len(unfinished) > 1 and not everything:
            message = f"Several have not ended: {cluster_jobs.choices(unfinished)}."
            raise refuse("usage", "JOB", message, "Give one's number, or pass --all.")
        ended = []
        for whole in unfinished:
            parts, failures = cluster_jobs.cancel_parts(self.nodes_of(whole), whole.job.id)
            self.report.note(self.problems(failures))
            ended.append(ClusterJob(parts or whole.parts))
        ended = ended or (found[-1:] if which else [])
        self.report.fields["jobs"] = [whole.fields for whole in ended]
        self.report.say_each([job_words.describe_state(whole.job) for whole in ended] or ["No job is running."])

    def follow(self, whole: ClusterJob, waits: bool = True, tail: int | None = None) -> Job | None:
        minder = Minder(self.target, self.state, self.report, print_to_stderr)
        number, parts, failures = whole.job.id, dict(whole.parts), dict[int, Failure]()
        lines: dict[tuple[int, bool], LinePrefixer] = {}
        output, back = RemoteOutput(self.report), job_words.reattach_hint(self.target, str(number))
        try:
            for rank, event in cluster_jobs.read_parts(self.nodes_of(whole), number, waits, tail):
                match event:
                    case jobs.Output(is_stderr, data):
                        output.write(
                            is_stderr, lines.setdefault((rank, is_stderr), LinePrefixer(f"[node {rank}] ")).add(data)
                        )
                    case jobs.ConnectionLost(is_first=True):
                        print_to_stderr(f"The connection to node {rank} dropped. Trying again.")
                    case jobs.ConnectionLost():
                        minder.on_lost(whole.job)
                    case jobs.Job():
                        parts[rank] = event
                        if event.state == "waiting":
                            print_to_stderr(f"Node {rank}: {job_words.describe_state(event)}")
                    case _:
                        failures[rank] = event
        except KeyboardInterrupt:
            print_to_stderr(f"\nThe job keeps running. {back}")
            self.report.fields["exit_status"] = 128 + signal.SIGINT
            return None
        finally:
            for (_, is_stderr), held_back in lines.items():
                output.write(is_stderr, held_back.rest())
            output.close()
            # The last state that a lost node reported is stale.
            whole = ClusterJob(
                {rank: part for rank, part in parts.items() if part.is_over or rank not in failures} or parts
            )
            self.report.fields["job"] = whole.fields
            LastKnown(self.state).note_jobs([whole.job])
        self.report.fields["exit_status"] = job_words.exit_status(whole.job)
        is_unknown = bool(failures) and not whole.job.is_over
        self.report.note(self.problems(failures, "error" if is_unknown else "warning"))
        for line in [f"The job may still be running. {back}"] if is_unknown else job_words.closing_lines(whole.job):
            print_to_stderr(line)
        return whole.job if whole.job.is_over else None
