"""docs/teams.md: two people with their own homes and clones share one backend and one stand-in machine."""

import copy
import shutil

import pytest
from support.addresses import address_service, let_in, use_guests_behind_the_firewall
from support.needs import need_sandbox
from support.project import STACK, Project, codes_in

pytestmark = [pytest.mark.engine, pytest.mark.slow, pytest.mark.guest]
ADA, BOB = "203.0.113.1", "203.0.113.2"


def teammate_of(project, folder):
    """Has only the committed files, the backend and the passphrase in common with the project's owner."""
    other = copy.copy(project)
    other.folder = folder / "lab-bob"
    shutil.copytree(project.folder / "stacks", other.folder / "stacks")
    for name in ("Pulumi.yaml", "__main__.py"):
        shutil.copy(project.folder / name, other.folder)
    other.stack_file = other.folder / "stacks" / project.stack_file.name
    homes = {name: str(folder / name.lower()) for name in ("GPURIG_HOME", "PULUMI_HOME")}
    other.environment = project.environment | homes
    return other


@pytest.fixture
def service():
    with address_service() as service:
        yield service


@pytest.fixture
def ada(tmp_path, service):
    need_sandbox("nspawn")
    project = Project(tmp_path / "lab-ada")
    project.set("gcp:project=test", "disks.data=10GB", f"network.addressService={service.url}")
    use_guests_behind_the_firewall(project)
    yield project
    project.clean_up()


def test_the_second_person_gets_in_runs_jobs_and_changes_nothing(ada, service, tmp_path):
    ada.gpurig("up", STACK, "--yes")
    # Ada's folder holds the stand-in cloud.
    ada.gpurig("run", STACK, "--no-sync", "--name", "ada-first", "--", "echo", "from Ada")
    bob = teammate_of(ada, tmp_path / "bob")

    service.replies = [BOB]
    bob.set(f"network.sshFrom=[auto, {BOB}]")
    bob.gpurig("allow", STACK)
    assert sorted(let_in(ada)) == [f"{ADA}/32", f"{BOB}/32"]

    assert "from Bob" in bob.gpurig("run", STACK, "--name", "bob-first", "--", "echo", "from Bob")
    assert "from Ada" in bob.gpurig("logs", STACK, "ada-first")
    assert {job["name"] for job in ada.gpurig_json("jobs")["jobs"]} == {"ada-first", "bob-first"}
    ada.steps_run()
    vm = ada.cloud.get(ada.vm)
    bob.gpurig("up", STACK, "--yes")
    assert (ada.steps_run(), ada.cloud.get(ada.vm)) == ([], vm)
    assert sorted(let_in(ada)) == [f"{ADA}/32", f"{BOB}/32"]

    bob.gpurig("stop", STACK, "--yes")
    assert ada.gpurig_json("status")["state"] == "stopped"

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(bob.environment, "PULUMI_CONFIG_PASSPHRASE", "another")
        assert codes_in(bob.gpurig_json("jobs", fails=True)) == [("credentials", "PULUMI_CONFIG_PASSPHRASE")]
    bob.environment["PULUMI_BACKEND_URL"] = f"file://{tmp_path / 'bob'}"
    assert codes_in(bob.gpurig_json("jobs", fails=True)) == [("no-machine", STACK)]
    assert "not-owner" in [code for code, _ in codes_in(bob.gpurig_json("up", "--yes", fails=True))]
