"""The data outlives the VM."""

import re

import pytest
from support.killing import kill_up_while_the_vm_is_made
from support.project import STACK, ran_in_order
from support.scenario import Scenario

from gpurig.rehearsal.gcp_conditions import Conditions

pytestmark = [pytest.mark.engine, pytest.mark.guest]
life = Scenario()


def is_new_with_the_old_data(project):
    return ran_in_order(project.steps_run()) and project.ssh("cat /data/model") == "weights"


def built(project):
    return project.cloud.get(project.vm)["computed"]


@life.chapter
def after_a_stock_out_on_the_first_up_another_zone_just_works(project):
    Conditions(stocked_out=["us-east1-c"]).impose(project.cloud)
    # Of a family that the provider does not recognise its own images by.
    project.set("machine.zones=us-east1-c", "machine.image=accelerator")
    assert "does not have enough resources available" in project.up(fails=True)
    project.set("machine.zones=us-central1-a")
    assert "An unused disk in us-east1-c is still billed" in project.up()
    assert ran_in_order(project.steps_run())
    project.ssh("echo weights >/data/model")


@life.chapter
def a_vm_replaced_by_one_without_a_gpu_has_the_newest_image_reruns_every_step_and_keeps_its_data(project):
    Conditions(newest_image="v20270101").impose(project.cloud)
    project.set("machine.gpu=none")
    assert ": This replaces" in project.up("--refresh")
    assert is_new_with_the_old_data(project)
    assert "guestAccelerators" not in built(project)
    assert built(project)["bootDisk"]["initializeParams"]["image"].endswith("-with-nvidia-580-v20270101")


@life.chapter
def so_does_one_that_was_deleted_outside_pulumi(project):
    project.cloud.remove(project.vm)
    project.up("--refresh")
    assert is_new_with_the_old_data(project)


@life.chapter
def destroy_removes_all_but_the_disks(project):
    project.pulumi("destroy", "--yes", "--skip-preview")
    assert project.cloud.ids() == [
        f"projects/test/zones/{zone}/disks/gpurig-{STACK}-data" for zone in ("us-central1-a", "us-east1-c")
    ]


@life.chapter
def the_kept_disk_holds_the_stack_to_its_zone(project):
    project.set("machine.zones=europe-west4-a")
    assert re.search(r"machine\.zones: .*Add us-central1-a", project.up(fails=True))
    assert len(project.cloud.ids()) == 2


@life.chapter
def the_next_up_finds_the_data_again(project):
    project.set("machine.zones=[europe-west4-a, us-central1-a]", "disks.data=20GB")
    assert "reattached at its current size of 10 GB" in project.up()
    assert is_new_with_the_old_data(project)


@life.chapter
def a_larger_disk_a_newer_image_a_label_and_a_new_address_replace_and_reinstall_nothing(project):
    before = built(project)
    Conditions(newest_image="v20270202").impose(project.cloud)
    project.set("machine.labels={team: ml}", "network.sshFrom=[auto, 192.0.2.7]")
    project.up("--refresh")
    assert (built(project)["instanceId"], built(project)["labels"]["team"]) == (before["instanceId"], "ml")
    assert "192.0.2.7/32" in project.cloud.get(*project.cloud.ids("firewalls/"))["inputs"]["sourceRanges"]
    assert project.steps_run() == ["prepare", "verify"]
    assert int(project.ssh("df --block-size=1G --output=size /data").split()[1]) == 20


@life.chapter
def a_smaller_disk_is_refused(project):
    project.set("disks.data=15GB")
    assert re.search(r"disks\.data: .*20GB or more", project.up(fails=True))


@life.chapter
def down_with_delete_data_leaves_nothing(project):
    assert project.gpurig_json("down", "--yes", "--delete-data")["kept"] == []
    assert project.cloud.ids() == []


@life.chapter
def a_run_killed_while_the_vm_is_made_is_recovered_by_gpurig_up(project):
    project.set("disks={data: none}", "machine.zones=us-central1-a")
    guest = project.cloud.guest(kill_up_while_the_vm_is_made(project))
    made = guest.description.id

    assert "locked" in project.up(fails=True)
    project.gpurig("up", STACK, "--yes")
    assert guest.description.id == made
    assert ran_in_order(project.steps_run())


@life.chapter
def without_a_data_disk_the_machine_can_move_to_another_region(project):
    project.set("machine.zones=europe-west4-a")
    assert "GPURIG_REPLACE=1" in project.up(fails=True)
    assert "machine.zones: This replaces" in project.up_with_consent()
    assert "europe-west4-a" in project.vm
    assert not any("us-central1" in resource for resource in project.cloud.ids())


def test_a_data_disks_life_on_gcp(request):
    life.run(request)
