"""What `doctor --log` does and says."""

import gzip
import io
import os
import select
import stat
import sys
import zlib
from pathlib import Path
from typing import IO, cast

import typer

from gpurig.base.problems import refuse
from gpurig.cli.findings import show_findings
from gpurig.cli.report import Report
from gpurig.doctor.finding import Finding
from gpurig.doctor.log import diagnose_stream

_PATIENCE_SECONDS = 2


def is_piped() -> bool:
    """Whether standard input holds a log. An empty one, as under CI or cron, does not."""
    if sys.stdin is None or sys.stdin.isatty():
        return False
    stream = sys.stdin.buffer
    try:
        mode = os.fstat(stream.fileno()).st_mode
    except io.UnsupportedOperation:
        return bool(stream.read(1)) and stream.seek(0) == 0
    if not select.select([stream], [], [], _PATIENCE_SECONDS)[0]:
        # A shell's pipeline may be slow to start. A silent socket is only a parent that never writes.
        if not stat.S_ISFIFO(mode):
            return False
        typer.echo("Waiting for a log on standard input. To check this machine instead, add </dev/null.", err=True)
    return bool(cast(io.BufferedReader, stream).peek(1))


def _diagnose_file(name: str) -> list[Finding]:
    """Rotated logs and nvidia-bug-report.log come gzipped."""
    with Path(name).open("rb") as stream:
        try:
            is_gzip = stream.peek(2).startswith(b"\x1f\x8b")
            return diagnose_stream(cast(IO[bytes], gzip.open(stream)) if is_gzip else stream)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise refuse(name, "This gzip file is damaged.", "Pipe what is left of it through zcat.") from None


def read(name: str, report: Report) -> None:
    if name != "-":
        findings = _diagnose_file(name)
    elif sys.stdin is None:
        raise refuse("--log", "Standard input is closed.", "Name a file.")
    else:
        findings = diagnose_stream(sys.stdin.buffer)
    show_findings(report, findings)
    if all(finding.severity == "info" for finding in findings):
        report.say(
            f"Nothing {'else ' if findings else ''}in this log is a known problem. "
            "If something failed, give the doctor more of the output, or run it on the machine."
        )
