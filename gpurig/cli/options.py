"""The arguments and options that commands share."""

import sys
from typing import Annotated

import typer

from gpurig.cli.output.report import Report
from gpurig.config.stackfile import StackFile, load, names_starting

Stack = Annotated[
    str,
    typer.Argument(
        metavar="STACK", help="A name under stacks/, or the path of a stack file.", autocompletion=names_starting
    ),
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override one value, such as machine.gpu=T4:2.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
Rehearsal = Annotated[bool, typer.Option("--rehearsal", help="Act on the stack's kept rehearsal, not the real stack.")]
Adopt = Annotated[
    bool,
    typer.Option("--adopt", help="Take over what another project, or a lost state, has made under this stack's name."),
]
OneNode = Annotated[
    int | None, typer.Option("--node", min=0, metavar="N", help="Of a cluster, this node alone. The head is 0.")
]
WhichNode = Annotated[int, typer.Option("--node", min=0, metavar="N", help="Of a cluster, which node. The head is 0.")]


def load_anywhere(stack: str, overrides: list[str] | None, report: Report) -> StackFile:
    """For `plan`, and for what is run from the folder of one's code on a stack of gpurig's own checkout."""
    file = load(stack, overrides or (), shipped_too=True)
    report.note(file.warnings)
    return file


def need_terminal_or_yes(yes: bool) -> None:
    if not yes and not sys.stdin.isatty():
        raise typer.BadParameter("there is no terminal to ask on, so pass --yes", param_hint="--yes")
