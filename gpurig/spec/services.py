"""The commands that a machine keeps running."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator, WithJsonSchema

from gpurig.base.secret import tokens_in
from gpurig.spec.base import Section, is_off
from gpurig.spec.values import TEXT, Invalid, Minutes, Word
from gpurig.spec.variables import Text, Variables, as_text


def _command(value: Any) -> tuple[str, ...]:
    """Returns a program and its arguments. A single line of text is a command for bash."""
    words = tuple(map(as_text, value if isinstance(value, list | tuple) else [value]))
    if not words or not words[0].strip():
        raise Invalid("This names no program.", "Write one such as [python, serve.py].")
    # A short word, a path and a reference to another variable are no secrets.
    if any(re.fullmatch(r"[^/~.$`][^$]{7,}", token) for word in words for token in tokens_in(word)):
        message = "This holds a secret, which `ps` and the state would show."
        raise Invalid(message, "Put it under gpurig:secrets, which every service gets as variables.", "insecure")
    if len(words) == 1 and not re.fullmatch(r"[\w./+-]+", words[0]):
        return ("bash", "-c", words[0].replace("\r\n", "\n"))
    return words


def _port(value: Any) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", text := str(value).strip()) or not 1 <= int(text) <= 65535:
        raise Invalid(f"{value!r} is not a port.", "Write the one that the command listens on, such as 8000.")
    if int(text) < 1024:
        message = "A service runs as the login user, and only root may listen below port 1024."
        raise Invalid(message, "Use a port such as 8000.")
    return int(text)


def _path(value: Any) -> str:
    text = as_text(value).strip()
    if value is True or is_off(value) or "://" in text or not re.fullmatch(r"[!-~]+", text):
        raise Invalid("This is not the path of a web address.", "Write one such as /health, or leave it out.")
    return "/" + text.removeprefix("/")


def _without_variables(value: Any) -> Any:
    """Refuses variables, which Docker Compose takes under this key."""
    if isinstance(value, dict | list | tuple) or "=" in str(value):
        raise Invalid("This key names a Python environment.", "Put variables under `env`, as `NAME: value`.")
    return value


_WORDS = {"type": ["array", "string"], "items": {"type": ["string", "number", "boolean"]}}
_Command = Annotated[tuple[str, ...], PlainValidator(_command), WithJsonSchema(_WORDS)]
_Port = Annotated[int, PlainValidator(_port), WithJsonSchema({"type": "integer", "minimum": 1024, "maximum": 65535})]
_Path = Annotated[str, PlainValidator(_path), TEXT]
_Environment = Annotated[Word, BeforeValidator(_without_variables)]


class Service(Section):
    run: _Command = Field(description="A program and its arguments, or a command for bash")
    port: _Port = Field(description="The port that it listens on")
    health: _Path | None = Field(None, description="A path that answers with success; by default the port must be open")
    env: Variables = Field({}, description="Environment variables; a value may be a secret")
    environment: _Environment | None = Field(
        None, description="The Python environment to run in; by default the only one"
    )
    workdir: Text | None = Field(None, description="The folder to run in; by default the project's, as for a job")
    minutes: Minutes = Field(20, description="How long it may take to become healthy")
