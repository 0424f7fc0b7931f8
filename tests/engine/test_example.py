"""The example of GpuMachine, on the real engine."""

import json
import shutil

import pytest
from support.project import Project

from gpurig.base import paths

pytestmark = [pytest.mark.engine, pytest.mark.more]


def test_it_previews_two_machines_under_its_own_project(tmp_path):
    project = Project(tmp_path)
    shutil.copytree(paths.ROOT / "examples/two-machines", tmp_path, dirs_exist_ok=True)
    project.pulumi("stack", "init", "dev")
    preview = json.loads(project.pulumi("preview", "--stack", "dev", "--config", "gcp:project=test", "--json"))
    made = [step["urn"] for step in preview["steps"] if step["op"] == "create"]
    for ending in ("-vm", "-verify"):
        [trainer, evaluator] = sorted((urn for urn in made if urn.endswith(ending)), reverse=True)
        assert "::gpurig-lab-dev-trainer-" in trainer and "::gpurig-lab-dev-evaluator-" in evaluator
    notes = [note["message"] for note in preview["diagnostics"] if "outlives" in note["message"]]
    assert len(notes) == 2 and not any("gpurig down" in note for note in notes)
