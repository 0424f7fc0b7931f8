"""Gathers a job's own variables from the options of `run`. No message quotes a value."""

import io
import os
import re
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

import typer

from gpurig.base.problems import refuse
from gpurig.base.secret import looks_secret
from gpurig.spec.values import Invalid
from gpurig.spec.variables import NAME, as_text

_LARGEST_FILE = 1_000_000
# In an env file, a key is a secret whatever it is for, and so is a value that looks random.
_KEY_NAME = r"(?i)(\w+_)?(KEY|PASS|PWD|AUTH|DSN)(_ID)?"
_RANDOM = r"[\w+=.-]*?(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{18,}[\w+/=.-]*"
# A shorter secret may be an ordinary word of a command.
_SHORTEST = 8
_LONGEST_RANDOM = 1000


@dataclass
class JobVariables:
    values: dict[str, str] = field(default_factory=dict, repr=False)
    # The values to mask.
    secrets: list[str] = field(default_factory=list, repr=False)

    # Those of --secret, which are no guess.
    declared: list[str] = field(default_factory=list, repr=False)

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
            is_key = re.fullmatch(_KEY_NAME, name) or re.fullmatch(_RANDOM, value[:_LONGEST_RANDOM])
            found.set("--env-file", name, value, bool(is_key) and len(value) >= _SHORTEST)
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
        found.declared.append(os.environ[name].strip())
    return found


def without_secrets(command: list[str], found: JobVariables) -> list[str]:
    """Moves the tokens of `env NAME=VALUE COMMAND` among the variables, and refuses a command with any other."""
    if re.fullmatch(f"{NAME}=.*", command[0], re.DOTALL) and len(command) > 1:
        command = ["env", *command]
    if command[0] == "env":
        pairs = list(takewhile(lambda word: re.match(f"{NAME}=", word), command[1:]))
        tokens = [pair for pair in pairs if looks_secret(*pair.split("=", 1))]
        for name, value in (pair.split("=", 1) for pair in tokens):
            found.set("env", name, value)
        command = ["env", *(pair for pair in pairs if pair not in tokens), *command[len(pairs) + 1 :]]
    for word in command:
        pair = re.fullmatch(rf"([A-Z_0-9]+)=([^\s$]{{{_SHORTEST},}})", word)
        if (pair and looks_secret(pair[1], pair[2])) or any(
            one in word for one in found.declared if len(one) >= _SHORTEST
        ):
            fix = "Pass it only with --secret NAME, and let the program read it from its environment."
            raise refuse("insecure", "COMMAND", "It holds a secret, which `ps` and the list of jobs would show.", fix)
    return command


def _read(file: Path) -> dict[str, str]:
    from dotenv.parser import parse_stream
    from dotenv.variables import parse_variables

    with file.open("rb") as opened:
        data = opened.read(_LARGEST_FILE + 1)
    if len(data) > _LARGEST_FILE:
        raise refuse("too-large", str(file), "The file is over 1 MB.", "Check that it is a file of variables.")
    try:
        text = io.StringIO(data.decode("utf-8-sig"), newline=None).read()
    except UnicodeDecodeError:
        raise refuse("bad-file", str(file), "The file cannot be read as text.", "Save it as UTF-8.") from None
    values: dict[str, str] = {}
    for name, value, (source, line), is_bad in parse_stream(io.StringIO(text)):
        if is_bad or (name and not (re.fullmatch(NAME, name) and value is not None)):
            line += source[: len(source) - len(source.lstrip())].count("\n")
            raise refuse("bad-file", f"{file} line {line}", "This is not NAME=VALUE.", "Fix it, or start it with #.")
        if name and value is not None:
            # dotenv itself would expand ${NAME} within single quotes too, and so change a password.
            is_literal, known = re.match(r"[^=]*=\s*'", source), ChainMap(values, os.environ)
            values[name] = value if is_literal else "".join(part.resolve(known) for part in parse_variables(value))
    return values
