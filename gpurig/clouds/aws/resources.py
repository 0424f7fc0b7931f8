"""How the AWS provider finds its settings and names things, for code that must not import its SDK."""

import os
import re
from collections.abc import Mapping
from typing import Any

# The provider retries a stock-out, and after attempt n pauses 2**n times 30 to 60 ms, for five minutes at most.
# Despite its name this counts attempts: 11 pause for 61 to 123 s in all, and the default of 25 for about 50 minutes.
MAX_RETRIES = 11
# Ids are random, so each resource carries the name of its stack or worker in this tag. It must never change.
STACK_TAG = "gpurig"
# On a data volume that was moved to another zone: the id of its original.
ORIGINAL_TAG = "gpurig-copy-of"
# On the snapshots of a move: the name that the snapshot would have on GCP.
MOVE_TAG = "gpurig-move"
DATA_VOLUME_TAGS = {"gpurig-disk": "data"}
# On a spot request: the node's resource name and the id of the instance that it was made for, with a slash between.
SPOT_TAG = "gpurig-spot"
# A terminated instance stays listed, tags and all, for a while.
LIVE_STATES = ["pending", "running", "stopping", "stopped"]

VPC = "aws:ec2/vpc:Vpc"
SUBNET = "aws:ec2/subnet:Subnet"
GATEWAY = "aws:ec2/internetGateway:InternetGateway"
ROUTES = "aws:ec2/defaultRouteTable:DefaultRouteTable"
SECURITY_GROUP = "aws:ec2/securityGroup:SecurityGroup"
KEY_PAIR = "aws:ec2/keyPair:KeyPair"
ADDRESS = "aws:ec2/eip:Eip"
INSTANCE = "aws:ec2/instance:Instance"
POWER = "aws:ec2transitgateway/instanceState:InstanceState"
VOLUME = "aws:ebs/volume:Volume"
SNAPSHOT = "aws:ebs/snapshot:Snapshot"
SNAPSHOT_COPY = "aws:ebs/snapshotCopy:SnapshotCopy"
ATTACHMENT = "aws:ec2/volumeAttachment:VolumeAttachment"
ASSOCIATION = "aws:ec2/eipAssociation:EipAssociation"
PLACEMENT_GROUP = "aws:ec2/placementGroup:PlacementGroup"
TEMPLATE = "aws:ec2/launchTemplate:LaunchTemplate"
TAG = "aws:ec2/tag:Tag"
ROLE = "aws:iam/role:Role"
ROLE_POLICY = "aws:iam/rolePolicy:RolePolicy"
PROFILE = "aws:iam/instanceProfile:InstanceProfile"
# How to find what a killed run was creating: by its tags, or by the input that is its id. For any other type, a
# second create finds the existing resource.
FOUND_BY_TAG = (VPC, SUBNET, GATEWAY, SECURITY_GROUP, ADDRESS, INSTANCE, VOLUME, TEMPLATE)
NAMED_BY = {KEY_PAIR: "keyName", PLACEMENT_GROUP: "name"}

# A new account's quota of Elastic IPs in a region.
DEFAULT_ADDRESS_QUOTA = 5

EBS_DEVICE_PREFIX = "/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_"


def aws_region(configured: str | None) -> str | None:
    return configured or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or None


def region_of(place: str) -> str:
    """Returns the region of a zone. A region is returned unchanged."""
    return re.sub(r"(?<=[0-9])[a-z]$", "", place)


def data_volume_tags(name: str) -> dict[str, str]:
    """Returns the tags that identify the data volume of the node with this resource name."""
    return {STACK_TAG: name, **DATA_VOLUME_TAGS}


def volume_serial(volume_id: str) -> str:
    """Returns the volume's NVMe serial. Device numbers depend on which volume answers first, so they can change."""
    return volume_id.replace("-", "")


def tags_in(described: Mapping[str, Any]) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in described.get("Tags", [])}
