"""The known causes and the messages that show them, read from rules/*.toml. See docs/doctor.md for the format."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import tomli

from gpurig.base.problems import Severity

GUESSES = Path(__file__).with_name("rules") / "guesses.toml"
# From a message that names what is wrong, down to one that many faults end in.
Weight = Literal["root", "sure", "likely", "symptom"]


@dataclass(frozen=True)
class Rule:
    weight: Weight
    # Any one of these phrases is the evidence.
    says: list[str]
    # Anywhere in the log: one of `given` must be there, and none of `unless`.
    given: list[str] | None = None
    unless: list[str] | None = None
    severity: Severity = "error"
    # Other causes that print the same.
    candidates: list[str] | None = None
    # In place of the cause's own.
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
        for path in sorted(GUESSES.parent.glob("*.toml"))
        if path != GUESSES
        for name, entry in tomli.loads(path.read_text(encoding="utf-8")).items()
    }
