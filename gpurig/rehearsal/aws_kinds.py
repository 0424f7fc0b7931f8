"""The kinds of resource that the AWS stand-in has: what replaces each, and what keeps it from being deleted."""

import secrets
from typing import NamedTuple

from gpurig.clouds.aws import resources as aws
from gpurig.planner.baking import AMI
from gpurig.rehearsal.server import ProviderError


class Kind(NamedTuple):
    name: str
    # The prefix of a random id, or the name of the input that serves as the id.
    id_from: str
    # The inputs, besides the region, whose change replaces the resource.
    replaced_by: tuple[str, ...]
    # Inputs that keep their value when they are omitted.
    computed: tuple[str, ...] = ()


_AT_LAUNCH = ("associatePublicIpAddress", "instanceMarketOptions", "placementGroup", "launchTemplate")
KINDS = {
    aws.VPC: Kind("vpcs", "vpc-", ("cidrBlock",)),
    aws.SUBNET: Kind("subnets", "subnet-", ("vpcId", "availabilityZone", "cidrBlock")),
    aws.GATEWAY: Kind("gateways", "igw-", ()),
    aws.ROUTES: Kind("routes", "defaultRouteTableId", ("defaultRouteTableId",)),
    aws.SECURITY_GROUP: Kind("groups", "sg-", ("name", "description", "vpcId")),
    aws.KEY_PAIR: Kind("keys", "keyName", ("keyName", "publicKey")),
    aws.ADDRESS: Kind("addresses", "eipalloc-", ("domain",)),
    aws.INSTANCE: Kind(
        "instances",
        "i-",
        ("ami", "keyName", "subnetId", "availabilityZone", *_AT_LAUNCH),
        (*_AT_LAUNCH, "iamInstanceProfile"),
    ),
    aws.ASSOCIATION: Kind("associations", "eipassoc-", ("allocationId", "networkInterfaceId")),
    aws.PLACEMENT_GROUP: Kind("placements", "name", ("name", "strategy")),
    aws.TEMPLATE: Kind("templates", "lt-", ("name",)),
    aws.POWER: Kind("power", "instanceId", ("instanceId",)),
    aws.VOLUME: Kind("volumes", "vol-", ("availabilityZone", "encrypted", "snapshotId"), ("encrypted", "snapshotId")),
    aws.SNAPSHOT: Kind("snapshots", "snap-", ("volumeId",)),
    aws.SNAPSHOT_COPY: Kind("snapshots", "snap-", ("sourceRegion", "sourceSnapshotId")),
    AMI: Kind("images", "ami-", ("name", "ebsBlockDevices")),
    aws.ATTACHMENT: Kind("attachments", "volumeId", ("deviceName", "instanceId", "volumeId")),
    aws.TAG: Kind("tags", "resourceId", ("resourceId", "key")),
}
STOPS_THE_INSTANCE = {"instanceType", "userData", "userDataBase64"}
# For each kind, the kinds that keep it from being deleted, and the input in which they name it.
USED_BY = {
    "vpcs": [("subnets", "vpcId"), ("gateways", "vpcId"), ("groups", "vpcId")],
    "subnets": [("instances", "subnetId")],
    "groups": [("instances", "vpcSecurityGroupIds")],
    "placements": [("instances", "placementGroup")],
    "volumes": [("attachments", "volumeId")],
    "snapshots": [("images", "rootSnapshotId")],
}


def random_id(prefix: str) -> str:
    return f"{prefix}0{secrets.token_hex(8)}"


def api_error(operation: str, text: str) -> ProviderError:
    return ProviderError(f"operation error EC2: {operation}, api error {text}")
