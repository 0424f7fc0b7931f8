"""Findings that name a key and a remedy."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Literal

Severity = Literal["error", "warning", "info"]
# Set by `gpurig` for its own processes, which then add their problems as JSON, on a line that starts with the mark.
# Unlike a file, that passes through Pulumi's filter for secrets.
JSON_VARIABLE, JSON_MARK = "GPURIG_PROBLEMS_AS_JSON", "gpurig-problems: "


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

    def handed_over(self) -> str:
        """Returns what a process that ends with this prints, for a person and for `problems_in`."""
        as_json = json.dumps(list(map(asdict, self.problems)), ensure_ascii=False)
        return f"{self}\n{JSON_MARK}{as_json}" if os.environ.get(JSON_VARIABLE) else str(self)


class Interrupted(Refused):
    """By Ctrl-C. Its problems say what is left."""


def refuse(path: str, message: str, fix: str) -> Refused:
    return Refused([Problem("error", path, message, fix)])


def unless_errors(problems: list[Problem]) -> list[Problem]:
    """Raises Refused with the errors among them, if there are any."""
    if errors := [problem for problem in problems if problem.severity == "error"]:
        raise Refused(errors)
    return problems


def problems_in(output: str) -> list[Problem]:
    """Returns the problems that processes of ours have handed over in this output."""
    found = []
    for line in re.findall(rf"^ *{JSON_MARK}(.*)", output, re.MULTILINE):
        # The filter for secrets may have struck a key.
        with suppress(ValueError, TypeError):
            found += [Problem(**fields) for fields in json.loads(line)]
    return list(dict.fromkeys(found))
