"""Commands for paying less."""

from typing import Annotated

import typer

from gpurig.cli.options import AsJson, Overrides, Rehearsal, Stack
from gpurig.cli.report import reporting
from gpurig.config import stackfile


def stop(
    stack: Stack,
    overrides: Overrides = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Also if that ends jobs, or wipes /scratch.")] = False,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
) -> None:
    """Stop the machine and keep its disks. Asks only if work would be lost."""
    from gpurig.cli import stopping
    from gpurig.cli.running import as_deployed

    with reporting(as_json, changes=None, state=None) as report:
        stopping.stop(as_deployed(stack, overrides, report, rehearsal), report, ask=not yes)


def status(
    stack: Annotated[
        str | None,
        typer.Argument(
            metavar="[STACK]",
            help="A name or a path. Without one, all that are deployed.",
            autocompletion=stackfile.names_starting,
        ),
    ] = None,
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
) -> None:
    """Show the machine's state, GPU use and jobs, the cost so far, and what still bills."""
    from gpurig.cli import status as showing
    from gpurig.cli.running import as_deployed

    if stack is None and overrides:
        raise typer.BadParameter("it needs a STACK", param_hint="--set")
    with reporting(as_json) as report:
        if stack is None:
            showing.show_all(report, only_rehearsals=rehearsal)
        else:
            report.fields["state"] = None
            showing.show_one(as_deployed(stack, overrides, report, rehearsal), report)
