"""The stack's buckets. `flush` returns once every closed file is in its bucket.

`refresh` makes the read-only ones show what has changed in their buckets.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import pwd
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from . import cache, rclone, units, uploads, verify
from .mount import FUSE, BucketError, Mount, counted, mounted_at, saved

_OF_ONE_MOUNT = {"serve": units.serve, "drain": units.drain, "unmount": units.unmount}


def wanted() -> list[Mount]:
    """Returns the mounts that the running step was given."""
    user, keys = pwd.getpwnam(os.environ["LOGIN_USER"]), sorted(Path("keys").glob("*"))

    def completed(given: dict[str, Any]) -> dict[str, Any]:
        start = "GOOGLE_" if given["scheme"] == "gs" else "AWS_"
        own = [key for key in keys if key.name.startswith(start) and given["access"] in ("key", "anonymous")]
        variables = {key.name: key.read_text(encoding="utf-8").strip() for key in own}
        machine = {"has_data_disk": bool(os.environ["HAS_DATA_DISK"]), "region": os.environ["REGION"]}
        return {**given, **machine, "uid": user.pw_uid, "gid": user.pw_gid, "variables": variables}

    return [Mount(**completed(given)) for given in json.loads(os.environ["MOUNTS"])]


def flush(may_be_open: bool = True) -> None:
    def failure_of(mount: Mount) -> str:
        try:
            for name in uploads.flush(mount):
                if not may_be_open:
                    raise mount.error(f"A job or another program is still writing {name!r}, so it is not uploaded.")
                print(f"{mount.folder}/{name} is still open, and is uploaded once it is closed.")
        except BucketError as error:
            return str(error)
        return ""

    writable = [mount for mount in saved() if mount.writable]
    if failures := list(filter(None, ThreadPoolExecutor(16).map(failure_of, writable))):
        raise BucketError(" ".join(failures))


def finish() -> None:
    """Returns once no file is only in the cache, which is about to be deleted."""
    with units.services_stopped():
        flush(may_be_open=False)


def refresh() -> None:
    for mount in saved():
        # An rclone that is not running remembers nothing.
        with contextlib.suppress(OSError):
            if not mount.writable:
                rclone.call(mount, "vfs/forget")


def status() -> None:
    for mount in saved():
        state = "writable" if mount.writable else "read-only"
        if mounted_at(mount.folder)[-1:] != [FUSE]:
            state = f"not mounted (see {mount.logs})"
        if mount.writable:
            state += f", {counted(len(cache.pending_in(cache.records_of(mount.cache))))} to upload"
        print(f"{mount.folder}: {mount.url}, {state}")


def main() -> None:
    actions = {"status": status, "flush": flush, "refresh": refresh, "finish": finish, "check": verify.check_all}
    actions.update(apply=lambda: units.apply(wanted()), leave=lambda: units.apply([]))
    parser = argparse.ArgumentParser("gpurig-buckets", description=__doc__)
    choices = [*actions, *_OF_ONE_MOUNT]
    parser.add_argument("action", nargs="?", default="status", choices=choices, metavar="{status,flush,refresh}")
    parser.add_argument("id", nargs="?", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if os.getuid() != 0:
        os.execvp("sudo", ["sudo", "-n", "/usr/local/bin/gpurig-buckets", *sys.argv[1:]])
    try:
        if arguments.action in actions:
            actions[arguments.action]()
        elif mount := next((one for one in saved() if one.id == arguments.id), None):
            _OF_ONE_MOUNT[arguments.action](mount)
        else:
            parser.error("there is no such mount")
    except BucketError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        # The threads that wait for uploads would keep the process alive. The uploads themselves go on.
        os._exit(130)
