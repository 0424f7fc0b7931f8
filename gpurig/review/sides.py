"""One side of a comparison, as plain data. It passes between revisions, so see `plan_export.FORMAT`."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from gpurig.base.problems import Problem
from gpurig.plan import Change, Cost


class PlannedStep(BaseModel):
    trigger: str
    inputs: str
    parameters: dict[str, str]
    files: dict[str, str]
    built_on: list[str]
    reuse_result: bool
    may_reboot: bool
    after_all: list[str]
    # Of a deployed machine: whether it has finished the step.
    is_done: bool = True


class Planned(BaseModel):
    """A Plan. Its parts stay mappings, since another revision's have other fields."""

    machine: dict[str, Any]
    vm: dict[str, Any]
    network: dict[str, Any]
    software: dict[str, Any]
    host: dict[str, Any] | None
    data_disk: dict[str, Any] | None
    boot_disk_gb: int
    has_scratch: bool
    cost: Cost
    # Empty where the plan cannot be built.
    steps: dict[str, PlannedStep]
    # What the stack file says and the plan does not hold.
    asked: dict[str, Any]
    # The head's, and those of all nodes.
    change: Change | None
    changes: list[Change]
    gke: dict[str, Any] | None
    # For each node but the head, its rank, or how its host is reached.
    workers: list[str]
    fabric: dict[str, Any]
    # Of a deployed machine.
    is_stopped: bool = False

    @property
    def cloud(self) -> str:
        return str(self.machine["cloud"])

    @property
    def data_gb(self) -> int | None:
        return self.data_disk["size_gb"] if self.data_disk else None

    def moves_away_from(self, before: "Planned") -> bool:
        """Whether the stack would not find its old machine and disk."""
        return self.cloud != before.cloud or len({self.asked["project"], before.asked["project"]} - {None}) > 1


class Side(BaseModel):
    # A digest of each key's value.
    config: dict[str, str] = {}
    plan: Planned | None = None
    problems: list[Problem] = []
    # Whether it would plan if nothing existed yet.
    plans_afresh: bool = False
    ignored_lock: bool = False

    @property
    def buildable(self) -> Planned | None:
        return self.plan if self.plan and self.plan.steps else None


Sides = dict[str, Side]


class PlanRequest(BaseModel):
    name: str
    file: Path
    # Where the files that it names may be.
    folders: list[Path]
    lock: Path | None
    may_ignore_lock: bool = False
    overrides: list[str] = []
    is_base: bool = False
    # For the head: the base's plan, which stands for the machine that exists.
    before: Planned | None = None
