"""`gpurig run`: gets a machine, copies the project, runs a job, fetches its results and stops the machine."""

import re
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import typer

from gpurig.base.problems import Refused, refuse
from gpurig.cli import first_use, job_ends, job_variables, project_copy
from gpurig.cli.bringing_up import running_state, stopping_on_failure
from gpurig.cli.job_places import Cluster, machines_of
from gpurig.cli.options import AsJson, OneNode, Overrides, Rehearsal, StackOrMachine
from gpurig.cli.output import job_words
from gpurig.cli.output.report import escaped, reporting
from gpurig.cli.targets import target_of
from gpurig.engine.power import channel_for_ends
from gpurig.machine.last_known import LastKnown
from gpurig.machine.remembered import is_remembered
from gpurig.machine.sync.rsync import require_rsync
from gpurig.spec import Spec
from gpurig.state.target import Target

_LONGEST_NAME = 64
_SECRET_HELP = "Pass this variable of your shell, and mask its value in the output. Repeatable."
_PULL_HELP = "Fetch this file or folder of the project once the job has ended. Repeatable."
_NO_SYNC_HELP = "Use the machine as it is: copy nothing, and apply no edit of the stack."


class Then(StrEnum):
    STOP = "stop"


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


def _environment(name: str | None) -> str | None:
    if name is not None and (not name or "=" in name or name.isupper()):
        message = "it takes the name of a Python environment; for a variable, write --var NAME=VALUE or --secret NAME"
        raise typer.BadParameter(message)
    return name


def run(
    stack: StackOrMachine,
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND", help="A program and its arguments. No shell is used.")
    ],
    secrets: Annotated[list[str] | None, typer.Option("--secret", metavar="NAME", help=_SECRET_HELP)] = None,
    pairs: Annotated[
        list[str] | None, typer.Option("--var", metavar="NAME=VALUE", help="Set a variable. Repeatable.")
    ] = None,
    env_files: Annotated[
        list[Path] | None, typer.Option("--env-file", metavar="FILE", help="Set the variables of a .env file.")
    ] = None,
    pulls: Annotated[list[str] | None, typer.Option("--pull", metavar="PATH", help=_PULL_HELP)] = None,
    then: Annotated[Then | None, typer.Option(help="Power off once the job has ended, even if you have left.")] = None,
    environment: Annotated[
        str | None,
        typer.Option("--env", metavar="NAME", callback=_environment, help="Activate this Python environment."),
    ] = None,
    container: Annotated[
        str | None, typer.Option(metavar="IMAGE", callback=_image, help="Run in a new container of this image.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", callback=_job_name, help="The job's name. Default: the script or program.")
    ] = None,
    workdir: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Where the job runs. Default: the current folder's copy.")
    ] = None,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Return once the job has started.")] = False,
    restart: Annotated[bool, typer.Option("--restart", help="Run it again after a reboot or preemption.")] = False,
    no_sync: Annotated[bool, typer.Option("--no-sync", help=_NO_SYNC_HELP)] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Create, update or start the machine unasked.")] = False,
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
    node: OneNode = None,
) -> None:
    """Run a job that survives a disconnect. Brings the machine up and copies the project first, if need be."""
    if environment is not None and container is not None:
        raise typer.BadParameter("a container brings its own environment, so leave --env out", param_hint="--container")
    if pulls and (detach or "" in pulls):
        message = "with --detach, fetch the results later with `gpurig sync --pull PATH`" if detach else "it is empty"
        raise typer.BadParameter(message, param_hint="--pull")
    if then and node is not None:
        raise typer.BadParameter("a cluster stops as a whole, so leave --node out", param_hint="--then")
    with reporting(as_json, job=None, exit_status=None) as report:
        variables = job_variables.gather(env_files or (), pairs or (), secrets or ())
        command = job_variables.without_secrets(command, variables)
        target = target_of(stack, overrides, rehearsal, report)
        if then and not target.can_power_off:
            raise refuse("unsupported", "--then", "gpurig never powers off an existing host.", "Leave it out.")
        if pulls or not no_sync:
            require_rsync()
        if not is_remembered(target):
            target = first_use.set_up(target, will_deploy=False)
        state, was_off = running_state(target, report, yes, node, may_update=not no_sync)
        [machine, *others], nodes = machines_of(target, state, node, needs_all=True)
        cluster = Cluster(target, state, nodes, report)
        request: dict[str, Any] = {
            "command": command,
            "name": name or default_name(command),
            "workdir": workdir,
            "environment": environment,
            "container": container,
            "restart": restart,
            "local_home": str(Path.home()),
            "has_gpus": machine.has_gpus,
            "may_sudo": not machine.folder or bool((spec := _spec_of(target)) and spec.machine.sudo),
            "variables": variables.values,
            "secrets": variables.secrets,
            "then_stop": bool(then),
            "saves_scratch": bool(then) and not ((spec := _spec_of(target)) and spec.disks.scratch_disposable),
            "is_awaited": bool(pulls or then) and not detach,
            "tells_through": channel_for_ends(target, state),
        }
        # A machine that was running before is left so, since its user is evidently there.
        with stopping_on_failure(target, state, report, bool(then)) if was_off else nullcontext():
            request["project"] = project_copy.send_project(target, state, report, node, copies=not no_sync)
            try:
                whole = cluster.start(request) if others else machine.start(nodes, request)
            except KeyboardInterrupt:
                job_words.print_to_stderr(f"The job may have started; `gpurig jobs {target.arguments}` shows it.")
                raise
        job = whole.job
        LastKnown(state).note_jobs([job])
        report.fields["job"] = whole.fields if others else asdict(job)
        where = f" on {len(nodes)} nodes" if others else "" if machine.node is None else f" on node {machine.node}"
        started = f"Started job {job.id} ({job.name}) in {escaped(job.workdir)}{where}."
        started += " The machine stops when it has ended." * bool(then)
        if job.manager == "detached":
            report.note([job_words.detached_warning(restart)])
        if detach:
            report.say(f"{started} {job_words.reattach_hint(target, str(job.id))}")
            return
        job_words.print_to_stderr(started)
        with job_ends.following(target, state, report, str(job.id), pulls or ()):
            ended = cluster.follow(whole) if others else machine.follow(report, str(job.id))
            if ended and request["is_awaited"]:
                job_ends.finish([machine, *others], ended, pulls or (), report)
    raise typer.Exit(report.fields["exit_status"] or 0)


def _spec_of(target: Target) -> Spec | None:
    """Returns None for a program's machine whose recorded settings are missing, or name files that are."""
    with suppress(Refused) if target.component else nullcontext():
        return target.file.spec
    return None


def default_name(command: Sequence[str]) -> str:
    words = [word for word in command[command[0] == "env" :] if not re.match(r"\w+=", word)] or command
    names = [PurePosixPath(word).name for word in words]
    scripts = [name for name in names if re.fullmatch(r"\w[\w.-]{0,56}\.(py|sh|exs|ipynb)", name)]
    return scripts[0] if scripts else names[0] if re.fullmatch(r"[A-Za-z][\w.+-]{0,63}", names[0]) else "job"
