"""Makes the machine's mounts those of the stack, and runs each as a service."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from . import access, apparmor, cache, rclone, uploads
from .mount import (
    CACHES,
    DATA,
    FUSE,
    GUARD,
    GUARD_OPTIONS,
    RUNTIME,
    BucketError,
    Mount,
    counted,
    mounted_at,
    saved,
    say,
)

FOLDERS = Path("/opt/gpurig/buckets/folders")
UNITS = Path("/etc/systemd/system")
TARGET = "gpurig-buckets.target"
_TARGET = "[Unit]\nDescription=The stack's buckets\n\n[Install]\nWantedBy=multi-user.target\n"
# Units stop in the reverse order: this one after the target's users and Docker, and before the network and the disk.
_SERVICE = """[Unit]
Description=The bucket at {folder}
Wants=network-online.target
After=network-online.target nss-lookup.target remote-fs.target data.mount {mount_unit}
Before={target} docker.service
StartLimitIntervalSec=0
# Until its next reload, systemd still knows a unit that has been removed.
ConditionPathExists={settings}

[Service]
Type=notify
Environment=HOME=/root
ExecStart=/usr/local/bin/gpurig-buckets serve {id}
ExecStop=-/usr/local/bin/gpurig-buckets drain {id}
ExecStopPost=/usr/local/bin/gpurig-buckets unmount {id}
SuccessExitStatus=143
Restart=always
RestartSec=3
TimeoutStartSec=5min
# `drain` gives up by itself once the uploads make no progress.
TimeoutStopSec=6h
# A job that uses up the memory must not cost the checkpoint before it.
OOMScoreAdjust=-500

[Install]
WantedBy={target}
"""
# systemd kills what is left of a login after 90 seconds of a shutdown.
_LOGOUT_SECONDS = 100


def _systemctl(*arguments: str, check: bool = True) -> bool:
    return subprocess.run(["systemctl", "--quiet", *arguments], check=check).returncode == 0


def _install(name: str, text: str) -> None:
    """A reload can take the GPUs from running containers, so only a changed unit gets one."""
    file = UNITS / name
    before = file.read_text() if file.exists() else None
    if before != text:
        file.write_text(text)
    _systemctl("enable", "--no-reload", name)
    if before not in (None, text):
        _systemctl("daemon-reload")


@contextlib.contextmanager
def services_stopped() -> Iterator[None]:
    """Stops the stack's services, so that they close their files. It starts them again only after a failure."""
    command = ["systemctl", "list-units", "--plain", "--no-legend", "--state=active,activating", "gpurig-service-*"]
    running = [line.split()[0] for line in subprocess.check_output(command, text=True).splitlines()]
    if running:
        _systemctl("stop", *running)
    try:
        yield
    except Exception:
        if running:
            _systemctl("start", "--no-block", *running, check=False)
        raise


def apply(wanted: list[Mount]) -> None:
    """Mounts these buckets and no others. A mount that has not changed is left alone."""
    before, until = saved(), time.monotonic() + access.GRANT_SECONDS
    # First, so that a mistake in the stack file leaves the old mounts as they are.
    for mount in wanted:
        if mount not in before:
            access.require(mount, until)
    leaving = [mount for mount in before if mount not in wanted]
    # `verify` starts them again.
    with services_stopped() if leaving else contextlib.nullcontext():
        _change(leaving, wanted)


def _change(leaving: list[Mount], wanted: list[Mount]) -> None:
    for mount in leaving:
        if user := next(uploads.open_files(mount.folder), None):
            raise mount.error(f"It cannot change while process {user[0]} has a file open there. End that, and run up.")
    for mount in leaving:
        _retire(mount, keeps_folder=any(one.folder == mount.folder for one in wanted))
    for folder in CACHES.glob("*"):
        if all(folder != mount.cache for mount in wanted):
            cache.remove_cache(folder)
    FOLDERS.write_text("".join(f"{mount.folder}\n" for mount in wanted))
    apparmor.allow([mount.folder for mount in wanted])
    if not wanted:
        for path in (UNITS / TARGET, UNITS / "multi-user.target.wants" / TARGET):
            path.unlink(missing_ok=True)
        shutil.rmtree(UNITS / f"{TARGET}.wants", ignore_errors=True)
        return
    for mount in wanted:
        guard(mount)
        mount.save()
    for mount in wanted:
        name = subprocess.check_output(["systemd-escape", "--path", "--suffix=mount", mount.folder], text=True).strip()
        values = {"folder": mount.folder, "id": mount.id, "settings": mount.settings_file, "mount_unit": name}
        _install(mount.unit, _SERVICE.format(target=TARGET, **values))
    _install(TARGET, _TARGET)
    for mount in wanted:
        if not _systemctl("start", mount.unit, check=False):
            raise mount.error(f"rclone could not mount {mount.url}; see {mount.logs}.")
        say(f"{mount.folder} is {mount.url}, {'writable' if mount.writable else 'read-only'}")
    _systemctl("start", TARGET)


