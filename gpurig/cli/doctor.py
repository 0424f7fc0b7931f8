"""`gpurig doctor`: finds the cause of a failure. The live checks are imported only when they are needed."""

import gzip
import io
import os
import select
import stat
import sys
import zlib
from pathlib import Path
from typing import IO, Annotated, cast

import typer

from gpurig.base.problems import refuse
from gpurig.cli.options import MACHINE_HELP, AsJson, OneNode, Overrides, Rehearsal, Yes, need_terminal_or_yes
from gpurig.cli.output.findings import show_findings
from gpurig.cli.output.report import Report, reporting
from gpurig.config.default_stack import stack_names
from gpurig.doctor.finding import Finding
from gpurig.doctor.log import diagnose_stream

_STDIN_TIMEOUT_SECONDS = 2


def doctor(
    stack: Annotated[
        str | None, typer.Argument(metavar="[STACK]", help=MACHINE_HELP, autocompletion=stack_names)
    ] = None,
    log: Annotated[
        str | None, typer.Option(metavar="FILE", help="Diagnose this log instead of a machine; - is standard input.")
    ] = None,
    host: Annotated[
        str | None, typer.Option(metavar="USER@HOST", help="Check a machine that has no stack file.")
    ] = None,
    fix: Annotated[bool, typer.Option("--fix", help="Show the repairs, ask, and then apply them.")] = False,
    yes: Yes = False,
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
    node: OneNode = None,
) -> None:
    """Find the cause of a problem in a log, on a stack's machine or on a host; by default, on this computer."""
    subjects = [name for name, given in (("STACK", stack), ("--host", host), ("--log", log)) if given is not None]
    if len(subjects) > 1:
        raise typer.BadParameter(f"it cannot be combined with {subjects[0]}", param_hint=subjects[1])
    if stack is None and (overrides or rehearsal):
        raise typer.BadParameter("it needs a STACK", param_hint="--set" if overrides else "--rehearsal")
    if stack is None and node is not None:
        raise typer.BadParameter("it needs a STACK", param_hint="--node")
    if fix and log is not None:
        raise typer.BadParameter("it repairs a machine, not a log", param_hint="--fix")
    if fix:
        need_terminal_or_yes(yes)

    with reporting(as_json, findings=[]) as report:
        if log is not None or (not subjects and not fix and is_piped()):
            _read_log("-" if log is None else log, report)
            return
        from gpurig.cli import live_doctor

        target = None
        if stack is not None:
            from gpurig.cli.targets import target_of

            target = target_of(stack, overrides, rehearsal)
        live_doctor.examine(target, host, report, fix, not yes, node)


def is_piped() -> bool:
    """Returns whether standard input holds a log. Empty input, as under CI or cron, does not count."""
    if sys.stdin is None or sys.stdin.isatty():
        return False
    stream = sys.stdin.buffer
    try:
        mode = os.fstat(stream.fileno()).st_mode
    except io.UnsupportedOperation:
        return bool(stream.read(1)) and stream.seek(0) == 0
    if not select.select([stream], [], [], _STDIN_TIMEOUT_SECONDS)[0]:
        # A shell pipeline may be slow to start, so wait for it. A silent socket is a parent that will never write.
        if not stat.S_ISFIFO(mode):
            return False
        typer.echo("Waiting for a log on standard input. To check this computer instead, add </dev/null.", err=True)
    return bool(cast(io.BufferedReader, stream).peek(1))


def _diagnose_file(name: str) -> list[Finding]:
    """Returns the findings in a log file, which may be gzipped, as rotated logs and nvidia-bug-report.log are."""
    with Path(name).open("rb") as stream:
        try:
            is_gzip = stream.peek(2).startswith(b"\x1f\x8b")
            return diagnose_stream(cast(IO[bytes], gzip.open(stream)) if is_gzip else stream)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            fix = "Pipe what is left of it through zcat."
            raise refuse("bad-file", name, "This gzip file is damaged.", fix) from None


def _read_log(name: str, report: Report) -> None:
    if name != "-":
        findings = _diagnose_file(name)
    elif sys.stdin is None:
        raise refuse("usage", "--log", "Standard input is closed.", "Name a file.")
    else:
        findings = diagnose_stream(sys.stdin.buffer)
    show_findings(report, findings)
    if all(finding.severity == "info" for finding in findings):
        report.say(
            f"Nothing {'else ' if findings else ''}in this log is a known problem. "
            "If something failed, give the doctor more of the output, or run it on the machine."
        )
