"""Waits until the files that were written to a mount are in its bucket."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import cache, rclone
from .access import kind_of
from .mount import BucketError, Mount, counted

# How long to go on without progress: where every upload has been refused, and where nothing has happened at all.
FAILING_SECONDS, STALLED_SECONDS = 20, 120
# rclone reads a file for its checksum before it sends the first byte. This is a slow disk's speed.
_BYTES_PER_SECOND = 30e6
_RETRY_SECONDS = 3
# The time that systemd takes to restart an rclone that has ended.
_RESTART_SECONDS = 15
_REASONS = {"missing": "the bucket is gone", "bad key": "the key is not valid", "denied": "access is denied"}


@dataclass
class Progress:
    """Decides when to give up, from one look after another at the uploads."""

    moved_at: float
    fewest: float = float("inf")
    # The most that was ever sent of each file. An upload that starts again makes no progress until it gets further.
    sent: dict[str, int] = field(default_factory=dict)
    first_tries: dict[int, int] = field(default_factory=dict)

    def is_hopeless(self, now: float, left: int, queue: list[dict[str, Any]], sent: dict[str, int]) -> bool:
        further = {name: count for name, count in sent.items() if count > self.sent.get(name, 0)}
        if further or left < self.fewest:
            self.moved_at, self.fewest = now, min(left, self.fewest)
        self.sent.update(further)
        tries = [one["tries"] - self.first_tries.setdefault(one["id"], one["tries"]) for one in queue]
        if tries and min(tries) >= 3 and now - self.moved_at > FAILING_SECONDS:
            return True
        reading = sum(one["size"] for one in queue if one["uploading"]) / _BYTES_PER_SECOND
        return bool(now - self.moved_at > STALLED_SECONDS + reading)


def open_files(folder: str) -> Iterator[tuple[int, str]]:
    """Yields each process that has a file of the folder open or mapped, with the file's name within the folder."""
    for process in Path("/proc").glob("[0-9]*"):
        paths = []
        with contextlib.suppress(OSError):
            paths += re.findall(r"(?m) (/.*)$", os.fsdecode((process / "maps").read_bytes()))
            for link in (process / "fd").iterdir():
                with contextlib.suppress(OSError):
                    paths.append(os.readlink(link))  # noqa: PTH115 (Python 3.8 has no Path.readlink)
        yield from ((int(process.name), path[len(folder) + 1 :]) for path in paths if path.startswith(f"{folder}/"))


def flush(mount: Mount, only: Collection[str] = (), open_seconds: float = 0) -> list[str]:
    """Returns once every file that is closed by now is uploaded, with the names of those that are still open.

    Those are waited for only for `open_seconds`. Raises BucketError if the uploads keep failing.
    """
    down_since = None
    while True:
        try:
            return _flush(mount, only, open_seconds)
        except OSError:
            if not (pending := cache.pending_in(cache.records_of(mount.cache))):
                return []
            down_since = down_since or time.monotonic()
            if time.monotonic() - down_since > _RESTART_SECONDS:
                raise _not_uploaded(mount, pending, f"{mount.unit} is not running") from None
            time.sleep(0.5)


def _flush(mount: Mount, only: Collection[str], open_seconds: float) -> list[str]:
    # The queue alone is not enough: the kernel tells rclone of a close only after the program has gone on.
    records = Path(rclone.call(mount, "vfs/stats")["diskCache"]["pathMeta"])
    names, began = set(only) or cache.pending_in(records), time.monotonic()
    # An id follows its file through a rename. Files that are written later are not waited for.
    ids = {one["id"] for one in _queue(mount) if not only}
    progress, retried_at, pause = Progress(began), began - _RETRY_SECONDS, 0.02
    while True:
        everything, now = _queue(mount), time.monotonic()
        queue = [one for one in everything if one["id"] in ids or one["name"] in names]
        ids |= {one["id"] for one in queue}
        queued = {one["name"] for one in queue}
        unqueued = {name for name in names - queued if cache.is_pending(cache.record_of(records / name))}
        names = queued | unqueued
        still_open = unqueued & {name for _, name in open_files(mount.folder)} if unqueued else set()
        if not (left := names - still_open) and (not still_open or now - began >= open_seconds):
            return sorted(still_open)
        may_retry = now - retried_at >= _RETRY_SECONDS
        retried_at = now if may_retry else retried_at
        for one in queue:
            if one["expiry"] > 0 and not one["uploading"] and (may_retry or not one["tries"]):
                # It may have finished since.
                with contextlib.suppress(ConnectionError):
                    rclone.call(mount, "vfs/queue-set-expiry", id=one["id"], expiry=-1e9)
        stats, uploading = rclone.call(mount, "core/stats"), {one["name"] for one in everything if one["uploading"]}
        sent = {one["name"]: one.get("bytes", 0) for one in stats.get("transferring") or () if one["name"] in uploading}
        if progress.is_hopeless(now, len(names), queue, sent) and left:
            reason = _REASONS.get(kind_of(stats.get("lastError", "")), f"see `sudo tail {mount.log}`")
            raise _not_uploaded(mount, left, reason)
        time.sleep(pause)
        pause = min(pause * 1.5, 1)


def _queue(mount: Mount) -> list[dict[str, Any]]:
    return list(rclone.call(mount, "vfs/queue").get("queue") or ())


def _not_uploaded(mount: Mount, names: Collection[str], reason: str) -> BucketError:
    return mount.error(f"{counted(len(names))} could not be uploaded to {mount.url}: {reason}.")
