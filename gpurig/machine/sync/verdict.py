"""Whether a file may be replaced or deleted. Pure.

A file's content is told as its SHA-256, a link's as `link_to` has it, and what is absent as None.
"""

from typing import Literal

# Of what cannot be read, or is neither a file nor a link. It equals nothing, not even itself.
UNKNOWN = "?"
Verdict = Literal["same", "new", "replace", "theirs", "conflict"]


def link_to(target: str) -> str:
    return f"-> {target}"


def is_same(one: str | None, other: str | None) -> bool:
    return one == other != UNKNOWN


def verdict(source: str | None, destination: str | None, last_synced: str) -> Verdict:
    """`theirs` was edited at the destination alone. A `conflict` was edited on both sides, or was never synced."""
    if destination is None:
        return "new"
    if is_same(source, destination):
        return "same"
    if is_same(destination, last_synced):
        return "replace"
    return "theirs" if is_same(source, last_synced) else "conflict"
