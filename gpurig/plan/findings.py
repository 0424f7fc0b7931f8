"""Collects a plan's problems and the reasons for its choices."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from gpurig.base.problems import Code, Problem, Refused


@dataclass
class Findings:
    problems: list[Problem] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)
    unbuildable: list[Problem] = field(default_factory=list)

    def add_problem(self, problem: Problem) -> None:
        if problem not in self.problems:
            self.problems.append(problem)

    def error(self, code: Code, path: str, message: str, fix: str) -> None:
        self.add_problem(Problem("error", code, path, message, fix))

    def warn(self, code: Code, path: str, message: str, fix: str = "") -> None:
        self.add_problem(Problem("warning", code, path, message, fix))

    def info(self, code: Code, path: str, message: str, fix: str = "") -> None:
        self.add_problem(Problem("info", code, path, message, fix))

    def cannot_build(self, path: str, what: str, fix: str) -> None:
        self.unbuildable.append(Problem("error", "unsupported", path, f"gpurig cannot set up {what}.", fix))

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Records a refusal and carries on, so that unrelated errors are reported together."""
        try:
            yield
        except Refused as refused:
            for problem in refused.problems:
                self.add_problem(problem)
