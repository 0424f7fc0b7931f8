"""One side of a comparison, as plain data. Different revisions exchange it, so see `plan_export.FORMAT`."""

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
    # A digest of each of the user's variables that the step writes, by name.
    variables: dict[str, str] = {}
    # Whether a deployed machine has finished the step.
    is_done: bool = True


class Planned(BaseModel):
    """An exported Plan. Its parts stay mappings, since their fields may differ in another revision."""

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
    # Settings from the stack file that the plan does not hold.
    asked: dict[str, Any]
    # `change` is the head node's change, and `changes` covers all nodes.
    change: Change | None
    changes: list[Change]
    gke: dict[str, Any] | None
    # Each worker's rank, or its login if it is an existing host.
    workers: list[str]
    fabric: dict[str, Any]
    # Whether a deployed machine is stopped.
    is_stopped: bool = False

    @property
    def cloud(self) -> str:
        return str(self.machine["cloud"])

    @property
    def data_gb(self) -> int | None:
        return self.data_disk["size_gb"] if self.data_disk else None

    @property
    def parameters(self) -> dict[str, dict[str, str]]:
        return {name: step.parameters for name, step in self.steps.items()}

    def moves_away_from(self, before: "Planned") -> bool:
        """Returns whether the cloud or project changes, so that the stack would not find its old machine and disk."""
        return self.cloud != before.cloud or len({self.asked["project"], before.asked["project"]} - {None}) > 1


class Side(BaseModel):
    # A digest of each key's value.
    config: dict[str, str] = {}
    plan: Planned | None = None
    problems: list[Problem] = []
    # Whether the stack could be planned if nothing were deployed yet.
    plans_afresh: bool = False
    ignored_lock: bool = False

    @property
    def buildable(self) -> Planned | None:
        return self.plan if self.plan and self.plan.steps else None


Sides = dict[str, Side]


class PlanRequest(BaseModel):
    name: str
    file: Path
    # The folders to search for the files that the stack names.
    folders: list[Path]
    lock: Path | None
    may_ignore_lock: bool = False
    overrides: list[str] = []
    is_base: bool = False
    # For the head only: the base's plan, which represents the existing machine.
    before: Planned | None = None
