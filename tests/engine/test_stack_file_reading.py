"""Bare Pulumi and `gpurig` read a stack file alike."""

import json

import pytest
from support.project import Project

from gpurig.config import stackfile
from gpurig.engine.workspace import open_stack
from gpurig.plan.payload import digest
from gpurig.spec.variables import as_file
from gpurig.state.target import Target

pytestmark = pytest.mark.engine
PROJECT = "gpurig-my-machines-3fa9c1d2"
SANDBOX = "config:\n  machine: {cloud: sandbox, gpu: none}\n"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    settings = project.folder / "Pulumi.yaml"
    settings.write_text(settings.read_text().replace("name: gpurig", f"name: {PROJECT}"))
    project.pulumi("stack", "init", "dev")
    project.stack_file = project.folder / "stacks" / "Pulumi.dev.yaml"
    # Without its salt, Pulumi would write the file anew.
    project.salt = project.stack_file.read_text()
    return project


def test_bare_pulumi_refuses_what_plan_does(project):
    more = "  gpurig:machine: {cloud: aws}\n  gpurg:steps: {}\n  disks: {data: 0100}\ngpurig:limits: {hourlyCost: 0.1}"
    project.stack_file.write_text(project.salt + SANDBOX + more)
    problems = project.gpurig_json("plan", stack="dev", fails=True)["problems"]
    said = project.pulumi("preview", fails=True).partition("Diagnostics:")[2]
    assert len(problems) == 4
    assert [said.count(problem["message"]) for problem in problems] == [1, 1, 1, 1]


def test_both_hand_the_program_the_projects_namespace_and_every_text_as_typed(project):
    texts = [
        "1e3",
        "090",
        "0o17",
        "1e-4",
        "no",
        "2026-01-31",
        "2026-1-3 1:2:3",
        "1:30",
        "1_0",
        "0X1F",
        "1.",
        "+.5",
        "=",
    ]
    step = {"run": "true", "env": {f"V{place}": text for place, text in enumerate(texts)}}
    project.stack_file.write_text(
        f"{project.salt}config:\n  machine: {{cloud: sandbox}}\n  steps: {{mine: {json.dumps(step)}}}"
    )
    project.pulumi("config", "set", "--path", "machine.gpu", "none")
    assert f"{PROJECT}:machine" in project.stack_file.read_text()
    bare = json.loads(project.pulumi("preview", "--json"))["steps"]
    [mine] = [one["newState"]["inputs"] for one in bare if one["urn"].endswith("-mine")]
    sent = as_file({f"V{place}": text for place, text in enumerate(texts)})
    assert mine["triggers"][1]["files"]["variables"] == digest(sent)[:8]

    with open_stack(Target.of(stackfile.load(str(project.stack_file))), create=True) as stack:
        assert json.loads(stack.get_config("gpurig:steps").value) == {"mine": step}
        assert stack.preview().change_summary == {"create": len(bare)}
