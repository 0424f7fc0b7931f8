"""The arguments and options that commands share."""

import sys
from typing import Annotated

import typer

from gpurig.cli.output.report import Report
from gpurig.config.default_stack import stack_names
from gpurig.config.stackfile import StackFile, load

STACK_HELP = "The name of a stack in stacks/, or the path of a stack file."
# See stack_argument.py for the default.
_DEFAULT_HELP = f"{STACK_HELP} Default: the selected stack, or the only one."
Stack = Annotated[str, typer.Argument(metavar="STACK", help=_DEFAULT_HELP, autocompletion=stack_names)]
MACHINE_HELP = "The name of a stack in stacks/, the path of a stack file, or STACK/NAME in your own Pulumi program."
_DEFAULT_MACHINE_HELP = f"{MACHINE_HELP} Default: the selected stack, or the only one."
StackOrMachine = Annotated[str, typer.Argument(metavar="STACK", help=_DEFAULT_MACHINE_HELP, autocompletion=stack_names)]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a stack value, as in machine.gpu=T4:2.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
Rehearsal = Annotated[bool, typer.Option("--rehearsal", help="Act on the local guest that `rehearse --keep` left.")]
_ADOPT_HELP = "Take over resources with this stack's name that belong to another project or to a lost state."
Adopt = Annotated[bool, typer.Option("--adopt", help=_ADOPT_HELP)]
OneNode = Annotated[
    int | None, typer.Option("--node", min=0, metavar="N", help="Act only on this node of a cluster. The head is 0.")
]
WhichNode = Annotated[int, typer.Option("--node", min=0, metavar="N", help="A cluster's node to use. The head is 0.")]


def load_anywhere(stack: str, overrides: list[str] | None, report: Report) -> StackFile:
    """Loads a stack file, even one that gpurig ships, so that `plan` or `run` works from any code folder."""
    file = load(stack, overrides or (), shipped_too=True)
    report.note(file.warnings)
    return file


def need_terminal_or_yes(yes: bool) -> None:
    if not yes and not sys.stdin.isatty():
        raise typer.BadParameter("there is no terminal to ask on, so pass --yes", param_hint="--yes")
