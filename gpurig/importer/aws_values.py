"""Parses the AWS CLI's structured values: JSON, or its shorthand such as `A=1,B={C=2},D=[{E=3}]`."""

import json
import re
from collections.abc import Iterator
from typing import Any

_MAX_DEPTH = 8
_KEY = re.compile(r"""\s*+["']?([\w.-]{1,80}+)["']?\s*+@?=\s*+""")
_SCALAR = re.compile(r"""\s*+(?:"([^"]*+)"|'([^']*+)'|((?:\\,|[^,\]}])*+))\s*+""")
_SPACE = re.compile(r"\s*+")


def structures(words: list[str]) -> list[dict[str, Any]]:
    """Returns the items of one JSON array, or of one word per item. Raises ValueError for anything else."""
    items: list[Any] = []
    for word in words:
        value = _json(word) if word.lstrip().startswith(("{", "[")) else _Shorthand(word).whole()
        items += value if isinstance(value, list) else [value]
    if not items or not all(isinstance(item, dict) and item for item in items):
        raise ValueError("not a structure")
    return items


def _json(word: str) -> Any:
    # PowerShell escapes quotes even in single quotes. strict=False allows the NUL that marks an unknown variable.
    try:
        return json.loads(word.replace('\\"', '"') if re.match(r'[\s\[{]*+\\"', word) else word, strict=False)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def flattened(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """Yields each leaf's dotted path, and its value as text."""
    if isinstance(value, dict) and value and len(path) < _MAX_DEPTH:
        for key, item in value.items():
            yield from flattened(item, (*path, key))
    else:
        yield ".".join(path), "" if isinstance(value, dict | list) else str(value)


class _Shorthand:
    def __init__(self, text: str) -> None:
        self._text, self._position = text, 0

    def whole(self) -> dict[str, Any]:
        pairs = self._pairs(0)
        if self._position < len(self._text):
            raise ValueError("text is left over")
        return pairs

    def _pairs(self, depth: int) -> dict[str, Any]:
        pairs: dict[str, Any] = {}
        key = None
        while True:
            if found := self._match(_KEY):
                key = found[1]
                pairs[key] = self._value(depth)
            elif key is None:
                raise ValueError("a key is missing")
            else:
                # `Groups=a,b` is a list.
                pairs[key] = pairs[key] if isinstance(pairs[key], list) else [pairs[key]]
                pairs[key].append(self._value(depth))
            if not self._skip(","):
                return pairs

    def _value(self, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            raise ValueError("nested too deeply")
        if self._skip("{"):
            return self._closed(self._pairs(depth + 1), "}")
        if self._skip("["):
            items = [self._value(depth + 1)]
            while self._skip(","):
                items.append(self._value(depth + 1))
            return self._closed(items, "]")
        found = self._match(_SCALAR)
        return next(filter(None, found.groups() if found else ()), "").strip().replace("\\,", ",")

    def _closed(self, value: Any, closer: str) -> Any:
        if not self._skip(closer):
            raise ValueError(f"{closer} is missing")
        return value

    def _skip(self, mark: str) -> bool:
        self._match(_SPACE)
        is_there = self._text.startswith(mark, self._position)
        self._position += is_there
        return is_there

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._position):
            self._position = found.end()
        return found
