"""What idle stop has to tell someone who comes back to the machine, such as where /scratch went."""

from collections.abc import Mapping
from contextlib import suppress

from gpurig.base.problems import Refused
from gpurig.cli.output.report import Report, printable
from gpurig.machine.jobs import IdleState, idle_state
from gpurig.state import Node, State
from gpurig.state.nodes import at_once


def say_notes(report: Report, by_rank: Mapping[int, IdleState | None]) -> None:
    for rank, idle in by_rank.items():
        for note in idle.notes if idle else ():
            report.say(f"Node {rank}: " * (len(by_rank) > 1) + printable(note))


def ask_and_say_notes(report: Report, state: State) -> None:
    """A node that does not answer yet says it at the next login."""

    def ask(node: Node) -> IdleState | None:
        with suppress(ConnectionError, Refused):
            return idle_state(node.state.access) if node.state.access else None
        return None

    say_notes(report, dict(zip((node.rank for node in state.nodes), at_once(ask, state.nodes), strict=True)))
