"""`gpurig diff` against the real engine: one machine, and one edit of it at a time."""

import contextlib
import json
import shutil

import pytest
from support.aws_project import move_to_aws
from support.needs import need_sandbox
from support.project import STACK, Project, project_with_guests
from typer.testing import CliRunner

from gpurig.cli.app import app
from gpurig.sandbox.stack import guest_of

pytestmark = [pytest.mark.engine, pytest.mark.guest]
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl ada"
PACKAGES = "software.environments.tools.packages"


def ci(*values):
    return pytest.param(*values, marks=pytest.mark.more, id=values[0])


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow, id=values[0])


class Deployed:
    def __init__(self, project, *overrides):
        self.project, self.base = project, project.folder / "base.yaml"
        project.set(*overrides)
        self.up()

    def deploy(self):
        self.project.up()

    def guest(self):
        return self.project.cloud.guest(self.project.vm)

    def up(self):
        self.deploy()
        shutil.copy(self.project.stack_file, self.base)
        return self.project.steps_run()

    def edit(self, *overrides):
        shutil.copy(self.base, self.project.stack_file)
        self.project.set(*overrides)

    def diff(self, *arguments):
        with contextlib.chdir(self.project.folder):
            done = CliRunner().invoke(
                app, ["diff", STACK, "--base", str(self.base), "--json", *arguments], env=self.project.environment
            )
        return json.loads(done.stdout)["stacks"][0]

    def assert_the_preview_agrees(self, edit, effect):
        self.edit(edit)
        saved = self.project.folder / "preview.json"
        saved.write_text(self.project.pulumi("preview", "--stack", STACK, "--json"))
        changed = {
            step["urn"].rpartition(f"::gpurig-{STACK}-")[2]: step
            for step in json.loads(saved.read_text())["steps"]
            if step["op"] in ("create", "replace")
        }
        reruns = {name for name, step in changed.items() if "Bootstrap$" in step["urn"] or "Mtu$" in step["urn"]}
        offline = self.diff()
        assert {step["name"] for step in offline["steps"] if step["action"] != "leaves"} == reruns
        assert (offline["machine"]["effect"], "vm" in changed) == (effect, effect == "replace")
        assert self.diff("--preview", str(saved))["engine"]["disagreements"] == []

    def assert_up_does_as_reported(self, edit):
        def identity():
            return self.guest().description.id

        def boot():
            return self.project.ssh("cat /proc/sys/kernel/random/boot_id")

        self.edit(edit)
        report, before = self.diff(), (identity(), boot())
        assert sorted(self.up()) == sorted(step["name"] for step in report["steps"] if step["action"] == "runs")
        did = "replace" if identity() != before[0] else "restart" if boot() != before[1] else "keep"
        assert did == report["machine"]["effect"]


class Sandbox(Deployed):
    def deploy(self):
        self.project.gpurig("up", STACK, "--yes")

    def guest(self):
        return guest_of(STACK)


@pytest.fixture(scope="module")
def gcp(tmp_path_factory):
    """For previews only, each of which starts from the deployed file."""
    with project_with_guests(tmp_path_factory.mktemp("gcp")) as project:
        yield Deployed(project, f"{PACKAGES}=[numpy]")


@pytest.fixture(scope="module")
def aws(tmp_path_factory):
    with project_with_guests(tmp_path_factory.mktemp("aws")) as project:
        move_to_aws(project)
        yield Deployed(project)


@pytest.mark.parametrize(
    ("edit", "effect"),
    [
        ci("software.cuda=12.9", "keep"),
        ci("machine.gpu=L4", "replace"),
        slow("software.driver=595", "keep"),
        slow("software.cudnn=9.12", "keep"),
        slow(f"{PACKAGES}=[numpy, scipy]", "keep"),
        slow("machine.gpu=T4:2", "replace"),
        slow("machine.type=n1-standard-16", "restart"),
        slow("disks.data=20GB", "keep"),
        slow("disks.boot=80GB", "keep"),
        slow("network.mtu=8896", "stop first"),
        slow("machine.labels.team=vision", "keep"),
        slow("network.sshFrom=[192.0.2.0/24]", "keep"),
        slow(f"network.sshKeys={KEY}", "keep"),
        slow("network.jumpHost=127.0.0.1", "keep"),
        slow("machine.provisioning=spot", "replace"),
        slow("software.environments={}", "keep"),
    ],
)
def test_the_report_equals_the_preview_on_gcp(gcp, edit, effect):
    gcp.assert_the_preview_agrees(edit, effect)


@pytest.mark.more
def test_the_preview_that_diff_runs_finds_a_base_that_is_not_what_is_deployed(gcp):
    deployed = gcp.base.read_text()
    gcp.edit("software.driver=595")
    shutil.copy(gcp.project.stack_file, gcp.base)
    try:
        report = gcp.diff("--run-preview", "gcp")
    finally:
        gcp.base.write_text(deployed)
    assert report["status"] == "unchanged"
    [disagreement] = report["engine"]["disagreements"]
    assert disagreement.endswith("also runs `system_packages`, `verify`.")


@pytest.mark.slow
def test_a_failed_preview_is_reported_with_its_cause(gcp):
    gcp.edit("disks.data=10GB", "disks.boot=40GB")
    saved = gcp.project.folder / "failed.json"
    saved.write_text(gcp.project.pulumi("preview", "--stack", STACK, "--json", fails=True))
    report = gcp.diff("--preview", str(saved))
    assert (report["status"], report["engine"]["disagreements"]) == ("refused", [])
    assert "cannot shrink" in report["engine"]["errors"][0]


@pytest.mark.slow
def test_up_does_what_the_report_said_on_gcp(project):
    gcp = Deployed(project, f"{PACKAGES}=[numpy]")
    gcp.assert_up_does_as_reported("software.cudnn=9.12")
    gcp.assert_up_does_as_reported("machine.type=n1-standard-16")
    gcp.assert_up_does_as_reported("machine.gpu=T4:2")


@pytest.mark.parametrize(
    ("edit", "effect"),
    [
        slow("software.driver=595", "keep"),
        slow("machine.gpu=L4", "restart"),
        slow("disks.data=20GB", "keep"),
        slow("network.mtu=1400", "keep"),
        slow("machine.labels.team=vision", "keep"),
        slow("machine.provisioning=spot", "replace"),
    ],
)
def test_the_report_equals_the_preview_on_aws(aws, edit, effect):
    aws.assert_the_preview_agrees(edit, effect)


@pytest.mark.slow
def test_up_does_what_the_report_said_on_aws(project):
    move_to_aws(project)
    Deployed(project).assert_up_does_as_reported("machine.gpu=L4")


@pytest.mark.slow
def test_up_does_what_the_report_said_in_the_sandbox(new_home, tmp_path):
    need_sandbox("nspawn")
    project = Project(tmp_path)
    try:
        sandbox = Sandbox(project, "machine={cloud: sandbox, gpu: none, backend: nspawn}", "disks.data=10GB")
        for edit in ("disks.data=11GB", "network.mtu=1400", "machine.backend=auto"):
            sandbox.assert_up_does_as_reported(edit)
    finally:
        project.gpurig("down", STACK, "--yes", "--delete-data")
