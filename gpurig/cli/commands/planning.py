"""Commands that need no machine."""

import json
from typing import Annotated

import typer

from gpurig.cli import planning
from gpurig.cli.options import AsJson, Overrides, Stack, load_anywhere
from gpurig.cli.report import reporting
from gpurig.config import stackfile


def plan(stack: Stack, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Show what would be built, why, and at what cost. Offline."""
    with reporting(as_json) as report:
        planning.show_plan(load_anywhere(stack, overrides, report), report)


def lock(
    stack: Stack,
    update: Annotated[bool, typer.Option("--update", help="Resolve everything again, even what still fits.")] = False,
    as_json: AsJson = False,
) -> None:
    """Freeze the resolved versions and package hashes in a file beside the stack file."""
    with reporting(as_json) as report:
        planning.write_lock(stackfile.load(stack), report, update)


def schema() -> None:
    """Print the JSON Schema of stack files, for an editor."""
    from gpurig.config.schema import stack_file_schema

    print(json.dumps(stack_file_schema(), indent=2))
