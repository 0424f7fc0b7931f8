"""What `run`, `logs`, `jobs` and `cancel` do and say where a job has a part on each node."""

import signal
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpurig.base.problems import Problem, Refused, Severity, refuse
from gpurig.cli.output import job_words
from gpurig.cli.output.job_words import tell
from gpurig.cli.output.kept_output import KeptOutput
from gpurig.cli.output.report import Report
from gpurig.cli.running import unreachable
from gpurig.machine import cluster_jobs, jobs
from gpurig.machine.cluster_jobs import Failure, JobNode, Lines, Whole
from gpurig.state.nodes import of_node
from gpurig.state.target import Target


@dataclass(frozen=True)
class Cluster:
    target: Target
    nodes: Sequence[JobNode]
    report: Report

    def problems(self, failures: Mapping[int, Failure], severity: Severity = "error") -> list[Problem]:
        found: list[Problem] = []
        for rank, failure in sorted(failures.items()):
            if isinstance(failure, Refused):
                found += [of_node(rank, problem) for problem in failure.problems]
            else:
                found.append(unreachable(self.target, f"ssh did not reach it: {failure}.", rank))
        return [replace(problem, severity=severity) for problem in found]

    def start(self, wanted: Mapping[str, Any]) -> Whole:
        try:
            return cluster_jobs.start_everywhere(self.nodes, wanted)
        except cluster_jobs.NodesFailed as failed:
            tell("The command has not run on any node.")
            raise Refused(self.problems(failed.failures)) from None

    def listed(self) -> list[Whole]:
        """A node that does not answer hides only the jobs that ran on it alone."""
        wholes, failures = cluster_jobs.list_everywhere(self.nodes)
        if len(failures) == len(self.nodes):
            raise Refused(self.problems(failures))
        self.report.note(self.problems(failures, "warning"))
        return wholes

    def nodes_of(self, whole: Whole) -> list[JobNode]:
        return [node for node in self.nodes if node.rank in whole.parts]

    def show_jobs(self) -> None:
        wholes = self.listed()
        self.report.fields["jobs"] = [whole.fields for whole in wholes]
        where = [f"all {one.job.node_count}" if one.job.node_count > 1 else f"node {min(one.parts)}" for one in wholes]
        for line in job_words.table([one.job for one in wholes], where) if wholes else ["The cluster has no jobs."]:
            self.report.say(line)

    def cancel(self, which: str | None, everything: bool) -> None:
        found = self.listed() if which is None else cluster_jobs.named(self.listed(), which)
        going = [whole for whole in found if not whole.job.is_over]
        if len(going) > 1 and not everything:
            message = f"Several have not ended: {cluster_jobs.choices(going)}."
            raise refuse("JOB", message, "Give one's number, or pass --all.")
        ended = []
        for whole in going:
            parts, failures = cluster_jobs.cancel_parts(self.nodes_of(whole), whole.job.id)
            self.report.note(self.problems(failures))
            ended.append(Whole(parts or whole.parts))
        ended = ended or (found[-1:] if which else [])
        self.report.fields["jobs"] = [whole.fields for whole in ended]
        for line in [job_words.standing(whole.job) for whole in ended] or ["No job is running."]:
            self.report.say(line)

    def follow(self, whole: Whole, waits: bool = True, tail: int | None = None) -> None:
        number, parts, failures = whole.job.id, dict(whole.parts), dict[int, Failure]()
        output, back = _Output(self.report), job_words.way_back(self.target, str(number))
        try:
            for rank, event in cluster_jobs.read_parts(self.nodes_of(whole), number, waits, tail):
                match event:
                    case jobs.Output():
                        output.add(rank, event)
                    case jobs.Lost():
                        tell(f"The connection to node {rank} dropped. Trying again.")
                    case jobs.Job():
                        parts[rank] = event
                        if event.state == "waiting":
                            tell(f"Node {rank}: {job_words.standing(event)}")
                    case _:
                        failures[rank] = event
        except KeyboardInterrupt:
            tell(f"\nThe job goes on. {back}")
            self.report.fields["exit_status"] = 128 + signal.SIGINT
            return
        finally:
            output.finish()
            # What a lost node said last is stale.
            whole = Whole({rank: part for rank, part in parts.items() if part.is_over or rank not in failures} or parts)
            self.report.fields["job"] = whole.fields
        self.report.fields["exit_status"] = job_words.exit_status(whole.job)
        is_unknown = bool(failures) and not whole.job.is_over
        self.report.note(self.problems(failures, "error" if is_unknown else "warning"))
        for line in [f"The job may still be running. {back}"] if is_unknown else job_words.closing_lines(whole.job):
            tell(line)


class _Output:
    """Standard output holds the job's alone, each line under its node's name."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._lines: dict[tuple[int, bool], Lines] = {}
        self._kept = KeptOutput()

    def add(self, rank: int, output: jobs.Output) -> None:
        lines = self._lines.setdefault((rank, output.is_stderr), Lines(f"[node {rank}] "))
        self._write(output.is_stderr, lines.add(output.data))

    def finish(self) -> None:
        for (_, is_stderr), lines in self._lines.items():
            self._write(is_stderr, lines.rest())
        if self._report.as_json:
            self._kept.put_in(self._report)

    def _write(self, is_stderr: bool, data: bytes) -> None:
        if self._report.as_json:
            self._kept.add(is_stderr, data)
        elif data:
            stream = (sys.stderr if is_stderr else sys.stdout).buffer
            stream.write(data)
            stream.flush()
