"""Chooses which of a text's commands to import."""

from collections.abc import Sized
from typing import Protocol, TypeVar


class _Parsed(Protocol):
    @property
    def words(self) -> list[str]: ...

    @property
    def flags(self) -> Sized: ...


Command = TypeVar("Command", bound=_Parsed)


def choose(commands: list[Command], start: list[str]) -> tuple[Command | None, list[Command], list[Command]]:
    """Returns the first command whose words begin with `start`, the commands before it, and the commands after it."""
    fitting = [one for one in commands if one.words[: len(start)] == start]
    if not fitting:
        return None, [], []
    # Prose often mentions the command without flags before showing it in full.
    chosen = next((one for one in fitting if one.flags), fitting[0])
    at = commands.index(chosen)
    return chosen, [one for one in commands[:at] if one.words[: len(start)] != start], commands[at + 1 :]
