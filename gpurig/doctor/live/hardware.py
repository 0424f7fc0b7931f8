"""Checks the GPUs, and whatever can stop the driver from using them."""

import re

from gpurig.base.problems import Severity
from gpurig.base.versions import at_least
from gpurig.doctor.finding import Candidate
from gpurig.doctor.live.case import Answers, Case, Checked, Fault, NotChecked, numeric_version

_NEW_HOST = "Reboot. On a cloud, stop and start the machine, which moves it to another host."
_XID = re.compile(r"\bS?Xid \(PCI:[^)]*\): (\d+)")
_FABRIC_UNIT = "nvidia-fabricmanager.service"
# From this driver branch on, Fabric Manager has its own version, and libnvidia-fmdrv must match the driver instead.
_OWN_FABRIC_VERSION = "620"


def gpus(case: Case) -> Answers:
    # WSL and some containers have GPUs that no bus shows.
    count, planned = max(case.on_bus, len(case.answering)), case.planned_gpus
    names = [gpu.name for gpu in case.answering]
    models = ", ".join(f"{names.count(name)} x {name}" for name in dict.fromkeys(names))
    yield Checked(
        f"{case.on_bus} on the bus" + (f"; {models}" if models else "") + ("; none is planned" * (planned == 0))
    )
    confirm = "lspci -d 10de:"
    if planned and count < planned:
        summary = f"The PCI bus shows {count} of the {planned} GPUs."
        yield Fault("gpu-hardware-fault", "error", summary, "", f"{_NEW_HOST} A new driver will not help.", confirm)
    elif planned is None and not count:
        ours = case.installations
        had_one = any(one.verified for one in ours) if ours else case.has_driver and not case.facts.system.container
        summary = "There is no NVIDIA GPU on the PCI bus"
        summary += ", though the machine is set up for one." if had_one else "."
        fix = "If there should be one, check the machine type, or the card's seating and power. No driver will help."
        yield Fault("gpu-not-visible", "error" if had_one else "warning", summary, "", fix, confirm)
    for title, view in case.shells.items():
        if case.uses_gpus and view.variables.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1"):
            summary = f"In {title}, CUDA_VISIBLE_DEVICES hides every GPU."
            yield Fault("gpu-not-visible", "warning", summary, "", "Unset it.", "printenv CUDA_VISIBLE_DEVICES")


def nouveau(case: Case) -> Answers:
    driver, upcoming = case.facts.driver, case.facts.boot.kernels.get(case.next_kernel or "")
    yield Checked("loaded" if driver.nouveau_loaded else "not loaded")
    if not case.uses_gpus:
        return
    held = [card.address for card in case.facts.bus.gpus if card.driver == "nouveau"]
    fix = "Write `blacklist nouveau` to a file in /etc/modprobe.d, run `update-initramfs -u`, and reboot."
    steps = case.deployed("kernel" if case.stack and case.stack.is_host else "prepare")
    if held or (driver.nouveau_loaded and not case.answering):
        summary = "nouveau has claimed the GPU, so NVIDIA's module cannot use it."
        yield Fault("nouveau-loaded", "error", summary, ", ".join(held), fix, "lsmod | grep nouveau", steps=steps)
    elif case.has_driver and upcoming and upcoming.nouveau and not driver.nouveau_barred:
        summary = "Nothing keeps nouveau from taking the GPU at the next boot."
        yield Fault("nouveau-loaded", "warning", summary, "", fix, "grep -r nouveau /etc/modprobe.d", steps=steps)


def secure_boot(case: Case) -> Answers:
    enabled = case.facts.boot.secure_boot
    if enabled is None or case.facts.system.container:
        yield NotChecked("the firmware's setting cannot be read here")
        return
    yield Checked("on" if enabled else "off")
    if not (enabled and case.uses_gpus):
        return
    running = case.facts.system.kernel
    for release in dict.fromkeys(filter(None, (running, case.next_kernel))):
        module = case.module_for(release)
        if not module or (release == running and case.facts.driver.loaded):
            continue
        if module.signed is None:
            yield NotChecked(f"modinfo does not say whether {module.path} is signed")
        elif not module.signed:
            summary = f"Secure Boot is on, and the module for kernel {release} is not signed."
            fix = "Install the distribution's signed modules, sign it with an enrolled key, or turn Secure Boot off."
            yield Fault("secure-boot-unsigned-module", "error", summary, module.path, fix, "mokutil --sb-state")


