"""The client for a machine's services, whose tool is bootstrap/services."""

import base64
import json
import shlex
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from gpurig.machine.jobs import RETRY_SECONDS, folder_of
from gpurig.plan import PREFIXES, SERVICE_SCRIPT
from gpurig.remote.ssh import FATAL_SSH_ERRORS, Connection
from gpurig.state import State

_MARK = b"gpurig-says: "
_BOOT_SECONDS = 240


@dataclass(frozen=True)
class ServiceState:
    name: str
    port: int
    # starting, healthy, unhealthy, restarting, failed, stopped, waiting (for the user's source), or untried (it has
    # failed in a rehearsal, which has no GPU).
    state: str
    detail: str
    # The paths in the project that it needs and the machine lacks.
    lacks: list[str] = field(default_factory=list)


def ports_of(state: State) -> dict[str, int]:
    """Returns the port of each deployed service, by name. A cluster's run on its head."""
    steps = (job["parameters"] for job in state.jobs.values() if job.get("script") == SERVICE_SCRIPT)
    return dict(sorted((step["SERVICE"], int(step["PORT"])) for step in steps))


def list_services(state: State) -> list[ServiceState]:
    """Returns each service's state. Like every function below, it may raise ConnectionError."""
    return [ServiceState(**reply["service"]) for reply in _request(state, "state", *ports_of(state))]


def list_after_boot(state: State) -> list[ServiceState]:
    """Returns each service's state, once a machine that may have just started lets ssh in."""
    deadline = time.monotonic() + _BOOT_SECONDS
    while True:
        try:
            return list_services(state)
        except ConnectionError as error:
            if time.monotonic() > deadline or any(text in str(error) for text in FATAL_SSH_ERRORS):
                raise
        time.sleep(RETRY_SECONDS)


def start_services(state: State, project: str, say: Callable[[str], None]) -> Iterator[tuple[ServiceState, list[str]]]:
    """Starts those that do not run. Yields each once it is healthy, or has failed and then with its last lines."""
    for reply in _request(state, "start", *ports_of(state), project=project):
        if "say" in reply:
            say(reply["say"])
        else:
            yield ServiceState(**reply["service"]), reply["lines"]


def read_log(state: State, name: str, follows: bool, tail: int | None) -> Iterator[bytes]:
    for reply in _request(state, "log", name, follows=follows, tail=tail):
        yield base64.b64decode(reply["data"])


def _request(state: State, action: str, *names: str, **arguments: Any) -> Iterator[dict[str, Any]]:
    if names and state.access:
        command = shlex.join([f"{folder_of(state) or PREFIXES}/services/control", action, *names])
        yield from Connection(state.access).call_json(command, json.dumps(arguments).encode(), _MARK)
