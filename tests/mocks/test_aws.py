import base64
import json
import subprocess
import sys

import pulumi
import pytest
import yaml
from mocks.refusals import program_refuses
from support.shipped import declare_stack

from gpurig.base import paths, ssh_keys
from gpurig.clouds.aws import resources as aws
from gpurig.testing import AwsMocks
from gpurig.testing.mocks.aws import INSTANCE_ID, VOLUME_ID
from gpurig.testing.mocks.commands import HOST_KEY

ON_AWS = "machine={cloud: aws, gpu: T4, zones: us-east-1}"
KEPT = {"availabilityZone": "us-east-1b", "size": 100}
PRIVATE = ("network.subnet=subnet-1", "network.publicAddress=false", "network.sshFrom=10.0.0.0/8")
CLOSED = "api error UnauthorizedOperation: You are not authorized to perform this operation."


@pytest.fixture
def cloud():
    return AwsMocks(subnets={"subnet-1": {"availabilityZone": "us-east-1c", "vpcId": "vpc-1"}})


@pytest.fixture
def declare(cloud):
    return lambda *overrides: declare_stack(cloud, ON_AWS, "disks.data=100GB", *overrides)


@pytest.fixture(scope="module")
def usual():
    return declare_stack(AwsMocks(), ON_AWS, "disks.data=100GB", "machine.labels={team: vision}")


def of_aws(declared):
    return {name: resource for name, resource in declared.resources.items() if resource.type.startswith("aws:")}


def cloud_config(declared):
    header, _, text = base64.b64decode(declared.inputs("vm")["userDataBase64"]).partition(b"\n")
    assert header == b"#cloud-config"
    return yaml.safe_load(text)


def run_with(cloud, declared, **found):
    """Makes the mocks find the instance that was declared."""
    cloud.instances[INSTANCE_ID] = {"availabilityZone": "us-east-1a", "tags": declared.inputs("vm")["tags"], **found}


def test_user_data_arms_a_power_off_and_is_within_ec2s_limit(usual):
    [script] = cloud_config(usual)["bootcmd"]
    assert "systemctl poweroff" in script
    assert len(base64.b64decode(usual.inputs("vm")["userDataBase64"])) < 16 * 1024


def test_the_network_has_a_way_out_and_lets_in_only_ssh_from_the_deployer(usual):
    assert usual.inputs("subnet")["availabilityZone"] == "us-east-1a"
    assert usual.inputs("routes")["routes"] == [
        {"cidrBlock": "0.0.0.0/0", "gatewayId": "gpurig-gcp-t4-exla-gateway-id"}
    ]
    firewall = usual.inputs("firewall")
    assert firewall["ingress"] == [{"protocol": "tcp", "fromPort": 22, "toPort": 22, "cidrBlocks": ["198.51.100.4/32"]}]
    assert [rule["protocol"] for rule in firewall["egress"]] == ["-1"]


def test_jumbo_frames_let_in_fragmentation_needed_and_no_source_is_given_twice(declare):
    declared = declare("network.mtu=9001", "network.sshFrom=[auto, 198.51.100.4, 192.0.2.0/24]")
    ssh, icmp = declared.inputs("firewall")["ingress"]
    assert ssh["cidrBlocks"] == ["198.51.100.4/32", "192.0.2.0/24"]
    assert (icmp["protocol"], icmp["fromPort"], icmp["toPort"]) == ("icmp", 3, 4)


def test_the_instance_is_encrypted_needs_imdsv2_and_is_deleted_before_it_is_replaced(usual):
    vm = usual.inputs("vm")
    assert vm["instanceType"].startswith("g4dn.")
    assert (vm["rootBlockDevice"]["volumeType"], vm["rootBlockDevice"]["encrypted"]) == ("gp3", True)
    assert (vm["metadataOptions"]["httpTokens"], vm["metadataOptions"]["httpPutResponseHopLimit"]) == ("required", 2)
    assert usual.resources["vm"].delete_before_replace
    # Each of these replaces an instance when what is read back differs.
    assert not vm.keys() & {"associatePublicIpAddress", "securityGroups", "ebsBlockDevices", "privateIp"}


def test_every_resource_names_its_region_has_our_provider_and_can_be_found_again(usual):
    for name, resource in of_aws(usual).items():
        inputs = usual.inputs(name)
        assert inputs["region"] == "us-east-1"
        assert "-aws::" in resource.request["provider"]
        if resource.type in aws.FOUND_BY_TAG:
            assert inputs["tags"]["gpurig"] == "gpurig-gcp-t4-exla"
            assert ("team" in inputs["tags"]) == (name != "data")


