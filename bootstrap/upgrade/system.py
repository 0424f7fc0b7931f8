"""Running programs and the steps' shell functions, and writing files that outlast a power cut.

This folder runs on the system's Python, which on Ubuntu 22.04 is 3.10.
"""

import os
import subprocess
import sys
from pathlib import Path

STATE = Path(os.environ.get("STATE", "/var/lib/gpurig"))
WORK = Path(os.environ.get("WORK", "."))
LOG = WORK.parent / "log"
_LIBRARY = 'for name in common apt kernel driver-sources fabric; do source "lib/$name.sh"; done; "$@"'


class Failure(Exception):
    """Its text is a cause for the user, without a full stop."""


def say(line: str) -> None:
    print(line, flush=True)
    with (WORK / "progress").open("a") as progress:
        print(line, file=progress)


def run(*command: str | Path, cause: str = "", cwd: Path | None = None) -> None:
    """Its output goes to the log."""
    if status := subprocess.run(command, cwd=cwd, check=False).returncode:
        raise Failure(cause or f"{' '.join(map(str, command[:3]))} ended with status {status}")


def output(*command: str | Path, cause: str = "") -> str:
    """Without a `cause`, a failure is no error."""
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, errors="replace", check=False)
    if done.returncode and cause:
        sys.stderr.write(done.stdout)
        raise Failure(cause)
    return done.stdout.strip()


def succeeds(*command: str | Path) -> bool:
    return subprocess.run(command, check=False).returncode == 0


def library(*call: str | Path) -> tuple[str | Path, ...]:
    """The command that calls a function of lib/."""
    return ("bash", "-c", _LIBRARY, "library", *call)


def text_of(path: Path) -> str:
    return path.read_text(errors="replace") if path.exists() else ""


def replace_file(path: Path, content: str | bytes) -> None:
    """At any moment the file is whole, old or new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(".gpurig-draft")
    with draft.open("wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


def flush_disks() -> None:
    run("sync", "--file-system", "/boot", "/etc", "/usr", "/var/lib", STATE)


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def in_container() -> bool:
    return succeeds(*library("in_container"))


def runs_kernel(kernel: str) -> bool:
    """A container runs its host's, whatever it has installed."""
    return os.uname().release == kernel or in_container()
