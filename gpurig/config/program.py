"""Finds the user's own Pulumi program, and tells the names of its stacks and machines from those of stack files."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from gpurig.base import paths
from gpurig.config.bounded_yaml import project_settings

_PROJECT_FILES = ("Pulumi.yaml", "Pulumi.yml")
_SNIFFED_BYTES = 100_000
_STACK_PART = r"[A-Za-z0-9_][A-Za-z0-9_.-]*"


@dataclass(frozen=True)
class Program:
    """A Pulumi project that is not made of stack files. gpurig reads its state, and never runs or changes it."""

    file: Path

    @property
    def folder(self) -> Path:
        return self.file.parent

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Returns the content of Pulumi.yaml. Pulumi itself reports a broken one."""
        with suppress(OSError, yaml.YAMLError, TypeError, ValueError):
            return dict(project_settings(self.file))
        return {}

    @property
    def name(self) -> str:
        return str(self.settings.get("name", ""))

    @property
    def work_folder(self) -> Path:
        """Returns the folder in which Pulumi runs the program and its providers."""
        main = self.folder / str(self.settings.get("main") or "")
        return main.parent if main.is_file() else main

    @property
    def config_files(self) -> dict[str, Path]:
        """Returns each stack's config file, by the stack's name. A stack need not have one."""
        folder = self.folder / str(self.settings.get("stackConfigDir") or "")
        return {path.stem.removeprefix("Pulumi."): path for path in sorted(folder.glob("Pulumi.*.y*ml"))}

    def readings(self, word: str) -> Iterator[tuple[str, str | None]]:
        """Yields each stack and resource name that the word can mean, since both may contain slashes."""
        parts = _stack_of_file(self, word).split("/")
        for count in range(1, min(len(parts), 3) + 1):
            is_stack = all(re.fullmatch(_STACK_PART, part) for part in parts[:count])
            if is_stack and (count < 3 or parts[1] == self.name):
                yield "/".join(parts[:count]), "/".join(parts[count:]) or None

    def stack_in(self, word: str) -> str | None:
        """Returns the stack that the word starts with, if it has a config file."""
        stacks = (stack for stack, _ in self.readings(word))
        return next((stack for stack in stacks if stack.rpartition("/")[2] in self.config_files), None)


def names_a_machine(path: Path) -> bool:
    """Returns whether the file has the one section that every stack file needs."""
    with suppress(OSError, ValueError), path.open("rb") as file:
        return b"gpurig:machine" in file.read(_SNIFFED_BYTES)
    return False


def _nearest() -> Program | None:
    files = (folder / name for folder in (Path.cwd(), *Path.cwd().parents) for name in _PROJECT_FILES)
    return next((Program(file) for file in files if file.is_file()), None)


def _is_made_of_stack_files(program: Program) -> bool:
    """A program may have a stacks/ folder too. A gpurig project must stay one even if its stack files are gone."""
    if not paths.is_project(program.folder):
        return False
    with suppress(OSError):
        if not re.search(rb"components\.(main|program)", (program.work_folder / "__main__.py").read_bytes()):
            return any(map(names_a_machine, (program.folder / "stacks").glob("Pulumi.*")))
    return True


def enclosing_program() -> Program | None:
    """Returns the program that the working directory is in, unless a gpurig project is as near."""
    if (program := _nearest()) is None or _is_made_of_stack_files(program):
        return None
    project = paths.enclosing_project()
    return None if project and project != program.folder and project.is_relative_to(program.folder) else program


def program_of(word: str) -> Program | None:
    """Returns the program whose stack or machine a command's STACK names, or None if it names a stack file."""
    if (program := _nearest()) is None:
        return None
    is_own, path = not _is_made_of_stack_files(program), Path(word)
    if word.endswith((".yaml", ".yml")) or names_a_machine(path):
        return program if is_own and _stack_of_file(program, word) != word and not names_a_machine(path) else None
    if "/" in word:
        return program if program.stack_in(word) or (enclosing_program() and any(program.readings(word))) else None
    has_stack_file = (paths.project_dir() / "stacks" / f"Pulumi.{word}.yaml").is_file()
    if not enclosing_program():
        return program if is_own and program.stack_in(word) and not has_stack_file else None
    # A shipped stack works from any folder, and an outer project's from any within it, even once its file is gone.
    is_elsewhere = has_stack_file or paths.enclosing_project() not in (None, program.folder)
    return program if program.stack_in(word) or not is_elsewhere else None


def _stack_of_file(program: Program, word: str) -> str:
    """Returns the stack's name if the word is the path of its config file, and otherwise the word."""
    files = program.config_files.items() if word.endswith((".yaml", ".yml")) else ()
    return next((name for name, path in files if path.resolve() == Path(word).resolve()), word)
