"""The program that imports a stack's kept disks, either so that `destroy` deletes them or to label their owner."""

import pulumi
from pulumi_gcp import compute

from gpurig.base.names import MAX_NODES, OWNER_LABEL, data_disk_name
from gpurig.base.problems import Refused, refuse
from gpurig.clouds.gcp.resources import NO_PROJECT
from gpurig.plan.facts import DiskFacts

from ...deployment import last_state, this_stack
from ...errors import reporting_refusals
from .. import lookup
from ..disk import import_options
from ..search import Project


def main() -> None:
    stack, project, config = this_stack(), lookup.configured("project"), pulumi.Config("gpurig")
    with reporting_refusals():
        if project is None:
            raise Refused([NO_PROJECT])
        zones, owner = sorted(filter(None, config.require_object("zones"))), config.get("owner")
        disks = _only(stack, project, zones, config.require_object("only"))
        # The provider would detach such a disk and delete it.
        if not owner and (attached := next((disk for disk in disks if disk.attached), None)):
            message = f"{attached.id} is attached to a VM outside this stack."
            raise refuse("conflict", "disks.data", message, "Detach it first.")
    for disk in disks:
        name = disk.id.rpartition("/")[2]
        # An older Pulumi refuses to import and change a resource in one update, so a second update adds the label.
        labels = {OWNER_LABEL: owner} if owner and disk.id in last_state().ids else None
        compute.Disk(
            f"{name}-{disk.zone}",
            name=name,
            zone=disk.zone,
            type=disk.type,
            size=disk.size_gb,
            labels=labels,
            opts=import_options(disk.id, ignore_labels=not labels),
        )


def _only(stack: str, project: str, zones: list[str], ids: list[str]) -> list[DiskFacts]:
    names = {disk_id.rpartition("/")[2] for disk_id in ids}
    ranks = [rank for rank in range(MAX_NODES) if data_disk_name(stack, rank) in names]
    disks = lookup.find_data_disks(stack, Project(project, zones), zones, ranks)
    return [disk for disk in disks if disk.id in ids]
