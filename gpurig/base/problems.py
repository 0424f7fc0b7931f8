"""Errors, warnings and notes, each with a code, the key that it concerns, and a remedy."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Literal, get_args

Severity = Literal["error", "warning", "info"]
# The kinds of problem, listed in docs/commands.md. Code and tests match on the code and path, never on the wording.
InputCode = Literal["usage", "unknown-key", "missing-key", "invalid-value", "unused-key", "bad-file", "too-large"]
PlanCode = Literal["unsupported", "incompatible", "retired", "not-in-catalog", "limitation", "insecure", "lock"]
MoneyCode = Literal["over-budget", "unknown-price", "still-billed", "quota", "stock-out"]
SafetyCode = Literal["machine-change", "data-loss", "busy", "not-owner", "not-as-deployed", "conflict", "unfinished"]
MachineCode = Literal[
    "no-machine", "stopped", "unreachable", "host-key", "step-failed", "not-verified", "machine-error"
]
ToolCode = Literal["credentials", "cloud-error", "pulumi-error", "stored-data", "missing-tool", "download-failed"]
OtherCode = Literal["not-found", "not-checked", "local-error", "cancelled"]
Code = InputCode | PlanCode | MoneyCode | SafetyCode | MachineCode | ToolCode | OtherCode
CODES = frozenset(code for group in get_args(Code) for code in get_args(group))
# `gpurig` sets the variable for its child processes, which then also print their problems as JSON, after the mark.
# They print instead of writing a file, because printed output passes through Pulumi's filter for secrets.
JSON_VARIABLE, JSON_MARK = "GPURIG_PROBLEMS_AS_JSON", "gpurig-problems: "


@dataclass(frozen=True)
class Problem:
    severity: Severity
    code: Code
    path: str
    message: str
    fix: str = ""
    # The name of the broken rule, if `ignoreRules` can ignore it.
    rule: str = ""

    def __str__(self) -> str:
        pieces = (self.path and f"{self.path}:", self.message, self.rule and f"[{self.rule}]", self.fix)
        return " ".join(filter(None, pieces))


class Refused(Exception):
    """Stops work for reasons that the user can act on. It is never shown with a traceback."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__("\n".join(map(str, self.problems)))

    def handed_over(self) -> str:
        """Returns the text that a process prints when it exits with this error, for the user and for `problems_in`."""
        as_json = json.dumps(list(map(asdict, self.problems)), ensure_ascii=False)
        return f"{self}\n{JSON_MARK}{as_json}" if os.environ.get(JSON_VARIABLE) else str(self)


class Interrupted(Refused):
    """Raised after Ctrl-C. Its problems describe what was left behind."""


def refuse(code: Code, path: str, message: str, fix: str = "") -> Refused:
    return Refused([Problem("error", code, path, message, fix)])


def raise_on_errors(problems: list[Problem]) -> list[Problem]:
    """Returns the problems if none is an error, and otherwise raises Refused with the errors."""
    if errors := [problem for problem in problems if problem.severity == "error"]:
        raise Refused(errors)
    return problems


def problems_in(output: str) -> list[Problem]:
    """Returns the problems that gpurig's child processes printed as JSON in this output."""
    found = []
    for line in re.findall(rf"^ *{JSON_MARK}(.*)", output, re.MULTILINE):
        # Pulumi's filter for secrets may have masked any word, and the failure must still count as one.
        with suppress(ValueError, TypeError):
            for problem in (Problem(**fields) for fields in json.loads(line)):
                code = problem.code if problem.code in CODES else "pulumi-error"
                found.append(replace(problem, severity="error", code=code))
    return list(dict.fromkeys(found))
