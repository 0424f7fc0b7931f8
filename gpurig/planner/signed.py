"""Decides when Ubuntu's signed module is the default, and announces a machine's change to one."""

from gpurig.clouds import cloud_named
from gpurig.compat.rules import Platform, lack_of_signed_module
from gpurig.plan import DriverPlan
from gpurig.plan.facts import DriverFacts
from gpurig.plan.findings import Findings
from gpurig.spec import Spec


def why_not_signed(spec: Spec, version: str, on: Platform, deployed: DriverFacts | None) -> str | None:
    """Returns why a stack that names no source gets NVIDIA's repository, or None if it gets the signed module."""
    if "." in version:
        return "that comes only in a branch's current build"
    if lack := lack_of_signed_module(on, version):
        return lack
    if deployed and deployed.is_on(spec.machine.os) and deployed.source in ("nvidia", "signed"):
        return "the stack already has this one" if deployed.source == "nvidia" else None
    if spec.machine.image or not cloud_named(spec.machine.cloud).has_vms:
        return "this machine's kernel may have none"
    return "the stack names a mirror of NVIDIA's" if spec.mirrors.nvidia else None


def note_change_to_signed(spec: Spec, driver: DriverPlan, deployed: DriverFacts | None, findings: Findings) -> None:
    planned = (driver.source, driver.version, driver.module)
    if driver.source == "signed" and deployed and deployed.is_on(spec.machine.os) and deployed[1:] != planned:
        message = "This replaces the driver. A machine whose kernel has no signed module gets a new one, and reboots."
        findings.warn("machine-change", "software.driver", message)
