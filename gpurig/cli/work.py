"""`gpurig logs`, `jobs`, `cancel` and `snooze`."""

import time
from dataclasses import asdict
from typing import Annotated

import typer

from gpurig.cli import job_ends, services
from gpurig.cli.job_places import Cluster, machines_of
from gpurig.cli.options import AsJson, OneNode, Overrides, Rehearsal, StackOrMachine
from gpurig.cli.output.job_words import describe_state, table
from gpurig.cli.output.report import reporting
from gpurig.cli.targets import target_of
from gpurig.engine.reading import daily_state
from gpurig.machine import cluster_jobs, jobs
from gpurig.machine.last_known import LastKnown
from gpurig.spec.values import minutes_in
from gpurig.state.nodes import node_names

_LONGEST_SNOOZE_MINUTES = 7 * 24 * 60


def logs(
    stack: StackOrMachine,
    job: Annotated[
        str | None, typer.Argument(metavar="[JOB]", help="A number or name, or a service; by default the latest job.")
    ] = None,
    waits: Annotated[bool, typer.Option("--follow/--no-follow", "-f", help="Wait for the job to end.")] = True,
    tail: Annotated[int | None, typer.Option(min=0, metavar="LINES", help="Start with the last LINES lines.")] = None,
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
    node: OneNode = None,
) -> None:
    """Show a job's output, follow it, and exit with its status."""
    with reporting(as_json, job=None, exit_status=None) as report:
        target = target_of(stack, overrides, rehearsal, report)
        machines, nodes = machines_of(target, state := daily_state(target), node)
        if job and services.show_log(target, state, job, report, waits, tail):
            return
        with job_ends.following(target, state, report, job):
            cluster, whole = Cluster(target, state, nodes, report), None
            if len(machines) > 1:
                whole = cluster_jobs.jobs_named(cluster.listed(), job)[-1]
                machines, job = [one for one in machines if one.node in whole.parts], str(whole.job.id)
            if whole and whole.job.node_count > 1:
                cluster.follow(whole, waits, tail)
            else:
                machines[0].follow(report, job, waits, tail)
    raise typer.Exit((report.fields["exit_status"] or 0) if waits else 0)


def show_jobs(
    stack: StackOrMachine,
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
    node: OneNode = None,
) -> None:
    """List the machine's jobs. For a stopped machine, list their last known ends."""
    with reporting(as_json, jobs=[]) as report:
        target = target_of(stack, overrides, rehearsal, report)
        [machine, *others], nodes = machines_of(target, state := daily_state(target), node)
        with job_ends.if_stopped(target, state) as stopped:
            if others:
                Cluster(target, state, nodes, report).show_jobs()
                return
            with machine.reaching():
                found = jobs.list_jobs(machine.access, machine.folder)
            LastKnown(state).note_jobs(found)
        if stopped:
            [found] = stopped
            report.note([job_ends.stopped_warning(target, "The machine is stopped, so this is what was last known.")])
        report.fields["jobs"] = [asdict(job) for job in found]
        report.say_each(table(found) if found else ["No job is known." if stopped else "The machine has no jobs."])


def cancel(
    stack: StackOrMachine,
    job: Annotated[
        str | None, typer.Argument(metavar="[JOB]", help="A number or name; by default the only unfinished job.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Cancel all jobs, or all that are named JOB.")] = False,
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
    node: OneNode = None,
) -> None:
    """End a job: SIGTERM, and SIGKILL after 20 seconds."""
    with reporting(as_json, jobs=[]) as report:
        target = target_of(stack, overrides, rehearsal, report)
        [machine, *others], nodes = machines_of(target, state := daily_state(target), node)
        if others:
            Cluster(target, state, nodes, report).cancel(job, everything)
            return
        with machine.reaching():
            ended = jobs.cancel_jobs(machine.access, machine.folder, job, everything)
        LastKnown(state).note_jobs(ended)
        report.fields["jobs"] = [asdict(one) for one in ended]
        report.say_each([describe_state(one) for one in ended] or ["No job is running."])


def snooze(
    stack: StackOrMachine,
    duration: Annotated[str, typer.Argument(metavar="[DURATION]", help="Such as 90m, up to 7d; or off.")] = "2h",
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
) -> None:
    """Postpone idle stop, which powers off a machine that nobody is using."""
    minutes = 0 if duration.strip().lower() == "off" else minutes_in(duration)
    if minutes is None or minutes > _LONGEST_SNOOZE_MINUTES:
        raise typer.BadParameter("write a duration such as 90m or 2h, up to 7d; or off", param_hint="DURATION")
    with reporting(as_json, idle=None) as report:
        target = target_of(stack, overrides, rehearsal)
        answers: dict[int, jobs.IdleState | None] = {}
        machines, nodes = ([], []) if target.is_host else machines_of(target, daily_state(target), None)
        if len(machines) == 1:
            with machines[0].reaching():
                answers = {0: jobs.idle_state(machines[0].access, minutes)}
        elif machines:
            answers, failures = cluster_jobs.ask_each(nodes, lambda one: jobs.idle_state(one.access, minutes))
            cluster = Cluster(target, machines[0].state, nodes, report)
            report.note(cluster.problems(failures, "warning" if answers else "error"))
            if not answers:
                return
        if not (states := {rank: idle for rank, idle in answers.items() if idle}):
            report.say("Idle stop is off on this machine, so there is nothing to snooze.")
            return
        idle = max(states.values(), key=lambda one: one.stops_in_seconds)
        report.fields["idle"] = asdict(idle)
        stop = time.strftime("%a %H:%M", time.localtime(time.time() + idle.stops_in_seconds))
        where, what = (f" on {node_names(list(states))}", "cluster") if len(machines) > 1 else ("", "machine")
        done = "Snoozed" if minutes else "The snooze is over"
        report.say(f"{done}{where}. If it stays idle, the {what} stops on {stop}.")
