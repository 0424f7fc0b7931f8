"""When a remembered state is used, and what it holds. tests/guest/test_shared_connection.py has the real ssh."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.jobs import reply

from gpurig.base import paths
from gpurig.base.problems import Refused
from gpurig.config import stackfile
from gpurig.engine import operations, stop
from gpurig.machine import remembered
from gpurig.machine.jobs import folder_of
from gpurig.plan import Step
from gpurig.plan.payload import build_payloads
from gpurig.remote import sharing
from gpurig.remote.ssh import Connection
from gpurig.state import State, origin
from gpurig.state.target import Target

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the stand-in machine is a shell")
SECRET = "hunter2-of-the-stack"
STEPS = [Step(name, 1, {"DATA_DEVICE": "/dev/sdb"}) for name in ("cuda", "verify")]


def secret(value):
    return {"4dabf18193072939515e22adb298388d": "1b47061264138c4ac30d75fd1eb44270", "plaintext": json.dumps(value)}


class Deployment:
    """A backend that counts its reads, and a machine that is a folder. Its script runs in a real shell."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.reads, self.probes, self.is_on = folder / "machine", 0, [], True
        self.project = folder / "project"
        shutil.copytree(paths.ROOT / "stacks", self.project / "stacks")
        shutil.copy(paths.ROOT / "Pulumi.yaml", self.project)
        monkeypatch.chdir(self.project)
        monkeypatch.setenv("PULUMI_BACKEND_URL", "s3://team-state")
        monkeypatch.setenv("PULUMI_HOME", str(folder / "pulumi"))
        monkeypatch.setattr(Connection, "share", lambda one, name, probe: self._answer(one.access, name, probe))
        self.up()

    @property
    def target(self):
        return Target.of(stackfile.load("gcp-t4-exla"))

    def up(self, host_key="first", **parameters):
        """As a colleague would: the backend and the machine change, and nothing on this computer does."""
        steps = [replace(one, parameters={**one.parameters, **parameters}) for one in STEPS]
        self.host_key, self.resources = host_key, []
        for name, payload in build_payloads(steps).items():
            job = json.loads(payload.stdin) | {"folder": str(self.folder), "secrets": {"[secret:a]": SECRET}}
            sent = {"stdin": secret(json.dumps(job))}
            self.resources.append({"urn": name, "type": "command:remote:Command", "inputs": sent, "outputs": sent})
            self.record(name, job["hash"])
        access = {"address": "127.0.0.1", "port": 9, "host_key": host_key, "private_key": secret("the key")}
        self.resources.append({"urn": "machine", "type": "gpurig:test:Machine", "outputs": {"access": access}})
        self.resources.append({"urn": "gcp", "type": "pulumi:providers:gcp", "inputs": {"token": [secret(SECRET)]}})
        self.pending = []

    def record(self, step, inputs):
        (self.folder / "state/steps" / step).mkdir(parents=True, exist_ok=True)
        (self.folder / "state/steps" / step / "record.json").write_text(json.dumps([inputs, time.time()]))

    def read(self):
        self.reads += 1
        return State({"resources": self.resources, "pending_operations": self.pending})

    def reach(self, target=None):
        return remembered.reach(target or self.target, self.read)

    def _answer(self, access, name, probe):
        self.probes.append(name)
        if not (self.is_on and access.host_key == self.host_key):
            return None
        return subprocess.run(["sh", "-c", f"date +%N; {probe}"], capture_output=True, text=True, check=True).stdout


@pytest.fixture
def deployment(new_home, tmp_path, monkeypatch):
    (one := Deployment(tmp_path, monkeypatch)).reach()
    return one


def test_the_second_command_reads_no_backend_and_knows_as_much(deployment):
    state, has_answered = deployment.reach()
    assert (deployment.reads, has_answered, len(set(deployment.probes))) == (1, True, 1)
    whole = deployment.read()
    assert (state.access, state.steps, folder_of(state)) == (whole.access, whole.steps, str(deployment.folder))
    assert state.access.private_key == "the key" and state.mounts_data_disk


def test_only_the_user_can_read_it_and_it_has_no_secret_but_the_login(deployment, new_home):
    [file] = new_home.glob("remembered/*")
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert SECRET in json.dumps(deployment.resources) and SECRET not in file.read_text()


@pytest.mark.parametrize("change", [{"NEW": "value"}, {"host_key": "second"}])
def test_a_colleagues_update_or_replacement_is_noticed_and_gets_a_new_connection(deployment, change):
    deployment.up(**change)
    state, has_answered = deployment.reach()
    assert (deployment.reads, has_answered, len(set(deployment.probes))) == (2, True, 2)
    assert (state.access, state.steps) == ((whole := deployment.read()).access, whole.steps)


def test_a_silent_machine_is_waited_for_once_and_then_forgotten(deployment):
    deployment.is_on, deployment.probes = False, []
    assert (deployment.reach().has_answered, len(deployment.probes), deployment.reads) == (False, 1, 2)
    assert not remembered.is_remembered(deployment.target)


@pytest.mark.parametrize("sign", ["pending in the state", "newer on the machine"])
def test_nothing_is_remembered_during_an_update(deployment, sign):
    deployment.record("cuda", "other")
    if sign == "pending in the state":
        deployment.pending = [{"type": "updating"}]
    else:
        deployment.record("verify", "other")
    deployment.reach()
    assert not remembered.is_remembered(deployment.target)


