"""Finds the stack that a command means when it names none."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from gpurig.base import paths
from gpurig.config.stackfile import names_starting, project_name

_SNIFFED_BYTES = 100_000


def default_stack() -> str | None:
    """Returns the selected stack, or the only one."""
    if not (project := paths.enclosing_project()):
        return None
    names = names_starting("")
    if selected := os.environ.get("PULUMI_STACK", "").rpartition("/")[2]:
        return selected
    if (selected := _selected_in_pulumi(project)) in names:
        return selected
    return names[0] if len(names) == 1 else None


def _selected_in_pulumi(project: Path) -> str:
    """Reads what `pulumi stack select` stored, which is quicker than asking Pulumi and needs no login."""
    digest = hashlib.sha1(os.fsencode(project / "Pulumi.yaml"), usedforsecurity=False).hexdigest()
    home = Path(os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi")
    with suppress(OSError, ValueError, LookupError, TypeError):
        stored = json.loads((home / "workspaces" / f"{project_name(project)}-{digest}-workspace.json").read_bytes())
        return str(stored["stack"]).rpartition("/")[2]
    return ""


def is_stack(word: str) -> bool:
    """Returns whether a command's first argument is a stack, and not a job, a port or a file to copy."""
    if paths.enclosing_project() and word in names_starting(word):
        return True
    with suppress(OSError, ValueError):
        if (path := Path(word)).suffix in (".yaml", ".yml") and path.is_file():
            with path.open("rb") as file:
                return path.name.startswith("Pulumi.") or b"gpurig:machine" in file.read(_SNIFFED_BYTES)
    return False
