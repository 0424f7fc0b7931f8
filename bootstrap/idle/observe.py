"""Looks at the machine, as root."""

from __future__ import annotations

import contextlib
import fcntl
import os
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from . import services
from .decide import GPUS, Look

BUSY_GPU_PERCENT = 5
NVIDIA_SECONDS = 20
SNOOZE = "var/lib/gpurig/idle/snoozed-until"


def look(root: Path) -> Look:
    busy: list[str] = []
    events: dict[str, float] = {}
    counters: dict[str, float] = {}
    failed: dict[str, str] = {}
    state, snoozed = root / "var/lib/gpurig", 0.0

    @contextlib.contextmanager
    def probing(what: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, LookupError, subprocess.SubprocessError) as error:
            failed[what] = str(error)

    running: dict[str, str] = {}
    with probing("the services"):
        noted = services.noted_states(root).items()
        running = {folder.name: noted_state for folder, noted_state in noted if _is_held(folder / "lock")}
        # Only a first start, which the service's own time limit ends.
        busy += [f"the start of the service {name}" for name in running if running[name] == "starting"]
        for name in running:
            if (age := services.seconds_since_request(name)) is not None:
                events[f"a request to the service {name}"] = time.time() - age
    with probing(GPUS):
        # A model that is loaded again after a crash is not work.
        if _gpu_works(root) and "restarting" not in running.values():
            busy.append("GPU work")
    with probing("the processes"):
        cpu, disk = used_by_processes(root, _may_be_work)
        if not cpu:
            raise ValueError("none could be read")
        counters["busy CPU"], counters["disk traffic"] = cpu, disk
    with probing("the network"):
        rows = [line.partition(":") for line in (root / "proc/net/dev").read_text().splitlines()[2:]]
        columns = [numbers.split() for name, _, numbers in rows if name.strip() != "lo"]
        counters["network traffic"] = sum(int(numbers[0]) + int(numbers[8]) for numbers in columns)
    with probing("the terminals"):
        # Reading input sets a terminal's access time; output sets only its modification time.
        events["typing"] = max((found.st_atime for found in _stats(terminals(root))), default=0)
    with probing("the snooze"):
        snoozed = snoozed_until(root)
    # Last, so that little time passes between this and a stop.
    with probing("the steps and jobs"):
        for kind, record in (("step", "record.json"), ("job", "status.json")):
            busy += [f"{kind} {lock.parent.name}" for lock in state.glob(f"{kind}s/*/lock") if _is_held(lock)]
            records = _stats(state.glob(f"{kind}s/*/{record}"))
            events[f"a {kind}"] = max((found.st_mtime for found in records), default=0)
        events["a job's output"] = max((found.st_mtime for found in _stats(state.glob("jobs/*/log"))), default=0)
        # Those who keep the machine busy may share this lock.
        if _is_held(state / "busy", fcntl.LOCK_EX):
            busy.append("maintenance")
    return Look(time.time(), busy, events, counters, snoozed, failed)


def _may_be_work(process: Path) -> bool:
    """A bucket's mount reads a whole file again for each try of an upload that keeps failing."""
    return not (services.is_service(process) or services.is_in_unit(process, b"gpurig-bucket-"))


def terminals(root: Path) -> list[Path]:
    return [*root.glob("dev/pts/[0-9]*"), *root.glob("dev/tty[0-9S]*")]


def snoozed_until(root: Path) -> float:
    try:
        return float((root / SNOOZE).read_text())
    except FileNotFoundError:
        return 0


def _stats(paths: Iterable[Path]) -> Iterator[os.stat_result]:
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            yield path.stat()


def _is_held(lock: Path, asking: int = fcntl.LOCK_SH) -> bool:
    try:
        with lock.open() as file:
            fcntl.flock(file, asking | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


def _gpu_works(root: Path) -> bool:
    """Holding memory is not work: a forgotten notebook does that."""
    try:
        loads = _ask_nvidia("--query-gpu=utilization.gpu")
    except (FileNotFoundError, subprocess.CalledProcessError):
        # Without the driver's device, nothing can be using a GPU.
        if (root / "dev/nvidiactl").exists():
            raise
        return False
    if any(load.isdigit() and int(load) >= BUSY_GPU_PERCENT for load in loads):
        return True
    if loads and all(load.isdigit() for load in loads):
        return False
    if not all(load.isdigit() or load.strip("[]") in ("N/A", "Not", "Supported") for load in loads):
        raise ValueError(f"nvidia-smi gives the loads {' '.join(loads)}")
    # A GPU that is split by MIG reports no load.
    return not all(services.is_service(root / "proc" / pid) for pid in _ask_nvidia("--query-compute-apps=pid"))


def _ask_nvidia(query: str) -> list[str]:
    command = ["nvidia-smi", query, "--format=csv,noheader,nounits"]
    # Not subprocess.run, which waits for what it has killed: a process that hangs in the driver never ends.
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    try:
        answer = process.communicate(timeout=NVIDIA_SECONDS)[0]
    except subprocess.TimeoutExpired:
        process.kill()
        raise
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command[0])
    return answer.split()


def used_by_processes(root: Path, counts: Callable[[Path], bool] = lambda process: True) -> tuple[float, float]:
    """CPU seconds and disk bytes, with those of ended children. In a container, /proc/stat would be the host's."""
    ticks = moved = 0
    for process in root.glob("proc/[0-9]*"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if not counts(process):
                continue
            ticks += sum(map(int, (process / "stat").read_bytes().rpartition(b")")[2].split()[11:15]))
            with contextlib.suppress(PermissionError):
                fields = dict(line.split(": ") for line in (process / "io").read_text().splitlines())
                moved += int(fields["read_bytes"]) + int(fields["write_bytes"])
    return ticks / os.sysconf("SC_CLK_TCK"), moved
