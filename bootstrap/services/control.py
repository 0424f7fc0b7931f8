"""What systemd, `verify` and gpurig's commands ask of the services. It runs as the login user."""

import base64
import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, Optional, Tuple

from . import health, supervise
from .records import PROJECT_NAME, Service, read

MARK = "gpurig-says: "
# For the doctor, which may find the cause far above the end of a traceback.
LAST_LINES = 200
_START_SECONDS, _NEWS_SECONDS = 30, 60
_WAITING = "it needs your source, which `gpurig up` copies to the machine before it starts the service"

Say = Callable[[str], None]


def show(line: str) -> None:
    sys.stdout.buffer.write(line.encode("utf-8", "replace") + b"\n")
    sys.stdout.flush()


def reply(**fields: Any) -> None:
    show(MARK + json.dumps(fields))


def state_of(service: Service) -> Dict[str, Any]:
    """Returns the supervisor's state, or unhealthy if it has stopped answering, or waiting if it lacks its source."""
    noted = service.noted()
    state, detail = noted["state"], noted["cause"]
    lacks = service.lacking_source() if state in ("stopped", "failed") else []
    if state == "healthy":
        is_healthy, detail = health.check(service.port, service.settings["health"])
        state = state if is_healthy else "unhealthy"
    elif state == "stopped" and lacks:
        state, detail = "waiting", _WAITING
    return {"name": service.name, "port": service.port, "state": state, "detail": detail, "lacks": lacks}


def systemctl(action: str, service: Service) -> None:
    command = [*(["sudo", "-n"] if os.getuid() else []), "systemctl", action, service.unit]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode:
        said = done.stdout.decode("utf-8", "replace").strip().partition("\n")[0]
        service.note("failed", f"systemd could not {action} it: {said.rstrip('.')}")


def start(service: Service) -> None:
    """Starts it, unless it runs. One that has failed starts anew, since its cause may have been mended."""
    state = service.noted()["state"]
    if state == "failed":
        systemctl("stop", service)
        service.note("stopped")
    if state in ("failed", "stopped"):
        systemctl("start", service)


def outcome_of(service: Service, waited: float) -> Optional[Dict[str, Any]]:
    """Returns the state if it is healthy or has failed. A failure in a rehearsal of a GPU machine is "untried"."""
    found = state_of(service)
    if found["state"] in ("stopped", "waiting") and waited > _START_SECONDS:
        found.update(state="failed", detail=f"it does not run; see journalctl -u {service.unit}")
    elif found["state"] != "healthy" and waited > 60 * service.settings["minutes"] + _START_SECONDS:
        found.update(state="failed", detail=found["detail"] or "it is still starting")
    if found["state"] == "failed" and service.settings["lacks_gpu"]:
        return {**found, "state": "untried", "detail": f"a rehearsal has no GPU, and {found['detail']}"}
    return found if found["state"] in ("healthy", "failed") else None


def outcomes(services: List[Service], say: Say) -> Iterator[Tuple[Service, Dict[str, Any]]]:
    """Yields each service as soon as it is healthy or has failed."""
    left, started, news_at = list(services), time.monotonic(), 3
    while left:
        waited = time.monotonic() - started
        for service in list(left):
            found = outcome_of(service, waited)
            if found:
                left.remove(service)
                yield service, found
            elif waited > news_at:
                last = "".join(f": {line}" for line in service.last_lines(1)) if waited > _NEWS_SECONDS else ""
                say(f"waiting up to {service.settings['minutes']} min for the service {service.name}{last}")
        if waited > news_at:
            news_at += _NEWS_SECONDS
        time.sleep(0.3 if left else 0)


def verify(services: List[Service]) -> None:
    """Prints a check for each service, or else the log and the fault of the first that fails."""
    ready = [one for one in services if one.noted()["state"] == "healthy" or not one.lacking_source()]
    checks = {service.name: ("not verified", _WAITING) for service in services}
    for service in ready:
        start(service)
    for service, found in outcomes(ready, lambda line: show(f"say|{line}")):
        if found["state"] == "failed":
            for line in service.last_lines(LAST_LINES, found["detail"]):
                show(f"log|{line}")
            stale = ". If you change your source, `gpurig sync` copies it" * bool(service.project_folder())
            show(f"fault|the service {service.name} did not become healthy: {found['detail']}{stale}")
            return
        checks[service.name] = ("passed" if found["state"] == "healthy" else "not verified", found["detail"])
    for name, (status, detail) in checks.items():
        show(f"check|{status}|service-{name}|{detail}")


def bring_up(services: List[Service]) -> None:
    for service in services:
        start(service)
    for service, found in outcomes(services, lambda line: reply(say=line)):
        has_failed = found["state"] == "failed"
        reply(service=found, lines=service.last_lines(LAST_LINES, found["detail"]) if has_failed else [])


def send_log(service: Service, follows: bool, tail: Optional[int]) -> None:
    older, newer = read(service.older_log), read(service.log)
    lines = (older + newer).splitlines(keepends=True)
    data = b"".join(lines if tail is None else lines[max(0, len(lines) - tail) :])
    place, file = len(newer), _identity(service.log)
    while True:
        # Also when there is nothing new, so that this ends with its connection.
        reply(data=base64.b64encode(data).decode())
        if not follows or not service.folder.exists():
            return
        time.sleep(0.5)
        data = b""
        if _identity(service.log) != file:
            data = read(service.older_log)[place:] if file else b""
            place, file = 0, _identity(service.log)
        with contextlib.suppress(FileNotFoundError), service.log.open("rb") as log:
            log.seek(place)
            data, place = data + log.read(), log.tell()


def _identity(path: Path) -> int:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return 0


def main(prefix: Path, folder: Path) -> None:
    """Does what the arguments say: an action, and the services' names."""
    action, *names = sys.argv[1:]
    services = [Service(folder / name) for name in names if (folder / name / "settings.json").exists()]
    if action == "supervise":
        supervise.main(services[0], prefix)
    elif action == "pause":
        for service in services:
            systemctl("stop", service)
    elif action == "resume":
        for service in (one for one in services if not one.lacking_source()):
            start(service)
    elif action == "verify":
        verify(services)
    elif action == "state":
        for service in services:
            reply(service=state_of(service))
    elif action == "start":
        (folder / PROJECT_NAME).write_bytes(json.load(sys.stdin)["project"].encode("utf-8", "surrogateescape"))
        bring_up(services)
    elif action == "log" and services:
        send_log(services[0], **json.load(sys.stdin))
