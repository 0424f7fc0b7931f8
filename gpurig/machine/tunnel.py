"""Forwards a machine's ports to this computer's loopback."""

import re
import shlex
import socket
import subprocess
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from gpurig.base.problems import refuse
from gpurig.remote.ssh import Access, Connection

LOOPBACK = "127.0.0.1"
_READY = "gpurig-tunnel-open"
# `cat` ends when its input closes, so ssh cannot outlive gpurig. A Mac has no ss.
_HOLD = f'PATH="$PATH:/usr/sbin"; (ss -ltn || netstat -an) 2>/dev/null; echo; echo {_READY}; exec cat'
_PORTS_TRIED = 100


class Forward(NamedTuple):
    name: str
    remote: int
    local: int
    # Whether the local port must be exactly this one.
    exact: bool = False
    # The command that starts the server on the machine's loopback.
    start: str = ""
    # Whether it is one of the stack's services, which a firewall rule keeps to the loopback.
    is_service: bool = False

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.local}/"


WORKBENCH = {
    "jupyter": Forward("jupyter", 8888, 8888, start=f"jupyter lab --no-browser --ip {LOOPBACK} --port 8888"),
    "livebook": Forward("livebook", 8080, 8080, start="livebook"),
    "tensorboard": Forward("tensorboard", 6006, 6006, start=f"tensorboard --host {LOOPBACK} --port 6006 --logdir ."),
}
# Ray's dashboard runs on a cluster's head. It is forwarded only on request, since whoever reaches it can run code.
RAY = Forward("ray", 8265, 8265)
_KNOWN = {**WORKBENCH, RAY.name: RAY}
# Livebook's pages ask the browser for this port by its number.
IFRAMES = Forward("livebook's iframes", 8081, 8081, exact=True)


def parse_forward(typed: str, services: Mapping[str, int] | None = None) -> Forward:
    """Returns the forward that a name or port means. `services` has the stack's own ports, whose names come first."""
    own = {name: Forward(name, port, port, is_service=True) for name, port in (services or {}).items()}
    names = own | {name: forward for name, forward in _KNOWN.items() if name not in own}
    if named := names.get(text := typed.strip().lower()):
        return named
    found = re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", text)
    if not found or not all(1 <= int(port) <= 65535 for port in found.groups() if port):
        raise ValueError(f"{typed!r} is not {', '.join(names)}, a port from 1 to 65535, or LOCAL:REMOTE")
    remote = int(found[2])
    known = next((one for one in names.values() if one.remote == remote), Forward(f"port {remote}", remote, remote))
    return known._replace(local=int(found[1]), exact=True) if found[1] else known


def is_free(port: int) -> bool:
    with socket.socket() as client, socket.socket() as server:
        # A Mac would let us bind in front of a server that listens on every address.
        client.settimeout(1)
        if client.connect_ex((LOOPBACK, port)) == 0:
            return False
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            server.bind((LOOPBACK, port))
        except OSError:
            return False
    return True


def with_free_ports(wanted: Sequence[Forward], reserved: Collection[int] = ()) -> list[Forward]:
    """Returns the forwards, each on its own local port or else the next free port that no other forward wants."""
    asked, taken, placed = {forward.local for forward in wanted}, set(reserved), {}
    for forward in sorted(dict.fromkeys(wanted), key=lambda forward: not forward.exact):
        # Only root may bind below 1024.
        start = forward.local + (8000 if forward.local < 1024 else 1)
        others = [port for port in range(start, min(start + _PORTS_TRIED, 65536)) if port not in asked]
        candidates = [forward.local, *([] if forward.exact else others)]
        if not (port := next((port for port in candidates if port not in taken and is_free(port)), None)):
            message = "This port is in use on this computer, or needs root."
            raise refuse("conflict", str(forward.local), message, f"Name another, as in LOCAL:{forward.remote}.")
        taken.add(port)
        placed[forward] = forward._replace(local=port)
    return [placed[forward] for forward in dict.fromkeys(wanted)]


def listeners(table: str) -> dict[int, list[str]]:
    """Returns the listening addresses by port, from the output of ss, or of netstat on Linux or a Mac."""
    found: dict[int, list[str]] = {}
    for columns in (line.split() for line in table.splitlines()):
        if "LISTEN" in columns and len(columns) > 3 and (local := re.fullmatch(r"(.+)[:.]([0-9]+)", columns[3])):
            found.setdefault(int(local[2]), []).append(local[1])
    return found


def is_loopback(address: str) -> bool:
    return bool(re.match(r"\[?((::ffff:)?127\.|::1(\]|$))", address))


@contextmanager
def open_tunnel(
    access: Access, forwards: Sequence[Forward]
) -> "Iterator[tuple[subprocess.Popen[bytes], dict[int, list[str]]]]":
    """Yields the ssh process once it forwards, and the machine's listeners. Raises ConnectionError if ssh fails."""
    # A shared connection would keep the ports after this command has ended.
    options = ["-oClearAllForwardings=no", "-oExitOnForwardFailure=yes", "-oControlPath=none"]
    options += [f"-L{LOOPBACK}:{forward.local}:localhost:{forward.remote}" for forward in forwards]
    with Connection(access).stream(shlex.join(["sh", "-c", _HOLD]), options=options) as ssh:
        table = ""
        while (line := ssh.stdout.readline()).strip() != _READY.encode():
            if not line:
                raise ConnectionError(ssh.finish().stderr)
            table += line.decode(errors="replace")
        ssh.remove_keys()
        try:
            yield ssh.process, listeners(table)
        finally:
            ssh.process.terminate()
