"""The program that imports a stack's kept volumes, either so that `destroy` deletes them or to tag their owner."""

import pulumi
from pulumi_aws import ebs, ec2

from gpurig.base.names import OWNER_LABEL, resource_name
from gpurig.base.problems import refuse
from gpurig.clouds.aws.resources import region_of

from ...deployment import this_stack
from ...errors import reporting_refusals
from ..disk import NOT_COMPARED
from ..lookup import Account
from ..provider import make_provider


def main() -> None:
    name, config = resource_name(this_stack()), pulumi.Config("gpurig")
    only, owner = config.require_object("only"), config.get("owner")
    # An import looks in the provider's region, whatever region the resource names.
    regions = set(map(region_of, config.require_object("zones")))
    providers = {region: make_provider(region, region) for region in regions}
    with reporting_refusals():
        found = [disk for region, one in providers.items() for _, disk in Account(one).data_disks_by_rank(name, region)]
        disks = [disk for disk in found if disk.id in only]
        if not owner and (attached := next((disk for disk in disks if disk.attached), None)):
            message = f"{attached.id} is attached to a VM outside this stack."
            raise refuse("conflict", "disks.data", message, "Detach it first.")
    for disk in disks:
        region = region_of(str(disk.zone))
        options = pulumi.ResourceOptions(provider=providers[region])
        if owner:
            ec2.Tag(disk.id, region=region, resource_id=disk.id, key=OWNER_LABEL, value=owner, opts=options)
            continue
        ebs.Volume(
            disk.id,
            region=region,
            availability_zone=str(disk.zone),
            type=disk.type,
            size=disk.size_gb,
            opts=options.merge(pulumi.ResourceOptions(import_=disk.id, ignore_changes=NOT_COMPARED)),
        )
