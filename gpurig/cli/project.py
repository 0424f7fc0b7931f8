"""`gpurig init`: starts a project."""

import os
import shlex
import shutil
import sys
from contextlib import suppress
from importlib.metadata import distribution
from pathlib import Path
from typing import Annotated

import typer

from gpurig import pulumi_cli
from gpurig.base import paths
from gpurig.base.names import new_project_name
from gpurig.base.problems import Problem
from gpurig.cli.options import AsJson
from gpurig.cli.output.report import reporting
from gpurig.clouds import cloud_named
from gpurig.config import stackfile
from gpurig.config.parse import parse_spec
from gpurig.config.stackfile import StackFile
from gpurig.project.examples import placement
from gpurig.project.existing import Layout
from gpurig.project.files import default_account, project_files, stack_path, tests_path, write_new
from gpurig.project.pin import Pin, pin_of

_FROM_HELP = "The stack to copy: a shipped stack such as gcp-t4-exla, or the path of a stack file."


def _stacks_starting(incomplete: str) -> list[str]:
    shipped = (stackfile.name_of(path.name) for path in (paths.ROOT / "stacks").glob("Pulumi.*.yaml"))
    return sorted({*stackfile.names_starting(incomplete), *(name for name in shipped if name.startswith(incomplete))})


def init(
    folder: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="Created if missing. No file in it is overwritten.")
    ] = Path(),
    stack: Annotated[
        str, typer.Option("--from", metavar="STACK", help=_FROM_HELP, autocompletion=_stacks_starting)
    ] = "sandbox",
    as_json: AsJson = False,
) -> None:
    """Make a small Pulumi project, with a stack, tests and workflows. Among your own code, the stack installs it."""
    with reporting(as_json, folder=None) as report:
        source = stackfile.find(stack, shipped_too=True)
        file, pin = stackfile.load(str(source)), pin_of(distribution("gpurig"))
        placed = placement(source, folder)
        layout = placed.layout
        home = folder / layout.pulumi
        project = stackfile.project_name(home) or new_project_name(folder.resolve().name)
        files = placed.with_example(project_files(file, source, pin, project, layout))
        written, kept = write_new(folder, files, file.name, layout)
        written += _link_environment(folder, f"{layout.own}.venv")
        report.fields |= {"folder": str(folder.resolve()), "project": project, "stack": file.name}
        report.fields |= {"requirement": pin.requirement_from(layout.own), "written": written, "kept": kept}
        report.say(f"Wrote in {folder}: {', '.join(written)}" if written else f"{folder} has everything already.")
        # These two are there to be edited.
        report.note(_kept_warning(path, pin) for path in kept if not path.endswith(("README.md", tests_path(layout))))
        advice = {} if layout.has_code else {"fix": "Copy the files that the stack file refers to next to it."}
        with report.warning_of_refusals((), **advice):
            config = stackfile.load(str(folder / stack_path(file.name, layout))).config
            parse_spec(config, home.resolve() / "stacks", home.resolve())
        with report.warning_of_refusals():
            pulumi_cli.install()
        if (account := default_account(file)) and stack_path(file.name, layout) in written:
            report.say(f"The stack has `{account[0]}: {account[1]}`, which is this computer's default. Check it.")
        report.say_each(["Next:", *(f"  {line}" for line in _next_commands(folder, file, layout))])


def _next_commands(folder: Path, file: StackFile, layout: Layout) -> list[str]:
    lines = [f"cd {shlex.quote(str(folder))}"] if folder.resolve() != Path.cwd() else []
    # Among the user's code, an activated environment of gpurig's would receive the packages that they install.
    if (folder / layout.own / ".venv/bin/activate").exists() and not (layout.has_code and shutil.which("gpurig")):
        lines.append(f"source {layout.own}.venv/bin/activate")
    is_only = len(list((folder / layout.pulumi / "stacks").glob("Pulumi.*.yaml"))) == 1
    name = "" if is_only else f" {file.name}"
    lines.append(f"gpurig plan {file.name}   # shows what would be built, and its cost")
    pytest = f"{layout.own}.venv/bin/pytest {layout.own}tests" if layout.has_code else "pytest"
    lines.append(f"{pytest}   # checks every stack on mocks: its ports, its cost and its data disk")
    if not layout.has_code or cloud_named(file.spec.machine.cloud).manages_nodes:
        return [*lines, f"gpurig up {file.name}"]
    stop = "" if cloud_named(file.spec.machine.cloud).uses_existing_machines else " --then stop"
    return [*lines, f"gpurig run{name} --pull outputs{stop} -- python train.py   # sets the machine up first"]


def _link_environment(folder: Path, name: str) -> list[str]:
    """Links .venv to this environment, so that plain Pulumi runs this gpurig. Otherwise Pulumi creates a .venv."""
    if sys.prefix != sys.base_prefix and not os.path.lexists(folder / name):
        with suppress(OSError):
            (folder / name).symlink_to(sys.prefix, target_is_directory=True)
            return [name]
    return []


def _kept_warning(path: str, pin: Pin) -> Problem:
    fixes = {
        "requirements.txt": f"It must install gpurig, for example with: {pin.requirement}",
        ".gitignore": "It should list .venv.",
    }
    message = "This file already exists, and was left unchanged."
    return Problem("warning", "conflict", path, message, fixes.get(path, ""))
