"""Checks the driver's module and libraries, the kernels that need the module, and the apt holds that protect them."""

import re

from gpurig.base.problems import Severity
from gpurig.doctor.live.case import Answers, Case, Checked, Fault, NotChecked, abbreviated, numeric_version
from gpurig.doctor.live.facts import Found, Package

_DRIVER_LIBRARIES = ("libnvidia-ml.so.1", "libcuda.so.1")
_DRIVER_VERSION = re.compile(r"\d{3}\.\d+(\.\d+)?")
_SIGNED_MODULE = re.compile(r"linux-modules-nvidia-\d+(-server)?(-open)?")
_MISMATCH = "driver-library-mismatch"


def _driver_libraries(case: Case) -> dict[str, Found]:
    """Returns the driver libraries that a shell would load, by path. Skips /compat, which differs on purpose."""
    winners = (view.winner(name) for view in case.shells.values() for name in _DRIVER_LIBRARIES)
    return {one.path: one for one in winners if one and "/compat" not in one.path}


def versions(case: Case) -> Answers:
    loaded, libraries = case.facts.driver.loaded, _driver_libraries(case)
    for stub in (one for one in libraries.values() if "/stubs/" in one.path and case.uses_gpus):
        summary = f"The {stub.name} that loads is the toolkit's stub, which reaches no GPU."
        fix = f"Take its folder out of {stub.through}."
        yield Fault(_MISMATCH, "error", summary, stub.path, fix, f"ldconfig -p | grep {stub.name}")
    if not loaded:
        yield NotChecked("no NVIDIA module is loaded")
        return
    known = [one for one in libraries.values() if _DRIVER_VERSION.fullmatch(one.version)]
    other = next((one for one in known if one.version != loaded), None)
    if other or "version mismatch" in case.facts.driver.smi:
        yield _mismatch(case, other)
    elif known:
        yield Checked(f"the loaded module and the libraries are {loaded}")
    else:
        yield NotChecked(f"module {loaded} is loaded, and the version of the driver's libraries is not known")


def _mismatch(case: Case, library: Found | None) -> Fault:
    loaded, upcoming = case.facts.driver.loaded, case.module_for(case.next_kernel)
    summary = f"The loaded module is {loaded}, and the driver's libraries are {library.version if library else 'not'}."
    reboot = False
    if library and library.through == "LD_LIBRARY_PATH":
        fix = "Take that folder out of LD_LIBRARY_PATH: the driver's libraries come with the driver."
    elif upcoming and upcoming.version != loaded and (not library or upcoming.version == library.version):
        fix, reboot = "Reboot: the driver was updated under the running module.", case.stack is not None
    elif case.facts.system.container:
        fix = "Remove the driver's packages from the image, and start a new container."
    else:
        fix = "Remove all but one driver, have its module built, and reboot."
    evidence = library.path if library else case.facts.driver.smi.strip().splitlines()[0]
    return Fault(_MISMATCH, "error", summary, evidence, fix, "cat /proc/driver/nvidia/version", reboot=reboot)


def boot_module(case: Case) -> Answers:
    upcoming, system = case.next_kernel, case.facts.system
    if not case.has_driver or (case.planned_gpus == 0 and "driver" not in case.jobs):
        yield NotChecked("no NVIDIA driver is in use")
        return
    if not upcoming:
        yield NotChecked("/boot shows no kernel")
    elif module := case.module_for(upcoming):
        yield Checked(f"{module.version or 'there is one'} for {upcoming}, which boots next")
    else:
        yield from _missing(case, upcoming, "boots next")
    if system.container or system.kernel == upcoming or case.facts.driver.loaded or case.module_for(system.kernel):
        return
    if case.module_for(upcoming):
        summary = f"The running kernel, {system.kernel}, has no NVIDIA module, but {upcoming} has."
        reboot = case.stack is not None
        yield Fault("kernel-updated-module-missing", "error", summary, "", "Reboot.", "uname -r", reboot=reboot)
    elif not upcoming:
        yield from _missing(case, system.kernel, "is running")


def _signed_module(case: Case) -> str | None:
    """Returns what Ubuntu's packages of the module are called before the kernel's name, if it comes from those."""
    if case.installs_driver:
        return case.parameter("driver", "SIGNED_MODULE") or None
    found = (_SIGNED_MODULE.match(one.name) for one in case.facts.packages or ())
    return None if case.facts.boot.dkms else next((one[0] for one in found if one), None)


