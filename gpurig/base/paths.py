"""Where gpurig's own files are, and where it keeps what it stores."""

import os
import shutil
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds these folders inside the package; a checkout holds them beside it.
ROOT = _PACKAGE if (_PACKAGE / "bootstrap").is_dir() else _PACKAGE.parent
BOOTSTRAP = ROOT / "bootstrap"


def home() -> Path:
    """The folder for sandbox guests and for the state of sandbox stacks and rehearsals."""
    if chosen := os.environ.get("GPURIG_HOME"):
        return Path(chosen).expanduser().resolve()
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "gpurig"


def is_project(folder: Path) -> bool:
    return (folder / "Pulumi.yaml").is_file() and (folder / "stacks").is_dir()


def origin_of(stack_folder: Path, project: Path) -> Path:
    """The project that a stack file lies in, or else the one that runs it."""
    return stack_folder.parent if is_project(stack_folder.parent) else project


def enclosing_project() -> Path | None:
    """The nearest Pulumi project above the working directory that uses gpurig."""
    return next(filter(is_project, (Path.cwd(), *Path.cwd().parents)), None)


def project_dir() -> Path:
    """Outside any project, gpurig's own folder."""
    return enclosing_project() or ROOT


# Beside the launchers, a link to the folder that holds their cloud.
CLOUD_LINK = "stand-in-cloud"


def cloud_on_path(name: str) -> Path | None:
    """The stand-in cloud's folder, where the provider that Pulumi would start is a stand-in."""
    launcher = shutil.which(f"pulumi-resource-{name}")
    return link.readlink() if launcher and (link := Path(launcher).with_name(CLOUD_LINK)).is_symlink() else None
