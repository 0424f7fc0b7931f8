"""Gives a new project the example that belongs to a shipped stack."""

from pathlib import Path
from typing import NamedTuple

from gpurig.base import paths
from gpurig.config.stackfile import name_of
from gpurig.project.existing import Layout, layout_of
from gpurig.project.files import stack_path
from gpurig.spec.dependencies.project import is_project

_FOLDERS = {"aws-l4-lora": "examples/lora", "gcp-l4-vllm": "examples/vllm"}


class Placement(NamedTuple):
    """Where a new project's files go, and what its stack's example adds to them."""

    layout: Layout
    stack: str
    example_files: dict[str, bytes]
    # The value of `software.project` in the shipped stack file, and in the new one.
    moved: tuple[str, str] | None = None

    def with_example(self, files: dict[str, bytes]) -> dict[str, bytes]:
        if self.moved:
            path = stack_path(self.stack, self.layout)
            old, new = (f"project: {name}".encode() for name in self.moved)
            files = files | {path: files[path].replace(old, new)}
        return self.example_files | files


def placement(source: Path, folder: Path) -> Placement:
    """Returns how the stack file `source` goes into `folder`. The user's own code takes an example project's place."""
    layout, stack = layout_of(folder), name_of(source.name)
    name = _FOLDERS.get(stack, "")
    if not (name and (example := source.resolve().parents[1] / name).is_dir()):
        return Placement(layout, stack, {})

    def files_under(prefix: str) -> dict[str, bytes]:
        # Its subfolders hold only what a run has left.
        return {prefix + path.name: path.read_bytes() for path in sorted(example.iterdir()) if path.is_file()}

    if not is_project(example):
        return Placement(layout, stack, files_under(layout.own))
    if layout.has_code:
        return Placement(layout, stack, {}, (name, ".." if layout.pulumi else "."))
    if paths.is_project(folder):
        # The requirements.txt here is gpurig's own, and would be taken for the example's.
        return Placement(layout, stack, files_under(f"{name}/"))
    return Placement(Layout(own=f"{paths.OWN_FOLDER}/"), stack, files_under(""), (name, "."))
