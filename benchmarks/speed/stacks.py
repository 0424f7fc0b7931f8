"""The benchmark's project: variants of the shipped sandbox stack, each with a fresh guest."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpurig.base import paths
from gpurig.base.problems import refuse
from gpurig.config import stackfile
from gpurig.config.parse import parse_spec
from gpurig.engine.workspace import open_stack
from gpurig.plan import Plan
from gpurig.planner import make_plan
from gpurig.sandbox import stack as sandbox
from gpurig.sandbox.guest import Guest
from gpurig.state.target import Target

from .empty import EMPTY_STEPS


def enter_project(folder: Path) -> None:
    """From here on, this process and its children use this tree's code, and keep all state in the folder."""
    images, project = paths.home() / "images", folder / "project"
    for made in (images, project / "stacks", folder / "home", folder / "logs"):
        made.mkdir(parents=True, exist_ok=True)
    if not (folder / "home/images").exists():
        (folder / "home/images").symlink_to(images)
    shutil.copy(paths.ROOT / "Pulumi.yaml", project)
    (project / "__main__.py").write_text("from benchmarks.speed.program import main\n\nmain()\n")
    os.environ.update(
        GPURIG_HOME=str(folder / "home"),
        PYTHONPATH=str(paths.ROOT),
        PATH=os.pathsep.join([os.environ["PATH"], str(Path(sys.executable).parent)]),
    )
    # All tools run on cached bytecode, as they do for a user.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.chdir(project)


def timed(log: str, command: Sequence[str | Path], variables: Mapping[str, str] = {}, cwd: str = ".") -> float:
    path = Path("../logs", f"{log}.log").resolve()
    with path.open("w") as file:
        began = time.perf_counter()
        done = subprocess.run(
            command, cwd=cwd, env=os.environ | dict(variables), stdin=subprocess.DEVNULL, stdout=file, stderr=file
        )
    if done.returncode:
        raise refuse("local-error", log, f"It ended with status {done.returncode}.", f"See {path}.")
    return time.perf_counter() - began


def shipped(name: str) -> stackfile.StackFile:
    return stackfile.load(str(paths.ROOT / "stacks" / f"Pulumi.{name}.yaml"))


@dataclass(frozen=True)
class Stack:
    name: str
    skip: tuple[str, ...] = ()
    image: str | None = None
    nodes: int = 1

    @property
    def config(self) -> dict[str, Any]:
        config = shipped("sandbox").config
        config["gpurig:machine"] |= {"backend": "nspawn", "nodes": self.nodes} | (
            {"image": self.image} if self.image else {}
        )
        return config | ({"gpurig:rehearsal": {"sshPort": 22, "skip": list(self.skip)}} if self.skip else {})

    @property
    def plan(self) -> Plan:
        return make_plan(self.name, parse_spec(self.config, Path("stacks")))

    @property
    def target(self) -> Target:
        Path("stacks", f"Pulumi.{self.name}.yaml").write_text(json.dumps({"config": self.config}))
        return Target.of(stackfile.load(self.name))

    @property
    def guest(self) -> Guest:
        return sandbox.guest_of(self.name)

    @property
    def disk(self) -> Path:
        return sandbox.disk_of(self.name)

    def gpurig(self, command: str, *options: str, variables: Mapping[str, str] = {}) -> float:
        words = [sys.executable, "-m", "gpurig", command, self.target.name, *options]
        return timed(f"{self.name}-{command}", words, variables)

    def pulumi_up(self, *options: str, empty_steps: int | None = None) -> float:
        with open_stack(self.target, create=True) as stack:
            assert stack
            variables = dict(stack.workspace.env_vars) | (
                {} if empty_steps is None else {EMPTY_STEPS: str(empty_steps)}
            )
            command = ["pulumi", "up", "--yes", "--stack", self.name, *options]
            return timed(f"{self.name}-pulumi", command, variables, stack.workspace.work_dir)

    @contextmanager
    def booted(self, takes_disk: bool = False, leaves_disk: bool = False) -> Iterator[Guest]:
        """With every resource but the steps."""
        if not takes_disk:
            self._remove()
        try:
            self.pulumi_up("--skip-preview", empty_steps=0)
            yield self.guest
        except BaseException:
            self._remove()
            raise
        if leaves_disk:
            self.gpurig("down", "--yes")
        else:
            self._remove()

    def _remove(self) -> None:
        self.guest.remove()
        self.disk.unlink(missing_ok=True)
        shutil.rmtree(self.target.folder, ignore_errors=True)
