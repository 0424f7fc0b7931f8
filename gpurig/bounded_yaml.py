"""YAML from a user, read so that no text can take much time or memory, and so that every fault has its line."""

from typing import Any, cast

import yaml

MAX_BYTES = 1_000_000
MAX_VALUES = 10_000
MAX_DEPTH = 30
_LONGEST_NUMBER = 200


class TooLarge(Exception):
    """Its arguments are what the text does, and the remedy."""


class _Bounded(yaml.composer.Composer):
    """Counts while it reads, with aliases followed, before any value is built."""

    _depth = _deepest = _values = _letters = 0

    def compose_document(self) -> yaml.Node:
        # For each node that is read to its end: its height, its values and their letters.
        self._sizes: dict[yaml.Node, tuple[int, int, int]] = {}
        return cast(yaml.Node, super().compose_document())

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        if self.check_event(yaml.AliasEvent):  # type: ignore[attr-defined]
            node = super().compose_node(parent, index)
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
            raise TooLarge(f"expands to over {MAX_VALUES} values, or over 1 MB", "Remove the nested aliases.")
        if self._deepest > MAX_DEPTH:
            raise TooLarge(f"is nested over {MAX_DEPTH} deep", "Check its brackets.")


class _Typed(_Bounded, yaml.SafeLoader):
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


def load(text: str | bytes, typed: bool = True) -> Any:
    """Raises TooLarge or yaml.YAMLError. Unless `typed`, every scalar stays text."""
    try:
        return yaml.load(text, _Typed if typed else _AllText)
    except (OverflowError, ValueError) as error:
        # An escape beyond Unicode.
        raise yaml.MarkedYAMLError(problem="an escape stands for no character") from error
