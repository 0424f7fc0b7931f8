"""Builds the files of a new project, and writes them without overwriting any existing file."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from gpurig.base import paths
from gpurig.base.problems import refuse
from gpurig.config.schema import stack_file_schema
from gpurig.plan.lock import lock_path
from gpurig.project.pin import Pin
from gpurig.review import workflows

_TEMPLATES = {
    "Pulumi.yaml": "Pulumi.yaml",
    "__main__.py": "main.py.txt",
    "README.md": "README.md",
    ".gitignore": "gitignore",
    ".gitattributes": "gitattributes",
}
_SCHEMA = "stack.schema.json"


def stack_path(name: str) -> str:
    return f"stacks/Pulumi.{name}.yaml"


def project_files(name: str, source: Path, pin: Pin, project: str) -> dict[str, bytes]:
    """Returns the files by relative path. `source` is the file of the stack `name`; `project` is the Pulumi name."""
    folder = Path(__file__).with_name("templates")
    files = {}
    for file, template in _TEMPLATES.items():
        content = (folder / template).read_bytes()
        files[file] = content.replace(b"@STACK@", name.encode()).replace(b"@PROJECT@", project.encode())
    for stack, path in {"sandbox": paths.ROOT / stack_path("sandbox"), name: source}.items():
        files[stack_path(stack)] = path.read_bytes().replace(f"=../docs/{_SCHEMA}".encode(), f"={_SCHEMA}".encode())
    if (lock := lock_path(source.parent, name)).exists():
        files[f"stacks/{lock.name}"] = lock.read_bytes()
    texts = {
        f"stacks/{_SCHEMA}": json.dumps(stack_file_schema(), indent=2) + "\n",
        "requirements.txt": pin.requirement + "\n",
        **workflows.files(),
    }
    return files | {path: text.encode() for path, text in texts.items()} | pin.files


def write_new(folder: Path, files: Mapping[str, bytes], stack: str) -> tuple[list[str], list[str]]:
    """Writes the missing files. Returns their paths, and the paths of existing files that differ and are kept."""
    there = {path: _contents(folder / path) for path in files if os.path.lexists(folder / path)}
    kept = [path for path, data in there.items() if data != files[path]]
    if stack_path(stack) in kept:
        message = "This file exists and differs, so nothing was written."
        raise refuse("conflict", str(folder / stack_path(stack)), message, "Choose another folder, or move the file.")
    for path, mark in (("Pulumi.yaml", b"name: gpurig"), ("__main__.py", b"components.")):
        if path in kept and mark not in there[path]:
            fix = "Choose another folder, or use gpurig.components.GpuMachine within that program."
            raise refuse("conflict", str(folder / path), "This belongs to another program; nothing was written.", fix)
    new = [path for path in files if path not in there]
    # Create all folders first, so that a file in a folder's place fails before any file is written.
    for path in new:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
    for path in new:
        with (folder / path).open("xb") as file:
            file.write(files[path])
    return new, kept


def _contents(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""
