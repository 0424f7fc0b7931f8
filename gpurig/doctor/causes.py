"""The known causes and the messages that show them, read from rules/*.toml. See docs/development.md for the format."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import tomli

from gpurig.base.problems import Severity

_RULES = Path(__file__).with_name("rules")
# Strongest evidence first: `root` names what is wrong, while many different faults end in the same `symptom`.
Weight = Literal["root", "sure", "likely", "symptom"]


@dataclass(frozen=True)
class Rule:
    weight: Weight
    # The rule matches if the log has any one of these phrases.
    says: list[str]
    # The log must also have one of the `given` phrases somewhere, and none of the `unless` phrases.
    given: list[str] | None = None
    unless: list[str] | None = None
    severity: Severity = "error"
    # Other causes that print the same message.
    candidates: list[str] | None = None
    # If set, these override the cause's summary and fix.
    summary: str = ""
    fix: str = ""

    @property
    def phrases(self) -> list[str]:
        return [*self.says, *(self.given or ()), *(self.unless or ())]


@dataclass(frozen=True)
class Cause:
    summary: str
    fix: str
    confirm: str
    rules: list[Rule]


@cache
def causes() -> Mapping[str, Cause]:
    return {
        name: Cause(**entry | {"rules": [Rule(**rule) for rule in entry["rules"]]})
        for path in sorted(_RULES.glob("*.toml"))
        for name, entry in tomli.loads(path.read_text(encoding="utf-8")).items()
    }
