"""Offers a guest the S3 server that stands in for GCS and S3. The server starts only once the guest asks for it."""

import ctypes
import os
import pwd
import select
import shlex
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gpurig.sandbox.guest import Description
from gpurig.sandbox.processes import child

# Where the guest finds the server, and where it asks for a key. bootstrap/buckets/sandbox.py has the same values.
ADDRESS, PORTS = "10.0.2.100", (29900, 29901)


def folder_of(home: Path) -> Path:
    """Returns the folder that has a subfolder for each bucket. All the guests of a home share it."""
    return home / "buckets"


def qemu_options() -> str:
    """Returns what QEMU's user network needs to pass the guest's connections to the sockets of `unix_listeners`."""
    relay = (sys.executable, "-I", "-S", str(Path(__file__).with_name("relay.py")))
    commands = {port: shlex.join([*relay, f"{port}.sock"]).replace(",", ",,") for port in PORTS}
    return "".join(f",guestfwd=tcp:{ADDRESS}:{port}-cmd:{command}" for port, command in commands.items())


def unix_listeners() -> list[socket.socket]:
    """Returns sockets in the working folder, which is the guest's and closed to other users."""
    for port in PORTS:
        Path(f"{port}.sock").unlink(missing_ok=True)
    listeners = [socket.socket(socket.AF_UNIX) for _ in PORTS]
    for port, listener in zip(PORTS, listeners, strict=True):
        listener.bind(f"{port}.sock")
        listener.listen()
    return listeners


def listeners_in(network: str) -> list[socket.socket]:
    """Returns sockets in the guest's network namespace, which nothing outside it can reach."""

    def listen() -> list[socket.socket]:
        with Path(network).open("rb") as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0) != 0:
                raise OSError(f"could not enter the guest's network: {os.strerror(ctypes.get_errno())}")
        return [socket.create_server((ADDRESS, port)) for port in PORTS]

    # Only the thread enters the namespace.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(listen).result()


@contextmanager
def offered(guest: Description, listeners: Sequence[socket.socket]) -> Iterator[threading.Event]:
    """Serves the buckets during the block, and yields an event that is set once the guest has asked for one."""
    in_use, ending = threading.Event(), threading.Event()

    def watch() -> None:
        while not ending.is_set():
            if select.select(listeners[1:], [], [], 0.1)[0]:
                in_use.set()
                with _server(guest, listeners) as server:
                    while not ending.wait(0.1) and server.poll() is None:
                        pass

    with ExitStack() as resources:
        for listener in listeners:
            resources.enter_context(listener)
        (watcher := threading.Thread(target=watch)).start()
        resources.callback(watcher.join)
        resources.callback(ending.set)
        yield in_use


@contextmanager
def _server(guest: Description, listeners: Sequence[socket.socket]) -> Iterator[subprocess.Popen[str]]:
    """Runs the server as the guest's owner, so that the buckets' files are theirs."""
    owner, descriptors = Path.cwd().stat(), [listener.fileno() for listener in listeners]
    environment = os.environ | {"HOME": pwd.getpwuid(owner.st_uid).pw_dir}
    command = (sys.executable, "-B", "-P", "-m", "gpurig.sandbox.bucket_server", str(guest.images.parent))
    login = {"user": owner.st_uid, "group": owner.st_gid, "extra_groups": []}
    with child(*command, *map(str, descriptors), pass_fds=descriptors, env=environment, **login) as server:
        yield server
