"""Holds what `gpurig status` knows about one stack or node."""

from dataclasses import dataclass, field

from gpurig.base.problems import Code, Problem
from gpurig.machine.jobs import IdleState, Job
from gpurig.machine.services import ServiceState
from gpurig.machine.usage import MachineUsage
from gpurig.state.holdings import Billed
from gpurig.state.ledger import Ledger
from gpurig.state.target import Target


@dataclass
class Status:
    target: Target
    cloud: str
    # running, stopped, absent or unknown.
    state: str = "absent"
    type: str | None = None
    zone: str | None = None
    # These are None unless the machine answered. `idle` is also None if idle stop is off.
    seen: MachineUsage | None = None
    jobs: list[Job] | None = None
    idle: IdleState | None = None
    has_told_idle: bool = False
    services: list[ServiceState] | None = None
    billed: list[Billed] = field(default_factory=list)
    ledger: Ledger | None = None
    # Whether the machine has run for some time that the ledger lacks.
    is_undercounted: bool = False
    problems: list[Problem] = field(default_factory=list)
    # For a cluster, each node's status. The other fields then describe the head, except for the state and the costs.
    nodes: list["Status"] = field(default_factory=list)
    rank: int | None = None
    is_in_backend: bool = True
    # Why ssh could not connect.
    silence: str | None = None
    is_stand_in: bool = False

    def warn(self, code: Code, message: str, fix: str = "") -> None:
        path = self.target.name if self.rank is None else f"{self.target.name}, node {self.rank}"
        self.problems.append(Problem("warning", code, path, message, fix))
