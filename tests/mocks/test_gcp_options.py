"""Each family and option, and the provider's traps that go with them."""

import pytest
from mocks.refusals import program_refuses
from support.shipped import declare_stack

from gpurig.base import ssh_keys
from gpurig.testing import GcpMocks
from gpurig.testing.mocks.gcp import API

NAME = "gpurig-gcp-t4-exla"
SHARED = "projects/host/regions/us-central1/subnetworks/lab"


def declare(*overrides, cloud=None):
    return declare_stack(cloud or GcpMocks(), "gcp:project=test", "limits.hourlyCost=500", *overrides)


def of_type(machine_type, *overrides):
    return declare(f"machine={{cloud: gcp, type: {machine_type}, zones: us-central1-a}}", *overrides)


@pytest.mark.parametrize(
    ("machine_type", "disk_type", "nic_type"),
    [
        ("g2-standard-24", "pd-balanced", None),
        ("g4-standard-48", "hyperdisk-balanced", "GVNIC"),
        ("a2-highgpu-2g", "pd-balanced", None),
        ("a2-ultragpu-1g", "pd-balanced", None),
        ("a3-highgpu-1g", "pd-balanced", "GVNIC"),
        ("a3-megagpu-8g", "pd-balanced", "GVNIC"),
        ("a3-ultragpu-8g", "hyperdisk-balanced", "GVNIC"),
        ("a4-highgpu-8g", "hyperdisk-balanced", "GVNIC"),
    ],
)
def test_a_family_gets_its_disks_and_nic_and_what_comes_with_it_is_left_alone(machine_type, disk_type, nic_type):
    declared = of_type(machine_type, "machine.provisioning=spot")
    vm = declared.inputs("vm")
    assert vm["machineType"] == machine_type
    assert vm["bootDisk"]["initializeParams"]["type"] == declared.inputs("data")["type"] == disk_type
    assert [interface.get("nicType") for interface in vm["networkInterfaces"]] == [nic_type]
    assert not vm.keys() & {"guestAccelerators", "scratchDisks", "shieldedInstanceConfig", "serviceAccount"}
    assert declared.resources["vm"].ignore_changes == ["scratchDisks", "description"]


@pytest.mark.parametrize(("provisioning", "maintenance"), [("standard", "MIGRATE"), ("spot", "TERMINATE")])
def test_a_machine_without_a_gpu_migrates_unless_it_is_spot(provisioning, maintenance):
    vm = declare("machine.gpu=none", f"machine.provisioning={provisioning}").inputs("vm")
    assert "guestAccelerators" not in vm
    assert vm["scheduling"]["onHostMaintenance"] == maintenance


def reserved(name):
    named = {"key": "compute.googleapis.com/reservation-name", "values": [name]}
    return {"type": "SPECIFIC_RESERVATION", "specificReservation": named}


@pytest.mark.parametrize(
    ("machine_type", "overrides", "scheduling", "affinity"),
    [
        (
            "g2-standard-8",
            ["provisioning=spot"],
            {"provisioningModel": "SPOT", "preemptible": True, "instanceTerminationAction": "STOP"},
            None,
        ),
        (
            "a3-highgpu-1g",
            ["provisioning=flex-start", "maxRunDuration=2h"],
            {
                "provisioningModel": "FLEX_START",
                "instanceTerminationAction": "DELETE",
                "maxRunDuration": {"seconds": 7200},
            },
            {"type": "NO_RESERVATION"},
        ),
        (
            "a2-highgpu-1g",
            ["provisioning=reservation", "reservation=ours"],
            {"automaticRestart": True},
            reserved("ours"),
        ),
        (
            "a4-highgpu-8g",
            ["provisioning=reservation", "reservation=block"],
            {"provisioningModel": "RESERVATION_BOUND", "instanceTerminationAction": "DELETE"},
            reserved("block"),
        ),
    ],
)
def test_each_provisioning_model_has_the_fields_that_must_go_with_it(machine_type, overrides, scheduling, affinity):
    vm = of_type(machine_type, *(f"machine.{override}" for override in overrides)).inputs("vm")
    assert vm["scheduling"] == {"onHostMaintenance": "TERMINATE", "automaticRestart": False} | scheduling
    assert vm.get("reservationAffinity") == affinity


