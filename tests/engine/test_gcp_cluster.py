"""A GCP stack grows and shrinks on the real engine."""

import pytest
from support.project import STACK
from support.scenario import Scenario

from gpurig.rehearsal.gcp_conditions import Conditions

pytestmark = [pytest.mark.engine, pytest.mark.guest, pytest.mark.slow]

NAME, ZONE = f"gpurig-{STACK}", "us-central1-a"
BOOT = "cat /proc/sys/kernel/random/boot_id"
# The only ones that depend on who else is in the cluster.
MEMBERSHIP = {"cluster", "idle", "ray", "ray-start", "cluster-python", "verify", "cluster-verify"}
life = Scenario()


def on(project, rank, command):
    return project.gpurig("ssh", STACK, "--node", str(rank), "--", command).strip()


def steps_run(project, rank):
    return set(on(project, rank, "sudo sh -c 'cat /var/log/steps-run; : >/var/log/steps-run'").split())


def names(project, kind):
    return {resource.rpartition("/")[2].removeprefix(NAME) for resource in project.cloud.ids(f"{kind}/")}


def reaches(project, rank, other):
    greeting = on(project, rank, f"timeout 5 head -c 4 </dev/tcp/gpurig-node{other}/22 || true")
    return greeting == "SSH-"


def resize(project, nodes):
    project.set(f"machine.nodes={nodes}")
    return project.gpurig("up", STACK, "--yes")


@life.chapter
def one_node_grows_to_three_without_a_stop_or_a_reinstall(project):
    project.up()
    project.steps_run()
    boot = project.ssh(BOOT)
    resize(project, 3)
    assert names(project, "instances") == {"", "--1", "--2"}
    assert project.ssh(BOOT) == boot
    assert {"cluster"} <= steps_run(project, 0) <= MEMBERSHIP
    assert {"prepare", "driver", "exla", "cluster"} <= steps_run(project, 1)
    assert reaches(project, 2, 0) and reaches(project, 0, 1)
    assert project.gpurig_json("up", "--yes")["changes"] == 0


@life.chapter
def shrinking_keeps_the_disk_and_the_other_nodes(project):
    on(project, 2, "echo kept >/data/mark && sync")
    boots = [on(project, rank, BOOT) for rank in (0, 1)]
    resize(project, 2)
    assert names(project, "instances") == {"", "--1"} and names(project, "addresses") == {"", "--1"}
    assert names(project, "disks") == {"-data", "--1-data", "--2-data"}
    assert [on(project, rank, BOOT) for rank in (0, 1)] == boots
    assert steps_run(project, 1) <= MEMBERSHIP


@life.chapter
def a_zone_without_a_third_vm_leaves_the_two_running_and_later_the_node_has_its_data_again(project):
    boot = project.ssh(BOOT)
    Conditions(stock={ZONE: 2}).impose(project.cloud)
    project.set("machine.nodes=3")
    assert "does not have enough resources" in project.up(fails=True)
    Conditions().impose(project.cloud)
    resize(project, 3)
    assert (on(project, 2, "cat /data/mark"), project.ssh(BOOT)) == ("kept", boot)


@life.chapter
def back_at_one_node_the_first_vm_still_runs_and_down_deletes_every_nodes_disk(project):
    boot = project.ssh(BOOT)
    resize(project, 1)
    assert project.ssh(BOOT) == boot
    assert names(project, "firewalls") == {"-ssh"} and len(names(project, "disks")) == 3
    project.gpurig("down", STACK, "--yes", "--delete-data")
    assert project.cloud.ids() == []


def test_a_clusters_life_on_gcp(request):
    life.run(request)


def test_a_private_rdma_cluster_comes_up_rests_and_leaves_nothing(project):
    machine = "{cloud: gcp, type: a4-highgpu-8g, nodes: 2, provisioning: spot, zones: [us-central1-b]}"
    project.set(f"machine={machine}", "network={subnet: lab, publicAddress: false}", "limits.hourlyCost=900")
    project.gpurig("up", STACK, "--yes")
    assert len(names(project, "subnetworks")) == 9 and names(project, "resourcePolicies") == {"--compact"}
    assert reaches(project, 1, 0)
    assert project.gpurig_json("up", "--yes")["changes"] == 0
    project.gpurig("down", STACK, "--yes", "--delete-data")
    assert project.cloud.ids() == []
