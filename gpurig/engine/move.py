"""Moves a data disk to another zone by snapshot. The original is deleted only once the copy is verified."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

from pulumi import automation

from gpurig.base.problems import Problem, refuse
from gpurig.clouds import vm_cloud
from gpurig.clouds.gcp.resources import move_snapshot_name
from gpurig.engine.calls import Say, cause_of, run_to_completion, was_interrupted
from gpurig.engine.erase import erase_disks
from gpurig.engine.remains import snapshots_of
from gpurig.engine.throwaway import throwaway_stack
from gpurig.plan.facts import DiskFacts, Facts
from gpurig.remote.ssh import Access, Connection
from gpurig.state.target import Target
from gpurig.state.target_backend import backend_of

# Prints when the file system was made, then its number of files. Listing them all checks every inode's checksum.
_SURVEY = """sudo -n bash -o pipefail -ec '
mountpoint --quiet /data
stat --format=%W /data
find /data -xdev -type f -printf "%s\\n" | wc --lines'"""


@contextmanager
def copier(
    target: Target, config: automation.ConfigMap, original: DiskFacts, rank: int, began: int
) -> Iterator[Callable[[str], DiskFacts]]:
    """Yields a function that copies the disk to a zone. All copies share a snapshot, left to `delete_snapshots`."""
    original = original._replace(owner=original.owner or backend_of(target).owner)
    settings = {"gpurig:original": original._asdict(), "gpurig:started": began, "gpurig:rank": rank}
    with throwaway_stack(target, target.cloud.name, "copy", settings, config) as stack:

        def copy_to(zone: str) -> DiskFacts:
            stack.set_config("gpurig:zone", automation.ConfigValue(zone))
            copy_id = run_to_completion(stack, lambda: stack.up(show_secrets=False)).outputs["id"].value
            return original._replace(id=copy_id, zone=zone)

        yield copy_to


def delete_snapshots(
    target: Target, config: automation.ConfigMap, serials: Sequence[str], began: int, zones: list[str], say: Say
) -> None:
    """Deletes a move's snapshots by name, so also after a kill. Only reports a failure: nothing depends on them."""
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
    """Finishes a cluster's move that was interrupted between two of its disks."""
    zone = str(next(iter(facts.used_disks.values())).zone)
    for rank, disk in facts.left_behind.items():
        if disk.attached:
            raise refuse("conflict", "disks.data", f"{disk.id} is attached to a VM.", "Detach it first.")
        say(f"Copying the data disk of node {rank} from {disk.zone} to {zone}, by snapshot.")
        began = int(time.time())
        try:
            with copier(target, config, disk, rank, began) as copy_to:
                copy_to(zone)
        finally:
            delete_snapshots(target, config, [str(disk.serial)], began, [str(disk.zone), zone], say)


def why_unverified(copy: DiskFacts, status: int, survey: str) -> str | None:
    """Returns why the survey does not verify the copy, if so. A blank copy would be formatted, and look sound."""
    numbers = survey.split()[-2:]
    if status != 0 or len(numbers) != 2 or not all(map(str.isdigit, numbers)):
        return "/data is not mounted, or could not be listed"
    if not copy.created or not 0 < int(numbers[0]) <= datetime.fromisoformat(copy.created).timestamp():
        return "its file system is not older than the disk, so it may not have come from the original"
    return None


def finish(target: Target, config: automation.ConfigMap, facts: Facts, access: Access, say: Say) -> list[Problem]:
    """Verifies the copy and deletes the original. Call it once the machine is up on the copy."""
    copy = next((disk for disk in facts.data_disks if disk.zone == facts.vm_zone and disk.copy_of), None)
    if not (copy and facts.superseded_disks):
        return []
    reply = Connection(access).run(_SURVEY)
    if doubt := why_unverified(copy, reply.returncode, reply.stdout):
        commands = "; ".join(vm_cloud(target.cloud.name).delete_disk_command(disk) for disk in facts.superseded_disks)
        message = f"The copy in {copy.zone} is not verified: {doubt}. The original is kept, and billed."
        fix = f"If /data looks right, run: {commands}"
        return [Problem("warning", "not-verified", "disks.data", message, fix)]
    # Oldest first: an original would be mistaken for the stack's disk once the copy that names it is gone.
    for disk in sorted(facts.superseded_disks, key=lambda disk: disk.created or ""):
        erase_disks(target, config, [disk])
    zones, files = " and ".join(str(disk.zone) for disk in facts.superseded_disks), reply.stdout.split()[-1]
    say(f"The copy in {copy.zone} is mounted and lists {files} files. Deleted the original in {zones}.")
    return []
