"""Prints idle stop's notes for a user who returns to the machine, such as where /scratch was saved."""

from collections.abc import Mapping

from gpurig.cli.output.report import Report, printable
from gpurig.machine.cluster_jobs import ask_each, job_nodes
from gpurig.machine.jobs import IdleState, idle_state
from gpurig.state import State


def say_notes(report: Report, by_rank: Mapping[int, IdleState | None]) -> None:
    for rank, idle in by_rank.items():
        for note in idle.notes if idle else ():
            report.say(f"Node {rank}: " * (len(by_rank) > 1) + printable(note))


def ask_and_say_notes(report: Report, state: State) -> None:
    """Fetches and prints each node's notes. A node that does not answer yet shows them at the next login."""
    answers, _ = ask_each(job_nodes(state), lambda node: idle_state(node.access))
    say_notes(report, {node.rank: answers.get(node.rank) for node in state.nodes})
