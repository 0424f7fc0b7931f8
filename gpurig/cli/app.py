"""The command line. A command's module is imported only when it is asked for, which keeps `plan` quick."""

import ast
import re
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

# The panels of --help. Each maps its commands to "module:function".
_PANELS = {
    "Before you create a machine": {
        "plan": "planning:plan",
        "check": "check:check",
        "offers": "offers:offers",
        "lock": "planning:lock",
        "schema": "planning:schema",
        "diff": "diff:diff",
        "rehearse": "deploy:rehearse",
    },
    "Managing the machine": {
        "up": "deploy:up",
        "down": "down:down",
        "start": "deploy:start",
        "stop": "stop:stop",
        "status": "status:show_status",
        "snooze": "work:snooze",
        "bake": "bake:bake",
        "doctor": "doctor:doctor",
        "upgrade": "upgrade:upgrade",
    },
    "Working on the machine": {
        "ssh": "login:ssh",
        "ssh-config": "login:configure_ssh",
        "tunnel": "tunnel:tunnel",
        "allow": "allow:allow",
        "sync": "sync:sync",
        "run": "run:run",
        "logs": "work:logs",
        "jobs": "work:show_jobs",
        "cancel": "work:cancel",
    },
    "Getting started": {"init": "project:init", "import": "importing:import_command"},
}
COMMANDS = {name: (panel, *place.split(":")) for panel, commands in _PANELS.items() for name, place in commands.items()}


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))

    def get_help(self, ctx: Any) -> str:
        for parameter in self.params:
            # It is required only once `parse_args` has had the chance to fill it in.
            parameter.required &= parameter.name != "stack"
            # Typer adds the brackets of an optional argument itself.
            parameter.metavar = parameter.metavar and re.sub(r"^\[(.*)\](\.\.\.)?$", r"\1", parameter.metavar)
        return super().get_help(ctx)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        from gpurig.cli.stack_argument import with_stack  # `gpurig --help` is spared the import

        return super().parse_args(ctx, args if ctx.resilient_parsing else with_stack(self, ctx, args))

    def invoke(self, ctx: Any) -> Any:
        from gpurig.cli.pulumi_only import refuse_a_program

        refuse_a_program(str(self.name), ctx.params)
        return super().invoke(ctx)


def _with_bare_flags(parameters: list[Any]) -> list[Any]:
    """Removes the <bool> that Typer's help shows after a flag, which takes no value."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters


def load_command(name: str) -> Any:
    """Imports the command's module, and returns the command with its options."""
    _, module, function = COMMANDS[name]
    one = typer.Typer(add_completion=False)
    one.command(name, cls=_Command)(getattr(import_module(f"gpurig.cli.{module}"), function))
    return typer.main.get_command(one)


class _LazyCommands(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))

    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> TyperCommand | None:
        """Returns a stub with only the command's summary, parsed from the source so that Pulumi is not imported."""
        if cmd_name not in COMMANDS:
            # Typer suggests the closest of these names.
            self.commands = {name: TyperCommand(name) for name in COMMANDS}
            return None
        panel, module, function = COMMANDS[cmd_name]
        source = ast.parse(Path(__file__).with_name(f"{module}.py").read_bytes())
        [found] = (one for one in source.body if isinstance(one, ast.FunctionDef) and one.name == function)
        return TyperCommand(cmd_name, help=ast.get_docstring(found), rich_help_panel=panel)

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, *rest = args
        return (name, load_command(name), rest) if name in COMMANDS else super().resolve_command(ctx, args)


_EPILOG = (
    "In your project, start with `gpurig init`, then `gpurig run -- python train.py`. "
    "STACK is the name of a stack in stacks/, or the path of a stack file; by default the selected or only stack. "
    "In your own Pulumi program, STACK/NAME is a GpuMachine or a GpuHost. "
    "Exit status: 0 success, 1 a problem was found or the work failed, 2 wrong usage, 130 interrupted. "
    "NO_COLOR turns colour off."
)
app = typer.Typer(
    cls=_LazyCommands,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
    epilog=_EPILOG,
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"gpurig {version('gpurig')}")
        raise typer.Exit


@app.callback()
def _gpurig(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print gpurig's version.")
    ] = False,
) -> None:
    """Turn a short stack file into a verified GPU machine on GCP, AWS, an existing host or a local sandbox."""
