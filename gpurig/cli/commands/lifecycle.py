"""Commands that make, start and delete a machine."""

from typing import Annotated

import typer

from gpurig.cli.options import AsJson, Overrides, Rehearsal, Stack, Yes, need_terminal_or_yes
from gpurig.cli.report import reporting
from gpurig.config import stackfile

Move = Annotated[
    bool,
    typer.Option(
        "--move", help="Let the machine change zone: it gets a new VM, and the data disk is copied by snapshot."
    ),
]
Replace = Annotated[
    bool,
    typer.Option(
        "--replace", help="Go ahead even if that ends running jobs, or deletes a machine that has no data disk."
    ),
]
RequireVerified = Annotated[
    bool, typer.Option("--require-verified", help='Exit with 1 if the result is "not verified", as without a GPU.')
]
Adopt = Annotated[
    bool,
    typer.Option("--adopt", help="Take over what another project, or a lost state, has made under this stack's name."),
]
Verbose = Annotated[bool, typer.Option("--verbose", help="Show Pulumi's own output.")]


def up(
    stack: Stack,
    overrides: Overrides = None,
    yes: Yes = False,
    as_json: AsJson = False,
    move: Move = False,
    replace: Replace = False,
    adopt: Adopt = False,
    skip_quota_check: Annotated[
        bool, typer.Option("--skip-quota-check", help="Leave it to the cloud to refuse.")
    ] = False,
    require_verified: RequireVerified = False,
    verbose: Verbose = False,
) -> None:
    """Create or update the machine. Checks quota, tries other zones, and recovers from a killed or failed run."""
    from gpurig.cli import deploy

    with reporting(as_json, changes=None) as report:
        target = deploy.checked(stackfile.load(stack, overrides or ()), report)
        need_terminal_or_yes(yes)
        if adopt:
            from gpurig.cli.down import take_over

            target = take_over(target, report, ask=not yes, may_replace=replace)
        flags = deploy.Flags(move, not skip_quota_check, verbose, replace, require_verified)
        deploy.up(target, report, ask=not yes, flags=flags)


def down(
    stack: Stack,
    overrides: Overrides = None,
    yes: Yes = False,
    delete_data: Annotated[bool, typer.Option("--delete-data", help="Also delete the data disk, for good.")] = False,
    adopt: Adopt = False,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
) -> None:
    """Delete the machine and its network. The data disk stays."""
    from gpurig.cli import down as removing
    from gpurig.cli.running import as_deployed

    with reporting(as_json, changes=None) as report:
        target = as_deployed(stack, overrides, report, rehearsal, adopt)
        need_terminal_or_yes(yes)
        removing.down(target, report, delete_data, ask=not yes)


def start(
    stack: Stack,
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
    move: Move = False,
    replace: Replace = False,
    require_verified: RequireVerified = False,
    verbose: Verbose = False,
) -> None:
    """Start a stopped machine, and check that it sees its GPUs. No step runs, unless it has to move."""
    from gpurig.cli import deploy

    with reporting(as_json, changes=None) as report:
        deploy.start(
            stackfile.load(stack, overrides or ()),
            report,
            rehearsal,
            deploy.Flags(move, verbose=verbose, replace=replace, require_verified=require_verified),
        )


def rehearse(
    stack: Stack,
    overrides: Overrides = None,
    skip: Annotated[
        list[str] | None, typer.Option(metavar="STEP", help="Leave out a step, and those built on it.")
    ] = None,
    keep: Annotated[bool, typer.Option("--keep", help="Leave the guest running afterwards.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Accepted for scripts; a rehearsal never asks.")] = False,
    as_json: AsJson = False,
    move: Move = False,
    replace: Replace = False,
    verbose: Verbose = False,
) -> None:
    """Run a cloud stack against a local guest. No cloud is contacted and nothing is billed."""
    from gpurig.cli import deploy

    with reporting(as_json, changes=None, rehearsal=True) as report:
        deploy.rehearse(
            stackfile.load(stack, overrides or ()),
            report,
            tuple(skip or ()),
            keep,
            deploy.Flags(move, verbose=verbose, replace=replace),
        )