def test_a_stock_out_leaves_neither_volume_nor_address(usual):
    assert "vm" in usual.resources["data"].depends_on & usual.resources["address"].depends_on
    assert not usual.resources["vm"].depends_on & {"data", "address"}


def test_the_two_replacements_that_delete_the_instance_first_never_run_side_by_side(usual):
    assert usual.resources["subnet"].delete_before_replace
    assert "subnet" in usual.resources["key-pair"].depends_on


def test_only_the_data_volume_is_retained_and_it_is_never_detached_while_mounted(usual):
    assert [name for name, resource in usual.resources.items() if resource.retain_on_delete] == ["data"]
    assert not any(resource.protect for resource in usual.resources.values())
    assert (usual.inputs("data")["type"], usual.inputs("data")["encrypted"]) == ("gp3", True)
    attachment = usual.inputs("attachment")
    assert attachment["skipDestroy"] and not attachment.keys() & {"stopInstanceBeforeDetaching", "forceDetach"}
    assert usual.resources["attachment"].delete_before_replace


def test_the_instance_has_its_volume_and_runs_before_anything_connects(usual):
    assert usual.inputs("power")["state"] == "running"
    awaited = usual.resources["power"].request["propertyDependencies"]["instanceId"]["urns"]
    assert any(urn.endswith("-attachment") for urn in awaited)
    assert {"power", "address", "routes"} <= usual.resources["host-key"].depends_on & usual.resources[
        "ready"
    ].depends_on


def test_the_volume_is_found_on_the_machine_by_its_id(usual):
    parameters = json.loads(usual.inputs("prepare")["stdin"])["parameters"]
    assert parameters["DATA_DEVICE"] == "/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_vol0123456789abcdef0"


@pytest.mark.parametrize(
    ("kept", "noise"),
    [
        (None, "yes"),
        ({"snapshotId": ""}, "yes"),
        ({"snapshotId": "snap-1", "tags": {aws.ORIGINAL_TAG: "vol-1"}}, "yes"),
        ({"snapshotId": "snap-1"}, ""),
    ],
    ids=["new", "kept", "moved", "restored"],
)
def test_random_bytes_count_as_blank_unless_the_volume_is_from_someones_snapshot(declare, cloud, kept, noise):
    cloud.volumes = {VOLUME_ID: KEPT | kept} if kept else {}
    assert json.loads(declare().inputs("prepare")["stdin"])["parameters"]["DATA_NOISE"] == noise


def test_user_data_is_secret_never_updated_and_holds_a_fresh_host_key(usual, declare):
    assert "userDataBase64" in usual.resources["vm"].secret_inputs
    assert "userDataBase64" in usual.resources["vm"].ignore_changes
    assert {"userData", "userDataBase64"} <= set(usual.resources["vm"].request["additionalSecretOutputs"])
    config = cloud_config(usual)
    assert config["ssh_keys"].keys() == {"ecdsa_private", "ecdsa_public"}
    assert ssh_keys.public_key_of(config["ssh_keys"]["ecdsa_private"]) == config["ssh_keys"]["ecdsa_public"]
    assert config["users"][1]["ssh_authorized_keys"] == [ssh_keys.public_key_of(usual.inputs("ssh-key")["stdin"])]
    assert cloud_config(declare())["ssh_keys"] != config["ssh_keys"]


def test_the_preset_host_key_serves_one_command_and_the_steps_pin_the_vms_own(usual):
    first = usual.inputs("host-key")
    assert first["connection"]["hostKey"] == cloud_config(usual)["ssh_keys"]["ecdsa_public"]
    assert first["triggers"] == [INSTANCE_ID]
    assert first.keys() - {"triggers"} <= set(usual.resources["host-key"].ignore_changes)
    connection = usual.inputs("ready")["connection"]
    assert (connection["host"], connection["hostKey"]) == ("203.0.113.9", HOST_KEY)


def test_an_existing_subnet_decides_the_zone_and_gets_only_a_security_group(declare, usual):
    declared = declare(*PRIVATE, "network.jumpHost=bastion")
    assert of_aws(declared).keys() == {"firewall", "key-pair", "vm", "data", "attachment", "power"}
    assert (declared.inputs("firewall")["vpcId"], declared.inputs("vm")["subnetId"]) == ("vpc-1", "subnet-1")
    assert declared.inputs("data")["availabilityZone"] == "us-east-1c"
    assert declared.inputs("vm")["associatePublicIpAddress"] is False
    assert "10.71.0.9" in str(declared.inputs("jump-host-key")["environment"])
    # With or without a jump host the same two commands exist, so changing it asks for no key again.
    for name in ("host-key", "jump-host-key"):
        assert declared.resources[name].type == usual.resources[name].type
        assert set(declared.resources[name].ignore_changes) == set(usual.resources[name].ignore_changes)
        assert ("create" in declared.inputs(name)) != ("create" in usual.inputs(name))


