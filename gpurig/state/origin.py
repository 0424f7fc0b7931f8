"""Tells apart projects that share a Pulumi name and a backend, and so their states. `init` gives unique names."""

import os
from pathlib import Path

from gpurig.base import paths
from gpurig.base.names import key_of, project_of
from gpurig.base.problems import refuse
from gpurig.state import State
from gpurig.state.placement import Place, origins_of, place_of

_ADOPT = "If it is yours, add --adopt to `gpurig up` or `gpurig down`."


def require_same_project(stack: str, project: Path, state: State, named: Place | None) -> None:
    """Refuses another project's stack. A teammate's file names the same account. No usable file means no `named`."""
    origins, deployed = origins_of(state), place_of(state)
    origin = next(iter(origins), None)
    if project_of(stack) or str(project) in origins or not (deployed or origin):
        return
    if (named is None and origin) or (named and deployed and deployed.differs_from(named)):
        message = f"This stack was deployed from {origin or 'a folder that is not recorded'}"
        message += f", in {deployed}" * bool(deployed) + (f", but the file here names {named}." if named else ".")
        fix = f"If that is another project's, give yours another name. If the file was edited, undo that. {_ADOPT}"
        raise refuse("not-owner", stack, message, fix)


def is_own_local(kind: str, stack: str, project: Path) -> bool:
    """Returns whether this project may use the sandbox or rehearsal. Its creator owns it while still a project."""
    origin = local_origin(kind, stack)
    return origin in (None, project) or bool(project_of(stack)) or not Path(str(origin), "Pulumi.yaml").exists()


def require_local(kind: str, stack: str, project: Path) -> None:
    if not is_own_local(kind, stack, project):
        message = f"The {kind} of this name belongs to the project in {local_origin(kind, stack)}."
        raise refuse("not-owner", stack, message, f"Give your stack another name. {_ADOPT}")


def local_origin(kind: str, stack: str) -> Path | None:
    record = _record(kind, stack)
    return Path(os.fsdecode(record.read_bytes())) if record.exists() else None


def claim_local(kind: str, stack: str, project: Path) -> None:
    (record := _record(kind, stack)).parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    record.write_bytes(bytes(project))


def release_local(kind: str, stack: str) -> None:
    _record(kind, stack).unlink(missing_ok=True)


def _record(kind: str, stack: str) -> Path:
    return paths.home() / kind / key_of(stack) / "origin"
