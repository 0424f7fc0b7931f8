"""`gpurig run`, `logs`, `jobs`, `cancel` and `snooze`."""

import re
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path, PurePosixPath
from typing import Annotated

import typer

from gpurig.cli.job_places import Cluster, machines_of
from gpurig.cli.options import AsJson, OneNode, Overrides, Rehearsal, Stack, load_anywhere
from gpurig.cli.output import job_words
from gpurig.cli.output.job_words import describe_state, reattach_hint, table
from gpurig.cli.output.report import escaped, reporting
from gpurig.config import stackfile
from gpurig.machine import cluster_jobs, jobs
from gpurig.spec.values import minutes_in
from gpurig.state.nodes import node_names
from gpurig.state.target import Target

_LONGEST_SNOOZE_MINUTES = 7 * 24 * 60
_LONGEST_NAME = 64


def _job_name(name: str | None) -> str | None:
    if name is not None and not (name.strip() and name.isprintable() and len(name) <= _LONGEST_NAME):
        raise typer.BadParameter(f"write one line of up to {_LONGEST_NAME} characters")
    if name and name.isdigit():
        raise typer.BadParameter("digits alone would be taken for a job's number")
    return name


def _image(image: str | None) -> str | None:
    if image is not None and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_./:@-]*", image):
        raise typer.BadParameter("write an image, such as trainer or nvidia/cuda:12.9.1-base-ubuntu24.04")
    return image


def run(
    stack: Stack,
    command: Annotated[
        list[str], typer.Argument(metavar="COMMAND", help="A program and its arguments, after --. No shell is used.")
    ],
    environment: Annotated[
        str | None, typer.Option("--env", metavar="NAME", help="Activate this Python environment.")
    ] = None,
    container: Annotated[
        str | None, typer.Option(metavar="IMAGE", callback=_image, help="Run in a new container of this image.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", callback=_job_name, help="The job's name. Default: the script or program.")
    ] = None,
    workdir: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Where the job runs. Default: `sync`'s folder, or home.")
    ] = None,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Return once the job has started.")] = False,
    restart: Annotated[bool, typer.Option("--restart", help="Run it again after a reboot or preemption.")] = False,
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
    node: OneNode = None,
) -> None:
    """Start a job that survives a disconnect, on every node. Follow its output, and exit with its status."""
    if environment is not None and container is not None:
        raise typer.BadParameter("a container brings its own environment, so leave --env out", param_hint="--container")
    if environment is not None and (not environment or "=" in environment):
        message = "it takes the name of a Python environment; for a variable, write -- env NAME=VALUE COMMAND"
        raise typer.BadParameter(message, param_hint="--env")
    with reporting(as_json, job=None, exit_status=None) as report:
        target = Target.of(load_anywhere(stack, overrides, report), rehearsal)
        [machine, *others], nodes = machines_of(target, node, needs_all=True)
        cluster = Cluster(machine.target, nodes, report)
        request = {
            "command": command,
            "name": name or default_name(command),
            "workdir": workdir,
            "environment": environment,
            "container": container,
            "restart": restart,
            "project": Path.cwd().name,
            "local_home": str(Path.home()),
            "has_gpus": machine.has_gpus,
            "may_sudo": not machine.folder or machine.target.file.spec.machine.sudo,
        }
        try:
            whole = cluster.start(request) if others else machine.start(nodes, request)
        except KeyboardInterrupt:
            job_words.print_to_stderr(f"The job may have started; `gpurig jobs {machine.target.arguments}` shows it.")
            raise
        job = whole.job
        report.fields["job"] = whole.fields if others else asdict(job)
        where = f" on {len(nodes)} nodes" if others else "" if machine.node is None else f" on node {machine.node}"
        started = f"Started job {job.id} ({job.name}) in {escaped(job.workdir)}{where}."
        if detach:
            report.say(f"{started} {reattach_hint(machine.target, str(job.id))}")
        else:
            job_words.print_to_stderr(started)
        if job.manager == "detached":
            report.note([job_words.detached_warning(restart)])
        if others and not detach:
            cluster.follow(whole)
        elif not detach:
            with machine.reaching():
                machine.follow(report, str(job.id))
    raise typer.Exit(report.fields["exit_status"] or 0)


def logs(
    stack: Stack,
    job: Annotated[str | None, typer.Argument(metavar="[JOB]", help="A number or name; by default the latest.")] = None,
    waits: Annotated[bool, typer.Option("--follow/--no-follow", "-f", help="Wait for the job to end.")] = True,
    tail: Annotated[int | None, typer.Option(min=0, metavar="LINES", help="Start with the last LINES lines.")] = None,
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
    node: OneNode = None,
) -> None:
    """Show a job's output, follow it, and exit with its status."""
    with reporting(as_json, job=None, exit_status=None) as report:
        machines, nodes = machines_of(Target.of(load_anywhere(stack, overrides, report), rehearsal), node)
        whole = None
        if len(machines) > 1:
            cluster = Cluster(machines[0].target, nodes, report)
            whole = cluster_jobs.jobs_named(cluster.listed(), job)[-1]
            machines, job = [one for one in machines if one.node in whole.parts], str(whole.job.id)
        if whole and whole.job.node_count > 1:
            cluster.follow(whole, waits, tail)
        else:
            with machines[0].reaching():
                machines[0].follow(report, job, waits, tail)
    raise typer.Exit((report.fields["exit_status"] or 0) if waits else 0)


def show_jobs(
    stack: Stack,
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
    node: OneNode = None,
) -> None:
    """List the machine's jobs."""
    with reporting(as_json, jobs=[]) as report:
        [machine, *others], nodes = machines_of(Target.of(load_anywhere(stack, overrides, report), rehearsal), node)
        if others:
            Cluster(machine.target, nodes, report).show_jobs()
            return
        with machine.reaching():
            found = jobs.list_jobs(machine.access, machine.folder)
        report.fields["jobs"] = [asdict(job) for job in found]
        report.say_each(table(found) if found else ["The machine has no jobs."])


def cancel(
    stack: Stack,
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
        [machine, *others], nodes = machines_of(Target.of(load_anywhere(stack, overrides, report), rehearsal), node)
        if others:
            Cluster(machine.target, nodes, report).cancel(job, everything)
            return
        with machine.reaching():
            ended = jobs.cancel_jobs(machine.access, machine.folder, job, everything)
        report.fields["jobs"] = [asdict(one) for one in ended]
        report.say_each([describe_state(one) for one in ended] or ["No job is running."])


def snooze(
    stack: Stack,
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
        target = Target.of(stackfile.load(stack, overrides or ()), rehearsal)
        answers: dict[int, jobs.IdleState | None] = {}
        machines, nodes = ([], []) if target.is_host else machines_of(target, None)
        if len(machines) == 1:
            with machines[0].reaching():
                answers = {0: jobs.idle_state(machines[0].access, minutes)}
        elif machines:
            answers, failures = cluster_jobs.ask_each(nodes, lambda one: jobs.idle_state(one.access, minutes))
            report.note(Cluster(target, nodes, report).problems(failures, "warning" if answers else "error"))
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


def default_name(command: Sequence[str]) -> str:
    names = [PurePosixPath(word).name for word in command]
    scripts = [name for name in names if re.fullmatch(r"\w[\w.-]{0,56}\.(py|sh|exs|ipynb)", name)]
    return scripts[0] if scripts else names[0] if re.fullmatch(r"[A-Za-z][\w.+-]{0,63}", names[0]) else "job"