def login(url, token, checked_at):
    (home := Path(os.environ["PULUMI_HOME"])).mkdir(exist_ok=True)
    stored = {"current": url, "accessTokens": {url: token}, "accounts": {url: {"lastValidatedAt": checked_at}}}
    (home / "credentials.json").write_text(json.dumps(stored))


def in_a_copy(deployment, monkeypatch):
    monkeypatch.chdir(shutil.copytree(deployment.project, deployment.project.with_name("copy")))


def later(seconds):
    return lambda _, patch: patch.setattr(remembered, "time", SimpleNamespace(time=lambda: time.time() + seconds))


OTHER_SOURCES = {
    "backend": lambda _, patch: patch.setenv("PULUMI_BACKEND_URL", "s3://other-state"),
    "profile": lambda _, patch: patch.setenv("AWS_PROFILE", "other"),
    "token": lambda _, patch: patch.setenv("PULUMI_ACCESS_TOKEN", "other"),
    "project's backend": lambda one, _: (one.project / "Pulumi.yaml").write_text(
        "name: gpurig\nbackend: {url: gs://b}"
    ),
    "project": in_a_copy,
    "an hour later": later(remembered.LONGEST_SECONDS),
    "clock set back": later(-60),
    "damaged": lambda *_: next(paths.home().glob("remembered/*")).write_text('{"format": 1, "memory": []}'),
}


@pytest.mark.parametrize("change", OTHER_SOURCES)
def test_it_is_not_used_for_another_source(deployment, monkeypatch, change):
    assert remembered.is_remembered(deployment.target)
    OTHER_SOURCES[change](deployment, monkeypatch)
    deployment.probes.clear()
    deployment.reach()
    assert (deployment.reads, len(deployment.probes)) == (2, 1)


def test_it_is_not_used_for_another_stack_or_its_rehearsal(deployment):
    assert not remembered.is_remembered(Target.of(stackfile.load("gcp-l4-tensorflow")))
    assert not remembered.is_remembered(Target.of(deployment.target.file, rehearsal=True))


@pytest.mark.parametrize(
    ("url", "token", "holds"), [("https://a", "t", True), ("https://b", "t", False), ("https://a", "u", False)]
)
def test_it_follows_pulumi_login(deployment, monkeypatch, url, token, holds):
    monkeypatch.delenv("PULUMI_BACKEND_URL")
    login("https://a", "t", 1)
    deployment.reach()
    login(url, token, 2)
    assert remembered.is_remembered(deployment.target) == holds


def test_any_write_to_a_file_backend_is_noticed(deployment, monkeypatch, tmp_path):
    monkeypatch.setenv("PULUMI_BACKEND_URL", tmp_path.as_uri())
    (file := tmp_path / ".pulumi/stacks/gpurig/gcp-t4-exla.json").parent.mkdir(parents=True)
    file.write_text("{}")
    deployment.reach()
    assert remembered.is_remembered(deployment.target)
    file.write_text("{ }")
    assert not remembered.is_remembered(deployment.target)


def test_a_sandbox_that_another_project_has_adopted_is_refused(deployment):
    deployment.reach(target := Target.of(stackfile.load("sandbox")))
    origin.claim_local("sandbox", "sandbox", paths.ROOT)
    with pytest.raises(Refused) as refused:
        deployment.reach(target)
    assert refused.value.problems[0].code == "not-owner"


@pytest.mark.parametrize("command", ["stop", "start", "down"])
def test_it_is_dropped_by_what_changes_the_machine(deployment, monkeypatch, command):
    monkeypatch.setattr("gpurig.sandbox.host.require_root", lambda: None)
    monkeypatch.setattr("gpurig.engine.deployed.machine_in_the_backend", lambda _: None)
    deployment.reach(target := Target.of(stackfile.load("sandbox")))
    assert remembered.is_remembered(target)
    if command == "down":
        reply("down", "--yes")
    else:
        with pytest.raises(Refused):
            (stop.stop if command == "stop" else operations.start)(target, print, None)
    assert not list(paths.home().glob("remembered/sandbox*")) and remembered.is_remembered(deployment.target)


@pytest.mark.parametrize("flaw", ["open to others", "a link", "windows"])
def test_no_connection_is_shared_without_a_private_folder(tmp_path, monkeypatch, flaw):
    monkeypatch.setattr(sharing, "_PARENT", tmp_path)
    (lease := sharing.Lease.take("name", ["true"])).give_back()
    folder = lease.socket.parent
    if flaw == "windows":
        monkeypatch.setattr(sharing, "sys", SimpleNamespace(platform="win32"))
    elif flaw == "a link":
        folder.symlink_to(folder.rename(tmp_path / "elsewhere"))
    else:
        folder.chmod(0o750)
    assert sharing.Lease.take("name", ["true"]) is None


def test_daily_commands_import_no_pulumi():
    modules = ", ".join(f"gpurig.cli.{name}" for name in ("login", "work", "run", "sync", "status", "tunnel"))
    script = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "gpurig.cli.run" in loaded and not {"pulumi", "gpurig.planner"} & set(loaded)
