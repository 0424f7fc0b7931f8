"""Builds the files of a new project, and writes them without overwriting any existing file."""

import json
import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gpurig.base import paths
from gpurig.base.problems import Refused, refuse
from gpurig.clouds import cloud_named
from gpurig.clouds.local_setup import local_setup
from gpurig.config.schema import stack_file_schema
from gpurig.config.stackfile import StackFile, load
from gpurig.plan.facts import Facts
from gpurig.plan.lock import lock_path
from gpurig.planner import draft_plan
from gpurig.project.existing import Layout, stack_for_project
from gpurig.project.pin import Pin
from gpurig.project.stack_text import with_setting
from gpurig.review import workflows

_SCHEMA = "stack.schema.json"
_BUDGET = 5


def stack_path(name: str, layout: Layout) -> str:
    return f"{layout.pulumi}stacks/Pulumi.{name}.yaml"


def tests_path(layout: Layout) -> str:
    """Returns where the tests go. The user's own pytest, which may lack gpurig, passes over a folder with a dot."""
    return f"{layout.own}tests/test_stacks.py"


def project_files(stack: StackFile, source: Path, pin: Pin, project: str, layout: Layout) -> dict[str, bytes]:
    """Returns the files by relative path. `source` is the stack's file, and `project` is the Pulumi name."""
    pulumi, own = layout
    templates = {
        f"{pulumi}Pulumi.yaml": "Pulumi.yaml",
        f"{pulumi}__main__.py": "main-beside-code.py.txt" if own and not pulumi else "main.py.txt",
        f"{own}README.md": "README.md",
        f"{own}.gitignore": "gitignore",
        # The user's own files must keep their line endings.
        f"{pulumi}stacks/.gitattributes" if own else ".gitattributes": "gitattributes",
        tests_path(layout): "test_stacks.py.txt",
        **({f"{own}pytest.ini": "pytest.ini"} if own else {}),
    }
    values = {
        "STACK": stack.name,
        "PROJECT": project,
        "OWN": own,
        "PULUMI": pulumi,
        "VENV": f"{own.removeprefix(pulumi)}.venv",
        "CHANGE": layout.change_folder,
        "BUDGET": str(_budget_for(stack)),
    }
    folder = Path(__file__).with_name("templates")
    texts = {
        path: re.sub("@([A-Z]+)@", lambda found: values[found[1]], (folder / template).read_text(encoding="utf-8"))
        for path, template in templates.items()
    }
    texts |= {
        f"{pulumi}stacks/{_SCHEMA}": json.dumps(stack_file_schema(), indent=2) + "\n",
        f"{own}requirements.txt": pin.requirement_from(own) + "\n",
        **workflows.files(pulumi, own),
    }
    files = {path: text.encode() for path, text in texts.items()} | {
        own + path: data for path, data in pin.files.items()
    }
    shipped = paths.ROOT / stack_path("sandbox", Layout())
    # Among the user's code there is one stack, so that commands need not name it.
    for name, path in (({} if layout.has_code else {"sandbox": shipped}) | {stack.name: source}).items():
        plain = path.read_bytes().replace(f"=../docs/{_SCHEMA}".encode(), f"={_SCHEMA}".encode())
        files[stack_path(name, layout)] = (
            stack_for_project(load(str(path)), plain, layout, path == shipped) if layout.has_code else plain
        )
    if account := default_account(stack):
        own_file = stack_path(stack.name, layout)
        files[own_file] = with_setting(files[own_file], *account) or files[own_file]
    if (lock := lock_path(source.parent, stack.name)).exists() and not layout.has_code:
        files[f"stacks/{lock.name}"] = lock.read_bytes()
    return files


def _budget_for(stack: StackFile) -> int:
    """Returns the hourly budget in the tests, which a stack without a limit of its own meets with room to spare."""
    with suppress(Refused):
        if stack.spec.limits.hourly_cost is None:
            facts = Facts(default_zone=stack.default_zone(stack.spec.machine.cloud))
            return max(_BUDGET, math.ceil(draft_plan(stack.name, stack.spec, facts).cost.judged_hourly * 1.2))
    return _BUDGET


def default_account(stack: StackFile) -> tuple[str, str] | None:
    """Returns the key and this computer's value for the cloud account, if the stack must name one and does not."""
    cloud = cloud_named(stack.spec.machine.cloud)
    key = cloud.provider and cloud.provider.account_key
    account = local_setup(cloud).default_account() if key and key not in stack.config else None
    return (key, account) if key and account else None


def write_new(folder: Path, files: Mapping[str, bytes], stack: str, layout: Layout) -> tuple[list[str], list[str]]:
    """Writes the missing files. Returns their paths, and the paths of existing files that differ and are kept."""
    there = {path: _contents(folder / path) for path in files if os.path.lexists(folder / path)}
    kept = [path for path, data in there.items() if data != files[path]]
    if stack_path(stack, layout) in kept:
        message = "This file exists and differs, so nothing was written."
        raise refuse(
            "conflict", str(folder / stack_path(stack, layout)), message, "Choose another folder, or move the file."
        )
    for path, mark in (
        (f"{layout.pulumi}Pulumi.yaml", b"name: gpurig"),
        (f"{layout.pulumi}__main__.py", b"components."),
    ):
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
