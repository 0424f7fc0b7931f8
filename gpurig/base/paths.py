"""Locates gpurig's own files, its stored data and the current project."""

import os
import shutil
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds these folders inside the package; a checkout holds them beside it.
ROOT = _PACKAGE if (_PACKAGE / "bootstrap").is_dir() else _PACKAGE.parent
BOOTSTRAP = ROOT / "bootstrap"
# The symlink, next to the stand-in providers' launchers, that points to the stand-in cloud's folder.
CLOUD_LINK = "stand-in-cloud"
# In a folder with the user's own code, this holds gpurig's files, and the whole Pulumi project if need be.
OWN_FOLDER = ".gpurig"


def home() -> Path:
    """Returns the folder for sandbox guests and for the state of sandbox stacks and rehearsals."""
    if chosen := os.environ.get("GPURIG_HOME"):
        return Path(chosen).expanduser().resolve()
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "gpurig"


def is_project(folder: Path) -> bool:
    return (folder / "Pulumi.yaml").is_file() and (folder / "stacks").is_dir()


def origin_of(stack_folder: Path, project: Path) -> Path:
    """Returns the project that contains the stack file, or else the project that runs it."""
    return stack_folder.parent if is_project(stack_folder.parent) else project


def enclosing_project() -> Path | None:
    """Returns the nearest gpurig project at or above the working directory."""
    folders = (one for folder in (Path.cwd(), *Path.cwd().parents) for one in (folder, folder / OWN_FOLDER))
    return next(filter(is_project, folders), None)


def project_dir() -> Path:
    """Returns the enclosing project, or gpurig's own folder if there is none."""
    return enclosing_project() or ROOT


def stand_in_cloud_folder(name: str) -> Path | None:
    """Returns the stand-in cloud's folder if the provider on PATH is a stand-in, and otherwise None."""
    launcher = shutil.which(f"pulumi-resource-{name}")
    return link.readlink() if launcher and (link := Path(launcher).with_name(CLOUD_LINK)).is_symlink() else None
