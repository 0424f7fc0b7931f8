"""The rules of a .dockerignore file. As one regular expression, a rule with many stars would take for ever."""

import posixpath
import re
import warnings
from itertools import groupby
from typing import NamedTuple

from gpurig.spec.values import Invalid

_MAX_LETTERS = 50_000
_STARS = ("**/", "**", "*")
_PIECE = re.compile(r"\*\*/?|\\.|\[[^\]]{1,256}+\]|[^*?\[\\]++|.")
# Stars, or what matches a fixed number of letters.
_Piece = str | re.Pattern[str]


class Rule(NamedTuple):
    pieces: tuple[_Piece, ...]
    keeps: bool
    # What all its matches start with, and what they all hold.
    start: str
    holds: str


def rules_of(dockerignore: str) -> list[Rule]:
    if len(dockerignore) > _MAX_LETTERS:
        raise Invalid(".dockerignore is over 50 kB.", "Name folders, in place of the files in them.")
    rules = []
    for line in dockerignore.splitlines():
        if line.startswith("#") or not line.strip().removeprefix("!").strip():
            continue
        glob = posixpath.normpath(line.strip().removeprefix("!").strip()).lstrip("/")
        typed = [one for piece, same in groupby(_PIECE.findall(glob)) for one in ([piece] if piece in _STARS else same)]
        try:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):  # of `[[` and `--` in a class
                pieces = tuple(map(_compiled, typed))
        except re.error:
            raise Invalid(f"{line!r} in .dockerignore is not a pattern.", "Mend it.") from None
        holds = max((piece for piece in typed if piece[0] not in "*?[\\"), key=len, default="")
        rules.append(Rule(pieces, line.strip().startswith("!"), re.split(r"[*?\[\\]", glob)[0], holds))
    return rules


def _compiled(piece: str) -> _Piece:
    if piece in _STARS:
        return piece
    if piece[0] == "[" and len(piece) > 1:
        return re.compile(piece)
    return re.compile("[^/]" if piece == "?" else re.escape(piece[-1] if piece[0] == "\\" else piece))


def is_ignored(name: str, rules: list[Rule]) -> bool:
    """The last rule that matches decides."""
    return next((not rule.keeps for rule in reversed(rules) if rule.holds in name and _matches(rule, name)), False)


def _matches(rule: Rule, name: str) -> bool:
    """Follows every place where the pieces so far can end. What matches a folder matches all that is in it."""
    ends, closed = {0}, f"{name}/"
    for piece in rule.pieces:
        if not isinstance(piece, str):
            ends = {found.end() for end in ends if (found := piece.match(name, end))}
        elif piece == "*":
            ends = {place for end in ends for place in range(end, closed.index("/", end) + 1)}
        else:
            ends |= {place + 1 for place in range(min(ends), len(name)) if piece == "**" or name[place] == "/"}
        if not ends:
            return False
    return any(closed[end] == "/" for end in ends)