def test_spot_is_persistent_and_stops(declare):
    assert declare("machine.provisioning=spot").inputs("vm")["instanceMarketOptions"] == {
        "marketType": "spot",
        "spotOptions": {"spotInstanceType": "persistent", "instanceInterruptionBehavior": "stop"},
    }


def test_a_spot_request_is_tagged_with_its_instance_for_good(declare):
    declared = declare("machine.provisioning=spot")
    tag = declared.inputs("spot-tag")
    assert (tag["resourceId"], tag["value"]) == ("sir-0", f"gpurig-gcp-t4-exla/{INSTANCE_ID}")
    assert declared.resources["spot-tag"].retain_on_delete


@pytest.mark.parametrize(("provisioning", "replaced_by"), [("standard", []), ("spot", ["tags"])])
def test_another_type_replaces_only_a_spot_instance(declare, cloud, provisioning, replaced_by):
    market = f"machine.provisioning={provisioning}"
    run_with(cloud, declare(market))
    assert declare(market, "machine.gpu=L4").resources["vm"].replace_on_changes == replaced_by


@pytest.mark.parametrize(("block", "market"), [("false", None), ("true", {"marketType": "capacity-block"})])
def test_a_reservation_is_targeted_and_a_capacity_block_is_a_market_of_its_own(declare, block, market):
    vm = declare(
        "machine={cloud: aws, type: p5.4xlarge, provisioning: reservation, instanceProfile: reader}",
        f"machine.reservation={{name: cr-0123456789abcdef0, capacityBlock: {block}}}",
    ).inputs("vm")
    target = vm["capacityReservationSpecification"]["capacityReservationTarget"]
    assert (target["capacityReservationId"], vm.get("instanceMarketOptions")) == ("cr-0123456789abcdef0", market)
    assert vm["iamInstanceProfile"] == "reader"


def test_a_newer_ami_is_ignored_but_another_image_or_market_replaces_the_instance(declare, cloud, usual):
    run_with(cloud, usual)
    same, other = declare().resources["vm"], declare("machine.image=ami-0123456789abcdef0")
    assert ("ami" in same.ignore_changes, same.replace_on_changes) == (True, [])
    assert "ami" not in other.resources["vm"].ignore_changes
    assert other.inputs("vm")["ami"] == "ami-0123456789abcdef0"
    assert declare("machine.provisioning=spot").resources["vm"].replace_on_changes == ["tags"]


def test_an_instance_outlives_its_ami(declare, cloud, usual):
    run_with(cloud, usual)
    cloud.image_gb = None
    assert "vm" in declare().resources


def test_a_stopped_instance_stops_a_bare_up(declare, cloud, usual):
    run_with(cloud, usual, instanceState="stopped")
    with program_refuses("stopped", "machine"):
        declare()


def test_the_provider_takes_the_stacks_settings_but_our_region_and_few_retries(declare):
    declared = declare(
        "aws:region=eu-west-1", "aws:profile=lab", "aws:secretKey=hush", "aws:assumeRoles=[{roleArn: role}]"
    )
    for name in ("lookup", "aws"):
        settings = declared.inputs(name)
        assert (settings["region"], settings["profile"]) == ("us-east-1", "lab")
        assert json.loads(settings["assumeRoles"]) == [{"roleArn": "role"}]
        assert "secretKey" in declared.resources[name].secret_inputs
        longest_wait = sum(0.06 * 2**attempt for attempt in range(1, int(settings["maxRetries"])))
        assert 60 < longest_wait < 150


def test_any_setting_that_is_secret_in_the_stack_stays_secret():
    declared = declare_stack(AwsMocks(), ON_AWS, secrets={"aws:httpsProxy": "http://me:hush@127.0.0.1"})
    assert "httpsProxy" in declared.resources["aws"].secret_inputs


def test_a_kept_volume_is_adopted_and_decides_the_zone(declare, cloud):
    cloud.volumes[VOLUME_ID] = KEPT
    declared = declare()
    assert declared.resources["data"].import_id == VOLUME_ID
    assert declared.inputs("subnet")["availabilityZone"] == "us-east-1b"


