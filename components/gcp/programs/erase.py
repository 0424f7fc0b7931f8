"""The program that adopts some of a stack's kept disks, so that `destroy` deletes them, or to give them an owner."""

import pulumi
from pulumi_gcp import compute

from gpurig.base.names import MAX_NODES, OWNER_LABEL, data_disk_name
from gpurig.base.problems import Refused, refuse
from gpurig.clouds.gcp.resources import NO_PROJECT
from gpurig.plan.facts import FoundDisk

from ...deployment import last_state, this_stack
from .. import lookup
from ..disk import adopting


def main() -> None:
    stack, project, config = this_stack(), lookup.configured("project"), pulumi.Config("gpurig")
    if project is None:
        raise pulumi.RunError(Refused([NO_PROJECT]).handed_over())
    zones, owner = sorted(filter(None, config.require_object("zones"))), config.get("owner")
    try:
        disks = _only(stack, project, zones, config.require_object("only"))
    except Refused as refused:
        raise pulumi.RunError(refused.handed_over()) from None
    for disk in disks:
        # The provider would detach it and carry on.
        if disk.attached and not owner:
            in_use = refuse("disks.data", f"{disk.id} is attached to a VM outside this stack.", "Detach it first.")
            raise pulumi.RunError(in_use.handed_over())
    for disk in disks:
        name = disk.id.rpartition("/")[2]
        # An older Pulumi refuses to import and change a resource in one update, so the label comes in a second.
        labels = {OWNER_LABEL: owner} if owner and disk.id in last_state().ids else None
        compute.Disk(
            f"{name}-{disk.zone}",
            name=name,
            zone=disk.zone,
            type=disk.type,
            size=disk.size_gb,
            labels=labels,
            opts=adopting(disk.id, ignore_labels=not labels),
        )


def _only(stack: str, project: str, zones: list[str], ids: list[str]) -> list[FoundDisk]:
    names = {disk_id.rpartition("/")[2] for disk_id in ids}
    ranks = [rank for rank in range(MAX_NODES) if data_disk_name(stack, rank) in names]
    return [
        disk for disk in lookup.find_data_disks(stack, lookup.Project(project, zones), zones, ranks) if disk.id in ids
    ]
