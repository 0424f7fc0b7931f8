"""Reads a user's YAML as Pulumi does, in bounded time and memory, and reports each error with its line."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import yaml

MAX_BYTES = 1_000_000
MAX_VALUES = 10_000
MAX_DEPTH = 30
_LONGEST_NUMBER = 200
_TAG, _MISREAD = "tag:yaml.org,2002:", "!misread"
# How Pulumi's YAML library types an unquoted word; the first match wins. Unlike PyYAML, it leaves `no`, `off`
# and `1:30` as text.
_NOT_TEXT = {
    f"{_TAG}null": r"~|null|Null|NULL|",
    f"{_TAG}bool": r"true|True|TRUE|false|False|FALSE",
    f"{_TAG}merge": r"<<",
    f"{_TAG}int": r"[-+]?(0|[1-9][0-9_]{0,17})",
    f"{_TAG}float": r"[-+]?([0-9][0-9_]*\.[0-9_]*|\.[0-9]+)",
    _MISREAD: r"(?i:[-+]?(([0-9][0-9_]*(\.[0-9_]*)?|\.[0-9][0-9_]*)(e[-+]?[0-9_]+)?|0x[0-9a-f_]+|0o[0-7_]+|0b[01_]+"
    r"|\.inf|\.nan)|[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}([t ][0-9]{1,2}:[0-9]{1,2}:[0-9][-+0-9:.z]*)?)",
}


class Misread(str):
    """Unquoted text that Pulumi turns into something else: 0100 into 64, 1e3 into 1000, a day into a time in UTC."""


class SecondDocument(yaml.MarkedYAMLError):
    pass


class TooLarge(Exception):
    """Raised for text that exceeds a limit. Its arguments are a phrase about the limit, and the remedy."""


class _Bounded(yaml.composer.Composer):
    """Enforces the limits while reading, with aliases expanded, before any value is built."""

    _depth = _deepest = _values = _characters = 0
    _has_aliases = False

    def get_single_node(self) -> yaml.Node | None:
        """Returns the first document. Pulumi reads no other, so later ones must be empty, as after a final `---`."""
        first = self.get_node() if self.check_node() else None
        while self.check_node():
            if (later := self.get_node()) and later.value != "":
                raise SecondDocument(problem="a second document starts", problem_mark=later.start_mark)
        return first

    def compose_document(self) -> yaml.Node:
        # For each completely read node: its height, its number of values and its number of characters.
        self._sizes: dict[yaml.Node, tuple[int, int, int]] = {}
        return cast(yaml.Node, super().compose_document())

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        if self.check_event(yaml.AliasEvent):  # type: ignore[attr-defined]
            node, self._has_aliases = super().compose_node(parent, index), True
            # An alias inside its own anchor has no size yet, and would expand forever.
            self._count(*self._sizes.get(node, (0, MAX_VALUES, 0)))
            return node
        deepest, values, characters = self._deepest, self._values, self._characters
        self._deepest = 0
        self._count(1, 1, 0)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        self._count(0, 0, len(node.value) if isinstance(node, yaml.ScalarNode) else 0)
        self._sizes[node] = (self._deepest - self._depth, self._values - values, self._characters - characters)
        self._deepest = max(self._deepest, deepest)
        return node

    def _count(self, height: int, values: int, characters: int) -> None:
        self._deepest = max(self._deepest, self._depth + height)
        self._values, self._characters = self._values + values, self._characters + characters
        if self._values > MAX_VALUES or self._characters > MAX_BYTES:
            if not self._has_aliases:
                fix = "Put a long list of packages in a file, and name that under `requirements`."
                raise TooLarge(f"has over {MAX_VALUES} values", fix)
            raise TooLarge(f"expands to over {MAX_VALUES} values, or over 1 MB", "Remove the nested aliases.")
        if self._deepest > MAX_DEPTH:
            raise TooLarge(f"is nested over {MAX_DEPTH} deep", "Check its brackets.")


class _Typed(_Bounded, yaml.SafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        kind = node.tag.rpartition(":")[2]
        if kind in ("int", "float") and len(node.value) > _LONGEST_NUMBER:
            raise yaml.MarkedYAMLError(problem="this number is too long", problem_mark=node.start_mark)
        try:
            return super().construct_object(node, deep)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            # PyYAML assumes that a value fits its tag and that a date exists.
            problem = f"this is not a valid {kind}; if it is text, put it in quotes"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        # PyYAML would silently keep the last of two equal keys.
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} appears twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _AllText(_Bounded, yaml.BaseLoader):
    pass


class _Quoting(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        # In an ASCII locale, Python stores the non-ASCII bytes of a path or an argument as these surrogates.
        return super().represent_str(re.sub("[\udc80-\udcff]+", _as_utf8, data))


def _as_utf8(found: re.Match[str]) -> str:
    return found[0].encode(errors="surrogateescape").decode(errors="replace")


for _tag, _pattern in _NOT_TEXT.items():
    _Typed.add_implicit_resolver(_tag, re.compile(rf"(?:{_pattern})\Z"), None)
    _Quoting.add_implicit_resolver(_tag, re.compile(rf"(?:{_pattern})\Z"), None)
_Typed.add_constructor(_MISREAD, lambda loader, node: Misread(node.value))
_Quoting.add_representer(str, _Quoting.represent_str)
_Quoting.add_multi_representer(str, lambda dumper, text: dumper.represent_str(str(text)))


def dump(document: Any) -> str:
    """Returns YAML with quotes around any text that Pulumi or PyYAML would read as another type."""
    return yaml.dump(document, Dumper=_Quoting)


def load(text: str | bytes, typed: bool = True) -> Any:
    """Returns the document, or raises TooLarge or yaml.YAMLError. Unless `typed`, every scalar stays text."""
    try:
        return yaml.load(text, _Typed if typed else _AllText)
    except (OverflowError, ValueError) as error:
        # These come from an escape sequence beyond Unicode's range.
        raise yaml.MarkedYAMLError(problem="an escape stands for no character") from error


def project_settings(file: Path) -> Any:
    """Returns the content of a Pulumi.yaml, which the caller must not change. One command asks for it many times."""
    return _parsed(file.read_bytes())


_parsed = lru_cache(8)(yaml.safe_load)
