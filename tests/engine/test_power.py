"""`stop`, `start` and `status` on real guests."""

import json

import pytest
from support.aws_project import move_to_aws, vm_of
from support.host import shared_host
from support.project import STACK
from support.scenario import Scenario

from gpurig.sandbox import stack as sandbox

pytestmark = [pytest.mark.engine, pytest.mark.guest]
slow = pytest.mark.slow
SANDBOX = {"stack": "sandbox"}
life = Scenario()


def billing(reply):
    return [item["name"] for item in reply["billing"]]


def state_files(project):
    return {path: path.read_bytes() for path in project.folder.glob("state/**/*") if path.is_file()}


@pytest.mark.more
def test_data_outlives_stop_and_start_in_the_sandbox(project):
    project.gpurig("up", "sandbox", "--yes", "--set", "machine.backend=nspawn")
    boot = project.ssh("echo kept >/data/file; cat /proc/sys/kernel/random/boot_id", "sandbox")
    assert project.gpurig_json("stop", **SANDBOX)["changes"] == 1
    assert sandbox.guest_of("sandbox").supervisor() is None
    assert project.gpurig_json("stop", **SANDBOX)["changes"] == 0
    assert project.gpurig_json("status", **SANDBOX)["state"] == "stopped"
    project.gpurig("start", "sandbox")
    kept, new_boot = project.ssh("cat /data/file /proc/sys/kernel/random/boot_id", "sandbox").split()
    assert kept == "kept"
    assert new_boot != boot


@life.chapter
def a_step_forbids_a_stop_and_a_job_or_scratch_files_need_consent(project):
    project.gpurig("up", "sandbox", "--yes", "--set", "machine.backend=nspawn")
    lock = "/var/lib/gpurig/steps/driver/lock"
    project.ssh(
        f"sudo systemd-run --quiet --unit step flock {lock} sleep 600; while flock -n {lock} true; do :; done",
        "sandbox",
    )
    assert "busy with step driver" in project.gpurig("stop", "sandbox", "--yes", fails=True)
    scratch = "mkdir -p /scratch && mount -t tmpfs none /scratch && touch /scratch/checkpoint"
    project.ssh(f"sudo systemctl stop step && sudo sh -c '{scratch}'", "sandbox")
    project.gpurig("run", "sandbox", "--detach", "--", "sleep", "600")
    assert [job["state"] for job in project.gpurig_json("status", **SANDBOX)["jobs"]] == ["running"]
    [problem] = project.gpurig_json("stop", fails=True, **SANDBOX)["problems"]
    assert problem["code"] == "data-loss"
    assert "job 1" in problem["message"]
    assert "/scratch" in problem["message"]
    assert sandbox.guest_of("sandbox").supervisor()
    project.gpurig("stop", "sandbox", "--yes")
    assert not sandbox.guest_of("sandbox").supervisor()


@life.chapter
def a_vm_with_local_ssd_stops_although_its_file_has_gone_wrong(project):
    project.set("disks.scratch=375GB")
    hourly = project.gpurig_json("up", "--yes")["cost"]["hourly"]
    good, before = project.stack_file.read_text(), state_files(project)
    assert "Billing now: $" in project.gpurig("status", STACK)
    running = project.gpurig_json("status")
    assert (running["state"], billing(running)) == ("running", ["machine", "boot disk", "data disk", "address"])
    assert running["cost"]["hourly"] == pytest.approx(hourly, abs=0.0002)
    assert state_files(project) == before

    project.set("machine={cloud: host, gpu: nonsense}", "gcp:project=another")
    stopped = project.gpurig_json("stop")
    assert (stopped["state"], billing(stopped)) == ("stopped", ["boot disk", "data disk", "address"])
    assert not project.cloud.guest(project.vm).supervisor()
    status = project.gpurig_json("status")
    assert (status["state"], status["cost"]["may_be_more"]) == ("stopped", False)
    [disagreement] = status["problems"]
    assert (disagreement["code"], "gcp project test" in disagreement["message"]) == ("not-as-deployed", True)
    assert status["cost"]["running_hours"] > running["cost"]["running_hours"] > 0
    project.stack_file.write_text(good)
    assert "stopped already" in project.gpurig("stop", STACK)


