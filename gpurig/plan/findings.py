"""Collects a plan's problems and the reasons for its choices."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from gpurig.base.problems import Problem, Refused, Severity


@dataclass
class Findings:
    problems: list[Problem] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)
    unbuildable: list[Problem] = field(default_factory=list)

    def add(self, severity: Severity, path: str, message: str, fix: str, rule: str = "") -> None:
        if (problem := Problem(severity, path, message, fix, rule)) not in self.problems:
            self.problems.append(problem)

    def cannot_build(self, path: str, what: str, fix: str) -> None:
        self.unbuildable.append(Problem("error", path, f"gpurig can plan {what}, but cannot build that.", fix))

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Note a refusal and carry on, so that the user hears of unrelated errors together."""
        try:
            yield
        except Refused as refused:
            for problem in refused.problems:
                self.add(problem.severity, problem.path, problem.message, problem.fix, problem.rule)
