"""The wire between a guest and the cache. It ends in a network namespace, so this machine gains no interface."""

import ctypes
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpurig.sandbox.guest import Guest
from gpurig.sandbox.image import run

from .cache import Cache

DEVICE = "cache0"
_NEW_NETWORK = 0x40000000
_CACHE, _GUEST, _PORT = "10.88.0.1", "10.88.0.2", 3128
_SHAPE = ("tbf", "rate", "200mbit", "burst", "256kb", "latency", "50ms")


def _listen_apart() -> tuple[socket.socket, int]:
    """Moves the calling thread alone."""
    if ctypes.CDLL(None, use_errno=True).unshare(_NEW_NETWORK):
        raise OSError(ctypes.get_errno(), "could not make a network namespace")
    return socket.create_server(("", _PORT), backlog=256), os.open("/proc/thread-self/ns/net", os.O_RDONLY)


class Link:
    def __init__(self, folder: Path) -> None:
        with ThreadPoolExecutor(1) as thread:
            listener, namespace = thread.submit(_listen_apart).result()
        self.cache = Cache(folder, listener)
        self._here = ("nsenter", f"--net=/proc/{os.getpid()}/fd/{namespace}")

    def attach(self, guest: Guest, shaped: bool) -> None:
        """Takes the wire from the guest that had it."""
        init = str(init_of(guest))
        # A removed guest's end goes by itself, some time later.
        run(*self._here, "sh", "-c", f"ip link delete {DEVICE} || true")
        run(*self._here, "ip", "link", "add", DEVICE, "type", "veth", "peer", "name", DEVICE, "netns", init)
        for end, address in ((self._here, _CACHE), (("nsenter", "--net", "--target", init), _GUEST)):
            run(*end, "ip", "address", "add", f"{address}/24", "dev", DEVICE)
            run(*end, "ip", "link", "set", DEVICE, "up")
            if shaped:
                run(*end, "tc", "qdisc", "add", "dev", DEVICE, "root", *_SHAPE)
        # Every tool downloads through sudo.
        root = guest.folder / "root"
        (root / "etc/proxy").write_text(
            "".join(f"{kind}_proxy=http://{_CACHE}:{_PORT}\n" for kind in ("http", "https"))
        )
        (root / "etc/sudoers.d/proxy").write_text("Defaults env_file=/etc/proxy\n")
        (root / "usr/local/share/ca-certificates/cache.crt").write_bytes(self.cache.authority.certificate)
        run("chroot", root, "/usr/sbin/update-ca-certificates")


def init_of(guest: Guest) -> int:
    supervisor = guest.supervisor()
    assert supervisor, "the guest is not running"
    return next(process.pid for process in supervisor.children(recursive=True) if process.name() == "systemd")


def megabytes_received(guest: Guest) -> tuple[float, float]:
    """Over the link, and any other way."""
    rows = (line.split(":") for line in Path(f"/proc/{init_of(guest)}/net/dev").read_text().splitlines()[2:])
    received = {name.strip(): int(counts.split()[0]) / 1e6 for name, counts in rows if name.strip() != "lo"}
    return received.pop(DEVICE), sum(received.values())


def connections_accepted(guest: Guest) -> int:
    """By the kernel's count of TCP connections to any port of the guest."""
    lines = Path(f"/proc/{init_of(guest)}/net/snmp").read_text().splitlines()
    names, counts = (line.split() for line in lines if line.startswith("Tcp:"))
    return int(counts[names.index("PassiveOpens")])
