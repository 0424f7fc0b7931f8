"""Matches .dockerignore rules piece by piece. As one regular expression, a rule with many stars would be too slow."""

import posixpath
import re
import warnings
from itertools import groupby
from typing import NamedTuple

from gpurig.spec.values import Invalid

_MAX_CHARACTERS = 50_000
_STARS = ("**/", "**", "*")
_PIECE = re.compile(r"\*\*/?|\\.|\[[^\]]{1,256}+\]|[^*?\[\\]++|.")
# A star wildcard, or a pattern that matches a fixed number of characters.
_Piece = str | re.Pattern[str]


class Rule(NamedTuple):
    pieces: tuple[_Piece, ...]
    keeps: bool
    # The text that every match starts with, and text that every match contains.
    start: str
    substring: str


def rules_of(dockerignore: str) -> list[Rule]:
    if len(dockerignore) > _MAX_CHARACTERS:
        raise Invalid(".dockerignore is over 50 kB.", "List folders instead of the files in them.", "too-large")
    rules = []
    for line in dockerignore.splitlines():
        if line.startswith("#") or not line.strip().removeprefix("!").strip():
            continue
        glob = posixpath.normpath(line.strip().removeprefix("!").strip()).lstrip("/")
        typed = [one for piece, same in groupby(_PIECE.findall(glob)) for one in ([piece] if piece in _STARS else same)]
        try:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):  # caused by `[[` or `--` in a class
                pieces = tuple(map(_compiled, typed))
        except re.error:
            raise Invalid(f"{line!r} in .dockerignore is not a pattern.", "Fix it.", "bad-file") from None
        substring = max((piece for piece in typed if piece[0] not in "*?[\\"), key=len, default="")
        rules.append(Rule(pieces, line.strip().startswith("!"), re.split(r"[*?\[\\]", glob)[0], substring))
    return rules


def _compiled(piece: str) -> _Piece:
    if piece in _STARS:
        return piece
    if piece[0] == "[" and len(piece) > 1:
        return re.compile(piece)
    return re.compile("[^/]" if piece == "?" else re.escape(piece[-1] if piece[0] == "\\" else piece))


def is_ignored(name: str, rules: list[Rule]) -> bool:
    """Returns whether the file is ignored. The last rule that matches decides."""
    return next((not rule.keeps for rule in reversed(rules) if rule.substring in name and _matches(rule, name)), False)


def _matches(rule: Rule, name: str) -> bool:
    """Returns whether the rule matches the name, or a folder that contains it."""
    # `ends` holds every position at which the pieces so far can end.
    ends, with_slash = {0}, f"{name}/"
    for piece in rule.pieces:
        if not isinstance(piece, str):
            ends = {found.end() for end in ends if (found := piece.match(name, end))}
        elif piece == "*":
            ends = {place for end in ends for place in range(end, with_slash.index("/", end) + 1)}
        else:
            ends |= {place + 1 for place in range(min(ends), len(name)) if piece == "**" or name[place] == "/"}
        if not ends:
            return False
    return any(with_slash[end] == "/" for end in ends)
