"""Text and variables that reach the user's own commands unchanged."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainValidator, WithJsonSchema

from gpurig.spec.values import Invalid, scalar_text

# Linux limits the length of a variable that it passes to a program.
MAX_VALUE_BYTES = 100_000
# On the machine, each variable is a file with its name.
_LONGEST_NAME = 200
NAME = r"[A-Za-z_][A-Za-z0-9_]*"


def as_text(value: Any) -> str:
    if isinstance(value, dict | list | tuple):
        raise Invalid("This is not text.", "Put it in quotes.")
    if isinstance(value, float):
        if not value.is_integer():
            raise Invalid("YAML reads a decimal number here, and drops its trailing zeros.", "Put it in quotes.")
        value = int(value)  # Pulumi passes it to the program as an integer
    text = scalar_text(value)
    if re.search("[\0\ud800-\udfff]", text):
        raise Invalid("This contains a character that cannot be passed to a command.", "Remove it.")
    if len(text.encode()) > MAX_VALUE_BYTES:
        raise Invalid("This is over 100 kB.", "Put it in a file.", "too-large")
    return text


def is_name(text: object) -> bool:
    return isinstance(text, str) and len(text) <= _LONGEST_NAME and bool(re.fullmatch(NAME, text))


def _by_name(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise Invalid("This is not a set of variables.", "Write `NAME: value` on a line each, with no dash and no =.")
    for name in (name for name in map(str, value) if not is_name(name)):
        # What follows the name is its value, which may be a secret.
        if joined := re.match(r"([^=:]*)[=:]", name):
            raise Invalid(
                f"{joined[1]!r} and its value were read as one name.", "Put a colon and a space between them."
            )
        fix = f"Use up to {_LONGEST_NAME} letters, digits and _."
        raise Invalid(f"{name!r} cannot be a variable's name.", fix)
    return {str(name): item for name, item in value.items()}


Text = Annotated[str, PlainValidator(as_text), WithJsonSchema({"type": ["string", "number", "boolean"]})]
Variables = Annotated[dict[str, Text], BeforeValidator(_by_name), WithJsonSchema({"type": "object"})]


def as_file(variables: dict[str, str]) -> str:
    """Returns the variables as a file, so that they cannot override the runner's variables or a step's parameters."""
    return "".join(f"{name}={value}\0" for name, value in sorted(variables.items()))
