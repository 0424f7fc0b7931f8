"""The command that names the cause of a failure."""

from typing import Annotated

import typer

from gpurig.cli.options import AsJson, OneNode, Overrides, Rehearsal, Yes, need_terminal_or_yes
from gpurig.cli.report import reporting
from gpurig.config.stackfile import names_starting


def doctor(
    stack: Annotated[
        str | None,
        typer.Argument(
            metavar="[STACK]",
            help="A name under stacks/, or the path of a stack file.",
            autocompletion=names_starting,
        ),
    ] = None,
    log: Annotated[
        str | None, typer.Option(metavar="FILE", help="Read this log, and no machine. - is standard input.")
    ] = None,
    host: Annotated[
        str | None, typer.Option(metavar="USER@HOST", help="Check a machine that has no stack file.")
    ] = None,
    fix: Annotated[bool, typer.Option("--fix", help="Show what would mend it, ask, and rerun those steps.")] = False,
    yes: Yes = False,
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
    node: OneNode = None,
) -> None:
    """Name what is wrong: in a log, on a stack's machine, on a host, or with no argument on this machine."""
    from gpurig.cli import log_doctor

    subjects = [name for name, given in (("STACK", stack), ("--host", host), ("--log", log)) if given is not None]
    if len(subjects) > 1:
        raise typer.BadParameter(f"it cannot go with {subjects[0]}", param_hint=subjects[1])
    if stack is None and (overrides or rehearsal):
        raise typer.BadParameter("it needs a STACK", param_hint="--set" if overrides else "--rehearsal")
    if stack is None and node is not None:
        raise typer.BadParameter("it needs a STACK", param_hint="--node")
    if fix and log is not None:
        raise typer.BadParameter("it mends a machine, not a log", param_hint="--fix")
    if fix:
        need_terminal_or_yes(yes)

    with reporting(as_json, findings=[]) as report:
        if log is not None or (not subjects and not fix and log_doctor.is_piped()):
            log_doctor.read("-" if log is None else log, report)
            return
        from gpurig.cli import live_doctor
        from gpurig.config import stackfile

        file = None if stack is None else stackfile.load(stack, overrides or ())
        live_doctor.examine(file, host, report, rehearsal, fix, not yes, node)
