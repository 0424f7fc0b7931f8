"""What needs --replace, what is said to be lost, and the check after a start."""

import json
import os
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import Mock

import pytest
from support.needs import need_program
from support.plans import codes_of, plan_of, refused_with
from support.shipped import SERVER
from typer.testing import CliRunner

from bootstrap.tools.report import report
from gpurig.cli import consenting, deploy
from gpurig.cli.app import app
from gpurig.cli.output.report import Report
from gpurig.config import stackfile
from gpurig.engine import device_query
from gpurig.machine import jobs
from gpurig.plan.facts import DiskFacts, Facts, VmFacts
from gpurig.plan.gke import CLUSTER, COMPONENT_TYPE
from gpurig.plan.payload import RESULT_MARK, build_payloads
from gpurig.plan.step_summary import summary
from gpurig.planner.targets import gke_changes
from gpurig.remote.ssh import Connection
from gpurig.review.deployed import review_update
from gpurig.state import State, pulumi_errors
from gpurig.state.consent import deployed_gke_settings, unsaved_losses
from gpurig.state.target import Target

DISK, NO_DISK = "disks.data=100GB", "disks.data=none"


def resource(name, kind="command:remote:Command", **more):
    return {"urn": f"urn::{name}", "type": kind, "custom": not kind.startswith("gpurig:"), "inputs": {}} | more


def state_of(plan, *more):
    steps = [
        resource(f"{node.name}-{step}", inputs={"stdin": payload.stdin, "create": payload.command})
        for node in plan.nodes
        for step, payload in build_payloads(node.steps).items()
    ]
    machine = resource(plan.name, f"gpurig:{plan.machine.cloud}:Machine", outputs={"access": {"address": "rig"}})
    return State({"resources": [resource(plan.name, "gpurig:index:Rig"), machine, *steps, *more]})


def facts_of(plan):
    zone = plan.machine.zone
    disks = (DiskFacts("disk", zone, 100, True, True),) if plan.data_disk else ()
    own = Facts(data_disks=disks, vm_zone=zone, vm=VmFacts(plan.vm.settings, plan.boot_disk_gb))
    return own._replace(workers={worker.rank: own for worker in plan.workers})


@pytest.mark.parametrize(("disk", "words"), [(DISK, "outside /data and the home folder"), (NO_DISK, "no data disk")])
def test_what_is_said_to_be_lost_depends_on_the_data_disk(disk, words):
    facts = facts_of(plan_of(disk, "machine.nodes=2", "limits={}"))
    plan = plan_of(disk, "machine.gpu=T4:2", "limits={}", facts=facts)
    said = {problem.path: problem.message for problem in plan.problems if problem.code == "machine-change"}
    assert words in said["machine.gpu"] and words in said["machine.nodes"]
    [problem] = pulumi_errors.explain("after 3 failed attempts: host key mismatch", has_data_disk=disk == DISK)
    assert (problem.code, words in problem.fix) == ("host-key", True)


@pytest.mark.parametrize("disk", [DISK, NO_DISK])
def test_a_node_is_removed_without_consent_only_if_it_has_a_data_disk(disk):
    before = plan_of(disk, "machine.nodes=2", "limits={}")
    facts = facts_of(before)
    for state in (state_of(before), None):
        losses = unsaved_losses(plan_of(disk, facts=facts), facts, state, "agree")
        assert codes_of(losses) == [("data-loss", "machine.nodes")] * (disk == NO_DISK)


def without_secrets(plan):
    """The state as the program reads it, where only a step's summary tells its parameters."""
    shown = {f"urn::{plan.name}-{step.name}": summary(step, plan.steps, ["DATA_DEVICE"]) for step in plan.steps}
    hidden = (one | {"inputs": {"triggers": ["1", shown.get(one["urn"])]}} for one in state_of(plan).resources)
    return State({"resources": list(hidden)})


@pytest.mark.parametrize("state_of", [state_of, without_secrets])
def test_a_disk_that_was_never_mounted_holds_nothing(state_of):
    facts = facts_of(plan_of(DISK))
    plan = plan_of(DISK, "machine.gpu=T4:2", "limits={}", facts=facts)
    assert unsaved_losses(plan, facts, state_of(plan_of(NO_DISK)), "agree")
    assert not unsaved_losses(plan, facts, state_of(plan_of(DISK)), "agree")


def test_a_home_that_an_earlier_release_left_on_the_boot_disk_needs_consent():
    before = plan_of(DISK)
    steps = [replace(step, files=()) for step in before.steps]
    plan = plan_of(DISK, "machine.gpu=T4:2", "limits={}", facts=facts_of(before))
    [loss] = unsaved_losses(plan, facts_of(before), state_of(before._replace(steps=steps)), "agree")
    assert "also the home folder" in loss.message


