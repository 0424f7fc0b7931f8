# ruff: noqa: UP006, UP035, UP045
"""What follows a job's end: the news for a reader of the stopped machine, and the power-off of `--then stop`."""

import contextlib
import fcntl
import json
import os
import time
from pathlib import Path
from typing import Callable, List, Optional

from .records import Job, all_jobs, is_locked
from .units import as_root, run

END_MARK = "gpurig-job-ended: "
_GUEST_ATTRIBUTE = "http://metadata.google.internal/computeMetadata/v1/instance/guest-attributes/gpurig/jobs"
# The command is left out, since more people can read a console than can log in.
_TOLD = ("id", "name", "state", "exit_status", "started", "ended", "ended_by", "node_count")
_MOST_TOLD = 20
# A client that fetches a job's results renews its hold. One that has gone away delays a stop by this long.
HOLD_SECONDS = 45
# For `gpurig logs` to read the last output.
_LEAST_SECONDS = 2
# After other work, since an update pauses between its steps.
QUIET_SECONDS = 45
SCRATCH = "/scratch"


def tell_of_end(job: Job) -> None:
    """Leaves the latest jobs' ends where the cloud keeps them while the machine is off. A failure loses only that."""
    channel = job.record.get("tells_through")
    ended = [one for one in (other.summary() for other in all_jobs(job.folder.parent)) if one["ended"]]
    latest = sorted(ended, key=lambda one: one["ended"])[-_MOST_TOLD:]
    lines = ["\n" + END_MARK + json.dumps({key: one[key] for key in _TOLD}) + "\n" for one in latest]
    if channel == "console":
        run(as_root("timeout", "10", "tee", "/dev/console"), "".join(lines[-1:]))
    elif channel == "guest-attributes":
        options = ["--silent", "--max-time", "10", "--noproxy", "*", "--header", "Metadata-Flavor: Google"]
        run(["curl", *options, "--request", "PUT", "--data-binary", "@-", _GUEST_ATTRIBUTE], "".join(lines))


def work_besides(job: Job) -> List[str]:
    """Returns what a power-off would cut short."""
    jobs, state = all_jobs(job.folder.parent), Path("/var/lib/gpurig")
    work = [f"job {one.id}" for one in jobs if one.id != job.id and one.summary()["state"] == "running"]
    work += [f"step {lock.parent.name}" for lock in state.glob("steps/*/lock") if is_locked(lock)]
    # A bake and an upgrade share this lock.
    return work + ["maintenance"] * is_locked(state / "busy", fcntl.LOCK_EX)


def _is_held(job: Job) -> bool:
    for hold in job.folder.parent.glob("*/hold"):
        with contextlib.suppress(FileNotFoundError):
            if abs(time.time() - hold.stat().st_mtime) < HOLD_SECONDS:
                return True
    return False


def _save_scratch(job: Job) -> Optional[str]:
    """Returns why /scratch, which a stop wipes, could not be saved."""
    saver = Path(job.record["env_file"]).with_name("save-scratch.py")
    if saver.exists():
        return run(as_root("python3", "-I", str(saver)))
    has_files = os.path.ismount(SCRATCH) and any(files for _, _, files in os.walk(SCRATCH))
    return "it can save /scratch only after a `gpurig up`" if has_files and job.record.get("saves_scratch") else None


def power_off(job: Job, is_called_off: Callable[[], bool]) -> Optional[str]:
    """Powers the machine off once nothing else runs there. Returns why it could not."""
    due = time.monotonic() + _LEAST_SECONDS

    def is_due() -> bool:
        nonlocal due
        if work_besides(job):
            due = time.monotonic() + QUIET_SECONDS
        return time.monotonic() >= due and not _is_held(job)

    while not is_called_off():
        if is_due():
            failure = _save_scratch(job)
            if failure or is_due():
                return failure or run(as_root("systemctl", "poweroff"))
        time.sleep(0.5)
    return None
