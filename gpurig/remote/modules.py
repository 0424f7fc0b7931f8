"""Carries a built kernel module between a machine and this user's cache: python -m gpurig.remote.modules send|fetch

Standard input is the result of the step before; see bootstrap/lib/kept-module.sh. A machine without a copy builds
the module, so no failure here fails an update.
"""

import hashlib
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from gpurig.base import paths
from gpurig.base.problems import Refused
from gpurig.remote.command import ACCESS_VARIABLE
from gpurig.remote.ssh import Access, Connection, last_error_line

ON_MACHINE = "/var/cache/gpurig/modules"
# On a slower link, the build is quicker.
SECONDS = 120
MOST_COPIES = 8
_MOST_BYTES = 500_000_000
_KEY = "[0-9a-f]{64}"
_COPY = re.compile(rf"({_KEY})\.({_KEY})\.tar\.zst")


def cache() -> Path:
    return paths.home() / "modules"


def send(connection: Connection, needs: str, has: str) -> str:
    """Gives the machine the module with this key, unless it has the same copy."""
    for copy in _copies(needs) if re.fullmatch(_KEY, needs) else ():
        if not _is_whole(copy, copy.name):
            copy.unlink(missing_ok=True)
            continue
        copy.touch()
        if copy.name == has:
            return "the machine has the module"
        script = f"mkdir -p {ON_MACHINE} && cd {ON_MACHINE} && cat >part && mv part {copy.name}"
        done = connection.run(f"sudo -n sh -c '{script}'", copy.read_bytes(), SECONDS)
        return f"could not send the module: {last_error_line(done)}" if done.returncode else "sent the kept module"
    return "no module is kept for this kernel and driver"


def fetch(connection: Connection, built: str) -> str:
    """Keeps the copy that the machine has made, in place of any other with its key."""
    if not (parts := _COPY.fullmatch(built)):
        return "the machine built no module to keep"
    cache().mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.NamedTemporaryFile(dir=cache(), prefix="part.") as part:
        with connection.stream(f"sudo -n timeout {SECONDS} head -c {_MOST_BYTES} {ON_MACHINE}/{built}", b"") as running:
            shutil.copyfileobj(running.stdout, part)
        part.flush()
        if not _is_whole(Path(part.name), built):
            return "the module did not arrive whole, so it is not kept"
        for copy in _copies(parts[1]):
            copy.unlink(missing_ok=True)
        os.link(part.name, cache() / built)
    # What a killed run left goes with the oldest copies.
    for old in sorted(cache().iterdir(), key=lambda file: -file.stat().st_mtime)[MOST_COPIES:]:
        old.unlink(missing_ok=True)
    return f"kept the module in {cache()}"


def _copies(key: str) -> list[Path]:
    return [file for file in cache().glob(f"{key}.*") if _COPY.fullmatch(file.name)]


def _is_whole(file: Path, name: str) -> bool:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest() == name.split(".")[1]


def main(direction: str) -> str:
    result = json.load(sys.stdin)
    connection = Connection(Access.read(json.loads(os.environ.pop(ACCESS_VARIABLE))))
    try:
        if direction == "send":
            return send(connection, result.get("needs", ""), result.get("has", ""))
        return fetch(connection, result.get("built", ""))
    except (OSError, Refused) as error:
        return f"could not {direction} the module: {error}"


if __name__ == "__main__":
    print(main(sys.argv[1]))
