"""What the doctor found, whether in a log or on a machine."""

from dataclasses import dataclass

from gpurig.base.problems import Severity

BENIGN = "benign"


@dataclass(frozen=True)
class Candidate:
    """One of the causes that can lie behind an ambiguous line."""

    cause: str
    # How to tell it from the others.
    confirm: str


@dataclass(frozen=True)
class Finding:
    cause: str
    severity: Severity
    summary: str
    # The line that shows it.
    evidence: str = ""
    fix: str = ""
    # What to run to be sure.
    confirm: str = ""
    candidates: tuple[Candidate, ...] = ()
    # The steps that --fix would rerun.
    steps: tuple[str, ...] = ()
