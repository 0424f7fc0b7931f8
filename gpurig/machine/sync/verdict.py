"""Decides whether a file may be replaced or deleted.

A file's content is given as its SHA-256, a symlink's as `link_to` returns it, and a missing file's as None.
"""

from typing import Literal

# The content of an unreadable or special file. For `is_same`, it equals nothing, not even itself.
UNKNOWN = "?"
Verdict = Literal["same", "new", "replace", "theirs", "conflict"]


def link_to(target: str) -> str:
    return f"-> {target}"


def is_same(one: str | None, other: str | None) -> bool:
    return one == other != UNKNOWN


def verdict(source: str | None, destination: str | None, last_synced: str) -> Verdict:
    """Returns `theirs` if only the destination was edited, and `conflict` if both were or they were never synced."""
    if destination is None:
        return "new"
    if is_same(source, destination):
        return "same"
    if is_same(destination, last_synced):
        return "replace"
    return "theirs" if is_same(source, last_synced) else "conflict"
