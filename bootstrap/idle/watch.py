"""Idle stop powers this machine off when nobody has used it for a while."""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import os
import re
import subprocess
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from . import hold, scratch
from .decide import Look, Memory, decide, is_job, patience_with_jobs
from .observe import SNOOZE, look, snoozed_until, terminals

FORMAT = 1
ROOT = Path("/")
# `verify` deletes this file once the step has left the stack, which switches idle stop off.
SETTING = "opt/gpurig/env.d/idle.sh"
# Under /run, so that each boot starts the count anew.
MEMORY = "run/gpurig-idle.json"
# The notice of a saved /scratch moves here, and so lasts for one boot.
NOTICE = "run/motd.d/gpurig-scratch"
BUCKETS = "usr/local/bin/gpurig-buckets"
LONGEST_SNOOZE_MINUTES = 7 * 24 * 60


def limit_minutes(root: Path) -> int | None:
    try:
        return int((root / SETTING).read_text().rpartition("=")[2])
    except FileNotFoundError:
        return None


def remembered(root: Path) -> Memory | None:
    try:
        stored = json.loads((root / MEMORY).read_text())
        return Memory(**stored["memory"]) if stored["format"] == FORMAT else None
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return None


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.getpid()}")
    draft.write_text(text)
    draft.chmod(0o644)
    draft.replace(path)


def announce(root: Path, message: str) -> None:
    # The prefix makes it a warning in the journal.
    print(f"<4>{message}", flush=True)
    # Not through wall, which misses the terminals that an editor opens.
    for terminal in terminals(root):
        if terminal.parent.name == "pts":
            with contextlib.suppress(OSError):
                descriptor = os.open(terminal, os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK)
                with os.fdopen(descriptor, "wb", buffering=0) as screen:
                    screen.write(f"\r\n\agpurig: {message}\r\n".encode())


def check(root: Path) -> None:
    minutes = limit_minutes(root)
    if minutes is None:
        subprocess.run(["systemctl", "disable", "--no-reload", "--now", "gpurig-idle.timer"], check=True)
        return
    act_on(with_hold(look(root), root), root, minutes)


def with_hold(found: Look, root: Path) -> Look:
    """A hold is a snooze, which ends once someone has used the machine."""
    if not (held := hold.held(root)):
        return found
    if hold.is_used_since(found, held.since):
        (root / hold.FILE).unlink()
        return found
    return replace(found, snoozed_until=max(found.snoozed_until, held.until))


def is_in_use(root: Path, since: float) -> bool:
    found = look(root)
    return hold.is_used_since(found, since) or found.snoozed_until > found.time


