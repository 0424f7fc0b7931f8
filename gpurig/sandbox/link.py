"""The private link between a cluster's guests. Its bridge has its own namespace, so this computer gains no device."""

import hashlib
import subprocess
from contextlib import suppress
from pathlib import Path

from gpurig.plan import LINK_MTU
from gpurig.sandbox.guest import Link
from gpurig.sandbox.image import locked, run

INTERFACE = "cluster0"
_LOCK = Path("/run/gpurig-links.lock")


def attach(link: Link, pid: int) -> None:
    """Connects a guest to the link's bridge. `pid` is any process in the guest's network namespace."""
    switch, port, mtu = _switch(link), _port(link), ("mtu", str(LINK_MTU))
    with locked(_LOCK):
        if not _exists(switch):
            run("ip", "netns", "add", switch)
        if "bridge0" not in run("ip", "-n", switch, "-brief", "link"):
            run("ip", "-n", switch, "link", "add", "bridge0", "up", "type", "bridge")
        _unplug(link)
        peer = ("peer", "name", INTERFACE, "address", _mac(link), *mtu, "netns", str(pid))
        run("ip", "-n", switch, "link", "add", port, *mtu, "type", "veth", *peer)
        run("ip", "-n", switch, "link", "set", port, "master", "bridge0", "up")
        within = ("nsenter", f"--net=/proc/{pid}/ns/net", "ip")
        run(*within, "address", "add", f"{link.address}/24", "dev", INTERFACE)
        run(*within, "link", "set", INTERFACE, "up")


def detach(link: Link) -> None:
    """Disconnects a guest, and deletes the bridge if that was the last guest on it."""
    switch = _switch(link)
    with locked(_LOCK):
        if _exists(switch):
            _unplug(link)
            if not run("ip", "-n", switch, "-brief", "link", "show", "type", "veth").strip():
                run("ip", "netns", "delete", switch)


def _unplug(link: Link) -> None:
    # If the guest was killed, its veth pair may already be gone.
    with suppress(subprocess.CalledProcessError):
        run("ip", "-n", _switch(link), "link", "delete", _port(link))


def _switch(link: Link) -> str:
    return f"gpurig-{hashlib.sha256(link.name.encode()).hexdigest()[:12]}"


def _exists(switch: str) -> bool:
    return Path("/run/netns", switch).exists()


def _port(link: Link) -> str:
    return f"port{link.address.rpartition('.')[2]}"


def _mac(link: Link) -> str:
    """Returns a MAC address that is stable across restarts, since the other guests cache it."""
    return ":".join(["02", "00", *(f"{int(part):02x}" for part in link.address.split("."))])
