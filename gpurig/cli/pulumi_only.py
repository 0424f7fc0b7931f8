"""Refuses the commands that would plan or change a stack of the user's own Pulumi program."""

from collections.abc import Mapping
from typing import Any

from gpurig.base.problems import refuse
from gpurig.cli.output.report import reporting
from gpurig.config.program import program_of
from gpurig.spec.values import shortened

# What to do instead, by command.
_INSTEAD = {
    "up": "Run `pulumi up --stack {}`.",
    "down": "Remove the machine from the program and run `pulumi up --stack {0}`. "
    "`pulumi destroy --stack {0}` deletes the whole stack.",
    "allow": "Add your address to the machine's network.sshFrom in the program, and run `pulumi up --stack {}`.",
    "plan": "Run `pulumi preview --stack {}`.",
    "diff": "Run `pulumi preview --diff --stack {}`.",
    "rehearse": "Run `pulumi preview --stack {}`, or rehearse a stack file with the same sections.",
    "offers": "Leave STACK out, and choose with --gpu, --cloud and --region.",
    "lock": "`pulumi up --stack {}` keeps the versions in the state. "
    "For a lock file, lock a stack file with the same sections, and pass that lock to the component.",
    "bake": "Bake a stack file with the same sections, name its image in the program, and run `pulumi up --stack {}`.",
}


def refuse_a_program(command: str, parameters: Mapping[str, Any]) -> None:
    """Ends the command with status 1 if it is one of those, and its STACK is a program's."""
    if command in _INSTEAD and (word := parameters.get("stack")) and (program := program_of(word)):
        stack = program.stack_in(word) or next((stack for stack, _ in program.readings(word)), "STACK")
        message = f"`gpurig {command}` is for stack files, and this names a stack of the program in {program.folder}."
        with reporting(bool(parameters.get("as_json"))):
            raise refuse("unsupported", shortened(word), message, _INSTEAD[command].format(stack))
