"""What `bake` does and says."""

from collections.abc import Sequence
from datetime import UTC, datetime

from gpurig.base.problems import Problem, Refused, refuse
from gpurig.cli.report import Report
from gpurig.cli.running import progress, unreachable, with_root
from gpurig.clouds import cloud_named
from gpurig.config.stackfile import StackFile
from gpurig.engine import bake as engine
from gpurig.engine import bake_helper
from gpurig.engine.calls import engine_errors
from gpurig.planner.baking import Contents, Image, image_name
from gpurig.spec import Spec
from gpurig.state.target import Kind, Target


def bake(
    file: StackFile, report: Report, rehearsal: bool, asked: str | None, node: int = 0, allowed: Sequence[str] = ()
) -> None:
    target, spec = _target(file, rehearsal), file.spec
    name = image_name(file.name, asked, spec.machine.os, datetime.now(UTC))
    try:
        with engine_errors():
            image, contents = engine.bake(with_root(target), name, progress(report), node, allowed)
    except ConnectionError:
        raise Refused([unreachable(target)]) from None
    finally:
        if target.kind != Kind.SANDBOX and bake_helper.folder_of(target).exists():
            fix = f"`gpurig bake {target.arguments} --clean-up` deletes them."
            report.note([Problem("warning", target.name, "A helper VM and copies may be left, and billed.", fix)])
    if target.kind == Kind.REHEARSAL:
        image = image._replace(delete_command=f"gpurig down {target.arguments} --delete-data")
    settings = _settings(spec, image)
    report.fields |= {"image": image.reference, "name": name, "settings": settings, "holds": contents.held}
    report.fields["delete_command"] = image.delete_command
    report.say(f"Baked {name}. For a new machine on it, copy the stack file, and set:")
    for key, value in settings.items():
        report.say(f"  {key}: {value}")
    if target.lock_file.exists():
        report.say(f"Copy {target.lock_file.name} with it: under another lock, steps install again.")
    _say_contents(contents, report)
    report.say(f"{_cost(target, spec)} Delete it with: {image.delete_command}")


def clean_up(file: StackFile, report: Report, rehearsal: bool) -> None:
    with engine_errors():
        found = engine.clean_up(with_root(_target(file, rehearsal)), progress(report))
    report.fields["cleaned_up"] = found
    report.say("What the bake left is deleted." if found else "No bake from this computer has left anything.")


def _target(file: StackFile, rehearsal: bool) -> Target:
    target = Target.of(file, rehearsal)
    if target.is_host:
        fix = "Bake a stack on gcp, aws or the sandbox."
        raise refuse("machine.cloud", "gpurig makes no image of an existing host.", fix)
    return target


def _settings(spec: Spec, image: Image) -> dict[str, str]:
    """With those that followed from the name of the image before, which a baked one's does not give away."""
    settings = {"machine.image": image.reference}
    if spec.machine.image and not cloud_named(spec.machine.cloud).runs_local_guests:
        settings["machine.os"] = spec.machine.os
        if spec.software.driver.source == "preinstalled":
            settings["software.driver.source"] = "preinstalled"
    return settings


def _say_contents(contents: Contents, report: Report) -> None:
    report.say(f"It holds the steps: {', '.join(contents.held) or 'none'}.")
    others = [step for step in contents.verified if step not in contents.held]
    report.say(f"These run on each new machine: {', '.join(others)}.")
    report.say("What you put outside the homes and /data, as in /etc or /opt, may be in it too; see docs/images.md.")


def _cost(target: Target, spec: Spec) -> str:
    if target.kind == Kind.BACKEND:
        return f"It is billed as storage, by the GB that it holds (at most {spec.disks.boot}), even after `down`."
    return "It takes room on this computer, even after `down`."
