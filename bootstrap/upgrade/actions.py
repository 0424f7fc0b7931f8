"""An upgrade's actions. The record's phases run in this order, and `undo` leads back from any of them:

building, built, installing, installed, trying, booted, kept; undoing, undone
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from . import grub, guard, modules, packages, signed
from .look import last_upgrade, next_upgrade
from .record import CURRENT, LAST, Pair, Record, load
from .system import LOG, STATE, Failure, boot_id, library, output, run, runs_kernel, say, succeeds, text_of

_INTERRUPTED = "it was interrupted"


def unfinished() -> Record | None:
    record = load(CURRENT)
    if record and record.wanted != text_of(STATE / "driver"):
        say("forgetting an unfinished upgrade, since the stack has had another driver installed")
        close()
        return None
    return record


def _under_way(*phases: str) -> Record:
    record = unfinished()
    if not record or (phases and record.phase not in phases):
        raise Failure((record and record.reason) or "another run has finished this upgrade or taken it back")
    return record


@contextmanager
def _or_back(record: Record) -> Iterator[None]:
    """Whoever started this may be gone by now."""
    try:
        yield
    except (Failure, OSError) as error:
        _undo(record, str(error))
        raise


def _check_installed(pair: Pair) -> None:
    (signed if signed.in_use() else modules).check_installed(pair)


def look() -> Record:
    if record := unfinished():
        return record
    run(*library("apt_update"), cause=f"apt could not read its repositories; see {LOG}")
    return next_upgrade()


def look_back() -> Record:
    return unfinished() or last_upgrade()


def build() -> Record:
    """All that takes long or is likely to fail. The kernel and driver in charge are not touched."""
    if unfinished():
        return _under_way("built")
    record = next_upgrade()
    if f"{record.new.kernel} {record.new.driver}" != os.environ["SHOWN"]:
        raise Failure(f"apt now offers {record.new}, which is not what was shown")
    shutil.rmtree(CURRENT, ignore_errors=True)
    record.had_route = guard.has_route()
    record.enter("building")
    with _or_back(record):
        guard.install()
        say("downloading, and keeping a copy of what will be replaced")
        packages.download([*record.kernel_packages, *record.driver_packages])
        packages.save(record.changes)
        if record.kernel_packages:
            # First, since on Debian 13 the headers bring their kernel along.
            grub.keep_default(record.old.kernel)
            packages.install([f"linux-headers-{record.new.kernel}"])
        if not signed.in_use():
            modules.build(record)
        record.enter("built")
    return record


def install() -> Record:
    record = _under_way("built", "installed")
    if record.phase == "installed":
        return record
    record.swapped, record.stale_boot = True, boot_id()
    record.enter("installing")
    with _or_back(record):
        say(f"installing {record.new}")
        if signed.in_use():
            packages.install([*record.driver_packages, *record.kernel_packages], with_dkms=True)
            signed.put_in_charge(record.new)
        else:
            packages.install(record.driver_packages)
            modules.put_in_charge(modules.NEW, modules.OLD, record.new)
            packages.install(record.kernel_packages, with_dkms=True)
        if record.kernel_packages and shutil.which("dkms"):
            cause = f"another DKMS module does not build for {record.new.kernel}"
            run("dkms", "autoinstall", "-k", record.new.kernel, cause=cause)
        packages.take_ownership(record)
        _check_installed(record.new)
        record.enter("installed")
    return record


def reboot() -> Record:
    record = _under_way("installed", "trying", "undone")
    if record.phase != "undone":
        if record.kernel_packages:
            grub.keep_default(record.old.kernel)
            grub.boot_once(record.new.kernel)
        record.stale_boot = boot_id()
        record.enter("trying")
    run(*library("request_reboot", f"to run {record.old if record.phase == 'undone' else record.new}"))
    return record


def boot() -> None:
    """The guard's. One boot, the first into the new pair, may go on. Any other takes the upgrade back."""
    record = unfinished()
    if not record or record.phase == "undone":
        return
    if record.phase != "trying":
        reason = "the machine was restarted before the upgrade was verified"
    elif not runs_kernel(record.new.kernel):
        reason = f"kernel {record.new.kernel} did not come up"
    elif record.had_route and not guard.network_comes_up():
        reason = f"the network did not come up under {record.new}"
    else:
        record.enter("booted")
        return
    _undo(record, reason)
    if record.swapped:
        run("systemctl", "reboot")


def check() -> Record:
    """That the pair on the disk is the one that runs. The stack's `verify` then proves that it works."""
    record = _under_way("trying", "booted", "undone")
    pair, gpus = record.old if record.phase == "undone" else record.new, int(os.environ["GPUS"])
    if record.stale_boot == boot_id():
        raise Failure("the machine has not rebooted")
    if not runs_kernel(pair.kernel):
        raise Failure(f"{os.uname().release} is running, not {pair.kernel}")
    _check_installed(pair)
    if gpus:
        run("modprobe", "nvidia", cause=f"module {pair.driver} does not load; see dmesg")
        query = ("nvidia-smi", "--query-gpu=driver_version,persistence_mode", "--format=csv,noheader")
        lines = output(*query, cause=f"nvidia-smi cannot reach a GPU through driver {pair.driver}").splitlines()
        if (ready := sum(line.startswith(f"{pair.driver},") for line in lines)) != gpus:
            raise Failure(f"{ready} of {gpus} GPUs run driver {pair.driver}")
        if output(*library("fabric_kind")) and not succeeds("systemctl", "start", "nvidia-fabricmanager.service"):
            raise Failure("Fabric Manager does not start")
    return record


def keep() -> Record:
    record = _under_way("trying", "booted")
    grub.release_default()
    for folder in (packages.DOWNLOADS, modules.UNPACKED, LAST):
        shutil.rmtree(folder, ignore_errors=True)
    CURRENT.rename(LAST)
    guard.remove()
    run("sync", "--file-system", LAST)
    return record


def undo() -> Record | None:
    record = unfinished()
    if not record and os.environ["ROLLBACK"]:
        record = last_upgrade()
        record.phase = "undoing"
        record.save(LAST)
        shutil.rmtree(CURRENT, ignore_errors=True)
        LAST.rename(CURRENT)
    if record and record.phase != "undone":
        guard.install()
        _undo(record, "" if os.environ["ROLLBACK"] else os.environ["REASON"] or _INTERRUPTED)
    return record


def _undo(record: Record, reason: str) -> None:
    say(f"going back to {record.old}")
    # Before any write, since a full disk may be why we are here.
    for folder in (packages.DOWNLOADS, modules.UNPACKED):
        shutil.rmtree(folder, ignore_errors=True)
    if record.phase != "undoing":
        record.reason = reason
    record.enter("undoing")
    if record.kernel_packages and record.swapped:
        grub.cancel_boot_once()
        grub.keep_default(record.old.kernel)
    packages.restore(record)
    if record.swapped:
        if signed.in_use():
            signed.put_in_charge(record.old)
        else:
            modules.put_in_charge(modules.OLD, modules.NEW, record.old)
        record.stale_boot = boot_id()
    if record.kernel_packages and not any(record.new.kernel in name for name in packages.installed()):
        modules.forget_kernel(record.new.kernel)
    _check_installed(record.old)
    grub.release_default()
    record.enter("undone")
    guard.remove()


def close() -> None:
    grub.release_default()
    guard.remove()
    (CURRENT / "record.json").unlink(missing_ok=True)
    shutil.rmtree(CURRENT, ignore_errors=True)
