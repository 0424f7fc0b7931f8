"""Moves a data disk to another zone by snapshot. The original is deleted only once the copy is proved."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

from pulumi import automation

from gpurig.base.problems import Problem, refuse
from gpurig.clouds import vm_cloud
from gpurig.clouds.gcp.resources import move_snapshot_name
from gpurig.engine.calls import Say, cause_of, to_the_end, was_interrupted
from gpurig.engine.erase import erase_disks
from gpurig.engine.remains import snapshots_of
from gpurig.engine.throwaway import throwaway_stack
from gpurig.engine.workspace import backend_of
from gpurig.plan.facts import Facts, FoundDisk
from gpurig.remote.ssh import Access, Connection
from gpurig.state.target import Target

# When the file system was made, then how many files it has: listing them all checks the checksum of every inode.
_SURVEY = """sudo -n bash -o pipefail -ec '
mountpoint --quiet /data
stat --format=%W /data
find /data -xdev -type f -printf "%s\\n" | wc --lines'"""


@contextmanager
def copier(
    target: Target, config: automation.ConfigMap, original: FoundDisk, rank: int, began: int
) -> Iterator[Callable[[str], FoundDisk]]:
    """Yields what makes a copy in a zone. All copies come from one snapshot, which is left to `delete_snapshots`."""
    original = original._replace(owner=original.owner or backend_of(target).owner)
    settings = {"gpurig:original": original._asdict(), "gpurig:started": began, "gpurig:rank": rank}
    with throwaway_stack(target, target.cloud.name, "copy", settings, config) as stack:

        def copy_to(zone: str) -> FoundDisk:
            stack.set_config("gpurig:zone", automation.ConfigValue(zone))
            copy_id = to_the_end(stack, lambda: stack.up(show_secrets=False)).outputs["id"].value
            return original._replace(id=copy_id, zone=zone)

        yield copy_to


def delete_snapshots(
    target: Target, config: automation.ConfigMap, serials: Sequence[str], began: int, zones: list[str], say: Say
) -> None:
    """They are found by name, so also after a kill. A failure is only told, since nothing else depends on them."""
    if not (names := [move_snapshot_name(serial, began) for serial in serials]):
        return
    try:
        with snapshots_of(target, config, names, zones) as snapshots:
            snapshots.delete(lambda _: None)
    except automation.CommandError as error:
        if was_interrupted(error):
            raise
        say(f"The move's snapshots may be left, and billed. `gpurig status` lists them. The cause: {cause_of(error)}")


def catch_up(target: Target, config: automation.ConfigMap, facts: Facts, say: Say) -> None:
    """Ends a cluster's move that was cut short between two of its disks."""
    zone = str(next(iter(facts.used_disks.values())).zone)
    for rank, disk in facts.left_behind.items():
        if disk.attached:
            raise refuse("disks.data", f"{disk.id} is attached to a VM.", "Detach it first.")
        say(f"Copying the data disk of node {rank} from {disk.zone} to {zone}, by snapshot.")
        began = int(time.time())
        try:
            with copier(target, config, disk, rank, began) as copy_to:
                copy_to(zone)
        finally:
            delete_snapshots(target, config, [str(disk.serial)], began, [str(disk.zone), zone], say)


def doubt_about(copy: FoundDisk, status: int, survey: str) -> str | None:
    """Why a survey does not prove the copy. A blank one would have been formatted, and so look sound."""
    numbers = survey.split()[-2:]
    if status != 0 or len(numbers) != 2 or not all(map(str.isdigit, numbers)):
        return "/data is not mounted, or could not be listed"
    if not copy.created or not 0 < int(numbers[0]) <= datetime.fromisoformat(copy.created).timestamp():
        return "its file system is not older than the disk, so it may not have come from the original"
    return None


def finish(target: Target, config: automation.ConfigMap, facts: Facts, access: Access, say: Say) -> list[Problem]:
    """Call once the machine is up on the copy."""
    copy = next((disk for disk in facts.data_disks if disk.zone == facts.vm_zone and disk.copy_of), None)
    if not (copy and facts.superseded_disks):
        return []
    reply = Connection(access).run(_SURVEY)
    if doubt := doubt_about(copy, reply.returncode, reply.stdout):
        commands = "; ".join(vm_cloud(target.cloud.name).delete_disk_command(disk) for disk in facts.superseded_disks)
        message = f"The copy in {copy.zone} is not proved: {doubt}. The original is kept, and billed."
        return [Problem("warning", "disks.data", message, f"If /data looks right, run: {commands}")]
    # Oldest first: without the copy that names it, an original would pass for the stack's disk.
    for disk in sorted(facts.superseded_disks, key=lambda disk: disk.created or ""):
        erase_disks(target, config, [disk])
    zones, files = " and ".join(str(disk.zone) for disk in facts.superseded_disks), reply.stdout.split()[-1]
    say(f"The copy in {copy.zone} is mounted and lists {files} files. Deleted the original in {zones}.")
    return []
