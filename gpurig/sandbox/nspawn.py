"""Boots a guest as a container, which runs at native speed but shares this computer's kernel."""

import json
import os
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from gpurig.clouds.aws.resources import EBS_DEVICE_PREFIX
from gpurig.sandbox import buckets, link
from gpurig.sandbox.guest import Description
from gpurig.sandbox.image import run
from gpurig.sandbox.processes import child, wait_or_shut_down

_REBOOTED = 133
_CGROUP_ROOTS = ("/sys/fs/cgroup", "/sys/fs/cgroup/unified", "/sys/fs/cgroup/systemd")


def boot(guest: Description, is_stopping: Callable[[], bool]) -> bool:
    """Runs the guest until it stops, and returns whether it asked to reboot. Call this in the guest's folder."""
    name = f"gpurig-{guest.id[:12]}"
    with ExitStack() as resources:
        network = resources.enter_context(_private_network(guest))
        has_buckets = resources.enter_context(buckets.offered(guest, buckets.listeners_in(network)))
        options = [f"--network-namespace-path={network}"]
        disks = {guest.data_device: guest.data_disk} if guest.data_disk else {}
        disks |= {EBS_DEVICE_PREFIX + serial: file for serial, file in guest.more_volumes.items()}
        devices = {path: resources.enter_context(_loop_device(file)) for path, file in disks.items()}
        options += [f"--bind={device}:{path}" for path, device in devices.items()]
        if Path("/run/systemd/system").is_dir():
            options += [f"--property=DeviceAllow={device} rwm" for device in devices.values()]
            # The guest makes a node of its own for it, if it has buckets.
            options.append("--property=DeviceAllow=/dev/fuse rwm")
        else:
            resources.enter_context(_own_cgroup(name))
            options.append("--keep-unit")
        container = resources.enter_context(
            child(
                # nsenter joins the network first, or the guest's /sys would list this computer's interfaces.
                *("nsenter", f"--net={network}", "unshare", "--mount"),
                *("systemd-nspawn", "--boot", "--directory=root", f"--machine={name}"),
                *("--register=no", "--settings=no", "--resolv-conf=off", "--link-journal=no", "--console=read-only"),
                "--capability=CAP_NET_ADMIN",
                *options,
            )
        )
        wait_or_shut_down(container, is_stopping, container.terminate, has_buckets)
        if container.poll() is None:
            # Killing nspawn alone would leave the guest's init running.
            for init in psutil.Process(container.pid).children():
                init.kill()
        return container.wait() == _REBOOTED


@contextmanager
def _private_network(guest: Description) -> Iterator[str]:
    """Yields a network namespace that connects through a user-mode stack, so this computer gains no device or route."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with child("unshare", "--net", "sh", "-c", "echo made && exec cat", **pipes) as holder:
        # Without this wait, slirp4netns could set its device up in this machine's own network.
        if not holder.stdout or holder.stdout.readline() != "made\n":
            raise OSError("could not make a network namespace")
        Path("slirp.sock").unlink(missing_ok=True)
        ready, notify = os.pipe()
        options = (f"--mtu={max(guest.mtu, 1500)}", "--api-socket=slirp.sock", f"--ready-fd={notify}")
        slirp = ("slirp4netns", "--configure", "--disable-host-loopback", *options, str(holder.pid), "tap0")
        with child(*slirp, pass_fds=[notify]):
            os.close(notify)
            with os.fdopen(ready, encoding="utf-8") as signal:
                if not signal.read(1):
                    raise OSError("slirp4netns did not start")
            _forward_ssh(guest)
            if guest.link:
                link.attach(guest.link, holder.pid)
            yield f"/proc/{holder.pid}/ns/net"


def _forward_ssh(guest: Description) -> None:
    forward = {"proto": "tcp", "host_addr": guest.address, "host_port": guest.port, "guest_port": 22}
    with socket.socket(socket.AF_UNIX) as api:
        api.connect("slirp.sock")
        api.sendall(json.dumps({"execute": "add_hostfwd", "arguments": forward}).encode())
        api.shutdown(socket.SHUT_WR)
        if "error" in json.loads(api.recv(4096)):
            raise OSError(f"could not listen on {guest.address}:{guest.port}")


@contextmanager
def _loop_device(disk: Path) -> Iterator[str]:
    device = run("losetup", "--find", "--show", disk).strip()
    # Detaching an open device takes effect at its last close, so even a killed supervisor leaves none behind.
    with Path(device).open("rb"):
        run("losetup", "--detach", device)
        yield device


@contextmanager
def _own_cgroup(name: str) -> Iterator[None]:
    """Runs the block in a new cgroup. Without systemd to create one, two guests would manage the same cgroup."""
    roots = [Path(root) for root in _CGROUP_ROOTS if Path(root, "cgroup.procs").exists()]
    for root in roots:
        (root / name).mkdir(exist_ok=True)
        (root / name / "cgroup.procs").write_text(str(os.getpid()), encoding="utf-8")
    try:
        yield
    finally:
        for root in roots:
            (root / "cgroup.procs").write_text(str(os.getpid()), encoding="utf-8")
            for folder, _, _ in os.walk(root / name, topdown=False):
                with suppress(OSError):
                    Path(folder).rmdir()
