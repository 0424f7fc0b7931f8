"""What the doctor found, whether in a log or on a machine."""

from dataclasses import dataclass

from gpurig.base.problems import Severity

BENIGN = "benign"


@dataclass(frozen=True)
class Candidate:
    """One of the possible causes of an ambiguous message."""

    cause: str
    # How to tell this cause from the other candidates.
    confirm: str


@dataclass(frozen=True)
class Finding:
    cause: str
    severity: Severity
    summary: str
    # The line that shows the problem.
    evidence: str = ""
    fix: str = ""
    # What to run to confirm the diagnosis.
    confirm: str = ""
    candidates: tuple[Candidate, ...] = ()
    # The steps that --fix would rerun.
    steps: tuple[str, ...] = ()
