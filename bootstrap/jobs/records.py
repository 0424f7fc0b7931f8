# ruff: noqa: UP006, UP035
"""A job's folder. This package runs on a host's own Python, so it keeps to the standard library of 3.6.

job.json     what was asked for; never changed
status.json  how far it got
log          standard output and error, as they came
switches     the places in the log at which the stream changes; it starts with standard output
lock         held by the supervisor
cancel       there once the job is to end
variables    its variables and secrets, for as long as it may yet be started
hold         there, and fresh, while a client fetches its results
"""

import contextlib
import fcntl
import json
import os
import struct
import time
from pathlib import Path
from typing import Any, Dict, List

FORMAT = 1
SWITCH = struct.Struct("<Q")
# The status is rewritten in place, which works on a full disk and makes no file in a folder that is being deleted.
STATUS_BYTES = 512
STARTING_SECONDS = 60
_SHOWN = ("name", "command", "workdir", "environment", "container", "restart", "manager", "started")


class Refusal(Exception):
    """Its arguments are the option, what is wrong, and the remedy."""


def raw(text: str) -> bytes:
    """Whatever the locale, and also for an argument that was not UTF-8."""
    return text.encode("utf-8", "surrogateescape")


def text_of(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def unpack_switches(data: bytes) -> List[int]:
    return [place for (place,) in SWITCH.iter_unpack(data[: len(data) - len(data) % SWITCH.size])]


def remove_file(path: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        path.unlink()


def is_locked(path: Path, asking: int = fcntl.LOCK_SH) -> bool:
    with contextlib.suppress(FileNotFoundError, PermissionError), path.open() as lock:
        try:
            fcntl.flock(lock, asking | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


class Job:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.id = int(folder.name)
        self.log = folder / "log"
        self.record: Dict[str, Any] = json.loads((folder / "job.json").read_text())
        if self.record["format"] != FORMAT:
            raise Refusal("JOB", f"Job {self.id} was started by a newer gpurig.", "Update gpurig.")

    def status(self) -> Dict[str, Any]:
        try:
            return dict(json.loads((self.folder / "status.json").read_text()))
        except ValueError:
            return {"state": "running"}

    def note(self, **changes: Any) -> None:
        status = {**self.status(), **changes}
        with (self.folder / "status.json").open("r+") as file:
            file.write(json.dumps(status).ljust(STATUS_BYTES))
            file.flush()
            os.fsync(file.fileno())

    def forget_variables(self) -> None:
        remove_file(self.folder / "variables")

    def summary(self) -> Dict[str, Any]:
        # The status is read on both sides of the lock, since the supervisor may come or go meanwhile.
        before, is_supervised, status = self.status(), is_locked(self.folder / "lock"), self.status()
        state = status["state"]
        is_starting = state == "starting" and time.time() - self.record["started"] < STARTING_SECONDS
        if is_supervised or is_starting or before != status:
            state = "running"
        elif state in ("starting", "running"):
            state = "waiting" if self.record["restart"] else "interrupted"
        is_over, place = state not in ("running", "waiting"), self.record.get("cluster")
        return {
            **{key: self.record[key] for key in _SHOWN},
            **{key: status.get(key) if is_over else None for key in ("exit_status", "ended", "ended_by")},
            "id": self.id,
            "state": state,
            "restarts": max(0, status.get("starts", 1) - 1),
            "then_stop": self.record.get("then_stop", False),
            "log": str(self.log),
            "node_count": len(place["addresses"]) if place else 1,
        }


def all_jobs(root: Path) -> List[Job]:
    jobs = []
    for record in root.glob("[0-9]*/job.json"):
        # A power cut can leave one empty.
        with contextlib.suppress(FileNotFoundError, ValueError):
            jobs.append(Job(record.parent))
    return sorted(jobs, key=lambda job: job.id)
