"""Killed runs, replacements and moves on AWS."""

import json

import pytest
from support.aws_project import kinds_left, move_to_aws, vm_of
from support.killing import kill_up_while_the_vm_is_made
from support.project import STACK, project_with_guests, ran_in_order
from support.scenario import Scenario

pytestmark = [pytest.mark.engine, pytest.mark.guest, pytest.mark.slow]
life = Scenario()


@pytest.fixture
def account(project):
    return move_to_aws(project)


def kill_up_while_the_instance_is_made(project):
    made = kill_up_while_the_vm_is_made(project)
    assert made.rpartition("/")[2] not in project.pulumi("stack", "export")
    return made


def urn_of(project, name):
    resources = json.loads(project.pulumi("stack", "export"))["deployment"]["resources"]
    return next(resource["urn"] for resource in resources if resource["urn"].endswith(f"{STACK}-{name}"))


@life.chapter
def gpurig_down_finds_the_instance_that_a_killed_run_made(project):
    kill_up_while_the_instance_is_made(project)
    project.gpurig("down", STACK, "--yes")
    assert project.cloud.ids() == []


@life.chapter
def without_a_data_disk_the_machine_moves_to_another_region_and_gets_that_regions_image(project):
    project.set("disks={data: none}")
    project.up()
    ami = vm_of(project)["ami"]
    project.set("machine.zones=eu-west-1")
    assert "GPURIG_REPLACE=1" in project.up(fails=True)
    assert "machine.zones: This replaces" in project.up_with_consent()
    assert all(name.startswith("eu-west-1/") for name in project.cloud.ids())
    assert vm_of(project)["ami"] != ami
    assert ran_in_order(project.steps_run())


@life.chapter
def a_data_disk_can_be_added_to_a_running_machine(project):
    project.set("disks.data=10GB")
    project.up()
    assert project.steps_run() == ["prepare", "verify"]
    project.ssh("mountpoint /data && echo weights >/data/model")


@life.chapter
def a_new_type_or_a_new_attachment_leaves_the_same_machine_running(project):
    vm = project.vm
    project.set("machine.type=g4dn.4xlarge")
    assert "stops the VM" in project.up()
    project.up("--replace", urn_of(project, "attachment"))
    assert (project.vm, project.steps_run(), project.ssh("cat /data/model")) == (vm, [], "weights")


@life.chapter
def a_jump_host_can_be_added_without_asking_for_the_retired_host_key(project):
    before = project.stack_file.read_text()
    project.set("network.jumpHost=127.0.0.1")
    changed = {step["urn"].rpartition("::")[2] for step in project.preview()["steps"] if step["op"] != "same"}
    project.stack_file.write_text(before)
    assert any(name.endswith("-ready") for name in changed)
    assert not any(name.endswith("host-key") for name in changed)


@life.chapter
def gpurig_up_adopts_a_replacement_that_a_killed_run_made_with_its_own_host_key(project):
    before = vm_of(project)["userDataBase64"], project.pulumi("stack", "output", "address")
    project.set("machine.provisioning=spot")
    made = kill_up_while_the_instance_is_made(project)
    project.gpurig("up", STACK, "--yes")
    assert project.vm == made
    assert ran_in_order(project.steps_run())
    assert project.ssh("cat /data/model") == "weights"
    user_data = vm_of(project)["userDataBase64"]
    assert user_data != before[0]
    assert project.pulumi("stack", "output", "address") == before[1]
    assert not any(user_data[:24] in path.read_text() for path in (project.folder / "state").rglob("*.json"))


@life.chapter
def gpurig_up_goes_on_after_a_stock_out_during_a_replacement(project, account):
    project.set("machine.provisioning=standard")
    account.set_conditions(stocked_out=["eu-west-1a"])
    assert "InsufficientInstanceCapacity" in project.up(fails=True)
    assert "instances" not in kinds_left(project)
    # With CLI 3.125, this second try leaves a state that Pulumi itself refuses to use.
    project.up(fails=True)
    account.set_conditions(stocked_out=[])
    project.gpurig("up", STACK, "--yes")
    assert project.ssh("cat /data/model") == "weights"


@life.chapter
def delete_data_finds_a_volume_in_a_region_that_the_stack_no_longer_names(project):
    project.pulumi("destroy", "--yes", "--skip-preview")
    assert kinds_left(project) == ["volumes"]
    project.set("machine.zones=us-west-2")
    assert project.gpurig_json("down", "--yes", "--delete-data")["changes"] == 1
    assert project.cloud.ids() == []


@pytest.mark.usefixtures("account")
def test_a_machine_on_aws_survives_upheavals(request):
    life.run(request)


def test_a_virtual_machine_in_an_existing_subnet_finds_its_volume_by_serial(tmp_path):
    with project_with_guests(tmp_path, "qemu") as project:
        move_to_aws(project)
        network = "network={subnet: subnet-0abc, publicAddress: false, sshFrom: 10.0.0.0/8}"
        # Emulation is slow, and the volume is mounted before any of these.
        project.set("machine.zones=us-east-1c", network, "rehearsal.skip=[driver, cuda, elixir]")
        project.up()
        assert sorted(kinds_left(project)) == ["attachments", "groups", "instances", "keys", "power", "volumes"]
        assert project.ssh("findmnt --noheadings --output SOURCE /data") == "/dev/vdb"
