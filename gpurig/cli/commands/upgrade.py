"""Planned upgrades of the kernel and the driver."""

from typing import Annotated

import typer

from gpurig.cli.options import AsJson, OneNode, Overrides, Rehearsal, Stack, Yes, need_terminal_or_yes
from gpurig.cli.report import reporting
from gpurig.config import stackfile


def upgrade(
    stack: Stack,
    yes: Yes = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would change, and stop.")] = False,
    rollback: Annotated[bool, typer.Option("--rollback", help="Take the last upgrade back.")] = False,
    wait: Annotated[
        str, typer.Option("--wait", metavar="DURATION", help="How long to wait for jobs and GPU processes; 0 for none.")
    ] = "1h",
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
    node: OneNode = None,
) -> None:
    """Upgrade the kernel and driver together, and go back if they do not verify. One node at a time."""
    from gpurig.cli import upgrading

    wish = upgrading.Wish(not yes, dry_run, rollback, upgrading.wait_minutes(wait), node)
    need_terminal_or_yes(yes or dry_run)
    with reporting(as_json, outcome=None, old=None, new=None, packages=[], verify=None) as report:
        upgrading.upgrade(stackfile.load(stack, overrides or ()), report, rehearsal, wish)
