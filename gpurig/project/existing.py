"""Fits a new Pulumi project into a folder that already holds the user's own project."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from gpurig.base import paths
from gpurig.catalog import catalog
from gpurig.clouds import cloud_named
from gpurig.config import bounded_yaml
from gpurig.config.stackfile import StackFile
from gpurig.project.stack_text import SANDBOX_NOTE, commented_examples
from gpurig.spec.dependencies import Local
from gpurig.spec.dependencies.project import is_project, read_project
from gpurig.spec.dependencies.pyproject import Package, table
from gpurig.spec.dependencies.reading import Reader


class Layout(NamedTuple):
    """Where a project's files go. Each folder is a prefix for a relative path, so it is empty or ends in a slash."""

    # Pulumi.yaml, the program and stacks/.
    pulumi: str = ""
    # gpurig's own environment and requirements, which must not be taken for the user's.
    own: str = ""

    @property
    def has_code(self) -> bool:
        return bool(self.own)

    @property
    def change_folder(self) -> str:
        """Returns the option that plain Pulumi needs in the project's top folder, with a final space, or nothing."""
        return f"--cwd {self.pulumi} " if self.pulumi else ""


def layout_of(folder: Path) -> Layout:
    inside = f"{paths.OWN_FOLDER}/"
    if paths.is_project(folder / inside):
        return Layout(inside, inside)
    if paths.is_project(folder):
        return Layout("", inside if (folder / inside).is_dir() else "")
    if not (folder.is_dir() and is_project(folder)):
        return Layout()
    is_taken = any((folder / name).exists() for name in ("Pulumi.yaml", "__main__.py", "stacks"))
    return Layout(inside if is_taken or _finds_packages_itself(folder) else "", inside)


def _finds_packages_itself(folder: Path) -> bool:
    """Returns whether setuptools would take stacks/ for a second package, and then refuse to build the project."""
    try:
        data, parts = Package(Reader(folder.resolve()), folder).data, read_project(folder).local
        settings, backend = table(data, "tool", "setuptools"), table(data, "build-system").get("build-backend")
    except (ValueError, TypeError, AttributeError):
        # The plan reports what is wrong with the file.
        return False
    scripts = (path.read_bytes() for name in ("setup.py", "setup.cfg") if (path := folder / name).is_file())
    is_told = {"packages", "py-modules"} & settings.keys() or (folder / "src").is_dir()
    is_told = is_told or any(re.search(rb"(packages|py_modules) *=", script) for script in scripts)
    uses_it = str(backend or "setuptools").startswith("setuptools")
    return Local(folder.resolve(), "package") in parts and uses_it and not is_told


def stack_for_project(file: StackFile, text_as_typed: bytes, layout: Layout, is_bare: bool) -> bytes:
    """Returns the stack file with the user's project in place of its Python frameworks."""
    config: dict[str, Any] = file.config
    software = dict(config.get("gpurig:software") or {})
    if "project" in software:
        return text_as_typed
    frameworks = software.pop("frameworks", None) or {}
    if others := {name: frameworks[name] for name in frameworks if name not in catalog().wheels}:
        software["frameworks"] = others
    if is_bare:
        # The driver and the toolkit take minutes to install, and a guest has no GPU for them.
        config["gpurig:machine"] = config["gpurig:machine"] | {"gpu": "none"}
        software = {"driver": {"source": "preinstalled"}}
    config["gpurig:software"] = {"project": ".." if layout.pulumi else ".", **software}
    # The config comes last, so that the examples stand within it.
    text = bounded_yaml.dump({key: one for key, one in file.document.items() if key != "config"} | {"config": config})
    scheme = cloud_named(file.spec.machine.cloud).bucket_scheme or "s3"
    text = SANDBOX_NOTE * is_bare + text + commented_examples(file.name, scheme, layout.change_folder)
    return f"# yaml-language-server: $schema=stack.schema.json\n{text}".encode()
