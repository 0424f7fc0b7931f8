"""Lets every command that needs a stack leave its name out."""

from typing import Any

import typer

from gpurig.base import paths
from gpurig.config.default_stack import default_stack, is_stack, stack_names
from gpurig.config.program import enclosing_program


def with_stack(command: Any, context: Any, words: list[str]) -> list[str]:
    """Returns the command's words, with the default stack first if they name none."""
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    if not (arguments and arguments[0].name == "stack" and arguments[0].required):
        return words
    # Whatever precedes the -- of a remote command is the stack, so that a misspelt name is never run.
    takes_command = arguments[-1].name == "command"
    own = words[: words.index("--")] if takes_command and "--" in words else words
    given = command.make_parser(context).parse_args(list(own))[0]
    first, last = given.get("stack"), given.get(arguments[-1].name)
    if given.get("help") or (first and (takes_command or isinstance(last, str) or is_stack(first))):
        return words
    if stack := default_stack():
        if len(stack_names()) > 1:
            typer.echo(f"Using the stack {stack}.", err=True)
        return [stack, *words]
    if first:
        return words
    if enclosing_program() and not paths.enclosing_project():
        message = "name the machine as STACK/NAME, or select a stack with PULUMI_STACK or `pulumi stack select`"
        raise typer.BadParameter(message, context, param_hint="STACK")
    if not (paths.enclosing_project() and (names := stack_names())):
        raise typer.BadParameter("this folder is in no gpurig project; run `gpurig init`", context, param_hint="STACK")
    message = f"name one of {', '.join(names)}; or select one with PULUMI_STACK or `pulumi stack select`"
    raise typer.BadParameter(message, context, param_hint="STACK")
