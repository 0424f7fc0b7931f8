"""`gpurig import`: turns a cloud's own command line into a stack file."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from gpurig.base.problems import Problem
from gpurig.cli.options import AsJson
from gpurig.cli.output.report import reporting
from gpurig.importer import import_paste
from gpurig.importer.paste import ENVIRONMENT, MAX_BYTES


def import_command(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A file with the command; - is standard input.")],
    as_json: AsJson = False,
) -> None:
    """Convert a `gcloud compute instances create` or `aws ec2 run-instances` line to a stack file. Runs nothing."""
    if " --" in file and file.split()[0] in ENVIRONMENT:
        raise typer.BadParameter("put the command in a file, or pass - and paste it", param_hint="FILE")
    with reporting(as_json, name=None, stack_file=None, not_carried=[]) as report:
        if file == "-" and sys.stdin.isatty():
            typer.echo("Paste the command, then press Enter and Ctrl-D.", err=True)
        with nullcontext(sys.stdin.buffer) if file == "-" else Path(file).open("rb") as stream:
            imported = import_paste(stream.read(MAX_BYTES + 1))
        left = imported.not_carried.items()
        report.fields |= {"name": imported.name, "stack_file": imported.text}
        report.fields["not_carried"] = [{"flag": flag, "reason": reason} for flag, reason in left]
        if not as_json:
            typer.echo(imported.text, nl=False)
        report.note(Problem("warning", "unsupported", flag, f"Not carried over. {reason}") for flag, reason in left)
        report.note(imported.problems)
