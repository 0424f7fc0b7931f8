"""Boots a guest as a virtual machine, with its own kernel."""

import os
import re
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from gpurig.plan import DATA_DEVICE_NAME
from gpurig.sandbox import buckets
from gpurig.sandbox.guest import Description
from gpurig.sandbox.host import has_kvm
from gpurig.sandbox.image import run
from gpurig.sandbox.processes import child, wait_or_shut_down


def boot(guest: Description, is_stopping: Callable[[], bool]) -> bool:
    """Runs the guest until it stops, and returns whether it asked to reboot. Call this in the guest's folder."""
    _extract_newest_kernel()
    with (
        buckets.offered(guest, buckets.unix_listeners()) as has_buckets,
        child(*_command(guest), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as machine,
    ):

        def send(command: str) -> None:
            with suppress(BrokenPipeError):
                print(f'{{"execute": "{command}"}}', file=machine.stdin, flush=True)

        send("qmp_capabilities")
        wait_or_shut_down(machine, is_stopping, lambda: send("system_powerdown"), has_buckets)
        machine.kill()
        return machine.stdout is not None and '"guest-reset"' in machine.stdout.read()


def _extract_newest_kernel() -> None:
    """Copies the newest kernel out of the disk, as a boot loader would, so that a kernel update takes effect."""
    versions = re.findall(r"/vmlinuz-([\w.+~-]+)/", run("debugfs", "-R", "ls -p /boot", "root.img"))
    if not versions:
        raise OSError("the guest has no kernel in /boot")
    newest = max(versions, key=lambda version: [int(number) for number in re.findall(r"\d+", version)])
    for name in ("vmlinuz", "initrd.img"):
        run("debugfs", "-R", f"dump /boot/{name}-{newest} {name}", "root.img")


def _command(guest: Description) -> list[str]:
    memory_mb = min(psutil.virtual_memory().total >> 21, 8192)
    command = [
        *("qemu-system-x86_64", "-nodefaults", "-display", "none", "-no-reboot", "-qmp", "stdio"),
        *("-accel", "kvm" if has_kvm() else "tcg", "-cpu", "max"),
        *("-smp", str(min(os.cpu_count() or 1, 8)), "-m", str(memory_mb)),
        *("-chardev", "file,id=console,path=console.log,append=on", "-serial", "chardev:console"),
        *("-kernel", "vmlinuz", "-initrd", "initrd.img", "-append", "root=/dev/vda rw console=ttyS0 quiet"),
        *("-drive", "file=root.img,format=raw,if=none,id=root,discard=unmap", "-device", "virtio-blk-pci,drive=root"),
        *("-netdev", f"user,id=net,ipv6=off,hostfwd=tcp:{guest.address}:{guest.port}-:22{buckets.qemu_options()}"),
        *("-device", "virtio-net-pci,netdev=net,romfile=", "-device", "virtio-rng-pci"),
    ]
    disks = {guest.ebs_serial or DATA_DEVICE_NAME: guest.data_disk} if guest.data_disk else {}
    for number, (serial, file) in enumerate((disks | guest.more_volumes).items()):
        # QEMU's option syntax would misread a comma in the real path.
        link = Path(f"data{number}.img")
        link.unlink(missing_ok=True)
        link.symlink_to(file)
        command += ["-drive", f"file={link},format=raw,if=none,id={link.stem},discard=unmap"]
        command += ["-device", f"virtio-blk-pci,drive={link.stem},serial={serial}"]
    return command
