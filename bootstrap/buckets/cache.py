"""rclone's cache on the disk: each file's data is under vfs/, and a JSON record of it under vfsMeta/."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import time
from pathlib import Path
from typing import Any

from .mount import DATA, counted, say, write_private
from .rclone import REMOTE

# Files that will never be uploaded go here, under their bucket's name, and are the user's.
NOT_UPLOADED = DATA / "not-uploaded"
# This exists from a start until an orderly stop.
_IN_USE = "in-use"


def record_of(path: Path) -> dict[str, Any] | None:
    """Returns the record, which is empty if the file is gone, or None if it is damaged or being written."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return {}
    except (ValueError, TypeError):
        return None


def is_pending(record: dict[str, Any] | None) -> bool:
    return record is None or bool(record.get("Dirty"))


def names_in(folder: Path) -> list[str]:
    return [str(Path(parent, name).relative_to(folder)) for parent, _, names in os.walk(folder) for name in names]


def pending_in(records: Path) -> set[str]:
    """Returns the names of the files that have changed since they were last uploaded."""
    return {name for name in names_in(records) if is_pending(record_of(records / name))}


def records_of(cache: Path) -> Path:
    return cache / "vfsMeta" / REMOTE


def _data_of(cache: Path) -> Path:
    return cache / "vfs" / REMOTE


def _is_whole(cache: Path, name: str) -> bool:
    """rclone records a file's size when it is closed. After a power cut it would upload whatever had been written."""
    record, data = record_of(records_of(cache) / name), _data_of(cache) / name
    if record is None or not data.is_file():
        return False
    held = sum(part["Size"] for part in record.get("Rs") or ())
    # Overwriting a file empties it first, and a power cut can lose all that followed.
    may_be_cut = held == 0 and (cache / _IN_USE).exists()
    return bool(record.get("Size") == held == data.stat().st_size) and not may_be_cut


def open_cache(cache: Path, writable: bool) -> None:
    """Makes the cache safe for rclone to start with, however it last ended."""
    cache.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    pending = pending_in(records_of(cache)) if writable else set()
    _set_aside(cache, [name for name in pending if not _is_whole(cache, name)], "still being written when rclone ended")
    if (cache / _IN_USE).exists():
        # A record may have reached the disk without its data, which would then be read as zeros.
        for name in set(names_in(records_of(cache))) - pending:
            (records_of(cache) / name).unlink()
            (_data_of(cache) / name).unlink(missing_ok=True)
    write_private(cache / _IN_USE, "")


def close_cache(cache: Path) -> None:
    (cache / _IN_USE).unlink(missing_ok=True)


def remove_cache(cache: Path) -> None:
    """Deletes the cache of a bucket that has left the stack, but none of the files that it has yet to upload."""
    _set_aside(cache, sorted(pending_in(records_of(cache))), "not uploaded before the bucket left the stack")
    shutil.rmtree(cache)


def _set_aside(cache: Path, names: list[str], why: str) -> None:
    place, owner = NOT_UPLOADED / f"{time.strftime('%Y-%m-%d-%H%M%S')}-{cache.name[-4:]}", DATA.stat()
    kept = [name for name in names if (_data_of(cache) / name).is_file()]
    for name in kept:
        (place / name).parent.mkdir(parents=True, exist_ok=True)
        (_data_of(cache) / name).rename(place / name)
        for path in (place / name, *(place / name).parents):
            if DATA in path.parents:
                os.chown(path, owner.st_uid, owner.st_gid)
    for name in names:
        with contextlib.suppress(FileNotFoundError):
            (records_of(cache) / name).unlink()
    if kept:
        say(f"{place} has {counted(len(kept))}, {why}")
