"""Turns a command's STACK into its target: a stack file, or a machine in the user's own Pulumi program."""

import os
import sys
from collections.abc import Callable

import typer

from gpurig import pulumi_cli
from gpurig.base.problems import Refused, refuse
from gpurig.cli.options import load_anywhere
from gpurig.cli.output.report import Report
from gpurig.config import stackfile
from gpurig.config.program import Program, program_of
from gpurig.state import State
from gpurig.state.backend import Backend
from gpurig.state.component import Component, components_in, find_component, narrowed
from gpurig.state.target import Target

_PASSPHRASE = "PULUMI_CONFIG_PASSPHRASE"


def target_of(stack: str, overrides: list[str] | None, rehearsal: bool, shipped_with: Report | None = None) -> Target:
    """Returns the target of a command that works on a machine. With a report to say so, a shipped stack will do."""
    if target := program_target(stack, overrides, rehearsal):
        return target
    file = load_anywhere(stack, overrides, shipped_with) if shipped_with else stackfile.load(stack, overrides or ())
    return Target.of(file, rehearsal)


def program_target(stack: str, overrides: list[str] | None, rehearsal: bool) -> Target | None:
    """Returns the program's machine, or None if STACK names a stack file."""
    if not (program := program_of(stack)):
        return None
    if overrides or rehearsal:
        message = f"This is for stack files, and {stack} is in a Pulumi program."
        raise refuse("usage", "--set" if overrides else "--rehearsal", message, "Leave it out.")
    return Target.of_component(find_component(program, stack, _reader(program)))


def all_program_targets(program: Program, report: Report) -> list[Target]:
    """Returns the machines of all the program's stacks. A stack that cannot be read becomes a warning."""
    targets, stacks = [], []
    with report.warning_of_refusals():
        stacks = [one["name"] for one in _backend(program, "").stacks if one.get("resourceCount")]
    for stack in stacks:
        with report.warning_of_refusals(path=stack):
            state = _reader(program)(stack) or State({})
            found = (Component(program, stack, narrowed(state, one["urn"])) for one in components_in(state).values())
            targets += sorted(map(Target.of_component, found), key=lambda target: target.name)
    return targets


def _backend(program: Program, stack: str) -> Backend:
    return Backend(pulumi_cli.in_use(), program.folder, {}, program.name, stack)


def _reader(program: Program) -> Callable[[str], State | None]:
    def read(stack: str) -> State | None:
        try:
            return _backend(program, stack).state_if_any(with_secrets=True)
        except Refused as refused:
            if refused.problems[0].path == _PASSPHRASE and _ask_for_passphrase(stack):
                return read(stack)
            # The first part may be no organization, but a stack's name.
            if "/" in stack and "organization" in str(refused):
                return None
            raise

    return read


def _ask_for_passphrase(stack: str) -> bool:
    """Asks as Pulumi would, unless one is set. It lasts for this command only."""
    if _PASSPHRASE in os.environ or os.environ.get(f"{_PASSPHRASE}_FILE") or not sys.stdin.isatty():
        return False
    os.environ[_PASSPHRASE] = typer.prompt(f"Passphrase of {stack}", "", hide_input=True, show_default=False, err=True)
    return True
