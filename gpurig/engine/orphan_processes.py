"""Ends what a killed run left running: an engine that holds the lock, or plugins that wait for a dead engine."""

import hashlib
import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

# Every process of a run inherits this variable. It names the deployment and the gpurig process that started the run.
RUN_VARIABLE = "GPURIG_RUN"
_ENGINE = re.compile(r"pulumi(\.exe)?")
_HELPER = re.compile(r"pulumi-(language|resource)-.*|gpurig\.remote\.command")
# These processes may be creating a guest, and end by themselves.
_BUILDER = re.compile(r"gpurig\.(sandbox\.stack|rehearsal\.plugins)")
_TIMEOUT_SECONDS = 300


def mark_of(*deployment: object) -> str:
    digest = hashlib.sha256(repr(deployment).encode()).hexdigest()[:16]
    return f"{digest} {os.getpid()}"


def is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def end_orphans(mark: str) -> None:
    """Ends this deployment's processes that a dead gpurig, or this gpurig, started. Call it between operations."""
    left = _left_over(mark)
    # The engine is killed first, or it would take its plugins' deaths for failures of what they were creating.
    for program in (_ENGINE, _HELPER):
        _wait(_killed([process for process in left if _runs(process, program)]))
        # A killed process may have started another meanwhile.
        left = left and _left_over(mark)
    _wait(left)


def _runs(process: psutil.Process, *programs: re.Pattern[str]) -> bool:
    with suppress(psutil.Error):
        names = [Path(word).name for word in process.cmdline()[:4]]
        return any(program.fullmatch(name) for program in programs for name in names)
    return False


def _left_over(mark: str) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        if _runs(process, _ENGINE, _HELPER, _BUILDER):
            with suppress(psutil.Error):
                theirs = process.environ().get(RUN_VARIABLE, "")
                deployment, _, owner = theirs.partition(" ")
                if theirs == mark or (deployment == mark.split()[0] and not is_alive(int(owner))):
                    found.append(process)
    return found


def _killed(processes: list[psutil.Process]) -> list[psutil.Process]:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    return processes


def _wait(processes: Iterable[psutil.Process]) -> None:
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    for process in processes:
        while is_alive(process.pid) and time.monotonic() < deadline:
            time.sleep(0.05)
