"""GPUs, machine types and images that a cloud has withdrawn, or has said that it will."""

from collections.abc import Iterator

from gpurig.base.problems import Problem
from gpurig.catalog import catalog
from gpurig.clouds import cloud_named, vm_cloud
from gpurig.plan.findings import Findings
from gpurig.spec import Machine, Spec

RETIRED = "retired"


def check_retirements(spec: Spec, findings: Findings) -> bool:
    """Returns whether planning can go on."""
    if not cloud_named(spec.machine.cloud).has_vms:
        return True
    ignored, usable = RETIRED in spec.ignore_rules, True
    for key, message, successor, is_past in _retirements(spec.machine):
        refused = is_past and not ignored
        usable &= not refused
        path, fix, rule = f"machine.{key}", f"Its successor is {successor}.", RETIRED if is_past else ""
        findings.add_problem(Problem("error" if refused else "warning", "retired", path, message, fix, rule))
    return usable


def _retirements(wanted: Machine) -> Iterator[tuple[str, str, str, bool]]:
    cloud = vm_cloud(wanted.cloud).catalog
    known_type = vm_cloud(wanted.cloud).offers.machine_types.get(wanted.type or "")
    named = {
        "gpu": wanted.one_gpu.model if wanted.one_gpu else known_type and known_type.gpu,
        "type": wanted.type and wanted.type.partition(".")[0],
        "image": wanted.image and wanted.image.rpartition("/")[2],
    }
    for retirement in cloud.retirements:
        if (name := named[retirement.kind]) in retirement.names:
            when = f"retires {name} on {retirement.ends}" if retirement.ends else f"has retired {name}"
            yield retirement.kind, f"{cloud.title} {when}.", retirement.successor, retirement.ends is None
    system = catalog().os.get(wanted.os)
    if system and system.successor:
        message = f"{wanted.os} has reached its end of life, and {cloud.title} has no current image of it."
        # The user's own image of an old system still boots.
        yield "os", message, system.successor, not wanted.image
