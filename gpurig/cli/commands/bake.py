"""The command that makes an image."""

from typing import Annotated

import typer

from gpurig.cli.options import AsJson, Overrides, Rehearsal, Stack, WhichNode
from gpurig.cli.report import reporting
from gpurig.config import stackfile


def bake(
    stack: Stack,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="By default, the stack's name and the time.")
    ] = None,
    clean_up: Annotated[
        bool, typer.Option("--clean-up", help="Make nothing; delete what a killed bake left billing.")
    ] = False,
    allow: Annotated[
        list[str] | None,
        typer.Option("--allow", metavar="PATH", help="A file or folder whose keys and tokens may go into the image."),
    ] = None,
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Accepted for scripts; bake never asks.")] = False,
    as_json: AsJson = False,
    node: WhichNode = 0,
) -> None:
    """Make an image of a verified machine, without its keys or data. The machine keeps running, unchanged."""
    from gpurig.cli import baking

    with reporting(as_json, image=None) as report:
        file = stackfile.load(stack, overrides or ())
        if clean_up:
            baking.clean_up(file, report, rehearsal)
        else:
            baking.bake(file, report, rehearsal, name, node, allow or ())
