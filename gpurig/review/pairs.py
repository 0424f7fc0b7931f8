"""Finds each stack's base and head, and plans the two."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gpurig.base import paths
from gpurig.base.problems import refuse
from gpurig.config import stackfile
from gpurig.config.bounded_yaml import MAX_BYTES
from gpurig.plan.lock import lock_path
from gpurig.review import revision
from gpurig.review.revision import PlannerFailed, plan_sides
from gpurig.review.sides import PlanRequest, Side, Sides
from gpurig.review.unseen import unseen_changes


class Pair(NamedTuple):
    name: str
    file: Path
    # None if that side has no such stack.
    base: Side | None
    head: Side | None


class _Base(NamedTuple):
    # The project whose gpurig plans the requests.
    project: Path
    requests: list[PlanRequest]


def find_pairs(stack: str | None, base: str, overrides: Sequence[str] = ()) -> tuple[list[Pair], list[str]]:
    """Returns the pairs, and notes that apply to all of them. Without `stack`, covers every stack of either side."""
    project = paths.project_dir().resolve()
    if stack is None and not (paths.enclosing_project() or Path.cwd().resolve().is_relative_to(project)):
        # Otherwise this would report on the stacks that ship with gpurig.
        fix = "Run this in the folder with Pulumi.yaml and stacks/, or give a stack file's path."
        raise refuse("not-found", "STACK", "This is not a gpurig project, so it has no stacks to compare.", fix)
    if stack is not None:
        stackfile.require_project(stack)
    files = {} if stack is None else {stackfile.name_of(stack): _head_file(stack, project)}
    with tempfile.TemporaryDirectory(prefix="gpurig-") as folder:
        if Path(base).exists() and not Path(base).is_dir():
            if stack is None:
                fix = "Name the stack, or give a git revision."
                raise refuse("usage", "--base", "A file is the base of one stack.", fix)
            [(name, file)] = files.items()
            # With a file as the base, a missing stack is an error, as a typo is far likelier than a deletion.
            _require(stack, file.is_file())
            earlier = _Base(project, _from_file(name, Path(base), file, Path(folder).resolve()))
        else:
            files, earlier = _from_revision(base, files, project, Path(folder).resolve())
            _require(stack, any(file.is_file() for file in files.values()) or bool(earlier.requests))
        heads = [
            _request(name, file, overrides=overrides, may_ignore_lock=bool(overrides))
            for name, file in files.items()
            if file.is_file()
        ]
        notes = unseen_changes(earlier.project, project)
        old, new = _plan_both(earlier, project, heads, notes)
        if any(side.ignored_lock for side in (*old.values(), *new.values())) and all(s.plan for s in new.values()):
            # With a lock on one side alone, every step that installs a package would seem to change.
            notes.append("The lock does not fit both sides, so they are compared without it.")
            old, new = _plan_both(earlier._replace(requests=_unlocked(earlier.requests)), project, _unlocked(heads), [])
    return [Pair(name, file, old.get(name), new.get(name)) for name, file in files.items()], notes


def _require(stack: str | None, is_found: bool) -> None:
    if stack and not is_found:
        stackfile.load(stack)  # raises an error that lists the existing stacks


def _head_file(stack: str, project: Path) -> Path:
    """Returns the path of the head's stack file, which does not exist if the stack was deleted."""
    named = project / "stacks" / f"Pulumi.{stack}.yaml"
    is_path = Path(stack).is_file() or stack.endswith((".yaml", ".yml"))
    return Path(stack).parent.resolve() / Path(stack).name if is_path and not named.is_file() else named


def _request(name: str, file: Path, **more: Any) -> PlanRequest:
    folder = file.resolve().parent
    return PlanRequest(**{"name": name, "file": file, "folders": [folder], "lock": lock_path(folder, name)} | more)


def _unlocked(requests: list[PlanRequest]) -> list[PlanRequest]:
    return [request.model_copy(update={"lock": None}) for request in requests]


def _from_file(name: str, base: Path, head: Path, scratch: Path) -> list[PlanRequest]:
    """Returns the request to plan a base file, or none if the file is empty, which means that the stack is new."""
    # The file is copied because it may be a pipe, or have a name that is not valid for a stack.
    with base.open("rb") as source:
        data = source.read(MAX_BYTES + 1)
    copy, folder, heads_folder = scratch / f"Pulumi.{name}.yaml", base.parent.resolve(), head.resolve().parent
    copy.write_bytes(data)
    own_name = re.sub(r"^Pulumi\.|\.ya?ml$", "", base.name)
    locks = [lock_path(folder, own_name), lock_path(folder, name)]
    # A file outside any project is assumed to be a copy from the head's folder, so it may use the lock there.
    if not (folder.name == "stacks" and (folder.parent / "Pulumi.yaml").is_file()):
        locks.append(lock_path(heads_folder, name))
    lock = next((path for path in locks if path.is_file()), None)
    is_borrowed = lock == lock_path(heads_folder, name)
    request = _request(name, copy, folders=[folder, heads_folder], lock=lock, may_ignore_lock=is_borrowed, is_base=True)
    return [request] if data.strip() else []


def _from_revision(base: str, files: dict[str, Path], project: Path, scratch: Path) -> tuple[dict[str, Path], _Base]:
    within = next((folder for file in files.values() for folder in file.parents if folder.is_dir()), project)
    repository, copy = revision.export(base, within, scratch)

    def in_base(path: Path) -> Path:
        return copy / path.relative_to(repository) if path.is_relative_to(repository) else path

    if not files:
        folder = project / "stacks"
        found = {path.name for side in (folder, in_base(folder)) for path in side.glob("Pulumi.*.yaml")}
        names = sorted(name.removeprefix("Pulumi.").removesuffix(".yaml") for name in found)
        files = {name: folder / f"Pulumi.{name}.yaml" for name in names}
    requests = [_request(name, in_base(file), is_base=True) for name, file in files.items() if in_base(file).is_file()]
    return files, _Base(in_base(project) if in_base(project).is_dir() else project, requests)


def _plan_both(base: _Base, project: Path, heads: list[PlanRequest], notes: list[str]) -> tuple[Sides, Sides]:
    try:
        old = plan_sides(base.project, base.requests)
    except PlannerFailed as failure:
        old = plan_sides(base.project, base.requests, with_its_code=False)
        notes.append(
            f"The base's own gpurig failed with `{failure}`. This one planned both sides, "
            "so changes to scripts, catalog and planner are not shown."
        )
    heads = [head.model_copy(update={"before": old[head.name].plan}) if head.name in old else head for head in heads]
    try:
        return old, plan_sides(project, heads)
    except PlannerFailed as failure:
        message = f"This checkout's own gpurig failed: {failure}"
        raise refuse("local-error", str(project), message, "Fix that first.") from None
