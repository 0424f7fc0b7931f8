"""What this computer last knew of a machine, for when the machine cannot be asked."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gpurig.base import paths
from gpurig.base.files import replace_file
from gpurig.machine.jobs import Job
from gpurig.plan.lock import software_request
from gpurig.plan.payload import digest
from gpurig.state import State
from gpurig.state.target import Target

FORMAT = 1
_MOST_JOBS = 200
# See bootstrap/jobs/ending.py.
_END_MARK = "gpurig-job-ended: "


class LastKnown:
    """It only adds to what commands can say, so a damaged or unwritable record counts as an empty one."""

    def __init__(self, state: State) -> None:
        identity = str((state.machine or {}).get("identity"))
        self._file = paths.home() / "last-known" / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.json"

    def get(self, key: str) -> Any:
        return self._read().get(key)

    def note(self, **facts: Any) -> None:
        with suppress(OSError):
            self._file.parent.mkdir(parents=True, exist_ok=True)
            replace_file(self._file, json.dumps(self._read() | facts | {"format": FORMAT}).encode())

    def jobs(self) -> list[Job]:
        with suppress(TypeError):
            return [Job(**one) for one in self.get("jobs") or ()]
        return []

    def note_jobs(self, seen: Iterable[Job]) -> None:
        merged = {job.id: job for job in (*self.jobs(), *seen)}
        self.note(jobs=[vars(merged[number]) for number in sorted(merged)[-_MOST_JOBS:]])

    def _read(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, LookupError, TypeError):
            if (stored := json.loads(self._file.read_bytes()))["format"] == FORMAT:
                return dict(stored)
        return {}


def fingerprint(target: Target) -> str | None:
    """Returns a hash of the files that `up` applies, or None if --set departs from them. Raises Refused."""
    spec, lock = target.file.spec, target.lock_file
    scripts = {name: step.text for name, step in spec.steps.items()}
    locked = lock.read_bytes().hex() if lock.exists() else None
    applied = [repr(target.file.config), software_request(spec), scripts, locked]
    return None if target.file.overridden else digest(applied)


def after_stop(seen: Iterable[Job], told: str) -> list[Job]:
    """Returns a stopped machine's jobs: those seen from here, with the ends that the machine `told` its cloud."""
    jobs = {job.id: job for job in seen}
    for line in told.splitlines():
        # Other output may have cut into a console's line.
        with suppress(ValueError, LookupError, TypeError):
            end = json.loads(line.split(_END_MARK)[1])
            # An end that was seen from here covers all nodes, and the told one only the head.
            if not ((job := jobs.get(end["id"])) and job.ended):
                jobs[end["id"]] = replace(job or Job(command=[], **end), **end)
    return [
        job if job.is_over else replace(job, state="waiting" if job.restart else "unknown")
        for _, job in sorted(jobs.items())
    ]
