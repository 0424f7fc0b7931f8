"""What the components declare for a stack's buckets, and what waits for it."""

import json

import pytest
from mocks.refusals import program_refuses
from support.shipped import declare_stack

from gpurig.testing import AwsMocks, GcpMocks

GCP = ("gcp:project=test", "limits.hourlyCost=500", "machine.nodes=2", "buckets={/mnt/data: gs://data/in}")
AWS = (
    "machine={cloud: aws, gpu: T4, zones: us-east-1, nodes: 2}",
    "limits.hourlyCost=500",
    "buckets={/mnt/data: s3://data/in}",
)
CLOSED = "googleapi: Error 403: The billing account for the owning project is disabled"


def of_type(declared, word):
    return [name for name, resource in declared.resources.items() if word in resource.type]


def test_on_gcp_all_that_is_billed_waits_for_the_grant_and_no_key_is_made():
    declared = declare_stack(GcpMocks(), *GCP)
    [grant] = of_type(declared, ":storage/")
    assert of_type(declared, ":serviceaccount/") == ["account"]
    for name in ("vm", "data", "address", "-1-vm", "-1-data", "-1-address"):
        assert {"account", grant} <= declared.resources[name].depends_on, name
    assert declared.inputs(grant)["member"] == f"serviceAccount:{declared.inputs('-1-vm')['serviceAccount']['email']}"


def test_on_gcp_a_failure_that_is_no_denial_is_passed_on_unless_nothing_is_to_be_granted():
    cloud = GcpMocks(storage={"data getBucket": CLOSED})
    with program_refuses("cloud-error", "buckets./mnt/data", "billing account"):
        declare_stack(cloud, *GCP)
    declared = declare_stack(cloud, *GCP, "machine.serviceAccount=own@test.iam.gserviceaccount.com")
    assert of_type(declared, ":storage/") == of_type(declared, ":serviceaccount/") == []


@pytest.mark.parametrize("own", [False, True])
def test_on_aws_every_instance_waits_for_the_policy_unless_the_stack_names_a_profile(own):
    declared = declare_stack(AwsMocks(), *AWS, *["machine.instanceProfile=lab"] * own)
    assert sorted(of_type(declared, ":iam/")) == ([] if own else ["grants", "profile", "role"])
    for name in ("vm", "-1-vm"):
        assert declared.inputs(name)["iamInstanceProfile"] == ("lab" if own else declared.inputs("profile")["name"])
        assert ("grants" in declared.resources[name].depends_on) != own
    assert own or "s3:PutObject" not in json.dumps(declared.inputs("grants"))
