"""Runs `rclone serve s3` for one guest, and hands out its key: bucket_server HOME S3_SOCKET KEY_SOCKET

Each bucket is a plain folder, which is made when a guest first asks for it.
"""

import json
import os
import re
import secrets
import select
import socket
import stat
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from gpurig.planner.installers.buckets import RCLONE
from gpurig.sandbox.buckets import folder_of
from gpurig.sandbox.image import locked
from gpurig.sandbox.processes import child

# As for the Pulumi CLI, the installer has its own process, which can exit without waiting for the installer's threads.
_FETCH = """
import asyncio, os, sys
from rattler import VirtualPackage, install, solve

async def fetch():
    records = await solve(["conda-forge"], [sys.argv[2]], virtual_packages=VirtualPackage.detect())
    await install(records, sys.argv[1], show_progress=False)

try:
    asyncio.run(fetch())
except Exception as error:
    print(error, file=sys.stderr, flush=True)
    os._exit(1)
os._exit(0)
"""
# rclone takes a socket the way systemd passes one. Without checksums, a listing need not read every file.
_SERVE = (
    'LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" serve s3 "$1" --config= --copy-links --etag-hash= --dir-cache-time=1s '
    "--server-read-timeout=24h --server-write-timeout=24h 3<&0 </dev/null"
)


def installed_rclone(home: Path) -> Path:
    """Returns conda-forge's rclone, after installing it into this Python environment, or else the home, if need be."""
    is_ours = sys.prefix != sys.base_prefix and os.access(sys.prefix, os.W_OK)
    prefix = (Path(sys.prefix) if is_ours else home) / "rclone"
    prefix.mkdir(exist_ok=True)
    with locked(prefix / "lock"):
        if not (prefix / "installed").exists():
            command = [sys.executable, "-P", "-c", _FETCH, str(prefix), RCLONE]
            done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", check=False)
            if done.returncode != 0:
                raise OSError(f"rclone could not be fetched from conda-forge: {' '.join(done.stderr.split())[:100]}")
            (prefix / "installed").touch()
    return prefix / "bin/rclone"


def answer(request: Mapping[str, Any], buckets: Path, key: str, secret: str) -> dict[str, str]:
    """Creates the bucket's folder, and returns its key. That is a wrong one if the folder's mode refuses its owner."""
    name, prefix = str(request["name"]), str(request["prefix"])
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]*", name) or prefix.startswith("/") or ".." in prefix.split("/"):
        raise ValueError("that is not a bucket")
    bucket, needed = buckets / name, stat.S_IRUSR | stat.S_IXUSR | stat.S_IWUSR * bool(request["writable"])
    is_denied = bucket.is_dir() and bucket.stat().st_mode & needed != needed
    # A link that leads nowhere is left as it is, and is a missing bucket.
    with suppress(OSError):
        if not is_denied and (bucket.is_dir() or not bucket.is_symlink()):
            (bucket / prefix).mkdir(parents=True, exist_ok=True)
    return {
        "key": key,
        "secret": "denied" if is_denied else secret,
        "bucket": str(bucket),
        "folder": str(bucket / prefix),
    }


def main(home: Path, s3: socket.socket, keys: socket.socket) -> None:
    buckets, key, secret = folder_of(home), secrets.token_hex(10), secrets.token_hex(20)
    server, running = None, ExitStack()

    def keep_serving() -> subprocess.Popen[str]:
        if server and server.poll() is None:
            return server
        buckets.mkdir(mode=0o700, exist_ok=True)
        command = ("sh", "-c", _SERVE, str(installed_rclone(home)), str(buckets))
        # In the environment, since everyone can read a process's arguments.
        environment = {"PATH": os.environ["PATH"], "HOME": str(home), "RCLONE_AUTH_KEY": f'"{key},{secret}"'}
        return running.enter_context(child(*command, stdin=s3, env=environment))

    while True:
        if not select.select([keys], [], [], 1)[0]:
            server = server and keep_serving()
            continue
        connection = keys.accept()[0]
        connection.settimeout(10)
        with suppress(OSError), connection, connection.makefile("rb") as requests:
            try:
                request, server = json.loads(requests.readline(10000)), keep_serving()
                reply = answer(request, buckets, key, secret)
                # The server sees a new bucket only once its list of them has expired.
                time.sleep(min(max(0, buckets.stat().st_mtime + 1.1 - time.time()), 1.1))
            except (OSError, ValueError, LookupError, TypeError) as error:
                reply = {"error": f"The sandbox could not serve the bucket: {error}"}
            connection.sendall(json.dumps(reply).encode() + b"\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *(socket.socket(fileno=int(number)) for number in sys.argv[2:]))