@life.chapter
def a_run_that_ended_unseen_is_counted_after_the_next_start(project):
    project.gpurig("start", STACK)
    project.ssh("sleep 5")
    project.cloud.guest(project.vm).stop()
    unseen = project.gpurig_json("status")["cost"]
    assert unseen["may_be_more"]
    project.gpurig("start", STACK)
    assert project.gpurig_json("status")["cost"]["running_hours"] >= unseen["running_hours"] + 5 / 3600 - 0.001


@life.chapter
def no_cloud_is_asked_to_stop_a_stand_in_that_ssh_cannot_reach(project):
    project.ssh("sudo systemctl stop ssh.service")
    assert "no cloud" in project.gpurig("stop", STACK, "--yes", fails=True)


@life.chapter
def all_stacks_show_a_kept_disk_also_of_one_whose_file_cannot_be_read(project):
    project.gpurig("down", STACK, "--yes")
    assert f"gpurig down {STACK} --delete-data" in project.gpurig("status")
    stacks = json.loads(project.gpurig("status", "--json"))["stacks"]
    assert ([one["stack"] for one in stacks], stacks[0]["state"]) == ([STACK, "sandbox"], "absent")
    assert billing(stacks[0]) == ["data disk"]
    assert stacks[0]["cost"]["running_hours"] > 0
    good = project.stack_file.read_text()
    project.stack_file.write_text("config: [")
    reply = json.loads(project.gpurig("status", "--json"))
    assert ([one["stack"] for one in reply["stacks"]], reply["problems"][0]["path"]) == ([STACK, "sandbox"], STACK)
    project.stack_file.write_text(good)
    project.gpurig("down", STACK, "--yes", "--delete-data")


@slow
def test_a_sandbox_and_a_vm_on_gcp_are_stopped_and_accounted_for(request):
    life.run(request)


@slow
def test_an_instance_on_aws_stops_and_starts_with_its_data(project):
    move_to_aws(project)
    project.set("disks={data: 10GB}")
    project.gpurig("up", STACK, "--yes")
    project.ssh("echo kept >/data/file")
    instance = vm_of(project)
    assert billing(project.gpurig_json("stop")) == ["boot disk", "data disk", "address"]
    assert not project.cloud.guest(project.vm).supervisor()
    status = project.gpurig_json("status")
    assert (status["state"], status["cost"]["left_out"]) == ("stopped", [])
    project.gpurig("start", STACK)
    assert (project.ssh("cat /data/file"), vm_of(project)) == ("kept", instance)


@slow
def test_an_existing_host_is_shown_but_never_stopped(tmp_path):
    with shared_host(tmp_path) as lab:
        lab.write_stack("machine.address=lab")
        for step in ("mtu", "cuda", "cudnn"):
            lab.project.script(step).write_text("true")
        lab.project.script("verify").write_text('echo "check|passed|all|light" | python3 tools/report.py >result.json')
        lab.project.up()
        status = lab.project.gpurig_json("status")
        assert (status["state"], status["jobs"], status["billing"], status["problems"]) == ("running", [], [], [])
        lab.project.set("machine={cloud: gcp, gpu: T4}")
        assert "existing host" in lab.project.gpurig("stop", STACK, "--yes", fails=True)
        assert lab.machine.guest.supervisor()


@slow
def test_a_rehearsal_stops_and_is_never_said_to_bill(project):
    project.set("machine={cloud: gcp, gpu: T4, backend: nspawn}")
    project.gpurig("rehearse", STACK, "--keep", "--skip", "cuda")
    assert "A real one would still cost" in project.gpurig("stop", STACK, "--rehearsal")
    reply = json.loads(project.gpurig("status", "--rehearsal", "--json"))
    assert [(one["rehearsal"], one["state"]) for one in reply["stacks"]] == [(True, "stopped")]
    assert (reply["stacks"][0]["cost"]["so_far"] > 0, reply["cost"]["hourly"]) == (True, 0)
