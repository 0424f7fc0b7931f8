"""Every AWS family and option on moto, in one apply, and a stock-out."""

import pytest
from contract import stacks
from contract.clouds import Aws
from contract.tofu import Rejected

from components.aws.lookup import Account
from components.aws.provider import make_provider
from gpurig.base.names import resource_name
from gpurig.clouds.aws.resources import FOUND_BY_TAG, MAX_RETRIES, STACK_TAG, data_volume_tags

pytestmark = [pytest.mark.contract, pytest.mark.slow]

REGION, RESERVATION = "us-east-1", "cr-0123456789abcdef0"
# moto launches with these settings but does not report them, so on it the provider plans to make them again. For these
# stacks the tests show that the right request is sent and that nothing else differs, but not that EC2's answer agrees.
NOT_MODELLED = {
    "reservation": {"capacity_reservation_specification"},
    "capacity-block": {"instance_market_options"},
    # Without a public address the group is given for the interface, and moto does not list it for the instance.
    "private": {"vpc_security_group_ids"},
}


def stack(name, machine=(), **sections):
    return stacks.stack(name, "aws", {"zones": [REGION]} | dict(machine), **sections)


def existing_subnet(ec2):
    vpc = ec2.call(REGION, "CreateVpc", CidrBlock="10.9.0.0/16").findtext(".//{*}vpcId")
    made = ec2.call(REGION, "CreateSubnet", VpcId=vpc, CidrBlock="10.9.1.0/24", AvailabilityZone=f"{REGION}b")
    subnet = made.findtext(".//{*}subnetId")
    ec2.call(REGION, "ModifySubnetAttribute", SubnetId=subnet, MapPublicIpOnLaunch_Value="true")
    return subnet


@pytest.fixture(scope="module")
def wanted(ec2):
    ec2.call(REGION, "CreateInstanceProfile", service="iam", InstanceProfileName="trainer")
    subnet, block = existing_subnet(ec2), {"name": RESERVATION, "capacityBlock": True}
    every = [stack(name, machine) for name, machine in stacks.machines("aws").items()] + [
        stack("spot", {"provisioning": "spot"}),
        stack("reservation", {"provisioning": "reservation", "reservation": RESERVATION}),
        stack("capacity-block", {"gpu": "H100:8", "provisioning": "reservation", "reservation": block}),
        stack("profile", {"instanceProfile": "trainer", "image": "deep-learning"}, network={"mtu": 9001}),
        stack("efa", {"type": "g6.8xlarge"}, network={"fabric": "fast"}),
        stack("no-data", {"os": "ubuntu-22.04"}, disks={"data": "none"}),
        stack("public-subnet", network={"subnet": subnet}),
        stack("private", network={"subnet": subnet, "publicAddress": False, "jumpHost": "10.9.1.5"}),
    ]
    return {each.name: each for each in every}


@pytest.fixture(scope="module")
def aws(ec2, wanted, tmp_path_factory):
    cloud = Aws(tmp_path_factory.mktemp("aws"), ec2, stacks.regions(wanted.values()))
    cloud.apply(cloud.declare(wanted.values()))
    return cloud


def launch_of(ec2, name):
    (request,) = [each for each in ec2.sent("RunInstances") if each["KeyName"] == resource_name(name)]
    return request


def test_each_family_is_launched_as_the_planned_type(aws, wanted):
    for name, each in wanted.items():
        assert launch_of(aws.ec2, name)["InstanceType"] == stacks.plan_of(each).machine.type


def test_spot_and_reservations_are_asked_for(aws):
    market, target = "InstanceMarketOptions", "CapacityReservationSpecification.CapacityReservationTarget"
    spot, reserved, block = (launch_of(aws.ec2, name) for name in ("spot", "reservation", "capacity-block"))
    assert spot[f"{market}.MarketType"] == "spot"
    assert spot[f"{market}.SpotOptions.SpotInstanceType"] == "persistent"
    assert spot[f"{market}.SpotOptions.InstanceInterruptionBehavior"] == "stop"
    assert reserved[f"{target}.CapacityReservationId"] == block[f"{target}.CapacityReservationId"] == RESERVATION
    assert (reserved.get(f"{market}.MarketType"), block[f"{market}.MarketType"]) == (None, "capacity-block")


def test_an_instance_has_its_profile(aws, wanted):
    assert wanted["profile"].part_of(aws.state)["vm"]["iam_instance_profile"] == "trainer"


def test_a_private_instance_gets_no_public_address_from_a_subnet_that_gives_them(aws, wanted):
    made = wanted["private"].part_of(aws.state)
    assert made.keys().isdisjoint({"network", "subnet", "address"})
    assert (made["vm"]["public_ip"], made["data"]["availability_zone"]) == ("", f"{REGION}b")
    assert launch_of(aws.ec2, "private")["NetworkInterface.1.SecurityGroupId.1"] == made["firewall"]["id"]


def test_a_second_plan_is_empty_also_after_a_stop_and_start(aws, wanted):
    def unexpected_changes(*expected):
        changes = aws.plan(aws.applied).changes
        found = {name: each.part_of(changes) for name, each in wanted.items()}
        for name, attributes in NOT_MODELLED.items():
            action, differing = found[name].pop("vm")
            assert differing == attributes, name
            if action == "replace":
                # These hold the instance's id.
                found[name] = {at: c for at, c in found[name].items() if at not in ("address", "attachment", "power")}
        left = {name: {at: c for at, c in each.items() if (at, c) not in expected} for name, each in found.items()}
        return {name: each for name, each in left.items() if each}

    assert unexpected_changes() == {}
    for each in wanted.values():
        aws.power("StopInstances", each)
    assert unexpected_changes(("power", ("update", {"state"}))) == {}
    for each in wanted.values():
        aws.power("StartInstances", each)
    assert unexpected_changes() == {}


def test_what_a_killed_run_made_is_found_by_its_tags(aws, wanted, monkeypatch):
    found, ours = {}, wanted["efa"]

    def program(path):
        account = Account(make_provider("find", REGION))
        for name in "gpurig-efa", "gpurig-never-made":
            for kind in FOUND_BY_TAG:
                tags = data_volume_tags(name) if kind.endswith("Volume") else {STACK_TAG: name}
                found[name, kind] = account.tagged(kind, tags, REGION)

    made = {ours.declared.resources[name].type: read["id"] for name, read in ours.part_of(aws.state).items()}
    monkeypatch.setattr("runpy.run_path", program)
    aws.declare([stack("finder")])

    for kind in FOUND_BY_TAG:
        assert (found["gpurig-efa", kind], found["gpurig-never-made", kind]) == ([made[kind]], [])


def test_a_stock_out_ends_after_our_number_of_attempts_and_leaves_nothing_billed(ec2, tmp_path, monkeypatch):
    aws = Aws(tmp_path, ec2, [REGION])
    resources = aws.declare([stack("sold-out")])
    monkeypatch.setattr(ec2, "requests", [])
    monkeypatch.setattr(ec2, "is_sold_out", True)

    with pytest.raises(Rejected, match="InsufficientInstanceCapacity: We currently do not have sufficient"):
        aws.apply(resources)

    assert len(ec2.sent("RunInstances")) == MAX_RETRIES
    assert not ec2.sent("CreateVolume") and not ec2.sent("AllocateAddress")
