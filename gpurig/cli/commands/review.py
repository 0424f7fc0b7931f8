"""The pull-request report."""

import re
from pathlib import Path
from typing import Annotated

import typer

from gpurig.cli.options import AsJson, Overrides
from gpurig.cli.output.report import reporting
from gpurig.config.stackfile import names_starting


def diff(
    base: Annotated[str, typer.Option(metavar="FILE|REVISION", help="The earlier stack file, or a git revision.")],
    stack: Annotated[
        str | None,
        typer.Argument(
            metavar="STACK", help="A name or a path. Without one, every affected stack.", autocompletion=names_starting
        ),
    ] = None,
    preview: Annotated[Path | None, typer.Option(metavar="FILE", help="A saved `pulumi preview --json`.")] = None,
    run_preview: Annotated[
        list[str] | None, typer.Option(metavar="gcp,aws,host", help="Run that preview on these, with your credentials.")
    ] = None,
    fail_on: Annotated[
        list[str] | None, typer.Option(metavar="replace,data,budget", help="Exit with 1 on any of these.")
    ] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Write, as Markdown, what a change would do to the machine, its data and the bill. Offline."""
    gates = _chosen("--fail-on", fail_on, ("replace", "data", "budget"))
    clouds = _chosen("--run-preview", run_preview, ("gcp", "aws", "host"))
    if preview and clouds:
        raise typer.BadParameter("give this or --run-preview, not both", param_hint="--preview")
    if stack is None and (preview or overrides):
        raise typer.BadParameter("name the stack that this is for", param_hint="--preview" if preview else "--set")
    from gpurig.cli.reviewing import show_diff

    with reporting(as_json, stacks=[]) as report:
        show_diff(report, stack, base, overrides or (), preview, clouds, gates)


def _chosen(option: str, given: list[str] | None, known: tuple[str, ...]) -> set[str]:
    words = set(re.findall(r"[^,\s]+", ",".join(given or ()).lower())) - {"none"}
    if unknown := sorted(words - set(known)):
        raise typer.BadParameter(f"{unknown[0]!r} is not one of {', '.join(known)}, none", param_hint=option)
    return words