def test_the_vms_options_reach_it():
    declared = declare(
        "machine.labels={team: ml}",
        "machine.tags=[lab]",
        "machine.serviceAccount=train@test.iam.gserviceaccount.com",
        "machine.shielded={integrityMonitoring: false}",
        "disks.scratch=700GB",
        "network.nic=gvnic",
    )
    vm = declared.inputs("vm")
    assert (vm["labels"], vm["tags"]) == ({"team": "ml", "gpurig": NAME}, ["lab"])
    assert vm["serviceAccount"] == {"email": "train@test.iam.gserviceaccount.com", "scopes": ["cloud-platform"]}
    assert vm["shieldedInstanceConfig"] == {
        "enableSecureBoot": False,
        "enableVtpm": True,
        "enableIntegrityMonitoring": False,
    }
    assert vm["networkInterfaces"][0]["nicType"] == "GVNIC"
    assert vm["scratchDisks"] == [{"interface": "NVME"}] * 2
    assert declared.resources["vm"].ignore_changes == ["description"]


def test_an_address_of_another_tier_can_be_made_while_the_vm_holds_the_old_one():
    names = {declare().inputs("address")["name"]}
    for tier in ("STANDARD", "PREMIUM"):
        declared = declare(f"network.tier={tier}")
        address, [interface] = declared.inputs("address"), declared.inputs("vm")["networkInterfaces"]
        assert address["networkTier"] == interface["accessConfigs"][0]["networkTier"] == tier
        assert not declared.resources["address"].delete_before_replace
        names.add(address["name"])
    assert len(names) == 3


def test_with_os_login_the_key_goes_to_the_account_and_the_steps_log_in_as_its_user():
    declared = declare("machine.osLogin=Ada.L@example.com")
    key, metadata = declared.inputs("os-login-key"), declared.inputs("vm")["metadata"]
    assert key["user"].lower() == "ada.l@example.com"
    assert key["key"].startswith(ssh_keys.public_key_of(declared.inputs("ssh-key")["stdin"]))
    assert (metadata["enable-oslogin"], metadata.get("ssh-keys")) == ("TRUE", None)
    assert declared.inputs("ready")["connection"]["user"] == "ada_l_example_com"
    assert "os-login-key" in declared.resources["ready"].depends_on


@pytest.mark.parametrize(
    ("typed", "project"), [("lab", "test"), (SHARED, "host"), (API + SHARED, "host"), (SHARED[14:], "test")]
)
def test_in_an_existing_subnet_only_a_rule_for_this_vm_is_added(typed, project):
    declared = declare(f"network.subnet={typed}", "machine.tags=[lab]")
    assert not declared.resources.keys() & {"network", "subnet"}
    vm, firewall = declared.inputs("vm"), declared.inputs("firewall")
    [interface], [tag] = vm["networkInterfaces"], firewall["targetTags"]
    assert interface["subnetwork"] == f"projects/{project}/regions/us-central1/subnetworks/lab"
    assert interface["subnetworkProject"] == firewall["project"] == project
    assert firewall["network"] == f"projects/{project}/global/networks/shared"
    assert vm["tags"] == ["lab", tag]


def test_stacks_of_one_name_in_two_projects_of_a_shared_vpc_share_no_rule_or_tag():
    one, other = (declare(f"network.subnet={SHARED}", f"gcp:project={name}").inputs("firewall") for name in "ab")
    assert one["name"] != other["name"]
    assert one["targetTags"] != other["targetTags"]


@pytest.mark.parametrize(
    ("typed", "code", "told"),
    [
        ("missing", "invalid-value", "There is no projects/test/regions/us-central1/subnetworks/missing"),
        ("projects/host/global/networks/lab", "invalid-value", "is not a subnet of GCP"),
        (
            SHARED.replace("us-central1", "us-east4"),
            "invalid-value",
            "is in us-east4, but the machine could be in us-central1-a",
        ),
    ],
)
def test_a_subnet_that_cannot_be_used_is_refused(typed, code, told):
    with program_refuses(code, "network.subnet", told):
        declare(f"network.subnet={typed}", cloud=GcpMocks(missing_subnets=("missing",)))


def test_without_a_public_address_the_steps_go_through_the_jump_host_to_the_private_one():
    declared = declare("network={subnet: lab, publicAddress: false, jumpHost: ada@10.0.0.9}")
    assert "address" not in declared.resources
    assert "accessConfigs" not in declared.inputs("vm")["networkInterfaces"][0]
    assert declared.inputs("firewall")["sourceRanges"] == ["10.0.0.9/32"]
    access = str(declared.inputs("ready")["environment"])
    assert "10.1.2.3" in access
    assert "10.0.0.9" in access
