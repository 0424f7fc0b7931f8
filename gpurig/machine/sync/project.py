"""Decides which local folder is the project of the current one."""

from contextlib import suppress
from pathlib import Path

from gpurig.base import paths
from gpurig.base.problems import Refused
from gpurig.config.stackfile import StackFile
from gpurig.machine.sync.install import local_parts
from gpurig.machine.sync.record import Record
from gpurig.machine.sync.remote import Shell

_MARKS = (".git", "pyproject.toml", "requirements.txt", "environment.yml", "setup.py", "mix.exs")


def code_folder(file: StackFile) -> Path:
    """Returns the folder of the Pulumi project, or the user's folder that holds it."""
    project = file.project.resolve()
    return project.parent if project.name == paths.OWN_FOLDER else project


def project_around(here: Path, file: StackFile) -> Path | None:
    """Returns the project that holds `here`. None for any other folder, which is never copied unasked."""
    named = [] if file.is_shipped else [code_folder(file)]
    with suppress(Refused):
        if project := file.spec.software.project:
            named += sorted(local.path for local in project.dependencies.local)
    marked = (folder for folder in (here, *here.parents) if any((folder / mark).exists() for mark in _MARKS))
    found = (top for top in (*named, *marked) if here.is_relative_to(top))
    return next((top for top in found if not Path.home().resolve().is_relative_to(top)), None)


def copied_top(here: Path, file: StackFile, machine: Shell, parent: str, key: str) -> Path | None:
    """Returns the folder whose copy under `parent` holds that of `here`: one synced by itself, or else the project."""
    top = project_around(here, file)
    inner = [folder for folder in (here, *here.parents) if top in folder.parents] if top else [here]
    for folder in (one for one in inner if not Path.home().resolve().is_relative_to(one)):
        found = machine.look(f"{parent}/{folder.name}")
        if found.kind == "folder" and Record(key, folder, found.path).is_whole:
            return folder
    return top


def source_folders(file: StackFile) -> list[Path]:
    """Returns the folders to copy for the parts of the user's source that an environment installs."""
    parts = [local.path for _, local in local_parts(file.spec)]
    holders = sorted({code_folder(file), *parts})
    tops = dict.fromkeys(next(filter(part.is_relative_to, holders)) for part in parts)
    return [top for top in tops if top.exists() and not Path.home().resolve().is_relative_to(top)]
