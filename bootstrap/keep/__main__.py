"""gpurig-keep: keeps the login user's work on the data disk. For root.

login USER              the home and the jobs' records
add USER FOLDER NAME    a folder of work, as /data/NAME
boot                    mounts them all
check                   prints a line for `verify` about each that the disk cannot hold
watch                   goes on copying what is in use and ~/.ssh, and does so once more at a shutdown
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import pwd
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from . import holders, places, trees
from .places import DATA, RECORDS, Place, Stays

FORMAT = 1
STATE = Path("/var/lib/gpurig")
# The name below /data of the last login user's home.
LAST_HOME = RECORDS / "home"
# Services and SSH wait for the mounts, so that none starts in the folder beneath. They wait no longer for a disk.
DISK_SECONDS = 30
PAUSE_SECONDS = 20
# At a shutdown, jobs get 20 seconds to write their checkpoints.
ENDING_SECONDS = 25
WAITS = "is in use, so it is copied to the data disk, and moves there once nothing uses it"
_FAILURES = (OSError, subprocess.CalledProcessError, trees.NoRoom)


class Kept:
    """What this machine keeps on the disk."""

    def __init__(self) -> None:
        self.file = STATE / "kept.json"
        stored = json.loads(self.file.read_text()) if self.file.exists() else {}
        self.machine: str = stored.get("machine", uuid.uuid4().hex)
        self.arrived: list[str] = stored.get("arrived", [])
        rows = stored.get("places", [])
        self.places = [Place(kind, Path(path), name, (uid, gid)) for kind, path, name, (uid, gid) in rows]

    def save(self) -> None:
        stored = {"format": FORMAT, "machine": self.machine, "arrived": self.arrived, "places": self.places}
        with (draft := self.file.with_suffix(".new")).open("w") as file:
            json.dump(stored, file, default=str)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.file)

    def add(self, place: Place) -> None:
        self.places = [*(one for one in self.places if one.path != place.path), place]
        self.save()

    def settle(self, place: Place) -> str:
        """Returns what there is to say of it; nothing once it is on the disk."""
        try:
            if not DATA.is_mount():
                raise Stays("the data disk is not mounted")
            places.require_plain(place)
            if not RECORDS.exists():
                RECORDS.mkdir()
            trees.make_folder(place.path, place.owner, 0o700 if place.kind == "jobs" else 0o755)
            if str(place.path) not in self.arrived:
                places.arrive(place, self.machine)
                self.arrived.append(str(place.path))
                self.save()
            if place.kind == "home":
                with contextlib.suppress(*_FAILURES):
                    places.guard(place, place.path)
                    places.save_ssh(place)
            return "" if place.is_mounted or places.move(place, self.machine) else f"{place.path} {WAITS}"
        except (Stays, *_FAILURES) as reason:
            return f"{place.path} stays on the boot disk, and is lost with the VM: {reason}."

    def settle_all(self) -> list[str]:
        return list(filter(None, map(self.settle, self.places)))


@contextlib.contextmanager
def locked() -> Iterator[Kept]:
    with Path("/run/gpurig-keep.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        places.clear_stage()
        yield Kept()


def hand_over(kept: Kept, home: Place) -> None:
    """A new login user takes over the last one's home, as they do the rest of /data."""
    for old in [one for one in kept.places if one.kind == "home" and one.path != home.path]:
        if old.is_mounted:
            places.unmount(old.path)
        kept.places.remove(old)
        kept.arrived = [path for path in kept.arrived if path != str(old.path)]
    last = str(LAST_HOME.readlink()).removeprefix("../") if LAST_HOME.is_symlink() else None
    if last == home.name:
        return
    if last and not os.path.lexists(home.folder):
        places.take_in_orphans(home._replace(name=last))
        if trees.is_real_folder(DATA / last):
            (DATA / last).rename(home.folder)
    with contextlib.suppress(OSError):
        RECORDS.mkdir(exist_ok=True)
        LAST_HOME.unlink(missing_ok=True)
        LAST_HOME.symlink_to(f"../{home.name}")


def login(user: str) -> list[str]:
    account = pwd.getpwnam(user)
    owner = (account.pw_uid, account.pw_gid)
    home = Place("home", Path(account.pw_dir), f"home/{user}", owner)
    with locked() as kept:
        hand_over(kept, home)
        kept.add(home)
        kept.add(Place("jobs", STATE / "jobs", ".gpurig/jobs", owner))
        return kept.settle_all()


def add(user: str, folder: str, name: str) -> list[str]:
    account = pwd.getpwnam(user)
    place = Place("work", Path(folder), name, (account.pw_uid, account.pw_gid))
    with locked() as kept:
        kept.add(place)
        return list(filter(None, [kept.settle(place)]))


def boot() -> list[str]:
    deadline = time.monotonic() + DISK_SECONDS
    while not DATA.is_mount() and time.monotonic() < deadline:
        time.sleep(0.1)
    with locked() as kept:
        return kept.settle_all()


def check() -> list[str]:
    with locked() as kept:
        return [f"check|not verified|data-disk|{said}" for said in kept.settle_all() if not said.endswith(WAITS)]


def watch() -> list[str]:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    pause, told = float(PAUSE_SECONDS), None
    while not signal.sigtimedwait([signal.SIGTERM], pause):
        began = time.monotonic()
        with locked() as kept:
            said = kept.settle_all()
        if said != told:
            print("\n".join(said) or "all is on the data disk", flush=True)
        # A large home takes no more than a tenth of the time.
        pause, told = max(PAUSE_SECONDS, 9 * (time.monotonic() - began)), said
    if not is_shutting_down():
        return []
    with locked() as kept:
        waiting, deadline = [one for one in kept.places if not one.is_mounted], time.monotonic() + ENDING_SECONDS
        while any(holders.is_in_use(place.path) for place in waiting) and time.monotonic() < deadline:
            time.sleep(0.5)
        return kept.settle_all()


def is_shutting_down() -> bool:
    return subprocess.run(["systemctl", "is-system-running"], capture_output=True, check=False).stdout == b"stopping\n"


def main(action: str = "", *arguments: str) -> None:
    actions: dict[str, Callable[..., list[str]]]
    actions = {"login": login, "add": add, "boot": boot, "check": check, "watch": watch}
    if action not in actions or os.getuid():
        sys.exit(__doc__)
    os.chdir("/")
    os.umask(0o022)
    for line in actions[action](*arguments):
        print(line)


if __name__ == "__main__":
    main(*sys.argv[1:])