def _missing(case: Case, release: str, role: str) -> Answers:
    boot = case.facts.boot
    headers = release in boot.kernels and boot.kernels[release].headers
    others = [name for name, kernel in boot.kernels.items() if kernel.module]
    evidence = f"there is one for {abbreviated(others)}" if others else f"/lib/modules/{release} has none"
    steps = ("driver",) if case.installs_driver and release == case.newest_kernel else ()
    fix = f"Run `sudo dkms autoinstall -k {release}`" if boot.dkms else "Install the driver again, with DKMS"
    summary, confirm = f"Kernel {release}, which {role}, has no NVIDIA module.", f"sudo dkms status -k {release}"
    if signed := _signed_module(case):
        fix, confirm = f"Install {signed}-{release}", f"modinfo -k {release} nvidia"
    fix += ", before any reboot." if case.facts.driver.loaded else "."
    yield Fault("kernel-updated-module-missing", "error", summary, evidence, fix, confirm, steps=steps)
    if not (headers or signed):
        summary = f"No module can be built for {release}, whose headers are not installed."
        package = "kernel-devel" if case.facts.packages is None else "linux-headers"
        fix, confirm = f"Install {package}-{release}.", f"ls /lib/modules/{release}/build"
        yield Fault("kernel-headers-missing", "warning", summary, "", fix, confirm, steps=steps)


def _kernel_metapackages(packages: list[Package]) -> list[Package]:
    """Returns the metapackages whose upgrade would install a new kernel."""
    images = (one for one in packages if one.name.startswith("linux-image-"))
    unversioned = (one for one in images if not re.search(r"-\d+\.\d+\.", one.name))
    return [one for one in unversioned if re.search(r"linux-image-(unsigned-)?\d", one.depends)]


def _driver_packages(case: Case, packages: list[Package]) -> list[Package]:
    if ours := {name for one in case.installations for name in one.driver_packages}:
        return [one for one in packages if one.name in ours]
    known = {case.driver_version, *(one.version for one in _driver_libraries(case).values())} - {None}
    return [
        one for one in packages if numeric_version(one.version.rpartition(":")[2]) in known and one.name[:6] != "linux-"
    ]


def holds(case: Case) -> Answers:
    packages = case.facts.packages
    if packages is None or not case.has_driver:
        yield NotChecked("only apt's holds are known" if packages is None else "no NVIDIA driver is installed")
        return
    kernel, driver = _kernel_metapackages(packages), _driver_packages(case, packages)
    yield Checked(f"{sum(one.held for one in (*kernel, *driver))} of {len(kernel) + len(driver)} packages are held")
    if broken := [one.name for one in packages if one.state.startswith(("half", "unpacked"))]:
        summary = f"An installation stopped halfway: {abbreviated(broken)}."
        fix = "Run `sudo dpkg --configure -a`, and give its output to `gpurig doctor` if it fails."
        yield Fault("dpkg-interrupted", "warning", summary, "", fix, "dpkg --audit")
    # On a host, only the `kernel` step holds the kernel.
    holds_kernel = any("kernel" in one.records or one.state == "/var/lib/gpurig" for one in case.installations)
    holds_driver = any(one.driver_packages for one in case.installations)
    unattended = any(one.name == "unattended-upgrades" for one in packages)
    for group, was_held, summary in (
        (kernel, holds_kernel, "The kernel is not held, so an upgrade can bring one that has no NVIDIA module."),
        (driver, holds_driver, "The driver is not held, so an upgrade can change it under the loaded module."),
    ):
        if unheld := [one.name for one in group if not one.held]:
            fix = f"Run `sudo apt-mark hold {' '.join(unheld)}`, and upgrade on purpose"
            fix += f", with `gpurig upgrade {case.stack.arguments}`." if case.stack and was_held else "."
            commands = (case.as_root("apt-mark", "hold", *unheld),) if case.stack and was_held else ()
            severity: Severity = "warning" if was_held or unattended else "info"
            yield Fault(
                "hold-missing", severity, summary, abbreviated(unheld), fix, "apt-mark showhold", commands=commands
            )
