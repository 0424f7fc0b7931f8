"""What a resource must show before it is taken over."""

import pytest

from gpurig.clouds.aws import resources as aws
from gpurig.clouds.gcp.resources import mark_text
from gpurig.engine import strays
from gpurig.state import State

VM = "gcp:compute/instance:Instance"
OURS, EARLIER, THEIRS = (mark_text(digit * 16) for digit in "123")
HERE = {"region": "us-east-1"}
INTENTS = [
    {"urn": "vm", "type": VM, "id": "zones/a/instances/vm", "mark": OURS},
    {"urn": "address", "type": "gcp:compute/address:Address", "id": "addresses/a", "mark": OURS},
    {"urn": "eip", "type": aws.ADDRESS, "inputs": HERE},
    {"urn": "group", "type": aws.SECURITY_GROUP, "inputs": HERE},
]
STATE = State(
    {
        "resources": [
            {"urn": "rig", "type": "gpurig:index:Rig", "outputs": {"intents": INTENTS}},
            {"urn": "address", "type": INTENTS[1]["type"], "id": "addresses/a", "outputs": {"description": EARLIER}},
            {"urn": "eip", "type": aws.ADDRESS, "id": "eipalloc-1", "inputs": {"region": "eu-west-1"}},
            {"urn": "group", "type": aws.SECURITY_GROUP, "id": "sg-1", "inputs": HERE},
            {"urn": "key", "type": aws.KEY_PAIR, "id": "gpurig-s", "inputs": HERE},
        ]
    }
)


def test_an_intent_is_missing_unless_the_state_has_it_in_that_very_place():
    assert [one["urn"] for one in strays.missing(STATE)] == ["vm", "eip"]


@pytest.mark.parametrize(
    ("kind", "outputs", "is_own"),
    [
        (VM, {"description": OURS}, True),
        (VM, {"description": EARLIER}, True),
        (VM, {"description": THEIRS}, False),
        (VM, {}, False),
        (aws.INSTANCE, {"vpcSecurityGroupIds": ["sg-1"]}, True),
        (aws.INSTANCE, {"vpcSecurityGroupIds": ["sg-2"]}, False),
        (aws.SUBNET, {"vpcId": "vpc-2"}, False),
        (aws.ADDRESS, HERE | {"instance": ""}, True),
        (aws.ADDRESS, HERE | {"instance": "i-2"}, False),
        (aws.ADDRESS, {"region": "eu-west-1"}, False),
    ],
)
def test_a_name_or_a_tag_alone_proves_nothing(kind, outputs, is_own):
    assert strays.is_own({"type": kind, "outputs": outputs}, STATE) == is_own