def test_a_home_counts_as_moved_only_once_this_release_has_verified_the_machine():
    before = plan_of(DISK)
    *steps, verify = before.steps
    old = replace(verify, parameters={key: value for key, value in verify.parameters.items() if key != "GPU_MODEL"})
    assert state_of(before._replace(steps=[*steps, old])).has_home_on_boot_disk()
    assert not state_of(before).has_home_on_boot_disk()


@pytest.mark.parametrize(("check", "needs_consent"), [("data-disk", True), ("cuda-gpu", False)])
def test_a_home_that_did_not_fit_on_the_data_disk_needs_consent(check, needs_consent):
    before = plan_of(DISK)
    state, facts = state_of(before), facts_of(before)
    result = json.dumps(report([f"check|not verified|{check}|why"]))
    state.named(f"{before.name}-verify")["outputs"] = {"stdout": f"{RESULT_MARK}{result}\n"}
    plan = plan_of(DISK, "machine.gpu=T4:2", "limits={}", facts=facts)
    losses = unsaved_losses(plan, facts, state, "agree")
    assert [(loss.code, "home" in loss.message) for loss in losses] == [("data-loss", True)] * needs_consent


def test_another_sandbox_guest_needs_consent():
    before = plan_of(NO_DISK, "machine.backend=nspawn", stack="sandbox")
    state = state_of(before, resource(f"{before.name}-guest", inputs={"triggers": ["nspawn", "debian-12", "key"]}))
    assert not unsaved_losses(before, Facts(), state, "agree")
    [loss] = unsaved_losses(plan_of(NO_DISK, "machine.backend=qemu", stack="sandbox"), Facts(), state, "agree")
    assert (loss.code, "no data disk" in loss.message) == ("data-loss", True)


def gke_state(settings, mtu=8896):
    network = resource("network", "gcp:compute/network:Network", inputs={"mtu": mtu})
    anyone = {"masterAuthorizedNetworksConfig": {"cidrBlocks": []}}
    cluster = resource("gke", CLUSTER, inputs={"location": settings["machine.zones"], **anyone})
    return State({"resources": [resource("it", COMPONENT_TYPE, outputs={"settings": settings}), network, cluster]})


def test_a_gke_cluster_is_replaced_only_with_consent_whatever_a_failed_update_recorded():
    same, other = plan_of(stack="gke-l4"), plan_of("network.mtu=1500", stack="gke-l4")
    assert not unsaved_losses(same, Facts(), gke_state(same.vm.settings), "agree")
    assert not unsaved_losses(other, Facts(), State({}), "agree")
    for recorded in (same, other):
        losses = unsaved_losses(other, Facts(), gke_state(recorded.vm.settings), "agree")
        assert codes_of(losses) == [("data-loss", "network.mtu")]


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        ("machine.nodes=6", ""),
        ("machine.provisioning=standard", "Replaces nodes"),
        ("network.mtu=1500", "Replaces the"),
    ],
)
def test_up_evicts_no_pod_without_consent(monkeypatch, capsys, edit, said):
    monkeypatch.setattr(consenting.gke_contents, "running_pods", lambda *_: ["Pod default/fit"])
    plan, target = plan_of(stack="gke-l4"), Target(stackfile.load("gke-l4", [edit]), "cloud", use_lock=False)
    state = State({"resources": [*gke_state(plan.vm.settings).resources, resource(f"{plan.name}-verify")]})
    with refused_with("busy", "gke-l4", "Pod default/fit") if said else nullcontext():
        consenting.UsersConsent(target, Report(False)).to_update(Mock(), state, None, ())
    assert capsys.readouterr().out.startswith(said)


def test_a_new_sandbox_guest_ends_no_job_without_consent(monkeypatch, capsys):
    before = plan_of(DISK, "machine.backend=nspawn", stack="sandbox")
    made = {"triggers": ["nspawn", "debian-12", "key"], "stdin": f'{{"mtu": {before.network.mtu or 1500}}}'}
    monkeypatch.setattr(consenting.sandbox, "guests_of", lambda _: {0: Mock()})
    monkeypatch.setattr(consenting.sandbox, "guest_of", lambda *_: Mock())
    monkeypatch.setattr(consenting.sandbox, "look_up", lambda _: facts_of(before)._replace(vm=None))
    monkeypatch.setattr(jobs, "list_jobs", lambda *_: [jobs.Job(3, "fit", "running", None, 0, [])])
    target = Target(stackfile.load("sandbox", [DISK, "machine.backend=qemu"]), "sandbox", use_lock=False)
    state = state_of(before, resource(f"{before.name}-guest", inputs=made))
    with refused_with("busy", "sandbox", r"job 3 \(fit\)"):
        consenting.UsersConsent(target, Report(False)).to_update(Mock(), state, None, ())
    assert "This replaces the guest, because of: `machine.backend`" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("identity", "why"),
    [
        (f"id:{SERVER.folder}", "It keeps running."),
        (f"other:{SERVER.folder}", "`machine.address` changes."),
        ("id:/old", "`machine.folder` changes,"),
    ],
)
def test_a_host_is_replaced_only_if_it_is_another_machine_or_folder(identity, why):
    file, facts = stackfile.load("host-theano"), Facts(host=SERVER)
    plan = plan_of(stack="host-theano", facts=facts)
    state = state_of(plan)
    state.of_type("gpurig:host:Machine")[0]["outputs"]["identity"] = identity
    effect, said = review_update(file, file.spec, plan, facts, state, ()).machine
    assert (effect == "replace", said.startswith(why)) == ("changes" in why, True)


