"""The system's steps on a second system, whose apt verifies with sqv, and whose Python, systemd and DKMS are newer.

The stand-ins, and each step's faults, are those of the tests on Debian 12.
"""

import pytest
from guest.test_builds import COMMIT
from guest.test_efa import STAND_INS as EFA
from guest.test_gcp_fabric import RDMA, REPOSITORY, plugged_in, variables
from guest.test_scratch import LINKS, QUICK, scratch
from support import debs
from support.machine import booted
from support.nvidia import Downloads
from support.plans import plan_of, spec_of
from support.scenario import Scenario
from support.steps import prepare_lightly

from gpurig.base import paths
from gpurig.clouds.gcp.fabric import gcp_fabric
from gpurig.plan.payload import result_of
from gpurig.planner import make_plan

pytestmark = [pytest.mark.guest, pytest.mark.slow]
SYSTEM, DRIVER = "debian-13", "595.91.07"
life = Scenario()


def sandbox(machine=None, **sections):
    return make_plan("test", spec_of({"cloud": "sandbox", "os": SYSTEM, **(machine or {})}, **sections))


@pytest.fixture
def machine():
    with booted("trixie", system=SYSTEM) as machine:
        yield machine
        # An immutable folder would keep a container's files from being removed.
        machine.attempt("sudo umount /scratch; sudo chattr -i /scratch")


@life.chapter
def it_is_made_ready(machine):
    plan = sandbox(network={"mtu": 1400})
    assert "debian-13 is up" in machine.step(plan, "ready")
    machine.step(plan, "mtu")
    assert machine.run("cat /sys/class/net/tap0/mtu") == "1400"
    assert "+deb13-cloud-amd64" in machine.prepare(plan)


@life.chapter
def sqv_refuses_a_forged_repository_and_takes_a_signed_one(machine):
    downloads = Downloads(machine, SYSTEM)
    downloads.publish("forged", DRIVER, signer="stranger")
    refused = machine.attempt_step(downloads.repository_plan("595", mirror="forged"), "driver").stdout
    assert "sqv" in refused and "altered or not signed" in refused
    downloads.publish("good", DRIVER)
    assert f"module {DRIVER} for 6.12." in machine.step(downloads.repository_plan("595"), "driver")
    assert machine.run("ls /lib/modules/*/updates/dkms").split() == ["nvidia-uvm.ko.xz", "nvidia.ko.xz"]


@life.chapter
def a_project_is_built_and_a_users_step_imports_it(machine):
    machine.run("sudo apt-get install --yes --no-install-recommends git")
    machine.copy(paths.ROOT / "tests/standins/project", "project")
    revision = machine.run("bash -e", COMMIT).split()[-1]
    build = {"repository": "~/project", "revision": revision, "tools": ["ninja=1.12"], "answers": ["you"]}
    plan = sandbox(
        software={"environments": ["work"], "builds": {"greeter": build}},
        steps={"greet": {"run": "run-in work python -c 'import greeter; print(greeter.text)' >greeting"}},
    )
    for step in ("env-work", "build-greeter", "greet"):
        machine.step(plan, step)
    assert machine.run("cat greeting").startswith("Hello, you")


@life.chapter
def it_joins_a_cluster_and_watches_for_idleness(machine):
    plan = sandbox({"nodes": 2}, limits={"idleStop": "60m"})
    assert "node 0 of 2, on tap0" in machine.step(plan, "cluster", NODE_ADDRESSES="10.0.2.100 10.0.2.101")
    machine.step(plan, "idle")
    assert machine.run("systemctl is-active gpurig-idle.timer gpurig-idle-peer").split() == ["active"] * 2


@life.chapter
def googles_fabric_comes_from_a_repository_under_a_pinned_key(machine):
    plan, _ = plugged_in(machine, "machine.type=a4-highgpu-8g", "machine.zones=")
    machine.run("sudo sh -e", RDMA + "ln -s /bin/true /usr/local/sbin/ibv_devinfo")
    key = machine.run("sudo sh -e", REPOSITORY.format(gib=gcp_fabric().gib)).split()[-1]
    machine.step(plan, "fabric", GIB_URL=machine.serve("/srv/gib", 8099), GIB_KEY=key)
    assert variables(machine, "NCCL_NET") == ["gIB"]


@life.chapter
def amazons_fabric_finds_its_devices(machine):
    machine.run("sudo bash -e", EFA)
    plan = plan_of("machine.gpu=A100:8", "machine.type=p4d.24xlarge", "limits.hourlyCost=99", stack="aws-l4-cluster")
    ours = {"URL": machine.serve("/srv", 8011) + "/efa.tar.gz", "SHA256": machine.run("sha256sum /srv/efa.tar.gz")[:64]}
    assert "finds 4 EFA devices" in machine.step(plan, "fabric", CUDA_PREFIX="/srv/cuda", **ours)


@life.chapter
def a_local_disk_becomes_scratch(machine):
    machine.run("sudo sh -e", QUICK + LINKS)
    assert "is wiped when the machine stops" in scratch(machine)
    machine.run("mountpoint /scratch && touch /scratch/file")


def test_the_systems_steps_run_in_a_container(request):
    life.run(request)


def test_its_own_docker_runs_a_container_in_a_vm():
    plan = sandbox({"backend": "qemu"}, software={"docker": True}, network={"mtu": 1400})
    packages = next(step.parameters["PACKAGES"] for step in plan.steps if step.name == "containers")
    with booted("trixie-vm", "qemu", SYSTEM) as machine:
        machine.run("sudo sh -e", QUICK)
        debs.bring(machine, f"apparmor {packages}")
        prepare_lightly(machine)
        machine.step(plan, "mtu")
        machine.run(debs.INSTALL)
        assert "Docker 26." in machine.step(plan, "containers")
        checks = result_of(machine.step(plan, "verify", STEPS="prepare containers"))["checks"]
        assert "MTU 1400 on a new network" in next(check["detail"] for check in checks if check["name"] == "container")
