"""The program that copies a data disk to another zone. Its state is discarded; the snapshot and the copy stay."""

import pulumi
from pulumi_gcp import compute

from gpurig.base.names import OWNER_LABEL, node_name, resource_name
from gpurig.clouds.gcp.resources import move_snapshot_name
from gpurig.plan.facts import DiskFacts
from gpurig.plan.program_inputs import COPY_TIME_LIMIT

from ...deployment import this_stack


def main() -> None:
    config = pulumi.Config("gpurig")
    original, zone = DiskFacts(**config.require_object("original")), config.require("zone")
    name = original.id.rpartition("/")[2]
    labels = {OWNER_LABEL: str(original.owner)}
    slow = pulumi.ResourceOptions(custom_timeouts=pulumi.CustomTimeouts(create=COPY_TIME_LIMIT))
    snapshot = compute.Snapshot(
        "snapshot",
        name=move_snapshot_name(str(original.serial), config.require_int("started")),
        source_disk=name,
        zone=original.zone,
        labels=labels | {"gpurig": node_name(resource_name(this_stack()), config.require_int("rank"))},
        description=f"Made to move {name}. It can be deleted once no move is running.",
        opts=slow,
    )
    copy = compute.Disk(
        zone,
        name=name,
        zone=zone,
        type=original.type,
        size=original.size_gb,
        snapshot=snapshot.self_link,
        labels=labels,
        opts=slow.merge(pulumi.ResourceOptions(retain_on_delete=True)),
    )
    pulumi.export("id", copy.id)
