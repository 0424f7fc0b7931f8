"""Runs a single-machine command on several nodes, and merges their reports."""

import threading
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy

from gpurig.base.problems import Problem, Refused
from gpurig.cli.output.report import Report
from gpurig.state import Node
from gpurig.state.nodes import in_parallel, node_names, problem_on_node


class NodeReport(Report):
    def __init__(self, whole: Report, rank: int, output_lock: threading.Lock) -> None:
        super().__init__(whole.as_json, **deepcopy(whole.fields))
        self.rank, self._whole, self._output_lock = rank, whole, output_lock

    def say(self, line: str) -> None:
        with self._output_lock:
            for part in line.split("\n"):
                self._whole.say(f"[node {self.rank}] {part}".rstrip())

    def note(self, problems: Iterable[Problem]) -> None:
        named = [problem_on_node(self.rank, problem) for problem in problems]
        self.problems += named
        with self._output_lock:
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
    """Runs `work` on each node. The report gets the first failed (or else first) node's fields; `nodes` has all."""
    output_lock = threading.Lock()

    def attempt(node: Node) -> NodeReport:
        node_report = NodeReport(report, node.rank, output_lock)
        try:
            work(node, node_report)
        except Refused as refused:
            node_report.note(refused.problems)
        return node_report

    reports = in_parallel(attempt, nodes) if together else []
    for node in () if together else nodes:
        reports.append(attempt(node))
        if stop_at_failure and reports[-1].has_failed:
            break
    report.fields |= next((one for one in reports if one.has_failed), reports[0]).fields
    report.fields["nodes"] = [{"node": one.rank, **one.fields} for one in reports]
    if left := [node.rank for node in nodes[len(reports) :]]:
        report.say(f"Left as they were: {node_names(left)}.")
