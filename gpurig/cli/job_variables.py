"""Gathers a job's own variables from the options of `run`. No message quotes a value."""

import io
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import typer

from gpurig.base.problems import refuse
from gpurig.base.secret import looks_secret
from gpurig.spec.values import Invalid
from gpurig.spec.variables import NAME, as_text

_LARGEST_FILE = 1_000_000
# In an env file, a key is a secret whatever it is for, and so is a long value that is no path, address or sentence.
_SECRET_IN_FILE = r"(?i)(\w*(KEY|PASS|PWD|AUTH|TOKEN|SECRET|DSN)\w*=.{8,}|\w+=(?=.*\d)(?=.*[a-z])[\w+=.-]{16,})"


@dataclass
class JobVariables:
    values: dict[str, str] = field(default_factory=dict, repr=False)
    # The values to mask.
    secrets: list[str] = field(default_factory=list, repr=False)

    def set(self, option: str, name: str, value: str, is_secret: bool = False) -> None:
        try:
            self.values[name] = as_text(value)
        except Invalid as error:
            raise refuse(error.code, f"{option} {name}", error.message, error.fix) from None
        if is_secret or looks_secret(name, value):
            self.secrets.append(value)


def gather(files: Sequence[Path], pairs: Sequence[str], secret_names: Sequence[str]) -> JobVariables:
    """Returns the variables. Of two with the same name, the one from the later argument here wins."""
    found = JobVariables()
    for file in files:
        for name, value in _read(file).items():
            found.set("--env-file", name, value, bool(re.fullmatch(_SECRET_IN_FILE, f"{name}={value}", re.DOTALL)))
    for pair in pairs:
        if not re.match(f"{NAME}=", pair):
            raise typer.BadParameter("write NAME=VALUE; --secret NAME takes one from your shell", param_hint="--var")
        name, value = pair.split("=", 1)
        found.set("--var", name, value)
    for name in secret_names:
        if not re.fullmatch(NAME, name):
            message = "write only the name of an exported variable, since others can see a command's arguments"
            raise typer.BadParameter(message, param_hint="--secret")
        if not os.environ.get(name):
            # `--secret $TOKEN` is an easy slip.
            shown = name if name.isupper() and name not in os.environ.values() else "NAME"
            fix = f"Run `export {shown}=...` first, and write the name without $."
            raise refuse("not-found", f"--secret {shown}", "This variable is not set here, or is empty.", fix)
        found.set("--secret", name, os.environ[name], is_secret=True)
    return found


def without_secrets(command: list[str], found: JobVariables) -> list[str]:
    """Moves the tokens of `env NAME=VALUE COMMAND` among the variables, where `ps` and the records do not show them."""
    end = next((place for place in range(1, len(command)) if not re.match(f"{NAME}=", command[place])), len(command))
    if command[0] != "env":
        return command
    plain = []
    for name, value in (word.split("=", 1) for word in command[1:end]):
        if looks_secret(name, value):
            found.set("env", name, value)
        else:
            plain.append(f"{name}={value}")
    return ["env", *plain, *command[end:]]


def _read(file: Path) -> dict[str, str]:
    from dotenv import dotenv_values
    from dotenv.parser import parse_stream

    with file.open("rb") as opened:
        data = opened.read(_LARGEST_FILE + 1)
    if len(data) > _LARGEST_FILE:
        raise refuse("too-large", str(file), "The file is over 1 MB.", "Check that it is a file of variables.")
    try:
        text = io.StringIO(data.decode("utf-8-sig"), newline=None).read()
    except UnicodeDecodeError:
        raise refuse("bad-file", str(file), "The file cannot be read as text.", "Save it as UTF-8.") from None
    for binding in parse_stream(io.StringIO(text)):
        if binding.error or (binding.key and not (re.fullmatch(NAME, binding.key) and binding.value is not None)):
            source = binding.original.string
            line = binding.original.line + source[: len(source) - len(source.lstrip())].count("\n")
            raise refuse("bad-file", f"{file} line {line}", "This is not NAME=VALUE.", "Fix it, or start it with #.")
    return {name: value or "" for name, value in dotenv_values(stream=io.StringIO(text)).items()}
