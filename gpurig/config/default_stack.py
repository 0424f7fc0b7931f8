"""Finds the stack that a command means when it names none."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from gpurig.base import paths
from gpurig.config.program import Program, enclosing_program, names_a_machine
from gpurig.config.stackfile import names_starting


def default_stack() -> str | None:
    """Returns the selected stack, or the only one."""
    if (program := enclosing_program()) and (stack := _default_of(program)):
        return stack
    if not (project := paths.enclosing_project()):
        return None
    names = names_starting("")
    if selected := os.environ.get("PULUMI_STACK", "").rpartition("/")[2]:
        return selected
    if (selected := _selected_in_pulumi(project / "Pulumi.yaml").rpartition("/")[2]) in names:
        return selected
    return names[0] if len(names) == 1 else None


def _default_of(program: Program) -> str | None:
    """Returns the program's selected or only stack. Its organization, if any, is part of the name."""
    names = list(program.config_files)
    only = names[0] if len(names) == 1 else None
    return os.environ.get("PULUMI_STACK") or _selected_in_pulumi(program.file) or only


def stack_names(incomplete: str = "") -> list[str]:
    """Returns the names that STACK can have here and that start with this text, also for shell completion."""
    own = list(program.config_files) if (program := enclosing_program()) else []
    return [name for name in own if name.startswith(incomplete)] if own else names_starting(incomplete)


def _selected_in_pulumi(project_file: Path) -> str:
    """Reads what `pulumi stack select` stored, which is quicker than asking Pulumi and needs no login."""
    digest = hashlib.sha1(os.fsencode(project_file), usedforsecurity=False).hexdigest()
    home = Path(os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi")
    with suppress(OSError, ValueError, LookupError, TypeError):
        name = f"{Program(project_file).name}-{digest}-workspace.json"
        return str(json.loads((home / "workspaces" / name).read_bytes())["stack"])
    return ""


def is_stack(word: str) -> bool:
    """Returns whether a command's first argument is a stack, and not a job, a port or a file to copy."""
    if paths.enclosing_project() and word in names_starting(word):
        return True
    if (program := enclosing_program()) and (program.stack_in(word) or _starts_with_default(program, word)):
        return True
    with suppress(OSError, ValueError):
        if (path := Path(word)).suffix in (".yaml", ".yml") and path.is_file():
            return path.name.startswith("Pulumi.") or names_a_machine(path)
    return False


def _starts_with_default(program: Program, word: str) -> bool:
    default = (_default_of(program) or "").rpartition("/")[2]
    return any(stack.rpartition("/")[2] == default for stack, _ in program.readings(word))
