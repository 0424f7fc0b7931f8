"""What the program makes of a VM or a disk that is there already."""

import json

import pytest
from mocks.refusals import program_refuses
from support.shipped import declare_stack

from gpurig.base import paths
from gpurig.testing import GcpMocks
from gpurig.testing.mocks.gcp import API

IMAGE = "bootDisk.initializeParams.image"
USED_DISK = {"size": 100, "type": "pd-balanced", "lastAttachTimestamp": "2026-01-01", "users": []}
# What the first release declared for the shipped stack.
RELEASED = json.loads((paths.ROOT / "tests/formats/gcp-resources-1.json").read_text())


def declare(cloud, *overrides):
    return declare_stack(cloud, "gcp:project=test", *overrides)


def cloud_with(vm, zone="us-central1-a", **found):
    """In which a VM with these inputs runs, as getInstance reports it."""
    accelerators = [
        each | {"type": f"{API}projects/test/zones/{zone}/acceleratorTypes/{each['type']}"}
        for each in vm.get("guestAccelerators", [])
    ]
    answer = {
        "currentStatus": "RUNNING",
        "machineType": vm["machineType"],
        "metadata": vm["metadata"],
        "guestAccelerators": accelerators,
        "bootDisks": [{"initializeParams": [vm["bootDisk"]["initializeParams"]]}],
    }
    return GcpMocks(vms={zone: answer | found})


@pytest.fixture(scope="module")
def deployed():
    return declare(GcpMocks()).inputs("vm")


def test_a_released_stack_sees_nothing_that_would_replace_or_stop_anything():
    declared = declare(cloud_with(RELEASED["vm"]["inputs"]))
    assert {name for name, one in declared.resources.items() if one.type.startswith("gcp:")} == RELEASED.keys()
    for name, released in RELEASED.items():
        resource, inputs = declared.resources[name], declared.inputs(name)
        assert all(resource.request[key] == released[key] for key in ("type", "name", "parent"))
        if name == "vm":
            assert not resource.replace_on_changes
            # Metadata changes in place, and the other two spell out what the provider had filled in.
            inputs["metadata"], [interface] = released["inputs"]["metadata"], inputs["networkInterfaces"]
            assert interface.pop("subnetworkProject") == "test"
            assert interface["accessConfigs"][0].pop("networkTier") == "PREMIUM"
        if inputs.pop("description", None):
            assert "description" in resource.ignore_changes
        assert inputs == released["inputs"]


@pytest.mark.parametrize("override", ["machine.gpu=none", "machine.provisioning=spot", "network.subnet=lab"])
def test_an_edit_that_needs_a_new_vm_is_seen_on_a_released_one_too(override):
    declared = declare(cloud_with(RELEASED["vm"]["inputs"]), override)
    assert declared.resources["vm"].replace_on_changes == ["metadata"]


def test_only_a_new_vm_is_given_the_script_that_arms_a_power_off(deployed):
    assert "systemctl poweroff" in deployed["metadata"]["startup-script"]
    earlier = deployed | {
        "metadata": {key: value for key, value in deployed["metadata"].items() if "script" not in key}
    }
    for overrides, is_kept in (((), True), (("machine.provisioning=spot",), False)):
        resource = declare(cloud_with(earlier), *overrides).resources["vm"]
        assert ('metadata["startup-script"]' in resource.ignore_changes) == is_kept


def test_a_newer_image_is_ignored_while_the_stack_names_the_same_family(deployed):
    resource = declare(cloud_with(deployed), "machine.labels={team: ml}").resources["vm"]
    assert IMAGE in resource.ignore_changes
    assert not resource.replace_on_changes


@pytest.mark.parametrize("override", ["machine.gpu=none", "machine.image=debian-cloud/debian-12-bookworm-v20260101"])
def test_a_new_vm_is_forced_through_its_metadata_and_inherits_no_image(deployed, override):
    declared = declare(cloud_with(deployed), override)
    assert declared.resources["vm"].replace_on_changes == ["metadata"]
    assert declared.inputs("vm")["metadata"] != deployed["metadata"]
    assert IMAGE not in declared.resources["vm"].ignore_changes


def test_the_provider_is_not_left_to_stop_a_vm_with_local_ssd(deployed):
    with program_refuses("machine-change", "machine.type", "Run `gpurig stop "):
        declare(cloud_with(deployed, scratchDisks=[{"interface": "NVME"}]), "machine.type=n1-standard-16")


def test_a_boot_disk_cannot_shrink(deployed):
    with program_refuses("unsupported", "disks.boot", "50 GB"):
        declare(cloud_with(deployed), "disks.boot=40GB")


def test_a_vm_outside_the_wanted_zones_is_found_so_that_its_replacement_is_announced(deployed):
    assert "machine.zones: This replaces" in str(declare(cloud_with(deployed, "europe-west9-a")).warnings)


def test_a_disk_is_found_in_a_zone_without_gpus_and_past_a_region_that_is_closed():
    closed = "Error 403: Permission denied on 'locations/me-central2-a'. Access to the region is unavailable."
    with program_refuses("not-as-deployed", "machine.zones", "zz-north9-a"):
        declare(GcpMocks(disks={"me-central2-a": closed, "zz-north9-a": USED_DISK}))


def test_one_zone_that_cannot_be_asked_stops_the_run():
    with program_refuses("cloud-error", "machine.cloud", "disks/.* in us-east1-b: .*Error 503"):
        declare(GcpMocks(disks={"us-east1-b": "googleapi: Error 503"}))


def test_a_vm_in_a_wanted_zone_spares_the_search_of_the_others(deployed):
    cloud = cloud_with(deployed)
    declare(cloud, "machine.zones=us-central1-a")
    assert {arguments.get("zone") for _, arguments in cloud.asked} == {"us-central1-a"}


def test_a_kept_disk_keeps_its_type_and_decides_the_subnets_region():
    cloud = GcpMocks(disks={"us-east1-c": USED_DISK | {"type": "pd-ssd"}})
    declared = declare(cloud, "machine.zones=[us-central1-a, us-east1-c]", "network.subnet=lab")
    assert declared.inputs("data")["type"] == "pd-ssd"
    assert "/regions/us-east1/" in declared.inputs("vm")["networkInterfaces"][0]["subnetwork"]
