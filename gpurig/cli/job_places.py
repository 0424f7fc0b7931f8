"""Where `run`, `logs`, `jobs` and `cancel` act: on one machine, or on a cluster whose nodes each have a part."""

import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from typing import Any

from gpurig.base.problems import Problem, Refused, Severity, refuse
from gpurig.cli.output import job_words
from gpurig.cli.output.job_words import standing, tell, way_back
from gpurig.cli.output.remote_output import RemoteOutput
from gpurig.cli.output.report import Report
from gpurig.cli.running import reaching, state_of, unreachable
from gpurig.machine import cluster_jobs, jobs
from gpurig.machine.cluster_jobs import Failure, JobNode, Lines, Whole
from gpurig.plan.payload import MAC_SCRIPTS
from gpurig.remote.ssh import Access
from gpurig.state.nodes import access_to, chosen_nodes, of_node
from gpurig.state.target import Target


@dataclass(frozen=True)
class Machine:
    target: Target
    access: Access
    folder: str | None = None
    has_gpus: bool = False
    # None for a single machine.
    node: int | None = None

    def reaching(self) -> AbstractContextManager[None]:
        return reaching(self.target, self.access, self.node)

    def start(self, nodes: Sequence[JobNode], request: dict[str, Any]) -> Whole:
        numbered = {} if self.node is None else {"number": cluster_jobs.next_number(nodes)[0]}
        with self.reaching():
            return Whole({self.node or 0: jobs.start_job(self.access, self.folder, request | numbered)})

    def follow(self, report: Report, which: str | None, waits: bool = True, tail: int | None = None) -> None:
        """Standard output holds the job's alone."""
        job, output, ends_a_line = None, RemoteOutput(report), True

        def tell(line: str) -> None:
            nonlocal ends_a_line
            job_words.tell(line if ends_a_line else f"\n{line}")
            ends_a_line = True

        try:
            for event in jobs.read_job(self.access, self.folder, which, waits, tail):
                match event:
                    case jobs.Output(is_stderr, data):
                        output.write(is_stderr, data)
                        if not report.as_json and (is_stderr or sys.stdout.isatty()):
                            ends_a_line = data.endswith(b"\n")
                    case jobs.Lost():
                        tell(f"The connection dropped. Trying again for up to {jobs.TIMEOUT_SECONDS // 60} minutes.")
                    case jobs.Job():
                        if event.state == "waiting" and not (job and job.state == "waiting"):
                            tell(standing(event))
                        job, which = event, str(event.id)
                        report.fields["job"] = asdict(job)
        except KeyboardInterrupt:
            tell(f"\nThe job goes on. {way_back(self.target, which)}")
            report.fields["exit_status"] = 128 + signal.SIGINT
            return
        except ConnectionError as error:
            if job and not isinstance(error, BrokenPipeError):
                tell(f"The job may still be running. {way_back(self.target, which)}")
            raise
        finally:
            output.close()
        assert job
        report.fields["exit_status"] = job_words.exit_status(job)
        for line in job_words.closing_lines(job):
            tell(line)


def machines_of(target: Target, node: int | None, needs_all: bool = False) -> tuple[list[Machine], list[JobNode]]:
    """Those that are meant, and every node that has a machine."""
    state, machines = state_of(target), []
    meant = chosen_nodes(target, state, node)
    for one in meant if needs_all or len(meant) == 1 else [one for one in meant if one.state.machine]:
        steps = one.state.jobs.values()
        if len(state.nodes) == 1 and not steps:
            raise target.not_up()
        if any(step.get("script", "").startswith(MAC_SCRIPTS) for step in steps):
            raise refuse("machine.os", "Jobs need Linux.", f"On a Mac, use `gpurig ssh {target.name} -- COMMAND`.")
        has_gpus = any(step["parameters"].get("GPUS", "0") != "0" for step in steps)
        rank = one.rank if len(state.nodes) > 1 else None
        machines.append(Machine(target, access_to(target, one), jobs.folder_of(one.state), has_gpus, rank))
    return machines, cluster_jobs.job_nodes(state)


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
        self.report.say_each([job_words.standing(whole.job) for whole in ended] or ["No job is running."])

    def follow(self, whole: Whole, waits: bool = True, tail: int | None = None) -> None:
        number, parts, failures = whole.job.id, dict(whole.parts), dict[int, Failure]()
        lines: dict[tuple[int, bool], Lines] = {}
        output, back = RemoteOutput(self.report), job_words.way_back(self.target, str(number))
        try:
            for rank, event in cluster_jobs.read_parts(self.nodes_of(whole), number, waits, tail):
                match event:
                    case jobs.Output(is_stderr, data):
                        output.write(is_stderr, lines.setdefault((rank, is_stderr), Lines(f"[node {rank}] ")).add(data))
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
            for (_, is_stderr), held_back in lines.items():
                output.write(is_stderr, held_back.rest())
            output.close()
            # What a lost node said last is stale.
            whole = Whole({rank: part for rank, part in parts.items() if part.is_over or rank not in failures} or parts)
            self.report.fields["job"] = whole.fields
        self.report.fields["exit_status"] = job_words.exit_status(whole.job)
        is_unknown = bool(failures) and not whole.job.is_over
        self.report.note(self.problems(failures, "error" if is_unknown else "warning"))
        for line in [f"The job may still be running. {back}"] if is_unknown else job_words.closing_lines(whole.job):
            tell(line)
