"""YAML from a user, read as Pulumi reads it. No text can take much time or memory, and every fault has its line."""

import re
from typing import Any, cast

import yaml

MAX_BYTES = 1_000_000
MAX_VALUES = 10_000
MAX_DEPTH = 30
_LONGEST_NUMBER = 200
_TAG, _MISREAD = "tag:yaml.org,2002:", "!misread"
# What Pulumi's YAML library makes of an unquoted word; the first that fits counts. Unlike PyYAML, it leaves `no`, `off`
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
    """Its arguments are what the text does, and the remedy."""


class _Bounded(yaml.composer.Composer):
    """Counts while it reads, with aliases followed, before any value is built."""

    _depth = _deepest = _values = _letters = 0
    _has_aliases = False

    def get_single_node(self) -> yaml.Node | None:
        """Pulumi reads the first document alone, so a later one may only be empty, as after a closing `---`."""
        first = self.get_node() if self.check_node() else None
        while self.check_node():
            if (later := self.get_node()) and later.value != "":
                raise SecondDocument(problem="a second document starts", problem_mark=later.start_mark)
        return first

    def compose_document(self) -> yaml.Node:
        # For each node that is read to its end: its height, its values and their letters.
        self._sizes: dict[yaml.Node, tuple[int, int, int]] = {}
        return cast(yaml.Node, super().compose_document())

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        if self.check_event(yaml.AliasEvent):  # type: ignore[attr-defined]
            node, self._has_aliases = super().compose_node(parent, index), True
            # One that holds itself has no end.
            self._count(*self._sizes.get(node, (0, MAX_VALUES, 0)))
            return node
        deepest, values, letters = self._deepest, self._values, self._letters
        self._deepest = 0
        self._count(1, 1, 0)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        self._count(0, 0, len(node.value) if isinstance(node, yaml.ScalarNode) else 0)
        self._sizes[node] = (self._deepest - self._depth, self._values - values, self._letters - letters)
        self._deepest = max(self._deepest, deepest)
        return node

    def _count(self, height: int, values: int, letters: int) -> None:
        self._deepest = max(self._deepest, self._depth + height)
        self._values, self._letters = self._values + values, self._letters + letters
        if self._values > MAX_VALUES or self._letters > MAX_BYTES:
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
            # PyYAML trusts a value to fit its tag, and a date to exist.
            problem = f"this is no {kind}; if it is text, put it in quotes"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        # PyYAML would keep the last of two equal keys without a word.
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
        # In an ASCII locale, that is how Python holds the accents of a path or an argument.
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
    """With quotes around any text that either Pulumi or PyYAML would take for something else."""
    return yaml.dump(document, Dumper=_Quoting)


def load(text: str | bytes, typed: bool = True) -> Any:
    """Raises TooLarge or yaml.YAMLError. Unless `typed`, every scalar stays text."""
    try:
        return yaml.load(text, _Typed if typed else _AllText)
    except (OverflowError, ValueError) as error:
        # An escape beyond Unicode.
        raise yaml.MarkedYAMLError(problem="an escape stands for no character") from error
