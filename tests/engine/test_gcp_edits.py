"""Edits of GCP's own options on a running machine."""

import json

import pytest
from support.project import STACK, ran_in_order
from support.scenario import Scenario

pytestmark = [pytest.mark.engine, pytest.mark.guest, pytest.mark.slow]
life = Scenario()


def built(project):
    return project.cloud.get(project.vm)["computed"]


def edit(project, *overrides):
    """Returns whether the VM is still the same one."""
    before = built(project)["instanceId"]
    project.set(*overrides)
    project.gpurig("up", STACK, "--yes")
    return built(project)["instanceId"] == before


@life.chapter
def os_login_can_be_switched_on_and_off(project):
    project.set("machine.image=accelerator")
    project.up()
    assert edit(project, "machine.osLogin=ada@example.com")
    assert project.ssh("whoami") == "ada_example_com"
    assert edit(project, "machine.osLogin=")
    assert project.ssh("whoami") == "gpurig"
    assert project.cloud.ids("sshPublicKeys/") == []


@life.chapters({"tier": "standard", "expected": "STANDARD"}, {"tier": "", "expected": "PREMIUM"})
def another_tier_brings_another_address_to_the_same_vm(project, tier, expected):
    project.steps_run()
    assert edit(project, f"network.tier={tier}")
    address = project.cloud.get(*project.cloud.ids("addresses/"))["computed"]
    assert built(project)["networkInterfaces"][0]["accessConfigs"] == [
        {"natIp": address["address"], "networkTier": expected}
    ]
    assert project.steps_run() == []


@life.chapter
def another_type_of_the_family_restarts_the_vm(project):
    boot = project.ssh("cat /proc/sys/kernel/random/boot_id")
    assert edit(project, "machine.type=n1-standard-16")
    assert project.ssh("cat /proc/sys/kernel/random/boot_id") != boot
    assert project.steps_run() == []


@life.chapter
def starting_the_vm_alone_leaves_a_new_mtu_waiting_for_a_stop(project):
    project.cloud.guest(project.vm).stop()
    project.set("network.mtu=8896")
    project.gpurig("start", STACK)
    assert "VM stopped" in project.up(fails=True)
    project.set("network.mtu=1460")


@life.chapter
def a_vm_whose_image_is_ignored_can_still_be_replaced_on_request(project):
    resources = json.loads(project.pulumi("stack", "export"))["deployment"]["resources"]
    [urn] = [resource["urn"] for resource in resources if resource["urn"].endswith("-vm")]
    project.up(f"--replace={urn}")
    assert ran_in_order(project.steps_run())


@life.chapter
def it_moves_to_an_existing_subnet_and_a_type_with_local_ssd_and_then_rests(project):
    subnet = "projects/host/regions/us-central1/subnetworks/lab"
    overrides = ["machine.type=a2-ultragpu-1g", "machine.gpu=", f"network={{subnet: {subnet}, publicAddress: false}}"]
    assert not edit(project, *overrides)
    assert ran_in_order(project.steps_run())
    assert [resource.split("/")[-2] for resource in project.cloud.ids()] == ["firewalls", "disks", "instances"]
    assert project.cloud.ids()[0].startswith("projects/host/")
    assert built(project)["scratchDisks"]
    assert project.gpurig_json("up", "--yes")["changes"] == 0


def test_gcps_options_are_edited_one_after_another(request):
    life.run(request)
