"""Findings that name a key and a remedy."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning", "info"]


@dataclass(frozen=True)
class Problem:
    severity: Severity
    path: str
    message: str
    fix: str
    # The rule that was broken, for one that `ignoreRules` can set aside.
    rule: str = ""

    def __str__(self) -> str:
        pieces = (self.path and f"{self.path}:", self.message, self.rule and f"[{self.rule}]", self.fix)
        return " ".join(filter(None, pieces))


class Refused(Exception):
    """Work that cannot go on, for reasons that the user can act on. Never shown with a traceback."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__("\n".join(map(str, self.problems)))


class Interrupted(Refused):
    """By Ctrl-C. Its problems say what is left."""


def refuse(path: str, message: str, fix: str) -> Refused:
    return Refused([Problem("error", path, message, fix)])


def unless_errors(problems: list[Problem]) -> list[Problem]:
    """Raises Refused with the errors among them, if there are any."""
    if errors := [problem for problem in problems if problem.severity == "error"]:
        raise Refused(errors)
    return problems