def test_workload_identity_keeps_an_older_cluster_and_is_announced():
    plan = plan_of(stack="gke-l4")
    state = gke_state({key: value for key, value in plan.vm.settings.items() if key != gke_changes.WORKLOAD_IDENTITY})
    assert not unsaved_losses(plan, Facts(), state, "agree")
    assert gke_changes.change_since(deployed_gke_settings(state), plan.vm.settings).effect == "new nodes"


@pytest.mark.parametrize(
    ("edit", "redo", "may_reboot"),
    [("disks.data=200GB", [], True), (DISK, ["prepare"], True), (DISK, ["cuda"], False), (DISK, [], False)],
)
def test_a_step_that_may_reboot_needs_consent_under_a_job(monkeypatch, edit, redo, may_reboot):
    monkeypatch.setattr(consenting, "running_jobs", lambda _target, _state, ranks: ["job 1"] * len(ranks))
    before, target = plan_of(DISK), Target(stackfile.load("gcp-t4-exla", [edit]), "cloud", use_lock=False)
    arguments = Mock(), state_of(before), facts_of(before), [f"urn::{before.name}-{step}" for step in redo]
    consenting.UsersConsent(target, Report(False), is_given=True).to_update(*arguments)
    if may_reboot:
        with refused_with("busy", "gcp-t4-exla", "job 1"):
            consenting.UsersConsent(target, Report(False)).to_update(*arguments)
    else:
        consenting.UsersConsent(target, Report(False)).to_update(*arguments)


def test_another_gpu_of_the_same_compute_capability_is_verified_anew():
    plans = (plan_of(f"machine.gpu={gpu}", "limits={}", stack="aws-l4-pytorch") for gpu in ("L4", "L40S"))
    first, second = (build_payloads(plan.steps) for plan in plans)
    assert [step for step in first if first[step] != second[step]] == ["verify"]


DRIVER = """
#include <stdio.h>
#include <stdlib.h>
int cuInit(unsigned flags) { return atoi(getenv("GPUS")) ? 0 : 100; }
int cuGetErrorName(int code, const char **name) { *name = "CUDA_ERROR_NO_DEVICE"; return 0; }
int cuDeviceGetCount(int *count) { *count = atoi(getenv("GPUS")); return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "Tesla T4"); return 0; }
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it loads a Linux library")
def test_the_query_after_a_start_waits_for_the_boot_and_counts_the_gpus(monkeypatch, tmp_path):
    build = [need_program("gcc"), "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(build, input=DRIVER.encode(), check=True)
    state, booting = state_of(plan_of("machine.gpu=T4:2", "limits={}")), [255]

    def query(gpus):
        def run(_access, _command, script, _seconds):
            if booting:
                return subprocess.CompletedProcess([], booting.pop(), "", "Connection refused")
            environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path), "GPUS": str(gpus)}
            return subprocess.run([sys.executable, "-"], input=script, env=environment, capture_output=True, text=True)

        monkeypatch.setattr(Connection, "run", run)
        [check] = device_query.query_devices(state)
        return check["status"], check["detail"]

    monkeypatch.setattr(device_query, "PAUSE_SECONDS", 0)
    assert query(2) == ("passed", "2 x Tesla T4")
    assert query(1) == ("failed", "CUDA sees 1 GPUs, not 2")
    assert query(0) == ("failed", "cuInit failed with CUDA_ERROR_NO_DEVICE")
    assert device_query.query_devices(state_of(plan_of("machine={cloud: gcp, gpu: none}"))) == []


@pytest.mark.parametrize(("answer", "status"), [("gpurig|device|Tesla T4", 0), ("", 1)])
def test_start_fails_on_a_machine_that_came_back_without_its_gpu(monkeypatch, answer, status):
    outcome = Mock(changes=1, state=state_of(plan_of()))
    monkeypatch.setattr(deploy.operations, "start", lambda *_: outcome)
    monkeypatch.setattr(deploy, "_note_the_way_in", Mock())
    monkeypatch.setattr(deploy, "ask_and_say_notes", Mock())
    monkeypatch.setattr(Connection, "run", lambda *_: subprocess.CompletedProcess([], 0, answer, ""))
    done = CliRunner().invoke(app, ["start", "gcp-t4-exla"])
    assert (done.exit_code, "CUDA sees 0 GPUs, not 1" in done.output) == (status, bool(status)), done.output
