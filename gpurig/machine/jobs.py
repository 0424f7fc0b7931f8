"""The client for a machine's jobs and idle stop. The tool in bootstrap/jobs is sent along with each request."""

import base64
import json
import shlex
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from gpurig.base import paths
from gpurig.base.problems import refuse
from gpurig.remote.ssh import FATAL_SSH_ERRORS, Access, Connection
from gpurig.state import State

# Long enough for a reboot.
TIMEOUT_SECONDS = 600
RETRY_SECONDS = 2
_MODULES = ("records", "variables", "units", "peers", "cluster", "ending", "supervise", "start", "serve")
_COMMAND = shlex.join(
    ["python3", "-I", "-c", 'import json, sys; request = json.load(sys.stdin); exec(request["loader"])']
)
# Marks a reply, because a shell start-up file may print anything first.
_MARK = b"gpurig-says: "


@dataclass(frozen=True)
class Job:
    id: int
    name: str
    # running, waiting (for the next boot), succeeded, failed, cancelled or interrupted; unknown if the
    # machine has stopped without telling.
    state: str
    exit_status: int | None
    # Seconds since the epoch.
    started: float
    command: list[str]
    ended: float | None = None
    workdir: str = ""
    environment: str | None = None
    container: str | None = None
    restart: bool = False
    restarts: int = 0
    # What supervises the job: systemd's "system" or "user" manager, or nothing if it is "detached".
    manager: str = "system"
    log: str = ""
    # How many nodes the job was started on.
    node_count: int = 1
    # The other node whose failure or loss ended the job on this node.
    ended_by: int | None = None
    then_stop: bool = False

    @property
    def is_over(self) -> bool:
        return self.state not in ("running", "waiting")


@dataclass(frozen=True)
class IdleState:
    limit_minutes: int
    idle_seconds: int
    last_activity: str
    # Assuming no further activity.
    stops_in_seconds: int
    snoozed_seconds: int
    warned: bool
    # Messages for the user. The idle watcher of an earlier release sends none.
    notes: list[str] = field(default_factory=list)


class Output(NamedTuple):
    is_stderr: bool
    data: bytes


class ConnectionLost(NamedTuple):
    """The connection dropped, and is being retried. It is yielded again after each failed try."""

    reason: str
    is_first: bool = True


def folder_of(state: State) -> str | None:
    """Returns the stack's folder on an existing host, which the functions below need to find its jobs."""
    return next((step["folder"] for step in state.jobs.values() if "folder" in step), None)


def list_jobs(access: Access, folder: str | None = None) -> list[Job]:
    """Returns the jobs, oldest first. Like every function below, it may raise ConnectionError."""
    return [Job(**reply["job"]) for reply in _request(access, folder, "list")]


def start_job(access: Access, folder: str | None, wanted: Mapping[str, Any]) -> Job:
    return start_part(access, folder, wanted)[0]


def start_part(access: Access, folder: str | None, wanted: Mapping[str, Any]) -> tuple[Job, int | None]:
    """Starts a job. Returns it and the head's port, to which the other parts of a cluster's job connect."""
    [reply] = _request(access, folder, "start", wanted=wanted)
    return Job(**reply["job"]), reply["port"]


def last_number(access: Access, folder: str | None) -> int:
    [reply] = _request(access, folder, "count")
    return int(reply["number"])


def cancel_jobs(access: Access, folder: str | None, which: str | None, everything: bool = False) -> list[Job]:
    """Cancels the jobs, and returns them once they have ended."""
    return [Job(**reply["job"]) for reply in _request(access, folder, "cancel", which=which, everything=everything)]


def hold(access: Access, folder: str | None, which: str, is_needed: bool) -> list[str]:
    """Keeps `--then stop` waiting for a little longer, or lets it go on. Returns what else it would wait for."""
    [reply] = _request(access, folder, "hold", which=which, is_needed=is_needed)
    return list(reply["work"])


def read_job(
    access: Access, folder: str | None, which: str | None, follow: bool = True, tail: int | None = None
) -> Iterator[Job | Output | ConnectionLost]:
    """Yields the job at each change of state, and each byte of its output once, even across dropped connections."""
    offset, lost_at = None, None
    while True:
        try:
            for reply in _request(access, folder, "read", which=which, follow=follow, tail=tail, offset=offset):
                offset, lost_at = reply["offset"], None
                if "job" in reply:
                    which = str(reply["job"]["id"])
                    yield Job(**reply["job"])
                elif "data" in reply:
                    yield Output(reply["is_stderr"], base64.b64decode(reply["data"]))
            return
        except ConnectionError as error:
            if offset is None or any(text in str(error) for text in FATAL_SSH_ERRORS):
                raise
            now = time.monotonic()
            if lost_at is not None and now - lost_at > TIMEOUT_SECONDS:
                raise
            yield ConnectionLost(str(error), is_first=lost_at is None)
            # The time in which the caller brought the machine back does not count.
            lost_at = (lost_at or now) + time.monotonic() - now
        time.sleep(RETRY_SECONDS)


def idle_state(access: Access, snooze_minutes: int | None = None) -> IdleState | None:
    """Returns the idle state, or None if idle stop is off. `snooze_minutes` first sets the snooze; 0 ends it."""
    action = "status" if snooze_minutes is None else f"snooze {snooze_minutes:d}m"
    tool = "/usr/local/bin/gpurig-idle"
    script = f'[ -x {tool} ] || exit 0; reply=$({tool} {action} --json) && echo "{_MARK.decode()}$reply"'
    for reply in list(Connection(access).call_json(shlex.join(["sh", "-c", script]), b"", _MARK)):
        if reply:
            return IdleState(**{one.name: reply[one.name] for one in fields(IdleState) if one.name in reply})
    return None


def _request(access: Access, folder: str | None, action: str, **arguments: Any) -> Iterator[dict[str, Any]]:
    def source(name: str) -> str:
        return (paths.BOOTSTRAP / "jobs" / f"{name}.py").read_text(encoding="utf-8")

    request = {"action": action, "folder": folder, "loader": source("load"), **arguments}
    request["modules"] = [(name, source(name)) for name in _MODULES]
    for reply in Connection(access).call_json(_COMMAND, json.dumps(request).encode(), _MARK):
        if "refused" in reply:
            # The machine sends a path, a message and a fix, but no code.
            is_missing = action == "read" or reply["refused"][0] in ("--workdir", "--env")
            is_leak = reply["refused"][0] == "COMMAND"
            raise refuse("not-found" if is_missing else "insecure" if is_leak else "machine-error", *reply["refused"])
        yield reply
