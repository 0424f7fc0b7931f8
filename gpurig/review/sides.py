"""Plans one side of a comparison, with the gpurig that belongs to it."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from gpurig.base import paths
from gpurig.base.problems import Problem
from gpurig.plan import Cost
from gpurig.review import portrait

BUDGET_KEY = "limits.hourlyCost"


class PlannedStep(BaseModel):
    trigger: str
    inputs: str
    parameters: dict[str, str]
    files: dict[str, str]
    built_on: list[str]
    reuse_result: bool
    may_reboot: bool
    after_all: list[str] = []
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
    login_user: str
    cost: Cost
    # Empty where the plan cannot be built.
    steps: dict[str, PlannedStep]
    # What the stack file says and the plan does not hold.
    asked: dict[str, Any]
    gke: dict[str, Any] | None = None
    # For each node but the head, its rank, or how its host is reached.
    workers: list[str] = []
    fabric: dict[str, Any] = {}
    # Of a deployed machine.
    is_stopped: bool = False

    @property
    def cloud(self) -> str:
        return str(self.machine["cloud"])

    @property
    def data_gb(self) -> int | None:
        return self.data_disk["size_gb"] if self.data_disk else None


class Side(BaseModel):
    # A digest of each key's value.
    config: dict[str, str]
    plan: Planned | None
    problems: list[Problem]
    # Whether it would plan if nothing existed yet.
    plans_afresh: bool = False
    ignored_lock: bool = False

    @property
    def buildable(self) -> Planned | None:
        return self.plan if self.plan and self.plan.steps else None


Sides = dict[str, Side]


class Request(BaseModel):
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


class PlannerFailed(Exception):
    pass


def holds_gpurig(project: Path) -> bool:
    return (project / "gpurig" / "planner").is_dir() and (project / "bootstrap").is_dir()


def plan_sides(project: Path, requests: Sequence[Request], with_its_code: bool = True) -> Sides:
    asked = [request.model_dump(mode="json") for request in requests]
    if asked and with_its_code and holds_gpurig(project) and project != paths.ROOT:
        answers = _ask_its_own(project, asked)
    else:
        with contextlib.chdir(project):
            answers = [portrait.portrait(request) for request in asked]
    return {
        request.name: _without_paths(Side.model_validate(answer), request.file.parent, project)
        for request, answer in zip(requests, answers, strict=True)
    }


def _ask_its_own(project: Path, requests: list[dict[str, Any]]) -> list[dict[str, Any]]:
    done = subprocess.run(
        [sys.executable, "-B", "-P", portrait.__file__],
        input=json.dumps(requests),
        cwd=project,
        env=os.environ | {"PYTHONPATH": str(project)},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if done.returncode != 0:
        last = done.stderr.strip().rpartition("\n")[2]
        raise PlannerFailed(last.replace(f"{project}{os.sep}", "") or f"status {done.returncode}")
    return list(json.loads(done.stdout.rpartition("\n")[2]))


def _without_paths(side: Side, folder: Path, project: Path) -> Side:
    """The base lies in a temporary folder, whose name would make each of its problems look new."""

    def shortened(text: str) -> str:
        text = text.replace(f"{project}{os.sep}", "").replace(f"{folder}{os.sep}", "")
        return text.replace(str(project), "the project")

    problems = [replace(one, path=shortened(one.path), message=shortened(one.message)) for one in side.problems]
    return side.model_copy(update={"problems": problems})