def _retire(mount: Mount, keeps_folder: bool) -> None:
    if (UNITS / mount.unit).exists():
        if mount.writable and (pending := cache.pending_in(cache.records_of(mount.cache))):
            say(f"uploading {counted(len(pending))} to {mount.url}")
        _systemctl("disable", "--no-reload", "--now", mount.unit)
        if _systemctl("is-failed", mount.unit, check=False):
            _systemctl("reset-failed", mount.unit)
        (UNITS / mount.unit).unlink()
    shutil.rmtree(mount.runtime, ignore_errors=True)
    if not keeps_folder:
        _unmount(mount.folder, GUARD)
        with contextlib.suppress(OSError):
            Path(mount.folder).rmdir()
        say(f"{mount.folder} is no longer mounted")
    mount.forget()


def guard(mount: Mount) -> None:
    """Mounts the empty folder on itself, read-only, so that not even root can write there without the bucket.

    It stays on its parent's device, so `os.path.ismount` is true only once the bucket is mounted.
    """
    folder, kinds = Path(mount.folder), mounted_at(mount.folder)
    if kinds in ([GUARD], [GUARD, FUSE]):
        return
    fix = "or choose another folder."
    if kinds:
        raise mount.error(f"Something else is mounted there. Unmount it, {fix}")
    if os.path.realpath(folder) != mount.folder:
        raise mount.error(f"This path goes through a link, to {os.path.realpath(folder)}. Remove the link, {fix}")
    if any(one.exists() and not one.is_dir() for one in (folder, *folder.parents)):
        raise mount.error(f"A file is in the way of this folder. Move it away, {fix}")
    if folder.exists() and any(folder.iterdir()):
        raise mount.error(f"The folder holds files that the bucket would hide. Move them away, {fix}")
    folder.mkdir(parents=True, exist_ok=True)
    os.chown(folder, 0, 0)
    folder.chmod(0o555)
    RUNTIME.mkdir(mode=0o700, exist_ok=True)
    # Through a private copy, or the kernel would repeat each mount on the guard beneath it as well.
    stage = tempfile.mkdtemp(dir=RUNTIME)
    subprocess.run(["mount", "--bind", "--make-private", folder, stage], check=True)
    try:
        subprocess.run(["mount", "--options", ",".join(("remount", "bind", *GUARD_OPTIONS)), stage], check=True)
        subprocess.run(["mount", "--bind", stage, folder], check=True)
    finally:
        subprocess.run(["umount", "--lazy", stage], check=True)
        Path(stage).rmdir()


def _unmount(folder: str, kind: str) -> None:
    while mounted_at(folder)[-1:] == [kind]:
        subprocess.run(["umount", "--lazy", "--no-canonicalize", folder], check=True)


def serve(mount: Mount) -> None:
    """Becomes the rclone that serves the mount."""
    if mount.has_data_disk and not mounted_at(str(DATA)):
        raise mount.error("The data disk, which holds the cache, is not mounted.")
    _unmount(mount.folder, FUSE)
    guard(mount)
    if Path("/run/systemd/container").exists() and not Path("/dev/fuse").exists():
        with contextlib.suppress(FileExistsError):
            os.mknod("/dev/fuse", stat.S_IFCHR | 0o600, os.makedev(10, 229))
    cache.open_cache(mount.cache, mount.writable)
    RUNTIME.mkdir(mode=0o700, exist_ok=True)
    start = rclone.configured(mount, mount.runtime)
    (mount.runtime / "rc.sock").unlink(missing_ok=True)
    os.execv(start[0], [*start, *rclone.mount_arguments(mount, shutil.disk_usage(DATA).total, len(saved()))])


def drain(mount: Mount) -> None:
    """Waits for the uploads of a service that is stopping. systemd also runs this after rclone has ended by itself."""
    if mount.writable and os.environ.get("MAINPID"):
        state = subprocess.run(["systemctl", "is-system-running"], capture_output=True, text=True, check=False).stdout
        try:
            uploads.flush(mount, open_seconds=_LOGOUT_SECONDS * (state.strip() == "stopping"))
        except BucketError as error:
            raise BucketError(f"{error} They stay in the cache.") from None


def unmount(mount: Mount) -> None:
    """Clears up after rclone, which leaves a dead mount if it was killed or the folder was in use."""
    _unmount(mount.folder, FUSE)
    if os.environ.get("SERVICE_RESULT") == "success":
        cache.close_cache(mount.cache)
