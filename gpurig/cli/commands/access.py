"""Ways into a machine."""

from contextlib import ExitStack
from typing import Annotated

import typer

from gpurig.cli.options import (
    AsJson,
    OneNode,
    Overrides,
    Rehearsal,
    Stack,
    WhichNode,
    Yes,
    load_anywhere,
    need_terminal_or_yes,
)
from gpurig.cli.report import reporting
from gpurig.config import stackfile


def ssh(
    stack: Stack,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND]", help="Read by the remote shell, as with ssh.")
    ] = None,
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
    node: WhichNode = 0,
) -> None:
    """Log in, or run a command and exit with its status."""
    from gpurig.cli import login

    if as_json and not command:
        raise typer.BadParameter("it needs a command after --", param_hint="--json")
    with reporting(as_json, exit_status=None) as report:
        login.ssh(load_anywhere(stack, overrides, report), report, rehearsal, command or [], node)
    raise typer.Exit(report.fields["exit_status"])


def ssh_config(
    stack: Stack,
    no_include: Annotated[bool, typer.Option("--no-include", help="Leave ~/.ssh/config as it is.")] = False,
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
) -> None:
    """Make `ssh NAME`, rsync and VS Code work, through one Include line in ~/.ssh/config."""
    from gpurig.cli import login
    from gpurig.state.target import Target

    with reporting(as_json, host=None, config=None, included=None) as report:
        login.configure(Target.of(stackfile.load(stack, overrides or ()), rehearsal), report, not no_include)


def tunnel(
    stack: Stack,
    ports: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[WHAT]...",
            help="jupyter, livebook, tensorboard, ray, PORT or LOCAL:REMOTE. By default, the first three.",
        ),
    ] = None,
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
    node: WhichNode = 0,
) -> None:
    """Bring Jupyter, Livebook, TensorBoard, Ray's dashboard or any port to this machine's loopback, until Ctrl-C."""
    from gpurig.cli.tunnel import hold, start
    from gpurig.machine.tunnel import parse_forward
    from gpurig.state.target import Target

    try:
        wanted = [parse_forward(port) for port in ports or ()]
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="WHAT") from None
    with ExitStack() as cleanup:
        # A script needs the object while the tunnel is open.
        with reporting(as_json, tunnels=[]) as report:
            target = Target.of(load_anywhere(stack, overrides, report), rehearsal)
            process = start(target, wanted, report, cleanup, node)
        with reporting(as_json=False):
            hold(target, process)


def allow(stack: Stack, overrides: Overrides = None, rehearsal: Rehearsal = False, as_json: AsJson = False) -> None:
    """Let SSH in from your present address. Only the firewall changes."""
    from gpurig.cli.allow import allow_me
    from gpurig.state.target import Target

    with reporting(as_json, address=None, ssh_from=None, changes=None) as report:
        allow_me(Target.of(load_anywhere(stack, overrides, report), rehearsal, allow_managed=True), report)


def sync(
    stack: Stack,
    source: Annotated[
        str | None, typer.Argument(metavar="[SOURCE]", help="A folder or a file. By default, the current folder.")
    ] = None,
    destination: Annotated[
        str | None,
        typer.Argument(metavar="[DESTINATION]", help="A folder. By default /data/NAME, or ~/NAME without a data disk."),
    ] = None,
    pull: Annotated[bool, typer.Option("--pull", help="From the machine to here; the defaults swap.")] = False,
    delete: Annotated[
        bool, typer.Option("--delete", help="Delete what an earlier sync copied and the source lacks.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", "-n", help="Only say what would happen.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Also replace, or delete, what was made or edited at the destination.")
    ] = False,
    no_ignore: Annotated[bool, typer.Option("--no-ignore", help="Copy what .gitignore names too.")] = False,
    include: Annotated[
        list[str] | None,
        typer.Option("--include", metavar="NAME", help="Copy this too, even a .env, a key or a virtual environment."),
    ] = None,
    yes: Yes = False,
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
    node: OneNode = None,
) -> None:
    """Copy a folder to the machine, or to every node, or back; without keys or what .gitignore names."""
    from gpurig.cli import sync as syncing
    from gpurig.state.target import Target

    if "" in (source, destination):
        raise typer.BadParameter("it is empty, as an unset variable would be", param_hint="SOURCE or DESTINATION")
    if delete and not dry_run:
        need_terminal_or_yes(yes)
    request = syncing.Request(
        source, destination, pull, delete, dry_run, overwrite, no_ignore, yes, node, include or ()
    )
    lists: dict[str, list[str]] = {key: [] for key in ("copied", "deleted", "kept", "conflicts", "ignored", "private")}
    with reporting(as_json, source=None, destination=None, **lists) as report:
        syncing.sync(Target.of(load_anywhere(stack, overrides, report), rehearsal), request, report)