def nvidia_smi(case: Case) -> Answers:
    """Checks that nvidia-smi lists every GPU. A failure is a symptom, whose cause another check may find."""
    driver, first_line = case.facts.driver, next(iter(case.facts.driver.smi.strip().splitlines()), "")
    if not case.uses_gpus:
        yield NotChecked("there is no GPU to ask about")
    elif driver.smi_status is None:
        yield Fault("gpu-hardware-fault", "error", "nvidia-smi hangs.", "", _NEW_HOST, "sudo dmesg | grep Xid")
    elif not case.has_driver:
        fix = "Install one; `gpurig check --gpu MODEL` names a branch that fits."
        yield Fault("driver-not-installed", "error", "There is a GPU, and no NVIDIA driver.", "", fix, "nvidia-smi")
    elif driver.smi_status == 127:
        yield NotChecked("there is no nvidia-smi")
    elif not case.answering:
        summary = "The driver does not answer." if driver.loaded else "The driver's module is not loaded."
        fix = "If no other finding says why, run `sudo modprobe nvidia`, and give `sudo dmesg` to `gpurig doctor`."
        candidates = [Candidate("wrong-module-flavour", "`sudo dmesg | grep NVRM` mentions the open module")]
        if case.facts.boot.secure_boot:
            candidates.insert(0, Candidate("secure-boot-unsigned-module", "modprobe says that the key was rejected"))
        steps = () if driver.loaded or not case.installs_driver else ("driver",)
        cause = "driver-not-answering" if driver.loaded else "driver-not-loaded"
        yield Fault(cause, "error", summary, first_line, fix, "nvidia-smi", tuple(candidates), steps)
    elif len(case.answering) < case.on_bus and not case.facts.system.container:
        # Without a stack this may be harmless, since a scheduler's cgroup also hides the GPUs of other jobs.
        summary = f"The driver shows {len(case.answering)} of the {case.on_bus} GPUs on the bus."
        severity: Severity = "error" if case.stack or driver.smi_status else "warning"
        yield Fault("gpu-hardware-fault", severity, summary, first_line, _NEW_HOST, "sudo dmesg | grep NVRM")
    else:
        yield Checked(f"{len(case.answering)} GPUs answer" if len(case.answering) > 1 else "the GPU answers")


def fabric_manager(case: Case) -> Answers:
    bus, driver = case.facts.bus, case.driver_version
    if not (bus.switches and case.uses_gpus):
        yield Checked("not needed: no NVSwitch is in use")
        return
    if case.facts.system.container:
        yield NotChecked("it runs outside this container")
        return
    state, version = bus.fabric.get("state", ""), bus.fabric.get("version")
    package = "libnvidia-fmdrv" if driver and at_least(driver, _OWN_FABRIC_VERSION) else "nvidia-fabricmanager"
    packaged = (numeric_version(one.version) for one in case.facts.packages or () if one.name.startswith(package))
    version = next(packaged, version if package == "nvidia-fabricmanager" else None)
    yield Checked(f"{version or 'no version'}, {state}")
    confirm = f"systemctl status {_FABRIC_UNIT}"
    if version and driver and version != driver:
        summary = f"Fabric Manager is {version} and the driver is {driver};"
        summary += " CUDA fails with error 802 unless they agree."
        yield Fault("fabric-manager", "error", summary, "", f"Install Fabric Manager {driver}, and hold it.", confirm)
    elif state != "active":
        summary = "The GPUs are joined by NVSwitch and Fabric Manager is not running, so CUDA fails with error 802."
        fix = f"Install it at the driver's version, then run `sudo systemctl enable --now {_FABRIC_UNIT}`."
        steps = ("driver",) if case.parameter("driver", "SOURCE") else ()
        yield Fault("fabric-manager", "error", summary, f"{_FABRIC_UNIT}: {state}", fix, confirm, steps=steps)


def kernel_log(case: Case) -> Answers:
    lines = case.facts.kernel_log
    xids = [line for line in lines if _XID.search(line)]
    codes = ", ".join(dict.fromkeys(code for line in xids for code in _XID.findall(line)))
    yield Checked(f"Xid {codes} since boot" if codes else "no Xid since boot")
    # If every GPU responds now, the module's error messages are about an earlier state.
    is_down = case.planned_gpus != 0 and len(case.answering) < max(case.on_bus, case.planned_gpus or 1)
    relevant = [line for line in lines if is_down or line in xids or "Killed process" in line]
    if not relevant:
        return
    from gpurig.doctor.log import diagnose  # its rules take a while to load

    for finding in (found for found in diagnose("\n".join(relevant)) if found.severity != "info"):
        # A killed process or a program's GPU fault does no lasting harm to the machine.
        lasting = finding.cause == "gpu-hardware-fault" or (is_down and "memory" not in finding.cause)
        yield Fault.of(finding, severity=finding.severity if lasting else "warning")
