"""What an update may not do to a machine in use without --replace, on the real engine."""

import json

import pytest
from support.world import At
from support.world.machines import LightGuest

pytestmark = pytest.mark.more
T4, NO_DISK = {"gpu": "T4"}, {"data": "none"}


@pytest.fixture
def job(monkeypatch):
    """Its `state` is what every machine reports. None is for one whose jobs cannot be listed."""
    job, answer = {"id": 7, "name": "fit", "state": "running", "exit_status": None, "started": 0}, LightGuest.answer

    def with_the_job(guest, command, stdin):
        if '"action": "list"' not in stdin:
            return answer(guest, command, stdin)
        if job["state"] is None:
            raise ConnectionError("Connection reset")
        return f"gpurig-says: {json.dumps({'job': job | {'command': ['true']}})}\n"

    monkeypatch.setattr(LightGuest, "answer", with_the_job)
    return job


def vms(world):
    return [vm.key for vm in world.things("vm")]


def refused(result, *words):
    assert result.status != 0 and all(word in result.output for word in words), result.output
    assert not [call for call in result.calls if call.operation in ("create", "update", "delete")]


def test_up_says_what_it_does_and_ends_no_job_without_consent(world, job):
    project = world.project("ours")
    project.write("train", machine=T4)
    project.gpurig("up", "train", "--yes").ok()
    before = vms(world)
    assert "Reruns" not in project.gpurig("up", "train", "--yes").ok().output

    project.write("train", machine=T4 | {"memory": "60GB"})
    refused(project.gpurig("up", "train", "--yes"), "Stops and starts the machine.", "job 7 (fit)", "--replace")
    project.write("train", machine={"gpu": "T4:2"})
    told = "Replaces the machine.", "disk is kept", "everything outside /data", "job 7"
    refused(project.gpurig("up", "train", "--yes", environment={"GPURIG_REPLACE": "1"}), *told)
    job["state"] = None
    refused(project.gpurig("up", "train", "--yes"), "none could be listed")

    job["state"] = "running"
    project.write("train", machine=T4 | {"labels": {"team": "a"}}, network={"sshFrom": "192.0.2.0/24"})
    shown = project.gpurig("up", "train", "--yes").ok().output
    assert "the machine keeps running" in shown and "label team: none -> a" in shown and "192.0.2.0/24" in shown
    assert vms(world) == before
    project.write("train", machine={"gpu": "T4:2"})
    project.gpurig("up", "train", "--yes", "--replace").ok()
    assert vms(world) != before


def test_a_node_with_a_job_is_not_removed_unasked(world, job):
    project = world.project("ours")
    project.write("train", "aws", machine={"nodes": 2})
    project.gpurig("up", "train", "--yes").ok()
    assert "Reruns" not in project.gpurig("up", "train", "--yes").ok().output
    project.write("train", "aws")
    refused(project.gpurig("up", "train", "--yes"), "Shrinks from 2 to 1 node.", "job 7")
    job["state"] = "succeeded"
    project.gpurig("up", "train", "--yes").ok()
    assert len(vms(world)) == 1


@pytest.mark.parametrize("cloud", ["gcp", "aws"])
def test_a_vm_without_a_data_disk_is_replaced_only_with_consent_also_by_bare_pulumi(world, cloud):
    project = world.project("ours")
    project.write("train", cloud, disks=NO_DISK)
    project.bare_up("train").ok()
    before = vms(world)
    project.write("train", cloud, machine={"os": "ubuntu-24.04"}, disks=NO_DISK)
    refused(project.bare_up("train"), "there is no data disk", "GPURIG_REPLACE=1")
    assert "GPURIG_REPLACE=1" in project.pulumi("preview", "--stack", "train").ok().output
    refused(project.gpurig("up", "train", "--yes"), "All data", "pass --replace")
    project.bare_up("train", environment={"GPURIG_REPLACE": "1"}).ok()
    assert vms(world) != before


def test_a_vm_that_never_finished_its_first_up_holds_nothing(world):
    project = world.project("ours")
    project.write("train", disks=NO_DISK)
    project.bare_up("train", interrupt=At(call="login"))
    before = vms(world)
    project.write("train", machine={"os": "ubuntu-24.04"}, disks=NO_DISK)
    project.bare_up("train").ok()
    assert before and vms(world) != before


def test_not_verified_can_be_made_a_failure(world):
    project = world.project("ours")
    project.write("train")
    result = project.gpurig("up", "train", "--yes", "--require-verified")
    assert result.status == 1 and "is not verified" in result.output
    project.gpurig("up", "train", "--yes").ok()
