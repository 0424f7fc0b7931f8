"""The program behind `gpurig bake`: root volume, snapshot, scrub on a helper, fresh volume, snapshot, AMI."""

from typing import Any

import pulumi
from pulumi_aws import ebs, ec2

from gpurig.base.names import resource_name
from gpurig.base.problems import refuse
from gpurig.clouds.aws.resources import STACK_TAG, data_volume_tags, region_of
from gpurig.planner.baking import PART_OF_IMAGE

from ...baking import helper_key, long_timeout, plan_helper, read_order, scrub_disk, wait_for_boot
from ...deployment import this_stack
from .. import lookup
from ..disk import device_of
from ..machine import AwsMachine
from ..provider import make_provider


def main() -> None:
    with read_order() as order:
        region = region_of(order.zone)
        provider = make_provider("bake", region)
        where = {"region": region, "opts": pulumi.InvokeOptions(provider=provider), "include_deprecated": True}
        _require_unused_name(order.name, where)
        plan = plan_helper(order, lookup.look_up)
    own = pulumi.ResourceOptions(provider=provider)
    tags = {**plan.vm.labels, "Name": plan.name, STACK_TAG: plan.name}
    kept_tags = tags | {"Name": order.name, STACK_TAG: resource_name(this_stack())}

    root_volume = order.disk["volume"]
    raw = ebs.Snapshot(
        f"{plan.name}-raw", region=region, volume_id=root_volume, tags=tags, opts=long_timeout().merge(own)
    )
    helper = AwsMachine(plan, helper_key())

    def attached(
        name: str, device_name: str, after: pulumi.Resource, **source: Any
    ) -> tuple[ebs.Volume, ec2.VolumeAttachment]:
        volume = ebs.Volume(
            f"{plan.name}-{name}",
            region=region,
            availability_zone=order.zone,
            type=plan.machine.disk_type,
            encrypted=True,
            # These tags find the volume that a killed run was creating, so only one is created at a time.
            tags=tags | data_volume_tags(plan.name),
            opts=long_timeout(after).merge(own),
            **source,
        )
        return volume, ec2.VolumeAttachment(
            f"{plan.name}-{name}",
            region=region,
            device_name=device_name,
            instance_id=helper.vm.id,
            volume_id=volume.id,
            # After a failure the volume may still be mounted.
            stop_instance_before_detaching=True,
            opts=own,
        )

    copy, first = attached("copy", "/dev/sdf", wait_for_boot(plan, helper), snapshot_id=raw.id)
    fresh, second = attached("fresh", "/dev/sdg", first, size=raw.volume_size)
    options = long_timeout(scrub_disk(plan, helper, order, device_of(copy), second, device_of(fresh))).merge(own)
    clean = ebs.Snapshot(plan.name + PART_OF_IMAGE, region=region, volume_id=fresh.id, tags=kept_tags, opts=options)
    ami = ec2.Ami(
        order.name,
        region=region,
        name=order.name,
        architecture="x86_64",
        # The provider's defaults are paravirtual and no ENA, which no current type can boot.
        virtualization_type="hvm",
        ena_support=True,
        boot_mode=_boot_mode(order.disk["ami"], where),
        root_device_name=order.disk["device"],
        ebs_block_devices=[{"device_name": order.disk["device"], "snapshot_id": clean.id, "volume_type": "gp3"}],
        tags=kept_tags,
        opts=own.merge(pulumi.ResourceOptions(retain_on_delete=True)),
    )
    pulumi.export("reference", ami.id)
    delete = (
        "aws ec2 deregister-image --region {0} --image-id {1} && aws ec2 delete-snapshot --region {0} --snapshot-id {2}"
    )
    pulumi.export("deleteCommand", pulumi.Output.format(delete, region, ami.id, clean.id))


def _require_unused_name(name: str, where: dict[str, Any]) -> None:
    if taken := ec2.get_ami_ids(owners=["self"], filters=[{"name": "name", "values": [name]}], **where).ids:
        raise refuse("conflict", "--name", f"There is an image {name} already: {taken[0]}.", "Choose another name.")


def _boot_mode(ami: str, where: dict[str, Any]) -> str | None:
    """Returns the boot mode of the machine's AMI, or None if it is gone. EC2 then uses the type's default."""
    try:
        found = ec2.get_ami(filters=[{"name": "image-id", "values": [ami]}], **where)
    except Exception as error:  # the SDK raises nothing narrower
        if "returned no results" in str(error):
            return None
        raise
    return found.boot_mode or None
