"""Exports a git revision to a folder outside the repository, and plans stacks with that revision's own gpurig."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpurig.base import paths
from gpurig.base.problems import refuse
from gpurig.review import plan_export
from gpurig.review.sides import PlanRequest, Side, Sides


class PlannerFailed(Exception):
    pass


def export(revision: str, within: Path, scratch: Path) -> tuple[Path, Path]:
    """Returns the root of the repository that contains `within`, and a copy of the repository at `revision`."""
    top = _git(within, "rev-parse", "--show-toplevel")
    if top.returncode != 0:
        message = f"There is no file {revision}, and git finds no repository here: {top.stderr.strip()}"
        raise refuse("not-found", "--base", message, "Give the path of the earlier stack file.")
    repository = Path(top.stdout.rstrip("\n")).resolve()
    # With an index of its own, git changes nothing in the repository. `git archive` would obey export-ignore.
    copy, index = scratch / "revision", {"GIT_INDEX_FILE": str(scratch / "index")}
    found = _git(repository, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    if found.returncode != 0:
        fix = "Give a stack file, a branch, a tag or a commit. A shallow clone may have to fetch it first."
        raise refuse("not-found", "--base", f"{revision} is neither a file nor a revision.", fix)
    copy.mkdir()
    for command in (("read-tree", found.stdout.strip()), (f"--work-tree={copy}", "checkout-index", "--all")):
        done = _git(repository, "-c", "core.splitIndex=false", "-c", "core.fsmonitor=false", *command, **index)
        if done.returncode != 0:
            raise refuse("local-error", "--base", f"git could not read {revision}: {done.stderr.strip()}")
    return repository, copy


def _run(command: list[str], **options: Any) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", check=False, **options)


def _git(folder: Path, *arguments: str, **variables: str) -> subprocess.CompletedProcess[str]:
    # No stack reads a file that is large enough for LFS.
    environment = os.environ | {"GIT_LFS_SKIP_SMUDGE": "1", **variables}
    try:
        return _run(["git", "-C", str(folder), *arguments], env=environment)
    except FileNotFoundError:
        message = "This is not a file, and git is not installed."
        raise refuse("missing-tool", "--base", message, "Install git, or give a file.") from None


def holds_gpurig(project: Path) -> bool:
    return (project / "gpurig" / "planner").is_dir() and (project / "bootstrap").is_dir()


def plan_sides(project: Path, requests: Sequence[PlanRequest], with_its_code: bool = True) -> Sides:
    if requests and with_its_code and holds_gpurig(project) and project != paths.ROOT:
        sides = _plan_in_subprocess(project, requests)
    else:
        with contextlib.chdir(project):
            sides = [plan_export.plan_side(request) for request in requests]
    return {one.name: _without_paths(side, one.file.parent, project) for one, side in zip(requests, sides, strict=True)}


def _plan_in_subprocess(project: Path, requests: Sequence[PlanRequest]) -> list[Side]:
    # Check this first, since an editable install could supply the missing module from another checkout.
    if not (project / "gpurig/review/plan_export.py").is_file():
        raise PlannerFailed("it is too old to export its plans")
    stdin = json.dumps([request.model_dump(mode="json") for request in requests])
    command = [sys.executable, "-B", "-P", "-m", plan_export.__name__]
    done = _run(command, input=stdin, cwd=project, env=os.environ | {"PYTHONPATH": str(project)})
    if done.returncode != 0:
        last = done.stderr.strip().rpartition("\n")[2]
        raise PlannerFailed(last.replace(f"{project}{os.sep}", "") or f"status {done.returncode}")
    answer = json.loads(done.stdout.rpartition("\n")[2])
    if answer["format"] != plan_export.FORMAT:
        raise PlannerFailed(f"its plans have format {answer['format']}, not {plan_export.FORMAT}")
    return [Side.model_validate(side) for side in answer["sides"]]


def _without_paths(side: Side, folder: Path, project: Path) -> Side:
    """Strips folders from the problems, since the base's temporary folder would make every problem look new."""

    def shortened(text: str) -> str:
        text = text.replace(f"{project}{os.sep}", "").replace(f"{folder}{os.sep}", "")
        return text.replace(str(project), "the project")

    problems = [replace(one, path=shortened(one.path), message=shortened(one.message)) for one in side.problems]
    return side.model_copy(update={"problems": problems})
