"""Compares a server with what `GpuHost` was told of it. Each complaint names the argument and the value found.

With no arguments it is part of the first step. With MODEL COUNT it is a probe, which runs once there is a driver.
"""

import os
import platform
import re
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from host import look

PCI_DEVICES = Path("/sys/bus/pci/devices")
PCI_NAMES = Path("/usr/share/misc/pci.ids")


class Declared(NamedTuple):
    os: str
    model: str
    gpus: int
    installs_driver: bool
    # The branch or version of a driver that is there already. Empty stands for any.
    driver: str
    is_signed: bool = False


class Found(NamedTuple):
    os: str
    architecture: str
    gpus: int
    # Empty where nothing on the server can name them.
    names: list[str]
    driver: str | None
    driver_is_ours: bool = False
    secure_boot: bool = False


def is_model(name: str, model: str) -> bool:
    """By whole words, so that an A10G is no A10. A name such as Tesla PG500-216 gives only the board, and passes."""
    words = set(re.findall(r"[A-Z0-9]+", name.upper()))
    return words.issuperset(re.findall(r"[A-Z0-9]+", model.upper())) or bool(re.search(r"\bPG[0-9]{3}\b", name))


def names_on_bus() -> list[str]:
    """The GPUs' names in the system's list of PCI devices, which may be absent or older than they are."""
    nvidia = re.search(r"^10de .*\n((?:[\t#].*\n)*)", look.read(PCI_NAMES), re.MULTILINE)
    known = dict(re.findall(r"^\t([0-9a-f]{4}) .*\[(.+)\]", nvidia.group(1) if nvidia else "", re.MULTILINE))
    ids = [
        look.read(one / "device").strip()[2:]
        for one in sorted(PCI_DEVICES.glob("*"))
        if look.read(one / "vendor").strip() == "0x10de" and look.read(one / "class").startswith("0x03")
    ]
    return [known[one] for one in ids if one in known]


def gpu_complaints(model: str, gpus: int, count: int, names: list[str]) -> list[str]:
    if count == gpus and all(is_model(name, model) for name in names):
        return []
    has = ", ".join(f"{number} x {name}" for name, number in Counter(names).items())
    if len(names) != count or not count:
        has = f"{count or 'no'} NVIDIA GPU{'s' * (count > 1)}"
    wanted = f"{gpus} x {model}" if gpus else "none"
    return [f"gpu: The server has {has}, not {wanted}. Write what it has, or choose another size of server."]


def driver_complaints(declared: Declared, found: Found) -> list[str]:
    write = f'Write driver="{(found.driver or "").partition(".")[0]}"'
    if declared.installs_driver:
        if found.driver and not found.driver_is_ours:
            return [f"driver: The server has driver {found.driver} already. {write}, or choose a plain image."]
        if found.secure_boot and declared.gpus and not declared.is_signed:
            remedy = "Turn it off, set software.driver.source to signed on Ubuntu, or choose an image with a driver."
            return [f"driver: Secure Boot is on, and would refuse the module that gpurig builds. {remedy}"]
    elif not found.driver and (declared.driver or declared.gpus):
        wanted = f", not {declared.driver}" if declared.driver else ""
        return [f"driver: The server has no driver{wanted}. Leave it out to have one installed."]
    elif declared.driver and not f"{found.driver}.".startswith(f"{declared.driver}."):
        return [f"driver: The server has driver {found.driver}, not {declared.driver}. {write}."]
    return []


def complaints(declared: Declared, found: Found) -> list[str]:
    wrong = []
    if found.architecture != "x86_64":
        wrong.append(f"address: The server is {found.architecture}. Choose an x86-64 one.")
    if found.os != declared.os:
        wrong.append(f"os: The server runs {found.os}, not {declared.os}. Write that, or choose another image.")
    wrong += gpu_complaints(declared.model, declared.gpus, found.gpus, found.names)
    return wrong + driver_complaints(declared, found)


def first_step() -> None:
    given = os.environ
    installs = given["INSTALLS_DRIVER"]
    declared = Declared(
        given["OS"], given["GPU_MODEL"], int(given["GPUS"]), bool(installs), given["DRIVER"], installs == "signed"
    )
    names, driver = look.gpus_and_driver()
    # A container sees the bus of the machine around it.
    sees_bus = bool(declared.gpus) or not Path("/run/systemd/container").exists()
    found = Found(
        os=look.system(),
        architecture=platform.machine(),
        gpus=look.gpus_on_bus() if sees_bus else 0,
        names=(names or names_on_bus()) if sees_bus else [],
        driver=driver or given["MODULE_VERSION"] or None,
        driver_is_ours=Path(given["STATE"], "driver").exists(),
        secure_boot=look.read(look.SECURE_BOOT).endswith("\x01"),
    )
    wrong = complaints(declared, found)
    if wrong:
        print("\n".join(wrong))
        sys.exit(1)
    if len(found.names) < found.gpus:
        print("the GPU's model cannot be read without a driver, so verify checks it")


def probe(model: str, gpus: str) -> None:
    names, _ = look.gpus_and_driver()
    for complaint in gpu_complaints(model, int(gpus), len(names), names):
        sys.exit(complaint)
    print(f"check|passed|gpu-model|{gpus} x {names[0]}")


if __name__ == "__main__":
    if sys.argv[1:]:
        probe(*sys.argv[1:])
    else:
        first_step()
