"""The module is built in a DKMS tree apart, and then takes the old one's place file by file.

A tree is a folder such as /var/lib/dkms/nvidia. VERSION/KERNEL/ARCH/module holds what was built, and a link
kernel-KERNEL-ARCH to VERSION/KERNEL/ARCH says that it is installed.
"""

import os
import re
import shutil
from pathlib import Path

from .packages import DOWNLOADS
from .record import CURRENT, Pair, Record
from .system import STATE, Failure, library, output, replace_file, run, say, succeeds, text_of

DKMS = Path("/var/lib/dkms")
OLD, NEW, UNPACKED = CURRENT / "dkms-old", CURRENT / "dkms-new", CURRENT / "unpacked"
_ARCH = "x86_64"


def live_tree(pair: Pair) -> Path | None:
    links = DKMS.glob(f"nvidia*/kernel-{pair.kernel}-{_ARCH}")
    return next((link.parent for link in links if link.readlink().parts[0] == pair.driver), None)


def build(record: Record) -> None:
    live = live_tree(record.old)
    assert live
    shutil.copytree(live, OLD / live.name, symlinks=True)
    source, kernels = _new_source(record.new.driver), [record.new.kernel, record.old.kernel]
    if not source:
        source, kernels = (live / record.old.driver / "source").resolve(), kernels[:1]
        shutil.copytree(live, NEW / live.name, symlinks=True)
    NEW.mkdir(exist_ok=True)
    name, _, version = source.name.rpartition("-")
    # The old kernel gets the new module too, so that it is something to fall back on.
    for kernel in dict.fromkeys(kernels):
        link = NEW / name / f"kernel-{kernel}-{_ARCH}"
        if link.exists():
            continue
        say(f"building module {version} for {kernel}; this takes minutes")
        trees = ("--dkmstree", NEW, "--sourcetree", source.parent)
        if not succeeds("env", *_compiler_of(kernel), "dkms", "build", f"{name}/{version}", "-k", kernel, *trees):
            log = text_of(NEW / name / version / "build/make.log")
            print(log, flush=True)
            first = re.search(r"(?:\b[Ee]rror:|ERROR:|\*\*\*) +(.{1,120})", log)
            raise Failure(f"module {version} does not build for {kernel}" + (f" ({first[1]})" if first else ""))
        link.symlink_to(f"{version}/{kernel}/{_ARCH}")
    (NEW / name / version / "source").unlink()
    (NEW / name / version / "source").symlink_to(f"/usr/src/{source.name}")


def _new_source(driver: str) -> Path | None:
    """Ubuntu has the source in one package and its dkms.conf in another."""
    for deb in DOWNLOADS.glob("nvidia*.deb"):
        if re.search("dkms|kernel-.*source", deb.name):
            run("dpkg-deb", "--extract", deb, UNPACKED)
    return next((conf.parent for conf in UNPACKED.glob(f"usr/src/*-{driver}/dkms.conf")), None)


def _compiler_of(kernel: str) -> list[str]:
    """Ubuntu's headers do not bring the compiler that built their kernel."""
    found = re.search(r"^CONFIG_GCC_VERSION=(\d+)\d{4}$", text_of(Path(f"/lib/modules/{kernel}/build/.config")), re.M)
    if not found:
        return []
    compiler = f"gcc-{found[1]}"
    if not shutil.which(compiler) and output("apt-cache", "madison", compiler):
        run(*library("apt_install", compiler), cause=f"apt could not install {compiler}")
    return [f"CC={compiler}"] if shutil.which(compiler) else []


def _installed_by(trees: Path) -> dict[Path, Path]:
    """Each built file, by the place that DKMS gives it on Debian and Ubuntu."""
    return {
        Path("/lib/modules", link.readlink().parts[1], "updates/dkms", file.name): file
        for link in trees.glob("*/kernel-*")
        for file in link.glob("module/*.ko*")
    }


def put_in_charge(trees: Path, instead_of: Path, pair: Pair) -> None:
    """`dkms install` would leave the kernel without a module for a while. Safe to repeat."""
    files, stale = _installed_by(trees), _installed_by(instead_of)
    kernels = {place.parts[3] for place in files | stale if place.parents[2].is_dir()}
    for place, built in files.items():
        if place.parts[3] in kernels:
            replace_file(place, built.read_bytes())
    for place in stale.keys() - files.keys():
        place.unlink(missing_ok=True)
    for tree in [*instead_of.iterdir(), *trees.iterdir()]:
        shutil.rmtree(DKMS / tree.name, ignore_errors=True)
    for tree in trees.iterdir():
        shutil.copytree(tree, DKMS / tree.name, symlinks=True)
    for kernel in kernels:
        run("depmod", "--all", kernel)
        refresh_initramfs(kernel, {place.name.partition(".")[0] for place in files | stale})
    note_in_charge(pair)


def note_in_charge(pair: Pair) -> None:
    replace_file(STATE / "driver-module", f"{pair.driver} for {pair.kernel}\n")


def refresh_initramfs(kernel: str, modules: set[str]) -> None:
    """Ubuntu's may hold the module, and would go on loading that copy."""
    initrd = Path(f"/boot/initrd.img-{kernel}")
    if not initrd.exists():
        return
    with_dracut = not shutil.which("lsinitramfs")
    listing = output("lsinitrd" if with_dracut else "lsinitramfs", initrd)
    if any(f"/{name}.ko" in listing for name in modules):
        run(*(("dracut", "--force", initrd, kernel) if with_dracut else ("update-initramfs", "-u", "-k", kernel)))


def forget_kernel(kernel: str) -> None:
    """What other modules left for a kernel that is gone."""
    if os.access("/etc/kernel/prerm.d/dkms", os.X_OK):
        succeeds("/etc/kernel/prerm.d/dkms", kernel)
    shutil.rmtree(f"/lib/modules/{kernel}", ignore_errors=True)


def next_boot() -> Pair:
    return Pair(output(*library("boot_kernel")), output(*library("module_field", "version")))


def check_installed(pair: Pair) -> None:
    found = next_boot()
    if found != pair or not succeeds(*library("has_dkms_module")):
        raise Failure(f"DKMS does not have {pair} in place, but {found.driver or 'no module'} for {found.kernel}")