def test_a_volume_in_another_region_is_not_orphaned_and_the_ami_is_that_regions(declare, cloud):
    cloud.volumes[VOLUME_ID] = KEPT | {"availabilityZone": "eu-west-1b"}
    with program_refuses("not-as-deployed", "machine.zones", "data disk is in eu-west-1b"):
        declare()
    declared = declare("machine.zones=[]")
    assert (declared.inputs("vm")["ami"], declared.inputs("aws")["region"]) == ("ami-of-eu-west-1", "eu-west-1")


@pytest.fixture
def warnings(monkeypatch):
    said = []
    monkeypatch.setattr(pulumi, "warn", lambda message, *_: said.append(message))
    return said


def test_a_closed_region_is_passed_over_and_named_whatever_closes_it(declare, cloud, warnings):
    reasons = [
        "with an explicit deny in a service control policy",
        "because no service control policy allows the ec2:DescribeVolumes action",
        "with an explicit deny in an identity-based policy",
        "because no identity-based policy allows the ec2:DescribeVolumes action",
        "with an explicit deny in a permissions boundary",
        "because no permissions boundary allows the ec2:DescribeVolumes action",
        "because no session policy allows the ec2:DescribeVolumes action",
        "Encoded authorization failure message: abc",
    ]
    cloud.errors = {f"eu-west-{number}": f"{CLOSED} {reason}" for number, reason in enumerate(reasons, 1)}
    cloud.regions = ("us-east-1", *cloud.errors)
    assert "vm" in declare().resources
    assert sum(", ".join(cloud.errors) in warning for warning in warnings) == 1


def test_a_closed_region_that_is_wanted_or_that_has_shown_a_volume_is_an_error(declare, cloud):
    cloud.errors["eu-west-1"] = CLOSED
    with program_refuses("cloud-error", "machine.cloud", "in eu-west-1"):
        declare("machine.zones=[us-east-1, eu-west-1]")
    cloud.errors, cloud.volumes = (
        {"eu-west-1 getInstances": CLOSED},
        {"vol-1": KEPT | {"availabilityZone": "eu-west-1a"}},
    )
    with program_refuses("cloud-error", "machine.cloud", "in eu-west-1"):
        declare()


@pytest.mark.parametrize(("failing", "skip"), [("eu-west-1", "eu-west-1"), (" getRegions", "all")])
def test_a_search_that_fails_says_how_to_limit_it(declare, cloud, warnings, monkeypatch, failing, skip):
    cloud.errors[failing] = "dial tcp: i/o timeout"
    with program_refuses("cloud-error", "machine.cloud", f"i/o timeout.* set GPURIG_SKIP_REGIONS={skip}"):
        declare()
    monkeypatch.setenv("GPURIG_SKIP_REGIONS", skip)
    assert "vm" in declare().resources
    assert any("would not be found" in warning for warning in warnings)


@pytest.mark.parametrize(
    ("change", "overrides", "code", "path", "told"),
    [
        (
            {"errors": {"us-west-2": "AuthFailure"}},
            [],
            "cloud-error",
            "machine.cloud",
            "Could not look up .* in us-west-2: .*AuthFailure",
        ),
        ({"volumes": {"vol-1": KEPT, "vol-2": KEPT}}, [], "conflict", "disks.data", "vol-1, vol-2"),
        ({"image": ""}, [], "invalid-value", "machine.image", "parameter"),
        ({"image_gb": None}, [], "cloud-error", "machine.image", "ami-.* no results"),
        ({"image_gb": 75}, [], "invalid-value", "disks.boot", "75 GB.* 75GB or more"),
        ({"architecture": "arm64"}, [], "incompatible", "machine.image", "arm64"),
        ({"zone_letters": ""}, [], "unsupported", "machine.zones", "us-east-1 offers g4dn"),
        ({}, ["network.subnet=subnet-2"], "invalid-value", "network.subnet", "subnet-2 in us-east-1"),
    ],
)
def test_a_failed_or_doubtful_lookup_is_an_error_and_never_absence(declare, cloud, change, overrides, code, path, told):
    vars(cloud).update(change)
    with program_refuses(code, path, told):
        declare(*overrides)


@pytest.mark.parametrize(("stack", "other"), [("aws-l4-pytorch", "pulumi_gcp"), ("gcp-t4-exla", "pulumi_aws")])
@pytest.mark.more
def test_a_stack_never_imports_the_other_clouds_sdk(stack, other):
    program = (
        "import sys, gpurig.engine.operations; from gpurig.testing import run_stack\n"
        f"run_stack({stack!r}, lock=False); assert {other!r} not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd=paths.ROOT, check=True)
