# ruff: noqa: UP006, UP035, UP045
"""Answers one request, with a line of JSON for each thing that it has to say.

The other modules are imported where they are needed, since each is compiled anew for every request.
"""

import base64
import bisect
import contextlib
import json
import os
import sys
import time
from pathlib import Path
from typing import IO, Any, Dict, List, Optional

from .records import SWITCH, Job, Refusal, all_jobs, remove_file, unpack_switches

JOBS = Path("/var/lib/gpurig/jobs")
CHUNK_BYTES = 1 << 16
# Only a write shows that the reader has gone.
HEARTBEAT_SECONDS = 10
_NOT_OVER = ("running", "waiting")


def say(**reply: Any) -> None:
    print("gpurig-says:", json.dumps(reply), flush=True)


def _choices(jobs: List[Job]) -> str:
    return ", ".join(f"{job.id} ({job.record['name']})" for job in jobs[-10:])


def named(jobs: List[Job], which: Optional[str]) -> List[Job]:
    if not jobs:
        raise Refusal("JOB", "The machine has no jobs.", "Start one with `gpurig run`.")
    found = [job for job in jobs if which in (None, str(job.id), job.record["name"])]
    if not found:
        raise Refusal("JOB", f"There is no job {which!r}.", f"The latest are: {_choices(jobs)}.")
    return found


def start_of_last_lines(log: IO[bytes], lines: int) -> int:
    size = log.seek(0, os.SEEK_END)
    # The last byte belongs to the last line, whether or not it ends that line.
    end = size - 1
    while lines and end > 0:
        begin = log.seek(max(0, end - CHUNK_BYTES))
        chunk = log.read(end - begin)
        if chunk.count(b"\n") >= lines:
            return begin + len(chunk.rsplit(b"\n", lines)[0]) + 1
        lines, end = lines - chunk.count(b"\n"), begin
    return 0 if lines else size


def send_output(job: Job, log: IO[bytes], switches: List[int], offset: int, size: int) -> int:
    offset = log.seek(min(offset, size))
    while offset < size:
        passed = bisect.bisect_right(switches, offset)
        data = log.read(min(size, offset + CHUNK_BYTES, *switches[passed : passed + 1]) - offset)
        if not data:
            break
        offset += len(data)
        say(offset=offset, is_stderr=passed % 2 == 1, data=base64.b64encode(data).decode())
        # A client that is still reading has yet to pull.
        with contextlib.suppress(FileNotFoundError):
            os.utime(job.folder / "hold")
    return offset


def read(job: Job, offset: Optional[int], tail: Optional[int], follow: bool) -> None:
    with job.log.open("rb", buffering=0) as log, (job.folder / "switches").open("rb", buffering=0) as index:
        if offset is None:
            offset = 0 if tail is None else start_of_last_lines(log, tail)
        told, told_at = job.summary(), time.monotonic()
        say(offset=offset, job=told)
        switches: List[int] = []
        pause = 0.005
        while True:
            # In this order: a job that is over has written all, and a switch is written before what follows it.
            summary, size = job.summary(), os.fstat(log.fileno()).st_size
            index.seek(len(switches) * SWITCH.size)
            switches += unpack_switches(index.read())
            offset = send_output(job, log, switches, offset, size)
            if summary != told:
                told = summary
                say(offset=offset, job=told)
            if not follow or summary["state"] not in _NOT_OVER:
                return
            if time.monotonic() - told_at > HEARTBEAT_SECONDS:
                told_at = time.monotonic()
                say(offset=offset)
            # Short at first, so that a short job does not seem longer.
            time.sleep(pause)
            pause = min(0.1, pause * 1.5)


def cancel(jobs: List[Job], which: Optional[str], everything: bool) -> None:
    from .ending import tell_of_end
    from .units import GRACE_SECONDS, Unit

    found = jobs if which is None else named(jobs, which)
    going = [job for job in found if job.summary()["state"] in _NOT_OVER]
    if len(going) > 1 and not everything:
        raise Refusal("JOB", f"Several have not ended: {_choices(going)}.", "Give one's number, or pass --all.")
    # For a job that has ended, this calls off `--then stop`.
    for job in going or (found[-1:] if which else []):
        (job.folder / "cancel").touch()
    deadline = time.monotonic() + GRACE_SECONDS + 40
    for job in going:
        while job.summary()["state"] == "running":
            if time.monotonic() > deadline:
                raise Refusal("JOB", f"Job {job.id} was killed, but has not ended.", "Run `gpurig doctor`.")
            time.sleep(0.05)
        if job.summary()["state"] == "waiting":
            job.note(state="cancelled", ended=time.time())
            job.forget_variables()
            Unit(job).remove()
            tell_of_end(job)
    for job in going or (found[-1:] if which else []):
        say(job=job.summary())


def hold(job: Job, is_needed: bool) -> None:
    from .ending import work_besides

    if is_needed:
        (job.folder / "hold").touch()
    else:
        remove_file(job.folder / "hold")
    say(work=work_besides(job))


def main(request: Dict[str, Any]) -> None:
    action, folder = request["action"], request["folder"]
    root = Path(folder, "jobs") if folder else JOBS
    try:
        if action == "start":
            from .start import start

            job = start(root, folder, request["wanted"], dict(request["modules"]))
            say(job=job.summary(), port=job.record.get("cluster", {}).get("port"))
        elif action == "count":
            from .start import last_number

            say(number=last_number(root))
        elif action == "read":
            read(named(all_jobs(root), request["which"])[-1], request["offset"], request["tail"], request["follow"])
        elif action == "hold":
            hold(named(all_jobs(root), request["which"])[-1], request["is_needed"])
        elif action == "cancel":
            cancel(all_jobs(root), request["which"], request["everything"])
        else:
            for job in all_jobs(root):
                say(job=job.summary())
    except Refusal as refusal:
        say(refused=refusal.args)
    except OSError as error:
        sys.exit(str(error))
