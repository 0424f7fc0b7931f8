"""A VM's host key, as Google publishes it. Its first boot can publish two: cloud-init's, and then the guest agent's."""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from .invoke import ask, ask_provider

KIND = "ssh-ed25519"
TICK_SECONDS = 5
_MAX_TICKS = 120
# Google allows ten queries a minute about a VM's guest attributes. The guest's six writes count, and may be dropped.
_TICKS_PER_READING = 4
# How many equal readings are trusted without sshd's confirmation: behind a jump host, and when the port stays silent.
_STEADY_UNSEEN, _STEADY_BLOCKED = 3, 7
_FIRST_BOOT = timedelta(minutes=10)


class Vm(NamedTuple):
    name: str
    zone: str
    project: str
    # None behind a jump host.
    address: str | None
    port: int


class Reading(NamedTuple):
    key: str
    # Why there is no key.
    error: str = ""


def has_booted_by(created: str | None, now: datetime) -> bool:
    with suppress(ValueError):
        return datetime.fromisoformat(created or "").astimezone(UTC) + _FIRST_BOOT < now
    return False


async def read_published_key(vm: Vm) -> Reading:
    question = {"name": vm.name, "zone": vm.zone, "project": vm.project, "queryPath": "hostkeys/"}
    answer = await ask("getInstanceGuestAttributes", question)
    # The provider answers "not yet" and "not allowed" alike, with nothing.
    cause = "The image needs Google's guest agent, and you need compute.instances.getGuestAttributes."
    if answer == {}:
        # Only mocks answer so, and they would never publish a key.
        return Reading("")
    if isinstance(answer, Exception):
        cause = " ".join(str(answer).split())
    elif values := [one["value"] for one in answer.get("queryValues") or [] if one["key"] == KIND]:
        return Reading(f"{KIND} {values[0]}")
    return Reading("", f"{vm.name} is billed, but has published no Ed25519 host key. {cause}")


async def wait_for_key(vm: Vm, tick_seconds: float) -> Reading:
    """Returns the published key once sshd, which starts after the agent, offers it too. Only Google is trusted."""
    steady = _STEADY_BLOCKED if vm.address else _STEADY_UNSEEN
    readings: list[Reading] = []
    next_reading, offered = 0, None
    for tick in range(_MAX_TICKS):
        started, was_silent = time.monotonic(), offered is None
        offered = await _offered(vm) or offered
        if tick >= next_reading or (offered and was_silent):
            readings.append(last := await read_published_key(vm))
            next_reading = tick + _TICKS_PER_READING
            is_settled = last.key == offered if offered else readings[-steady:] == [last] * steady
            if not last.error and (is_settled or not last.key):
                return last
        await asyncio.sleep(max(0, tick_seconds - (time.monotonic() - started)))
    if not (readings[-1].key and offered):
        return readings[-1]
    return Reading("", f"{vm.name} is billed, but the host key at {vm.address} is not the one that it has published.")


async def _offered(vm: Vm) -> str | None:
    """Returns the key that sshd offers. The scan goes through the provider, so that mocks answer it."""
    if not vm.address:
        return None
    scan = ["ssh-keyscan", "-T", "4", "-t", "ed25519", "-p", str(vm.port), "--"]
    answer = await ask_provider("command:local:run", {"interpreter": scan, "command": vm.address, "logging": "none"})
    lines = [] if isinstance(answer, Exception) else (answer.get("stdout") or "").splitlines()
    return next((" ".join(line.split()[1:3]) for line in lines if line.split()[1:2] == [KIND]), None)
