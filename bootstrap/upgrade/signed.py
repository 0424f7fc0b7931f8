"""Ubuntu's ready-built modules. apt installs and restores them, and each decides the driver's build for its kernel."""

import os

from . import choose, modules, packages
from .record import Pair
from .system import Failure, library, output, succeeds


def in_use() -> bool:
    return os.environ["SOURCE"] == "signed"


def package_for(kernel: str) -> str:
    return f"{os.environ['SIGNED_MODULE']}-{kernel}"


def builds_for(*kernels: str) -> dict[str, str | None]:
    """The build of the driver that each kernel's newest module needs, or None where apt has no module."""
    show = ("apt-cache", "-o", "APT::Cmd::Pattern-Only=true", "show", "--no-all-versions")
    return {kernel: choose.needed_build(output(*show, package_for(kernel))) for kernel in kernels}


def is_in_place(pair: Pair) -> bool:
    return package_for(pair.kernel) in packages.installed() and succeeds(*library("has_signed_module"))


def put_in_charge(pair: Pair) -> None:
    modules.refresh_initramfs(pair.kernel, {"nvidia"})
    modules.note_in_charge(pair)


def check_installed(pair: Pair) -> None:
    if (found := modules.next_boot()) != pair or not is_in_place(pair):
        raise Failure(f"apt does not have {pair} in place, but {found.driver or 'no module'} for {found.kernel}")
