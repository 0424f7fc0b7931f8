"""What a cloud makes although its create failed is taken over, and what belongs to another state is not."""

import json

import pytest
from support.aws_project import kinds_left, move_to_aws
from support.needs import need_sandbox
from support.project import STACK, Project, codes_in

from gpurig.engine import strays
from gpurig.rehearsal.gcp_conditions import Conditions
from gpurig.state import State

pytestmark = pytest.mark.engine


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.use_guests()
    project.set("machine.zones=us-central1-a")
    yield project
    project.clean_up()


def kinds(project):
    return sorted(resource_id.split("/")[-2] for resource_id in project.cloud.ids())


def state(project):
    return json.loads(project.pulumi("stack", "export", "--stack", STACK))


def ids_in_state(project):
    return {one.get("id") for one in state(project)["deployment"]["resources"]}


@pytest.mark.more
def test_down_removes_what_a_bare_up_gave_up_on_and_spares_a_namesake(project):
    Conditions(outlasting=["networks"]).impose(project.cloud)
    assert "timeout while waiting" in project.up(fails=True)
    assert project.cloud.ids("networks/")[0] not in ids_in_state(project)
    # As if a stack of the same name, in another state, had been quicker.
    theirs = {"description": "Made by gpurig, deployment 0123456789abcdef."}
    project.cloud.put(f"projects/test/global/firewalls/gpurig-{STACK}-ssh", {"inputs": theirs, "computed": {}})
    # Not even where a killed run was about to make it.
    path = project.folder / f"state/.pulumi/stacks/gpurig/{STACK}.json"
    stored, ours = json.loads(path.read_text()), project.cloud.get(project.cloud.ids("networks/")[0])["inputs"]
    latest = stored["checkpoint"]["latest"]
    [rule] = [one for one in strays.missing(State(latest)) if one["type"].endswith(":Firewall")]
    provider = State(latest).of_type("pulumi:providers:gcp")[0]
    rule = {key: rule[key] for key in ("urn", "type", "parent")} | {"provider": f"{provider['urn']}::{provider['id']}"}
    rule |= {"custom": True, "inputs": {"name": f"gpurig-{STACK}-ssh", "description": ours["description"]}}
    latest["pending_operations"] = [{"type": "creating", "resource": rule}]
    path.write_text(json.dumps(stored))

    project.gpurig("down", STACK, "--yes")
    assert [kind for kind in kinds(project) if kind != "disks"] == ["firewalls"]


@pytest.mark.slow
@pytest.mark.guest
def test_a_vm_whose_create_failed_is_never_left_billing(project):
    need_sandbox("nspawn")
    Conditions(outlasting=["instances"]).impose(project.cloud)
    project.up(fails=True)
    assert project.vm not in ids_in_state(project)
    Conditions().impose(project.cloud)
    status = project.gpurig_json("status")
    assert status["state"] in ("running", "stopped") and ("not-as-deployed", STACK) in codes_in(status, "warning")
    assert "already being used" in project.pulumi("destroy", "--stack", STACK, "--yes", "--skip-preview", fails=True)
    assert "Taking over" in project.gpurig("down", STACK, "--yes")
    assert kinds(project) == ["disks"]

    Conditions(outlasting=["instances"], loses_network=True).impose(project.cloud)
    assert "may have been made" in project.gpurig("up", STACK, "--yes", fails=True)
    made = project.cloud.get(project.vm)["computed"]["instanceId"]
    Conditions().impose(project.cloud)
    project.gpurig("up", STACK, "--yes")
    assert project.cloud.get(project.vm)["computed"]["instanceId"] == made
    assert "verify" in project.steps_run()

    # A replacement, which `gpurig up` takes over at once.
    Conditions(outlasting=["instances"]).impose(project.cloud)
    project.set("machine.provisioning=spot")
    assert "Taking over" in project.gpurig("up", STACK, "--yes", fails=True)
    assert project.vm in ids_in_state(project)

    project.cloud.remove(project.vm)
    assert "Error 404" in project.pulumi("destroy", "--stack", STACK, "--yes", "--skip-preview", fails=True)
    project.pulumi("destroy", "--stack", STACK, "--yes", "--skip-preview", "--refresh")
    assert kinds(project) == ["disks"]


@pytest.mark.slow
@pytest.mark.guest
def test_an_instance_whose_launch_was_never_answered_is_taken_over(project):
    need_sandbox("nspawn")
    move_to_aws(project)
    urns = [step["urn"] for step in project.preview()["steps"]]
    later = ("-ready", "-address", "-power", "-attachment", "-data")
    first = [urn for urn in urns if "remote:Command" not in urn and not urn.endswith((*later, "host-key"))]
    project.up(*(f"--target={urn}" for urn in first))
    project.pulumi("state", "delete", "--yes", next(urn for urn in urns if urn.endswith("-vm")))
    launched = project.vm

    assert "Taking over" in project.gpurig("up", STACK, "--yes")
    assert project.vm == launched
    assert project.cloud.get(launched)["inputs"]["userDataBase64"][:200] not in json.dumps(state(project))
    project.gpurig("down", STACK, "--yes")
    assert kinds_left(project) == ["volumes"]