def uploads_are_seen_to(root: Path, since: float) -> bool:
    """Waits for the buckets' uploads, and returns whether the stop is still due. Failed ones do not hold it."""
    if not (root / BUCKETS).exists():
        return True
    print("<5>Waiting for the uploads to the buckets.", flush=True)
    done = subprocess.run([root / BUCKETS, "flush"], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        announce(root, f"{done.stderr.strip()} They stay in the cache, and the upload resumes at the next start.")
    if is_called_off := is_in_use(root, since):
        print("<5>The stop is called off.")
        (root / MEMORY).unlink()
    return not is_called_off


def scratch_is_seen_to(root: Path, since: float) -> bool:
    try:
        if "GPURIG_SCRATCH=disposable" not in (root / SETTING).read_text():
            scratch.save(root, hold.held(root) is not None, lambda: is_in_use(root, since))
    except scratch.CalledOffError:
        print("<5>The stop is called off.")
        (root / MEMORY).unlink()
    except scratch.NotSavedError as error:
        held = hold.Hold(time.time(), str(error))
        write(root / hold.FILE, held.stored)
        announce(root, _of_hold(held, held.since))
    else:
        return True
    return False


def _of_hold(held: hold.Hold, now: float) -> str:
    return (
        f"/scratch could not be saved: {held.why}. The stop waits for {span(max(0, held.until - now))}, "
        "and then saves only the newest files that fit. Move what you need, or run `gpurig stop`."
    )


def act_on(found: Look, root: Path, minutes: int, what: str = "machine") -> None:
    before = remembered(root)
    if before is None and (root / scratch.NOTICE).exists():
        write(root / NOTICE, (root / scratch.NOTICE).read_text(encoding="utf-8"))
        (root / scratch.NOTICE).unlink()
    action, memory = decide(before, found, minutes * 60)
    write(root / MEMORY, json.dumps({"format": FORMAT, "memory": asdict(memory)}))
    if action == "stop":
        if not (uploads_are_seen_to(root, found.time) and scratch_is_seen_to(root, found.time)):
            return
        announce(root, f"Stopping the {what}, which has been idle for {span(found.time - memory.active_at)}.")
        subprocess.run(["systemctl", "poweroff"], check=True)
    elif action == "warn" and memory.announced:
        remedy = "To keep it, type something, or run: gpurig-idle snooze 2h"
        announce(root, f"This {what} is idle, and stops in {span(memory.announced - found.time)}. {remedy}")
    elif before and before.announced and not memory.announced:
        print("<5>The stop is called off.")


def state(root: Path) -> dict[str, Any] | None:
    minutes, now = limit_minutes(root), time.time()
    if minutes is None:
        return None
    memory, snoozed = remembered(root) or Memory(now, "the start of the watch", []), snoozed_until(root)
    held, limit, notes = hold.held(root), minutes * 60, _notices(root)
    due = max(memory.due_at(limit, snoozed), memory.announced or 0, held.until if held else 0)
    notes += [_of_hold(held, now)] if held else []
    notes += [
        f"Idle stop cannot look at {what}, so it waits twice as long: {why}" for what, why in memory.failed.items()
    ]
    if is_job(memory.reason) and now - memory.worked_at >= limit:
        due = max(due, memory.worked_at + patience_with_jobs(limit) + limit)
        notes.append(
            f"No job has done anything for {span(now - memory.worked_at)}: {memory.reason} may be hung. "
            "If it is meant to wait, snooze the stop."
        )
    return {
        "format": FORMAT,
        "limit_minutes": minutes,
        "idle_seconds": max(0, round(now - memory.active_at)),
        "last_activity": memory.reason,
        "stops_in_seconds": max(0, round(due - now)),
        "snoozed_seconds": max(0, round(snoozed - now)),
        "warned": memory.announced == due,
        "notes": notes,
    }


def _notices(root: Path) -> list[str]:
    for name in (scratch.NOTICE, NOTICE):
        with contextlib.suppress(FileNotFoundError):
            return [(root / name).read_text(encoding="utf-8").strip()]
    return []


def span(seconds: float) -> str:
    hours, minutes = divmod(math.ceil(round(seconds) / 60), 60)
    return f"{hours} h {minutes} min" if hours and minutes else f"{hours} h" if hours else f"{minutes} min"


def describe(found: dict[str, Any] | None) -> str:
    if found is None:
        return "Idle stop is off."
    last = f"The last activity was {found['last_activity']}, {span(found['idle_seconds'])} ago."
    snoozed = f" It is snoozed for {span(found['snoozed_seconds'])}." if found["snoozed_seconds"] else ""
    when = f"{last} With no more, the machine stops in {span(found['stops_in_seconds'])}.{snoozed}"
    return "\n".join([when, *found["notes"]])


def duration(text: str) -> int:
    found = re.fullmatch(r"([0-9]{1,5})([mhd]?)|off", text)
    minutes = int(found[1] or 0) * {"h": 60, "d": 1440}.get(found[2], 1) if found else None
    if minutes is None or minutes > LONGEST_SNOOZE_MINUTES:
        raise argparse.ArgumentTypeError("write one such as 90m or 2h, up to 7d; or off")
    return minutes


def main() -> None:
    parser = argparse.ArgumentParser("gpurig-idle", description=__doc__)
    parser.add_argument("action", nargs="?", default="status", choices=["status", "snooze", "check"])
    parser.add_argument("duration", nargs="?", default="2h", type=duration, help="of a snooze: 2h unless given; or off")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if arguments.action != "status" and os.getuid() != 0:
        os.execvp("sudo", ["sudo", "/usr/local/bin/gpurig-idle", *sys.argv[1:]])
    if arguments.action == "check":
        check(ROOT)
        return
    if arguments.action == "snooze" and limit_minutes(ROOT):
        write(ROOT / SNOOZE, str(arguments.duration and time.time() + arguments.duration * 60))
    print(json.dumps(state(ROOT)) if arguments.json else describe(state(ROOT)))


if __name__ == "__main__":
    main()
