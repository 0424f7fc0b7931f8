"""Remembers a stack's state between daily commands, for as long as its machine shows that nothing has changed.

An update by anyone runs a step, which the machine records, and another machine has another host key or boot id. So one
request takes the place of reading the backend. It also tests the shared connection, before anything that matters.
"""

import json
import re
import secrets
import shlex
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpurig.base import paths
from gpurig.base.files import replace_file
from gpurig.machine.jobs import folder_of
from gpurig.plan.payload import digest
from gpurig.remote.ssh import Connection, end_sharing
from gpurig.state import State, aside
from gpurig.state.holdings import recorded_vm
from gpurig.state.source import source_of
from gpurig.state.stripped import stripped
from gpurig.state.target import Target, own_state

FORMAT = 1
# Bounds what the machine cannot show, such as an edited state or a withdrawn login to the backend.
LONGEST_SECONDS = 3600
# A connection keeps the groups, variables and limits of its login, so a change to those counts too.
_LOOK = """
echo; echo gpurig-look
cat "$1"/steps/*/record.json /proc/sys/kernel/random/boot_id
id -G "$(id -un)"
cksum /etc/environment /etc/security/limits.conf /etc/security/limits.d/*
echo; echo gpurig-look
"""


class Reached(NamedTuple):
    # Only for reading: a remembered one lacks its scripts and secrets.
    state: State
    # Whether the machine, or a cluster's head, has just answered. None if it was not asked.
    has_answered: bool | None


class _Memory(NamedTuple):
    source: str
    since: float
    # The name of its shared connections, which are thus never older than `look`.
    connection: str
    look: str
    deployment: dict[str, object]


def reach(target: Target, read: Callable[[], State]) -> Reached:
    """Returns the remembered state if it still holds, or else the one from `read`. Shares the head's connection."""
    source, silent = source_of(target), None
    if memory := _recall(target, source):
        state = target.component.state if target.component else own_state(target, State(memory.deployment))
        if (look := _look(state, memory.connection)) is not None and digest(look) == memory.look:
            return Reached(state, True)
        silent = state.access if look is None else None
    forget(target)
    since, state = time.time(), read()
    if state.access and state.access == silent:
        return Reached(state, False)
    if not _is_settled(state):
        return Reached(state, None)
    connection = _prefix(target) + secrets.token_hex(4)
    look = _look(state, connection)
    # Otherwise an update is under way or has failed, or the state is another machine's.
    if look and state.steps["verify"][1] in look:
        with suppress(OSError):
            _write(target, _Memory(source, since, connection, digest(look), stripped(state).deployment))
    elif state.access:
        Connection(state.access).keep_no_longer()
    return Reached(state, look is not None)


def is_remembered(target: Target) -> bool:
    return _recall(target, source_of(target)) is not None


def forget(target: Target) -> None:
    """Deletes what is remembered of the stack, and ends its shared connections."""
    with suppress(OSError):
        _file(target).unlink()
    end_sharing(_prefix(target))


def _is_settled(state: State) -> bool:
    """Returns whether the last update has finished, and left the machine running."""
    if not state.access or state.deployment.get("pending_operations") or aside.move_in(state):
        return False
    return "verify" in state.steps and ((vm := recorded_vm(state)) is None or vm.power == "running")


def _look(state: State, connection: str) -> str | None:
    """Returns what shows a change to the machine, or None if it does not answer."""
    assert state.access
    records = f"{folder}/state" if (folder := folder_of(state)) else "/var/lib/gpurig"
    command = shlex.join(["sh", "-c", "; ".join(_LOOK.strip().splitlines()), "sh", records])
    if (printed := Connection(state.access).share(connection, command)) is None:
        return None
    # A start-up file may print anything, such as the time.
    return "".join(re.findall(r"(?ms)^gpurig-look$(.*)^gpurig-look$", printed))


def _recall(target: Target, source: str) -> _Memory | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        stored = json.loads(_file(target).read_bytes())
        memory = _Memory(**stored["memory"])
        if (stored["format"], memory.source) == (FORMAT, source) and 0 <= time.time() - memory.since < LONGEST_SECONDS:
            return memory
    return None


def _write(target: Target, memory: _Memory) -> None:
    _file(target).parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    replace_file(_file(target), json.dumps({"format": FORMAT, "memory": memory._asdict()}).encode())


def _file(target: Target) -> Path:
    return paths.home() / "remembered" / f"{target.kind}-{target.key}.json"


def _prefix(target: Target) -> str:
    return digest(str(_file(target)))[:12]
