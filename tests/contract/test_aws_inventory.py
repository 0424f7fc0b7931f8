"""The listing of an account on moto, whose requests are held to botocore's model."""

import json

import pytest
from contract.ec2_api import IMAGE

from gpurig.clouds.aws.client import Amazon
from gpurig.engine.inventory.listing import list_account
from gpurig.state.account import Account

pytestmark = [pytest.mark.contract, pytest.mark.slow]
REGIONS = ("us-east-1", "eu-west-1")


def tagged(kind, **tags):
    return {"TagSpecifications": [{"ResourceType": kind, "Tags": [{"Key": k, "Value": v} for k, v in tags.items()]}]}


def test_all_of_ours_is_found_in_each_region_and_the_commands_delete_it(ec2, monkeypatch):
    settings = {"aws:accessKey": "test", "aws:secretKey": "test", "aws:endpoints": json.dumps([{"ec2": ec2.url}])}
    clients = {region: Amazon(settings, region)._ec2 for region in REGIONS}
    east, west = clients.values()
    # moto is slow to set each region up.
    others = {one["RegionName"] for one in east.describe_regions()["Regions"]} - {*REGIONS}
    monkeypatch.setenv("GPURIG_SKIP_REGIONS", ",".join(others))

    one = {"ImageId": IMAGE, "InstanceType": "g4dn.xlarge", "MinCount": 1, "MaxCount": 1}
    own = tagged("instance", gpurig="gpurig-a--1", **{"gpurig-owner": "ab"})
    vm, gone, _ = (east.run_instances(**one, **tags)["Instances"][0]["InstanceId"] for tags in (own, own, {}))
    east.terminate_instances(InstanceIds=[gone])
    east.allocate_address(**tagged("elastic-ip", gpurig="gpurig-a"))
    east.allocate_address()
    data = tagged("volume", gpurig="gpurig-b", **{"gpurig-disk": "data"})
    volume = west.create_volume(AvailabilityZone="eu-west-1a", Size=100, VolumeType="gp3", **data)["VolumeId"]
    # As the first release's bake left them, and somebody's backup.
    for name in ("gpurig-b-bake-123456", "nightly"):
        west.create_snapshot(VolumeId=volume, **tagged("snapshot", Name=name))
    image = east.create_image(InstanceId=vm, Name="base", **tagged("image", gpurig="gpurig-a"))["ImageId"]

    items, gaps = list_account(Account("aws", settings))
    assert len(gaps) == 1 and "GPURIG_SKIP_REGIONS" in gaps[0]
    assert [(item.what, item.stack, item.owner, item.place[:9]) for item in items] == [
        ("data disk", "gpurig-b", None, "eu-west-1"),
        ("snapshot", "gpurig-b-bake-123456", None, "eu-west-1"),
        ("machine", "gpurig-a", "ab", "us-east-1"),
        ("boot disk", "gpurig-a", "ab", "us-east-1"),
        ("address", "gpurig-a", None, "us-east-1"),
        ("image", "gpurig-a", None, "us-east-1"),
    ]
    assert (items[2].id, items[2].hourly, items[5].id) == (vm, 0.526, image)
    assert all(item.since for item in items if item.what != "address")

    # The CLI's commands and flags are the model's operations and members.
    for call in dict.fromkeys(call for item in items for call in item.delete_command.split(" && ")):
        _, _, operation, flag, value, _, region = call.split()
        member = flag.title().replace("-", "")
        getattr(clients[region], operation.replace("-", "_"))(**{member: [value] if member.endswith("s") else value})
    assert list_account(Account("aws", settings)).items == []
