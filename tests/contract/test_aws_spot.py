"""A spot instance on moto: what the upstream provider does with its request, and what our own client does."""

import json
from copy import deepcopy

import pytest
from contract import stacks
from contract.clouds import Aws
from contract.ec2_api import IMAGE

from gpurig.clouds.aws.resources import SPOT_TAG
from gpurig.clouds.aws.spot import SpotMarket

pytestmark = [pytest.mark.contract, pytest.mark.slow]
REGION = "us-east-1"


@pytest.fixture
def market(ec2):
    settings = {"aws:accessKey": "test", "aws:secretKey": "test", "aws:endpoints": json.dumps([{"ec2": ec2.url}])}
    return SpotMarket(settings, REGION)


def test_an_older_stack_updates_in_place_and_destroy_cancels_its_request_first_and_stops_nothing(ec2, market, tmp_path):
    aws, spot = Aws(tmp_path, ec2, [REGION]), stacks.stack("spot", "aws", {"zones": [REGION], "provisioning": "spot"})
    resources, _ = aws.declare_on_mocks([spot])
    # As an earlier gpurig declared it.
    older = {address: one for address, one in deepcopy(resources).items() if not address.endswith("spot-tag")}
    attachment = spot.part_of(older)["attachment"].inputs
    attachment["stopInstanceBeforeDetaching"] = attachment.pop("skipDestroy")
    aws.apply(older)
    vm = spot.part_of(aws.state)["vm"]
    ec2.requests.clear()
    aws.apply(resources)
    assert [one["Action"] for one in ec2.requests if not one["Action"].startswith("Describe")] == ["CreateTags"]
    request = vm["spot_instance_request_id"]
    assert market.requests(tagged=["gpurig-spot/*"]) == [(request, "fulfilled", vm["id"], vm["id"])]

    # OpenTofu cannot retain a resource.
    aws.tofu.run("state", "rm", "aws_ebs_volume.gpurig-spot-data", "aws_ec2_tag.gpurig-spot-spot-tag")
    aws.tofu.run("destroy", "-auto-approve", "-refresh=false", "-target=aws_instance.gpurig-spot-vm")
    [cancel], [terminate] = ec2.sent("CancelSpotInstanceRequests"), ec2.sent("TerminateInstances")
    assert (cancel["SpotInstanceRequestId.1"], terminate["InstanceId.1"]) == (request, vm["id"])
    assert ec2.requests.index(cancel) < ec2.requests.index(terminate)
    assert not ec2.sent("StopInstances") and not ec2.sent("DetachVolume")


def test_our_client_finds_a_request_by_its_tag_and_ends_it_with_its_instance(ec2, market):
    options = {"SpotInstanceType": "persistent", "InstanceInterruptionBehavior": "stop"}
    options = {f"InstanceMarketOptions_SpotOptions_{name}": value for name, value in options.items()}
    made = ec2.call(REGION, "RunInstances", ImageId=IMAGE, InstanceType="g6.xlarge", MinCount=1, MaxCount=1, **options)
    instance, request = (made.findtext(f".//{{*}}{name}") for name in ("instanceId", "spotInstanceRequestId"))
    ec2.call(REGION, "CreateTags", ResourceId_1=request, Tag_1_Key=SPOT_TAG, Tag_1_Value="gpurig-stray/i-gone")

    assert market.requests(tagged=["gpurig-stray/*"]) == [(request, "fulfilled", instance, "i-gone")]
    assert market.living([instance, "i-gone"]) == {instance}
    assert market.end(request) == [instance]
    assert (market.requests([request]), market.living([instance])) == ([], set())
