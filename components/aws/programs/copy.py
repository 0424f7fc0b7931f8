"""The program that copies a data volume to another zone. Its state is discarded, and what it created stays."""

import pulumi
from pulumi_aws import ebs

from gpurig.base.names import OWNER_LABEL, data_disk_name, node_name, resource_name
from gpurig.clouds.aws.resources import MOVE_TAG, ORIGINAL_TAG, STACK_TAG, data_volume_tags, region_of
from gpurig.clouds.gcp.resources import move_snapshot_name
from gpurig.plan.facts import DiskFacts
from gpurig.plan.program_inputs import COPY_TIME_LIMIT

from ...deployment import this_stack
from ..provider import make_provider


def main() -> None:
    config, stack = pulumi.Config("gpurig"), this_stack()
    original, zone = DiskFacts(**config.require_object("original")), config.require("zone")
    source, region, rank = region_of(str(original.zone)), region_of(zone), config.get_int("rank") or 0
    name = node_name(resource_name(stack), rank)
    slow = pulumi.ResourceOptions(
        provider=make_provider("copy", source), custom_timeouts=pulumi.CustomTimeouts(create=COPY_TIME_LIMIT)
    )
    owner, mark = {OWNER_LABEL: str(original.owner)}, move_snapshot_name(original.id, config.require_int("started"))
    tags = {"Name": f"{name}-move", STACK_TAG: name, MOVE_TAG: mark} | owner
    snapshot_id = ebs.Snapshot("snapshot", region=source, volume_id=original.id, tags=tags, opts=slow).id
    if region != source:
        snapshot_id = ebs.SnapshotCopy(
            region,
            region=region,
            source_region=source,
            source_snapshot_id=snapshot_id,
            encrypted=True,
            tags=tags,
            opts=slow,
        ).id
    copy = ebs.Volume(
        zone,
        region=region,
        availability_zone=zone,
        type=original.type,
        size=original.size_gb,
        encrypted=True,
        snapshot_id=snapshot_id,
        tags={"Name": data_disk_name(stack, rank), ORIGINAL_TAG: original.id} | data_volume_tags(name) | owner,
        opts=slow.merge(pulumi.ResourceOptions(retain_on_delete=True)),
    )
    pulumi.export("id", copy.id)
