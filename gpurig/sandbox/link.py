"""The private link between a cluster's guests: a bridge in a namespace of its own, so this machine gains no device."""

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
    """`pid` is any process within the guest's network."""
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
    """The last to leave takes the bridge along."""
    switch = _switch(link)
    with locked(_LOCK):
        if _exists(switch):
            _unplug(link)
            if not run("ip", "-n", switch, "-brief", "link", "show", "type", "veth").strip():
                run("ip", "netns", "delete", switch)


def _unplug(link: Link) -> None:
    # A guest that was killed may have taken its end away already.
    with suppress(subprocess.CalledProcessError):
        run("ip", "-n", _switch(link), "link", "delete", _port(link))


def _switch(link: Link) -> str:
    return f"gpurig-{hashlib.sha256(link.name.encode()).hexdigest()[:12]}"


def _exists(switch: str) -> bool:
    return Path("/run/netns", switch).exists()


def _port(link: Link) -> str:
    return f"port{link.address.rpartition('.')[2]}"


def _mac(link: Link) -> str:
    """The same after a restart, or the other guests would go on sending to the old one."""
    return ":".join(["02", "00", *(f"{int(part):02x}" for part in link.address.split("."))])
