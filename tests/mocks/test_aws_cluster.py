"""A cluster on AWS: its plan, and what it declares."""

import pytest
from mocks.refusals import program_refuses
from support.plans import codes_of, plan_of, refused_with
from support.shipped import declare_stack

from gpurig.plan.facts import Facts, VmFacts
from gpurig.testing import AwsMocks

STACK = "aws-l4-cluster"
NAME = f"gpurig-{STACK}"
SMALL = "machine.type=g6.xlarge"
TO_PEERS = {"protocol": "-1", "fromPort": 0, "toPort": 0, "self": True}


def plan(*overrides, facts=None):
    return plan_of("limits.hourlyCost=5000", *overrides, stack=STACK, facts=facts)


def said(planned, severity):
    return " ".join(f"{one.message} {one.fix}" for one in planned.problems if one.severity == severity)


def declare(*overrides, cloud=None):
    return declare_stack(cloud or AwsMocks(), *overrides, stack=STACK)


def tagged(node, **more):
    return {"availabilityZone": "us-east-1b", "size": 200, "tags": {"gpurig": NAME + node}} | more


@pytest.fixture(scope="module")
def shipped():
    return declare()


@pytest.mark.parametrize(
    ("gpu", "kind", "cards"),
    [("L4", "g6.8xlarge", [0]), ("H100:8", "p5.48xlarge", range(32)), ("B300:8", "p6-b300.48xlarge", range(1, 17))],
)
def test_each_card_that_takes_an_efa_gets_one_and_the_step_expects_them_all(gpu, kind, cards):
    planned = plan(f"machine.gpu={gpu}", f"machine.type={kind}", "machine.zones=[us-east-1, us-west-2]")
    assert [nic.card for nic in planned.fabric.nics] == list(cards)
    assert (planned.fabric.compact, planned.network.mtu) == (True, 9001)
    for node in planned.nodes:
        [step] = [step for step in node.steps if step.name == "fabric"]
        assert step.parameters["DEVICES"] == str(len(cards))


@pytest.mark.parametrize(
    ("edit", "severity", "advice"),
    [(SMALL, "info", "EFA is g6.8xlarge"), ("machine.os=debian-13", "warning", "ubuntu-24.04")],
)
def test_without_efa_the_plan_says_that_it_is_tcp_and_what_would_have_it(edit, severity, advice):
    planned = plan(edit)
    assert (planned.fabric.nics, planned.fabric.compact) == ((), True)
    assert "fabric" not in [step.name for step in planned.steps]
    assert "over TCP" in said(planned, severity) and advice in said(planned, severity)


def test_spot_and_reserved_nodes_have_efa_but_no_placement_group():
    spot, reserved = (
        plan("machine.provisioning=spot"),
        plan("machine.provisioning=reservation", "machine.reservation=cr-1"),
    )
    assert [(one.fabric.compact, len(one.fabric.nics)) for one in (spot, reserved)] == [(False, 1), (False, 1)]
    assert "placement group" in said(spot, "info")


def test_a_type_with_other_cards_replaces_the_vm_and_one_with_the_same_does_not():
    facts = Facts(vm=VmFacts(plan().vm.settings, 60), vm_zone="us-east-1a")
    assert not plan("machine.type=g6.16xlarge", facts=facts).vm.must_replace
    assert plan(SMALL, facts=facts).vm.must_replace


def test_more_nodes_than_the_default_quota_of_addresses_are_warned_of():
    private = ("network.subnet=subnet-1", "network.publicAddress=false", "network.sshFrom=10.0.0.0/8")
    plans = plan("machine.nodes=5"), plan("machine.nodes=6"), plan("machine.nodes=6", *private)
    assert [("quota", "machine.nodes") in codes_of(one.problems) for one in plans] == [False, True, False]
    with refused_with("unsupported", "network.publicAddress"):
        plan("rehearsal.sshPort=2222", *private)


def test_a_worker_has_its_own_instance_address_and_volume_and_shares_the_rest(shipped):
    own = {name[3:] for name, one in shipped.resources.items() if name[:3] == "-1-" and one.type.startswith("aws:")}
    assert own == {"vm", "address", "association", "data", "attachment", "power"}
    head, worker = shipped.inputs("vm"), shipped.inputs("-1-vm")
    assert {key for key in head if head[key] != worker[key]} == {"tags", "userDataBase64"}
    assert worker["tags"]["gpurig"] == shipped.inputs("-1-data")["tags"]["gpurig"] == f"{NAME}--1"
    assert worker["placementGroup"] == shipped.inputs("placement-us-east-1a")["name"]
    assert "10.71.0.9 10.71.0.10" in shipped.inputs("-1-cluster")["stdin"]


def test_the_group_is_open_to_its_members_both_ways_and_to_nobody_else(shipped):
    firewall = shipped.inputs("firewall")
    assert [rule for rule in firewall["ingress"] if rule["protocol"] not in ("tcp", "icmp")] == [TO_PEERS]
    assert firewall["egress"] == [TO_PEERS | {"cidrBlocks": ["0.0.0.0/0"]}]


def test_with_several_interfaces_the_address_goes_to_the_first_once_the_instance_exists(shipped):
    assert "instance" not in shipped.inputs("-1-address") and "-1-vm" in shipped.resources["-1-address"].depends_on
    assert shipped.inputs("-1-association")["networkInterfaceId"] == "eni-1"
    assert "-1-association" in shipped.resources["-1-host-key"].depends_on


def test_in_an_existing_subnet_private_nodes_get_no_address():
    cloud = AwsMocks(subnets={"subnet-1": {"availabilityZone": "us-east-1c", "vpcId": "vpc-1"}})
    made = declare("network={subnet: subnet-1, publicAddress: false, sshFrom: 10.0.0.0/8}", cloud=cloud)
    first, efa = made.inputs("interfaces")["networkInterfaces"]
    assert (first["associatePublicIpAddress"], first["subnetId"], efa["subnetId"]) == ("false", "subnet-1", "subnet-1")
    assert made.inputs("-1-vm")["availabilityZone"] == "us-east-1c"
    assert not made.resources.keys() & {"subnet", "address", "-1-address"}


def test_kept_volumes_go_back_to_their_nodes_and_are_asked_about_once_each():
    volumes = {"vol-0": tagged(""), "vol-1": tagged("--1"), "vol-7": tagged("--7"), "vol-x": tagged("--1-old")}
    cloud = AwsMocks(volumes, regions=("us-east-1",))
    made = declare(cloud=cloud)
    assert {name: one.import_id for name, one in made.resources.items() if one.import_id} == {
        "data": "vol-0",
        "-1-data": "vol-1",
    }
    asked = [call.token.rpartition(":")[2] for call in cloud.calls]
    assert [asked.count(name) for name in ("getVolume", "getEbsVolumes", "getInstances", "getAmi")] == [4, 2, 1, 1]


def test_two_volumes_of_one_worker_are_refused():
    with program_refuses("conflict", "disks.data", f"gpurig={NAME}--1: vol-1, vol-2"):
        declare(cloud=AwsMocks({"vol-1": tagged("--1"), "vol-2": tagged("--1")}))
