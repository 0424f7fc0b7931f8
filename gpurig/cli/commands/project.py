"""The command that starts a project."""

from pathlib import Path
from typing import Annotated

import typer

from gpurig.base import paths
from gpurig.cli.options import AsJson
from gpurig.cli.report import reporting
from gpurig.config import stackfile


def _stacks_starting(incomplete: str) -> list[str]:
    shipped = (stackfile.name_of(path.name) for path in (paths.ROOT / "stacks").glob("Pulumi.*.yaml"))
    return sorted({*stackfile.names_starting(incomplete), *(name for name in shipped if name.startswith(incomplete))})


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it is missing. No file in it is overwritten.")],
    stack: Annotated[
        str,
        typer.Option(
            "--from",
            metavar="STACK",
            help="A shipped stack, such as gcp-t4-exla, or the path of a stack file.",
            autocompletion=_stacks_starting,
        ),
    ] = "sandbox",
    as_json: AsJson = False,
) -> None:
    """Make a small Pulumi project of your own, with a stack to start from and GitHub workflows."""
    from gpurig.cli import project

    with reporting(as_json, folder=None) as report:
        project.init(folder, stack, report)
