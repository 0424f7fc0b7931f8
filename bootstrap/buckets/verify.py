"""The checks of `verify`: the login user can list each mount, and write to a writable one."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from . import access, cache, sandbox, uploads
from .mount import FUSE, Mount, counted, mounted_at, saved

# For a while, a new grant works on some requests and not on others.
_SETTLING_SECONDS = 60


@contextlib.contextmanager
def _as_owner(mount: Mount) -> Iterator[None]:
    os.seteuid(mount.uid)
    try:
        yield
    except OSError as error:
        raise mount.error(f"The mount does not work: {error.strerror}. See `sudo tail {mount.log}`.") from None
    finally:
        os.seteuid(0)


def _check(mount: Mount) -> str:
    """Returns what the mount is, or raises BucketError."""
    access.require(mount, time.monotonic() + _SETTLING_SECONDS)
    if mounted_at(mount.folder)[-1:] != [FUSE]:
        raise mount.error(f"{mount.url} is not mounted. See {mount.logs}.")
    # No object is read, since a healthy bucket may hold archived ones that cannot be.
    with _as_owner(mount), os.scandir(mount.folder) as entries:
        next(entries, None)
    if mount.writable:
        test = Path(mount.folder, access.test_name())
        try:
            with _as_owner(mount):
                test.write_text("test\n")
            uploads.flush(mount, only=[test.name])
        finally:
            with _as_owner(mount):
                test.unlink(missing_ok=True)
    # Last, since the sandbox's server removes a folder with its last file, and asking creates it again.
    here = f"; on this computer it is {sandbox.ask(mount)['folder']}" if mount.access == "sandbox" else ""
    return f"{mount.url}, {'writable' if mount.writable else 'read-only'}{here}"


def check_all() -> None:
    for mount in saved():
        print(f"check|passed|bucket {mount.folder}|{_check(mount)}", flush=True)
    if names := cache.names_in(cache.NOT_UPLOADED):
        detail = f"{cache.NOT_UPLOADED} has {counted(len(names))} that never reached a bucket; move or delete them"
        print(f"check|not verified|uploads|{detail}")
