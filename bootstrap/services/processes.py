"""The processes that a supervisor has started, wherever they have gone since."""

import contextlib
import ctypes
import os
import signal
import time
from pathlib import Path
from typing import Dict, List

_PR_SET_CHILD_SUBREAPER = 36
_LISTEN = "0A"


def adopt_orphans() -> None:
    """Makes this process the parent of orphans, so that they are found and their CPU time stays the service's."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants() -> List[int]:
    children: Dict[int, List[int]] = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            parent = int((process / "stat").read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(process.name))
    found = [os.getpid()]
    for pid in found:
        found += children.pop(pid, [])
    return found[1:]


def reap() -> Dict[int, int]:
    """Returns the wait status of each child that has ended."""
    ended = {}
    with contextlib.suppress(ChildProcessError):
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                break
            ended[pid] = status
    return ended


def end_all(grace: float) -> None:
    """Ends them all, since a worker that is left over would keep the GPU's memory from the next start."""
    for ask, seconds in ((signal.SIGTERM, grace), (signal.SIGKILL, 5)):
        for pid in descendants():
            with contextlib.suppress(OSError):
                os.kill(pid, ask)
        deadline = time.monotonic() + seconds
        while descendants() and time.monotonic() < deadline:
            time.sleep(0.05)
            reap()


def listening_ports() -> List[int]:
    held = set()
    for pid in descendants():
        with contextlib.suppress(OSError):
            held |= {os.readlink(link) for link in Path(f"/proc/{pid}/fd").iterdir()}  # noqa: PTH115
    rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()[1:]]
    return sorted({int(row[1][-4:], 16) for row in rows if row[3] == _LISTEN and f"socket:[{row[9]}]" in held})
