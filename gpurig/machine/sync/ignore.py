"""The rules of .gitignore files.

A rule is matched against one path and never against its parents, as in git, which does not enter an ignored folder.
Existing libraries match parents too, and so go wrong where a deeper .gitignore re-includes a folder.
"""

import fnmatch
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpurig.base.problems import refuse

Parts = tuple[str, ...]
# None stands for `**`.
_Matcher = Callable[[str], object] | None
_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": " \t",
    "digit": "0-9",
    "lower": "a-z",
    "space": " \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}


class Rule(NamedTuple):
    # The depth of the folder that an anchored rule starts from. None for a rule that matches only the last name.
    depth: int | None
    matchers: tuple[_Matcher, ...]
    folders_only: bool
    ignores: bool


# Later rules win.
Rules = tuple[Rule, ...]


def parse_file(content: bytes, depth: int, name: str) -> Rules:
    """Returns the file's rules. Refuses a file that is not UTF-8, because the files that it lists would be copied."""
    try:
        # UTF-16 without a byte order mark would decode, and match nothing.
        return parse(content.replace(b"\0", b"\xff").decode("utf-8-sig"), depth)
    except UnicodeDecodeError:
        fix = "Save it as UTF-8; PowerShell's `>` writes UTF-16."
        raise refuse("bad-file", name, "This file is not UTF-8, so its rules cannot be read.", fix) from None


def parse(text: str, depth: int) -> Rules:
    """Returns the rules. `depth` is the number of components in the path of the folder that holds the file."""
    rules = []
    for line in text.replace("\r\n", "\n").split("\n"):
        pattern = line.rstrip(" ")
        if (len(pattern) - len(pattern.rstrip("\\"))) % 2 and pattern != line:
            pattern += " "
        body = pattern.removeprefix("!").removesuffix("/")
        if not body or pattern.startswith("#"):
            continue
        is_anchored = "/" in body
        names = body.removeprefix("/").split("/")
        matchers = [None if is_anchored and re.fullmatch(r"\*{2,}", name) else _matcher(name) for name in names]
        # A trailing `**` matches everything inside the folder, but not the folder itself.
        matchers += [_matcher("*")] if matchers[-1] is None else []
        rules.append(Rule(depth if is_anchored else None, tuple(matchers), pattern.endswith("/"), pattern[0] != "!"))
    return tuple(rules)


def _matcher(name: str) -> _Matcher:
    def for_fnmatch(found: re.Match[str]) -> str:
        if found[0] == "[":
            # For each unclosed bracket, fnmatch would search the whole rest of the line.
            return "[[]"
        if found[1]:
            return f"[{found[1]}]" if found[1] in "*?[" else found[1]
        within = re.sub(r"\[:(\w+):\]|\\(.)", lambda part: part[2] or _CLASSES.get(part[1], ""), found[3])
        return f"[{'!' if found[2] else ''}{within}]"

    pattern = re.sub(r"\\(.)|\[([!^]?+)(\]?+(?:\[:\w+:\]|\\.|[^\]]){0,256}+)\]|\[", for_fnmatch, name)
    return re.compile(fnmatch.translate(pattern)).match


def is_ignored(rules: Rules, path: Parts, is_folder: bool) -> bool:
    for depth, matchers, folders_only, ignores in reversed(rules):
        if (is_folder or not folders_only) and _matches(matchers, path[-1:] if depth is None else path[depth:]):
            return ignores
    return False


def _matches(matchers: Sequence[_Matcher], names: Parts) -> bool:
    last = matchers[-1]
    if last and not last(names[-1]):
        return False
    used = {0}
    for matcher in matchers:
        if matcher:
            used = {count + 1 for count in used if count < len(names) and matcher(names[count])}
        elif used:
            used = set(range(min(used), len(names) + 1))
    return len(names) in used
