"""ssh config, tunnels and sync over real SSH."""

import shutil
import subprocess
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import pytest
from support.jobs import state_with
from support.machine import booted
from support.plans import rehearsal_plan
from support.scenario import Scenario

from gpurig.base import ssh_keys
from gpurig.base.problems import Refused
from gpurig.cli import sync, tunnel
from gpurig.cli.output.report import Report
from gpurig.config import stackfile
from gpurig.engine import operations
from gpurig.machine import ssh_config
from gpurig.machine.tunnel import is_free, parse_forward
from gpurig.remote.ssh import Access
from gpurig.sandbox.guest import free_port
from gpurig.state.target import Target

pytestmark = [pytest.mark.guest, pytest.mark.more]
day = Scenario()


@pytest.fixture
def machine():
    with booted("access") as machine:
        key, guest = ssh_keys.new_private_key(), machine.guest.description
        machine.run("cat >>~/.ssh/authorized_keys", f"\n{ssh_keys.public_key_of(key)}\n")
        machine.access = {"address": guest.address, "port": guest.port, "user": guest.user, "private_key": key}
        machine.access["host_key"] = machine.guest.host_key
        yield machine


@pytest.fixture
def target(machine, monkeypatch, tmp_path):
    target = Target.of(stackfile.load("sandbox", ["disks.data=1GB"]))
    monkeypatch.setenv("HOME", str(tmp_path / "it's $(a) home"))
    (tmp_path / "it's $(a) home").mkdir()
    monkeypatch.setattr(operations, "state_of", lambda _: state_with(machine.access, rehearsal_plan().steps))
    return target


def plain_ssh(config):
    return subprocess.run(["ssh", "-F", config, "sandbox", "whoami"], capture_output=True, text=True, check=False)


@day.chapter
def plain_ssh_gets_in_also_through_a_jump_host_and_checks_the_key(machine, target, monkeypatch):
    home = Path.home()
    monkeypatch.setenv("GPURIG_HOME", str(home / "state"))
    ssh_config.write(target, Access.read(machine.access))
    ssh_config.include()
    assert plain_ssh(home / ".ssh/config").stdout == "gpurig\n"

    # The guest is its own jump host, which is entered with a key of the user's.
    shutil.copy(next(home.glob("state/ssh/*/key")), home / ".ssh/id_ed25519")
    jump_host = {key: value for key, value in machine.access.items() if key != "private_key"}
    ssh_config.write(target, Access.read(machine.access | {"address": "localhost", "port": 22, "jump_host": jump_host}))
    assert plain_ssh(home / ".ssh/config").stdout == "gpurig\n"

    ssh_config.write(
        target, Access.read(machine.access | {"host_key": ssh_keys.public_key_of(ssh_keys.new_private_key())})
    )
    assert "Host key verification failed" in plain_ssh(home / ".ssh/config").stderr


@day.chapter
def a_tunnel_serves_on_loopback_and_says_what_to_start(machine, target):
    machine.run("mkdir -p site && echo hello >site/index.html")
    machine.serve("~/site", 8888)
    report, port = Report(False), free_port()
    with ExitStack() as cleanup:
        tunnel.start(target, [parse_forward(f"{port}:8888"), parse_forward("tensorboard")], report, cleanup)
        jupyter, tensorboard = report.fields["tunnels"]
        assert urllib.request.build_opener(urllib.request.ProxyHandler({})).open(jupyter["url"]).read() == b"hello\n"
        bound = subprocess.run(["ss", "-Hltn", f"sport = {port}"], capture_output=True, text=True, check=True).stdout
        assert [line.split()[3] for line in bound.splitlines()] == [f"127.0.0.1:{port}"]
    assert (jupyter["listening"], tensorboard["listening"]) == (True, False)
    assert ["-- tensorboard --host 127.0.0.1" in problem.fix for problem in report.problems] == [True]
    assert is_free(port)


@day.chapter
def sync_installs_rsync_and_goes_both_ways(machine, target, monkeypatch, tmp_path):
    (project := tmp_path / "my $(project)").mkdir()
    (project / "train.py").write_text("print(1)")
    monkeypatch.chdir(project)
    machine.run("sudo install -d -o gpurig /data")
    sync.sync_nodes(target, sync.SyncRequest(), Report(False))
    assert machine.run("cd '/data/my $(project)' && python3 train.py | tee result") == "1"
    sync.sync_nodes(target, sync.SyncRequest(pull=True), Report(False))
    assert (project / "result").read_text() == "1\n"


@day.chapter
def a_stopped_machine_is_named_as_a_cause(machine, target, monkeypatch):
    monkeypatch.setitem(machine.access, "port", free_port())
    with pytest.raises(Refused, match=r"Connection refused.*gpurig start sandbox"):
        sync.sync_nodes(target, sync.SyncRequest(), Report(False))
    with pytest.raises(Refused, match="Connection refused"), ExitStack() as cleanup:
        tunnel.start(target, [], Report(False), cleanup)


def test_each_way_into_a_machine(request):
    day.run(request)
