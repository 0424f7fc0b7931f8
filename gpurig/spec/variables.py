"""Text and variables that reach the user's own commands unchanged."""

import re
from typing import Annotated, Any

from pydantic import PlainValidator, WithJsonSchema

from gpurig.spec.values import Invalid, scalar_text

# Linux limits the length of a variable that it passes to a program.
MAX_VALUE_BYTES = 100_000
NAME = r"[A-Za-z_][A-Za-z0-9_]*"


def as_text(value: Any) -> str:
    if isinstance(value, dict | list | tuple):
        raise Invalid("This is not text.", "Put it in quotes.")
    if isinstance(value, float):
        if not value.is_integer():
            raise Invalid(f"YAML read {value} as a number, which drops trailing zeros.", "Put it in quotes.")
        value = int(value)  # Pulumi passes it to the program as an integer
    text = scalar_text(value)
    if re.search("[\0\ud800-\udfff]", text):
        raise Invalid("This contains a character that cannot be passed to a command.", "Remove it.")
    if len(text.encode()) > MAX_VALUE_BYTES:
        raise Invalid("This is over 100 kB.", "Put it in a file.", "too-large")
    return text


def _variables(value: Any) -> dict[str, str]:
    if not isinstance(value, dict):
        raise Invalid("This is not a set of variables.", "Write {NAME: value}.")
    for name in value:
        if not re.fullmatch(NAME, str(name)):
            raise Invalid(f"{name!r} cannot be a variable's name.", "Use letters, digits and _.")
    return {str(name): as_text(item) for name, item in value.items()}


Text = Annotated[str, PlainValidator(as_text), WithJsonSchema({"type": ["string", "number", "boolean"]})]
Variables = Annotated[dict[str, str], PlainValidator(_variables), WithJsonSchema({"type": "object"})]


def as_file(variables: dict[str, str]) -> str:
    """Returns the variables as a file, so that they cannot override the runner's variables or a step's parameters."""
    return "".join(f"{name}={value}\0" for name, value in sorted(variables.items()))
