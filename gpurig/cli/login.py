"""`gpurig ssh` and `ssh-config`: ways to log in."""

import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import IO, Annotated

import typer

from gpurig.cli.options import AsJson, Overrides, Rehearsal, StackOrMachine, WhichNode
from gpurig.cli.output.remote_output import RemoteOutput
from gpurig.cli.output.report import Report, reporting
from gpurig.cli.running import access_of, unreachable_problem
from gpurig.cli.targets import target_of
from gpurig.engine.reading import state_of
from gpurig.machine import ssh_config
from gpurig.remote.ssh import UNREACHABLE, Connection
from gpurig.state.nodes import access_to, chosen_nodes


def ssh(
    stack: StackOrMachine,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND]", help="A command for the remote shell, as with ssh.")
    ] = None,
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
    node: WhichNode = 0,
) -> None:
    """Log in to the machine, or run a command on it and exit with its status."""
    if as_json and not command:
        raise typer.BadParameter("it needs a command after --", param_hint="--json")
    with reporting(as_json, exit_status=None) as report:
        target = target_of(stack, overrides, rehearsal, report)
        status = report.fields["exit_status"] = _run(Connection(access_of(target, node)), command or [], report)
        if status == UNREACHABLE and not target.is_host:
            problem = unreachable_problem(target, "ssh may not have reached the machine.", node or None)
            report.note([replace(problem, severity="warning")])
    raise typer.Exit(report.fields["exit_status"])


def _run(connection: Connection, command: list[str], report: Report) -> int:
    output = RemoteOutput(report)

    def keep(is_stderr: bool, stream: IO[bytes] | None) -> None:
        while stream and (data := stream.read(1 << 16)):
            output.write(is_stderr, data)

    pipe = subprocess.PIPE if report.as_json else None
    with connection.popen(command, pipe) as process, ThreadPoolExecutor() as pool:
        try:
            list(pool.map(keep, (False, True), (process.stdout, process.stderr)))
            status = process.wait()
        finally:
            process.kill()
    output.close()
    return status


def configure_ssh(
    stack: StackOrMachine,
    no_include: Annotated[bool, typer.Option("--no-include", help="Leave ~/.ssh/config as it is.")] = False,
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
) -> None:
    """Make plain `ssh STACK`, rsync and VS Code work, by adding one Include line to ~/.ssh/config."""
    with reporting(as_json, host=None, config=None, included=None) as report:
        target = target_of(stack, overrides, rehearsal)
        state = state_of(target)
        entry = ssh_config.write_entry(target, access_to(target, chosen_nodes(target, state)[0]))
        others = ssh_config.write_workers(target, state)
        report.fields["nodes"] = [{"node": rank, "host": one.name} for rank, one in {0: entry, **others}.items()]
        report.fields |= {"host": entry.name, "config": entry.file and str(entry.file)}
        if not no_include and any(one.file for one in (entry, *others.values())):
            report.say_each(ssh_config.include())
        report.fields["included"] = ssh_config.is_included()
        report.say_each(ssh_config.describe(target, entry, others))
        if entry.file and not report.fields["included"]:
            report.say(f"Until then, `ssh -F {shlex.quote(str(entry.file))} {entry.name}` connects.")
