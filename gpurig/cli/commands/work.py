"""Jobs, and idle stop."""

import re
from typing import Annotated

import typer

from gpurig.cli.options import AsJson, OneNode, Overrides, Rehearsal, Stack, load_anywhere
from gpurig.cli.report import reporting
from gpurig.config import stackfile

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
        list[str], typer.Argument(metavar="COMMAND", help="After --, a program and its arguments. No shell reads them.")
    ],
    environment: Annotated[
        str | None, typer.Option("--env", metavar="NAME", help="Activate this Python environment.")
    ] = None,
    container: Annotated[
        str | None, typer.Option(metavar="IMAGE", callback=_image, help="Run in a new container of this image.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", callback=_job_name, help="By default, the script's or the program's.")
    ] = None,
    workdir: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="By default the folder that `sync` fills, or else home.")
    ] = None,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Return once it has started.")] = False,
    restart: Annotated[bool, typer.Option("--restart", help="Start it again after a reboot or preemption.")] = False,
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
    node: OneNode = None,
) -> None:
    """Start a job that outlives the connection, on every node; follow it, and exit with its status."""
    from gpurig.cli import work

    if environment is not None and container is not None:
        raise typer.BadParameter("a container brings its own environment, so leave --env out", param_hint="--container")
    if environment is not None and (not environment or "=" in environment):
        message = "it takes the name of a Python environment; for a variable, write -- env NAME=VALUE COMMAND"
        raise typer.BadParameter(message, param_hint="--env")
    with reporting(as_json, job=None, exit_status=None) as report:
        wanted = work.Wanted(command, name, workdir, environment, container, restart)
        work.run(load_anywhere(stack, overrides, report), report, rehearsal, wanted, detach, node)
    raise typer.Exit(report.fields["exit_status"] or 0)


def logs(
    stack: Stack,
    job: Annotated[str | None, typer.Argument(metavar="[JOB]", help="A number or name; by default the latest.")] = None,
    follow: Annotated[bool, typer.Option("--follow/--no-follow", "-f", help="Wait for the job to end.")] = True,
    tail: Annotated[int | None, typer.Option(min=0, metavar="LINES", help="Start this far before the end.")] = None,
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
    node: OneNode = None,
) -> None:
    """Show a job's output, follow it, and exit with its status."""
    from gpurig.cli import work

    with reporting(as_json, job=None, exit_status=None) as report:
        work.logs(load_anywhere(stack, overrides, report), report, rehearsal, job, follow, tail, node)
    raise typer.Exit((report.fields["exit_status"] or 0) if follow else 0)


def jobs(
    stack: Stack,
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
    node: OneNode = None,
) -> None:
    """List the machine's jobs."""
    from gpurig.cli import work

    with reporting(as_json, jobs=[]) as report:
        work.show_jobs(load_anywhere(stack, overrides, report), report, rehearsal, node)


def cancel(
    stack: Stack,
    job: Annotated[
        str | None, typer.Argument(metavar="[JOB]", help="A number or name; by default the only one that runs.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every job, or every job of that name.")] = False,
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
    node: OneNode = None,
) -> None:
    """End a job: SIGTERM, and SIGKILL after 20 seconds."""
    from gpurig.cli import work

    with reporting(as_json, jobs=[]) as report:
        work.cancel(load_anywhere(stack, overrides, report), report, rehearsal, job, everything, node)


def snooze(
    stack: Stack,
    duration: Annotated[str, typer.Argument(metavar="[DURATION]", help="From now, up to 7d; or off.")] = "2h",
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
) -> None:
    """Keep idle stop from stopping the machine for a while."""
    from gpurig.cli import work

    if (minutes := work.snooze_minutes(duration)) is None:
        raise typer.BadParameter("write one such as 90m or 2h, up to 7d; or off", param_hint="DURATION")
    with reporting(as_json, idle=None) as report:
        work.snooze(stackfile.load(stack, overrides or ()), report, rehearsal, minutes)
