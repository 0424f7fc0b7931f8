"""Runs what a command does for one machine on several nodes, and makes one report of it."""

import threading
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy

from gpurig.base.problems import Problem, Refused
from gpurig.cli.output.report import Report
from gpurig.state import Node
from gpurig.state.nodes import at_once, node_names, of_node


class NodeReport(Report):
    def __init__(self, whole: Report, rank: int, speaking: threading.Lock) -> None:
        super().__init__(whole.as_json, **deepcopy(whole.fields))
        self.rank, self._whole, self._speaking = rank, whole, speaking

    def say(self, line: str) -> None:
        with self._speaking:
            for part in line.split("\n"):
                self._whole.say(f"[node {self.rank}] {part}".rstrip())

    def note(self, problems: Iterable[Problem]) -> None:
        named = [of_node(self.rank, problem) for problem in problems]
        self.problems += named
        with self._speaking:
            self._whole.note(named)

    @property
    def has_failed(self) -> bool:
        return any(problem.severity == "error" for problem in self.problems)


def for_each_node(
    nodes: Sequence[Node],
    report: Report,
    work: Callable[[Node, Report], None],
    together: bool = False,
    stop_at_failure: bool = False,
) -> None:
    """`nodes` gets each node's fields. The report's own are those of the first that failed, or else of the first."""
    speaking = threading.Lock()

    def attempt(node: Node) -> NodeReport:
        told = NodeReport(report, node.rank, speaking)
        try:
            work(node, told)
        except Refused as refused:
            told.note(refused.problems)
        return told

    reports = at_once(attempt, nodes) if together else []
    for node in () if together else nodes:
        reports.append(attempt(node))
        if stop_at_failure and reports[-1].has_failed:
            break
    report.fields |= next((told for told in reports if told.has_failed), reports[0]).fields
    report.fields["nodes"] = [{"node": told.rank, **told.fields} for told in reports]
    if left := [node.rank for node in nodes[len(reports) :]]:
        report.say(f"Left as they were: {node_names(left)}.")
