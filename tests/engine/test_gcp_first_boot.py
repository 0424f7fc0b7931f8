"""The host key of a VM whose first boot went wrong, on the real engine and a guest."""

import json

import pytest
from support.needs import need_sandbox
from support.project import STACK, Project

from gpurig.rehearsal.gcp_attributes import CLOUD_INITS_KEY
from gpurig.rehearsal.gcp_conditions import Conditions

pytestmark = [pytest.mark.engine, pytest.mark.guest, pytest.mark.slow]


@pytest.fixture
def project(tmp_path):
    need_sandbox("nspawn")
    project = Project(tmp_path)
    project.use_guests()
    yield project
    project.clean_up()


def pinned(project):
    resources = json.loads(project.pulumi("stack", "export"))["deployment"]["resources"]
    return [one["outputs"]["stdin"] for one in resources if one["urn"].endswith("-host-key")]


def test_a_key_is_pinned_once_it_is_published_and_read_again_only_until_a_step_has_run(project):
    Conditions(hides_guest_attributes=True).impose(project.cloud)
    shown = project.gpurig("up", STACK, "--yes", fails=True)
    assert f"machine: gpurig-{STACK} is billed" in shown and "no Ed25519" in shown
    assert pinned(project) == []

    Conditions().impose(project.cloud)
    project.script("ready").write_text(project.script("ready").read_text() + "[[ -e /etc/go ]]\n")
    assert "Step ready failed" in project.up(fails=True)
    [key] = pinned(project)
    assert key == project.cloud.guest(project.vm).host_key
    project.ssh("sudo touch /etc/go")

    # As if it had been read a moment too early.
    (state := project.folder / "stale.json").write_text(
        project.pulumi("stack", "export", "--show-secrets").replace(key, CLOUD_INITS_KEY)
    )
    project.pulumi("stack", "import", "--file", str(state))
    project.gpurig("up", STACK, "--yes")
    assert pinned(project) == [key]

    record = project.cloud.get(project.vm)
    record["computed"]["creationTimestamp"] = "2026-01-01T04:00:00.000-08:00"
    project.cloud.put(project.vm, record)
    Conditions(hides_guest_attributes=True).impose(project.cloud)
    assert project.gpurig_json("up", "--yes")["changes"] == 0
    assert pinned(project) == [key]
