"""A cluster of existing hosts, which are three guests on one link."""

import shutil
from contextlib import ExitStack

import pytest
from support.host import SNAPSHOT
from support.machine import booted
from support.project import Project
from support.scenario import Scenario

from gpurig.base import paths, ssh_keys
from gpurig.sandbox import buckets
from gpurig.sandbox.guest import Link

pytestmark = [pytest.mark.engine, pytest.mark.guest, pytest.mark.slow]
NAMES = ("ada", "bob", "cy")
life = Scenario()


class Lab:
    def __init__(self, project, machines):
        self.project, self.machines = project, machines

    def up(self, *names, fails=False):
        hosts = (f"{{address: {name}, privateAddress: 10.9.0.{NAMES.index(name) + 1}}}" for name in names)
        self.project.set(
            f"machine={{cloud: host, hosts: [{', '.join(hosts)}]}}", "disks={}", "limits={}", "software={}"
        )
        return self.project.gpurig_json("up", "--yes", fails=fails)

    def steps_run(self, name):
        return set(self.machines[name].run("cat /var/log/steps-run; : >/var/log/steps-run").split())

    def snapshot(self, name):
        return set(self.machines[name].run("sudo sh", SNAPSHOT).splitlines())


@pytest.fixture
def lab(tmp_path):
    project, key = Project(tmp_path), ssh_keys.new_private_key()
    ssh = project.folder / "home" / ".ssh"
    ssh.mkdir(parents=True)
    (ssh / "key").touch(mode=0o600)
    (ssh / "key").write_text(key)
    project.environment["HOME"] = str(ssh.parent)
    (project.folder / "bootstrap/host/prepare.sh").write_text("true\n")
    with ExitStack() as guests, (ssh / "config").open("w", 1) as config, (ssh / "known_hosts").open("w", 1) as known:
        machines = {name: guests.enter_context(booted(f"cluster-host-{name}")) for name in NAMES}
        for number, (name, machine) in enumerate(machines.items(), 1):
            guest = machine.guest.description
            machine.guest.join(Link(name=str(project.folder), address=f"10.9.0.{number}"))
            machine.run("cat >>~/.ssh/authorized_keys", ssh_keys.public_key_of(key))
            machine.run("sudo install -m 666 /dev/null /var/log/steps-run")
            print(f"Host {name}\nHostName 127.0.0.1\nPort {guest.port}\nUser {guest.user}", file=config)
            print(f"IdentityFile {ssh}/key", file=config)
            print(f"[127.0.0.1]:{guest.port} {machine.guest.host_key}", file=known)
        lab = Lab(project, machines)
        lab.before = {name: lab.snapshot(name) for name in NAMES}
        yield lab


@life.chapter
def the_hosts_know_each_other_by_name(lab):
    lab.up(*NAMES)
    assert lab.machines["cy"].run("getent hosts gpurig-node1").split()[0] == "10.9.0.2"
    assert all("cuda" in lab.steps_run(name) for name in NAMES)


@life.chapter
def taking_a_host_from_the_middle_cleans_it_and_reinstalls_nothing_on_the_next(lab):
    lab.up("ada", "cy")
    assert lab.snapshot("bob") == lab.before["bob"]
    assert lab.steps_run("cy") <= {"cluster", "ray-start", "verify"}
    assert lab.machines["ada"].run("getent hosts gpurig-node1").split()[0] == "10.9.0.3"


@life.chapter
def a_worker_is_not_made_the_head(lab):
    [problem] = lab.up("cy", fails=True)["problems"]
    assert (problem["code"], problem["path"], "its head" in problem["message"]) == (
        "unsupported",
        "machine.hosts",
        True,
    )


@life.chapter
def down_leaves_every_host_as_it_was(lab):
    lab.project.gpurig_json("down", "--yes")
    assert {name: lab.snapshot(name) for name in NAMES} == lab.before


@life.chapter
def real_ray_runs_as_the_hosts_user_and_leaves_with_down(lab):
    for script in ("host/prepare", "steps/environment", "steps/ray", "steps/ray-start", "steps/cluster-verify"):
        shutil.copy(paths.BOOTSTRAP / f"{script}.sh", lab.project.folder / "bootstrap" / f"{script}.sh")
    names = NAMES[:2]
    for name in names:
        lab.machines[name].run("sudo apt-get -q update && sudo apt-get -qy install nftables")
    before = [lab.snapshot(name) for name in names]
    checks = lab.up(*names)["outputs"]["cluster"]["verify"]["checks"]
    assert any("Gloo summed 2 nodes to 3" in check["detail"] for check in checks)
    assert "reject" in lab.machines["bob"].run("sudo nft list table inet gpurig_cluster")

    lab.project.gpurig_json("down", "--yes")
    assert [lab.snapshot(name) for name in names] == before
    listening = f"ss -Hlnt 'sport > 22 and not src {buckets.ADDRESS}'"
    assert lab.machines["ada"].run(f"sudo nft list tables; {listening}") == ""


def test_a_clusters_life_on_existing_hosts(request):
    life.run(request)
