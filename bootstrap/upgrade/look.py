"""What an upgrade would change on this machine, and whether it could be taken back."""

import os
from pathlib import Path

from . import choose, grub, modules, packages, signed
from .record import LAST, Pair, Record, load
from .system import STATE, Failure, in_container, library, output, runs_kernel, text_of


def present_pair() -> Pair:
    pair = modules.next_boot()
    if not (pair.driver and (signed.is_in_place(pair) if signed.in_use() else modules.live_tree(pair))):
        lack = "there is no signed" if signed.in_use() else "DKMS has no"
        raise Failure(f"{lack} NVIDIA module for {pair.kernel}, which boots next. Run `gpurig doctor` first")
    if not runs_kernel(pair.kernel):
        raise Failure(f"{os.uname().release} is running and {pair.kernel} is installed. Reboot first")
    if unfinished := packages.unfinished():
        raise Failure(f"dpkg has not finished with {', '.join(unfinished)}. Run `sudo dpkg --configure -a` there first")
    return pair


def next_upgrade() -> Record:
    old, installed = present_pair(), packages.installed()
    metapackages = output(*library("kernel_metapackages")).split()
    kernel, kernel_packages, kernel_warnings = _next_kernel(old.kernel, metapackages, installed)
    # A runfile is one build by its checksum, and has no packages.
    offers = packages.offers([] if os.environ["SOURCE"] == "runfile" else choose.following(installed, old.driver))
    named = os.environ.get("PACKAGES", "").split()
    driver, driver_warnings = choose.choose_driver(offers, named, os.environ["VERSION"], old.driver)
    new, module = Pair(kernel, driver), []
    if signed.in_use():
        new, lacking = choose.choose_signed(signed.builds_for(kernel, old.kernel), offers, named, old, new)
        driver_warnings += lacking
        kernel_packages = kernel_packages if new.kernel == kernel else []
        module = [signed.package_for(new.kernel)] if new != old else []
    driver_packages = choose.driver_requests(offers, installed, new.driver) + module
    record = Record(
        old,
        new,
        packages.simulate([*kernel_packages, *driver_packages]),
        kernel_packages,
        driver_packages,
        packages.holds(),
        text_of(STATE / "driver"),
        text_of(STATE / "driver-packages"),
        kernel_warnings + driver_warnings,
    )
    ours = {*record.owned.split(), *metapackages, *offers}
    theirs = [n for n, (_, after) in record.changes.items() if n not in ours and (not after or n in record.holds)]
    if theirs:
        raise Failure(f"it would remove, or change against a hold, what is not gpurig's: {', '.join(theirs)}")
    if new.kernel != old.kernel:
        record.warnings += _check_boot_loader(old.kernel)
    return record


def _next_kernel(old: str, metapackages: list[str], installed: dict[str, str]) -> tuple[str, list[str], list[str]]:
    """Its name, the packages to ask for, and warnings."""
    if not any(name.startswith("linux-image-") for name in metapackages):
        usual = f"linux-image-{output(*library('kernel_flavour', old))}"
        if not packages.offers([usual]).get(usual):
            return old, [], [f"No package leads from kernel {old} to a newer one."]
        metapackages = [*metapackages, usual]
    new = choose.newest_kernel(packages.simulate(metapackages), old)
    if new == old:
        return old, [], []
    headers = f"linux-headers-{new}"
    offers = packages.offers([headers, *choose.counterparts(installed, old, new)])
    if not offers.get(headers):
        return old, [], [f"Kernel {new} is out, but its headers are not."]
    return new, [*metapackages, *(name for name, versions in offers.items() if versions)], []


def _check_boot_loader(kernel: str) -> list[str]:
    if grub.in_use():
        return grub.check(kernel)
    if not (in_container() or os.environ["LOCAL_GUEST"]):
        raise Failure("this machine does not boot through GRUB, so a kernel that failed could not be left again")
    return []


def last_upgrade() -> Record:
    """The one that --rollback takes back, if the machine is still as it left it."""
    record = load(LAST)
    if not record:
        raise Failure("there is no upgrade to take back")
    installed = packages.installed()
    moved = [name for name, (_, after) in record.changes.items() if installed.get(name) != after]
    if moved or present_pair() != record.new or text_of(STATE / "driver") != record.wanted:
        raise Failure(f"{', '.join(moved[:5]) or 'the kernel or driver'} changed after the upgrade to {record.new}")
    if not Path(f"/boot/vmlinuz-{record.old.kernel}").exists():
        raise Failure(f"kernel {record.old.kernel} has been removed since the upgrade")
    needing = output(*library("would_also_remove", *record.added)).split() if record.added else []
    if later := [name for name in needing if name not in record.changes]:
        raise Failure(f"packages installed since need what the upgrade added: {', '.join(later)}")
    record.phase, record.warnings = "kept", []
    return record
