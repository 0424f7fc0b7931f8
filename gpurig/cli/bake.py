"""`gpurig bake`: makes an image of a machine."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated

import typer

from gpurig.base.problems import Problem, Refused, refuse
from gpurig.cli.options import AsJson, Overrides, Rehearsal, Stack, WhichNode
from gpurig.cli.output.report import Report, reporting
from gpurig.cli.running import progress, require_root_if_local, unreachable_problem
from gpurig.clouds import cloud_named
from gpurig.config import stackfile
from gpurig.engine import bake as engine
from gpurig.engine import bake_helper
from gpurig.engine.calls import engine_errors
from gpurig.planner.baking import Image, image_name
from gpurig.spec import Spec
from gpurig.state.target import Kind, Target


def bake(
    stack: Stack,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The image's name. Default: the stack's and the time.")
    ] = None,
    clean_up: Annotated[
        bool, typer.Option("--clean-up", help="Only delete the billed resources that a killed bake left behind.")
    ] = False,
    allow: Annotated[
        list[str] | None, typer.Option("--allow", metavar="PATH", help="Let this path's credentials into the image.")
    ] = None,
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Accepted for scripts; bake never asks.")] = False,
    as_json: AsJson = False,
    node: WhichNode = 0,
) -> None:
    """Make an image of a verified machine, without its keys or data. The machine keeps running, unchanged."""
    with reporting(as_json, image=None) as report:
        target = Target.of(stackfile.load(stack, overrides or ()), rehearsal)
        if target.is_host:
            fix = "Bake a stack on gcp, aws or the sandbox."
            raise refuse("unsupported", "machine.cloud", "gpurig cannot make an image of an existing host.", fix)
        if clean_up:
            with engine_errors():
                found = engine.clean_up(require_root_if_local(target), progress(report))
            report.fields["cleaned_up"] = found
            report.say("What the bake left is deleted." if found else "No bake from this computer has left anything.")
        else:
            _make_image(target, report, name, node, allow or ())


def _make_image(target: Target, report: Report, requested_name: str | None, node: int, allowed: Sequence[str]) -> None:
    spec = target.file.spec
    name = image_name(target.name, requested_name, spec.machine.os, datetime.now(UTC))
    try:
        with engine_errors():
            image, contents = engine.bake(require_root_if_local(target), name, progress(report), node, allowed)
    except ConnectionError:
        raise Refused([unreachable_problem(target)]) from None
    finally:
        if target.kind != Kind.SANDBOX and bake_helper.folder_of(target).exists():
            fix = f"`gpurig bake {target.arguments} --clean-up` deletes them."
            message = "A helper VM and copies may be left, and billed."
            report.note([Problem("warning", "still-billed", target.name, message, fix)])
    if target.kind == Kind.REHEARSAL:
        image = image._replace(delete_command=f"gpurig down {target.arguments} --delete-data")
    settings = _settings(spec, image, contents.has_signed_driver)
    report.fields |= {"image": image.reference, "name": name, "settings": settings, "holds": contents.held}
    report.fields["delete_command"] = image.delete_command
    report.say(f"Baked {name}. For a new machine on it, copy the stack file, and set:")
    report.say_each(f"  {key}: {value}" for key, value in settings.items())
    if target.lock_file.exists():
        report.say(f"Copy {target.lock_file.name} too: with a different lock, the steps run again.")
    report.say(f"It holds the steps: {', '.join(contents.held) or 'none'}.")
    others = [step for step in contents.verified if step not in contents.held]
    report.say(f"These run on each new machine: {', '.join(others)}.")
    caveat = "What you put outside the homes and /data, as in /etc or /opt, may be in it too"
    report.say(f"{caveat}; see docs/daily-use.md#images.")
    report.say(f"{_cost(target, spec)} Delete it with: {image.delete_command}")


def _settings(spec: Spec, image: Image, has_signed_driver: bool) -> dict[str, str]:
    """Returns the settings for using the image, including those that only the previous image's name implied."""
    settings = {"machine.image": image.reference}
    if has_signed_driver:
        settings["software.driver.source"] = "signed"
    if spec.machine.image and not cloud_named(spec.machine.cloud).runs_local_guests:
        settings["machine.os"] = spec.machine.os
        if spec.software.driver.source == "preinstalled":
            settings["software.driver.source"] = "preinstalled"
    return settings


def _cost(target: Target, spec: Spec) -> str:
    if target.kind == Kind.BACKEND:
        return f"It is billed as storage, by the GB that it holds (at most {spec.disks.boot}), even after `down`."
    return "It takes room on this computer, even after `down`."
