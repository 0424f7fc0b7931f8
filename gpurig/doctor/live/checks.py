"""Runs every check, and ranks what they find."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpurig.doctor.live import compatibility, drift, environments, hardware, modules, resources, toolkits
from gpurig.doctor.live.case import Answers, Case, Checked, Fault, NotChecked

# Causes come before their symptoms. Each check lists the facts that it needs to give a correct result.
_CHECKS: dict[str, tuple[Callable[[Case], Answers], str]] = {
    "gpu": (hardware.gpus, "bus"),
    "disk": (resources.disks, "disks"),
    "nouveau": (hardware.nouveau, "bus driver"),
    "secure-boot": (hardware.secure_boot, "bus boot driver system"),
    "driver-versions": (modules.versions, "driver reach"),
    "boot-module": (modules.boot_module, "boot driver system"),
    "kernel-log": (hardware.kernel_log, "kernel_log"),
    "driver-fits": (compatibility.driver_fits, "bus driver"),
    "nvidia-smi": (hardware.nvidia_smi, "bus driver"),
    "fabric-manager": (hardware.fabric_manager, "bus"),
    "holds": (modules.holds, "packages installations"),
    "toolkits": (toolkits.toolkits, "reach installations"),
    "environments": (environments.environments, "environments installations reach"),
    "docker": (resources.docker_runtime, "docker"),
    "mtu": (resources.mtu, "network docker"),
    "memory": (resources.memory, "system"),
    "steps": (drift.steps, "installations"),
}
_SEVERITIES = ("error", "warning", "info")
# The driver cannot load until these are fixed, so rerunning its step would only fail.
_DRIVER_BLOCKERS = ("secure-boot-unsigned-module", "gpu-hardware-fault", "wrong-module-flavour")


class Check(NamedTuple):
    name: str
    # passed, partly checked, not checked, warning or error
    status: str
    detail: str


class Verdict(NamedTuple):
    checks: list[Check]
    faults: list[Fault]


def run_checks(case: Case) -> Verdict:
    checks, faults = [], []
    for name, (check, needs) in _CHECKS.items():
        lacking = [case.facts.unseen[part] for part in needs.split() if part in case.facts.unseen]
        answers = [NotChecked(lacking[0].removeprefix("PermissionError: "))] if lacking else list(check(case))
        checks.append(_summarize(name, answers))
        faults += [answer for answer in answers if isinstance(answer, Fault)]
    if any(fault.cause in _DRIVER_BLOCKERS and fault.severity == "error" for fault in faults):
        faults = [replace(fault, steps=()) if fault.cause == "driver-not-loaded" else fault for fault in faults]
    return Verdict(checks, sorted(dict.fromkeys(faults), key=lambda fault: _SEVERITIES.index(fault.severity)))


def _summarize(name: str, answers: Sequence[Fault | Checked | NotChecked]) -> Check:
    seen = [answer.text for answer in answers if isinstance(answer, Checked)]
    unseen = [answer.why for answer in answers if isinstance(answer, NotChecked)]
    faults = [answer for answer in answers if isinstance(answer, Fault) and answer.severity != "info"]
    if faults:
        worst = min((fault.severity for fault in faults), key=_SEVERITIES.index)
        return Check(name, worst, ", ".join(dict.fromkeys(fault.cause for fault in faults)))
    status = "passed" if not unseen else "partly checked" if seen else "not checked"
    return Check(name, status, "; ".join(dict.fromkeys((*seen, *unseen))))
