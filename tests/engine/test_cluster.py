"""Growing and shrinking on the real engine, in sandbox guests."""

import pytest
import yaml
from support.needs import need_sandbox
from support.project import Project
from support.scenario import Scenario

from gpurig.sandbox import stack as sandbox

pytestmark = [pytest.mark.engine, pytest.mark.guest]
STACK = "growing"
# They tell a node of its peers and check the result, and install nothing.
RERUN_BY_A_CHANGE_OF_SIZE = {"cluster", "verify", "cluster-verify"}
NEW_IN_A_CLUSTER = {"cluster-python", "ray", "ray-start"}
brief, whole = Scenario(), Scenario()


class Cluster:
    def __init__(self, project):
        self.project = project

    def resize(self, nodes):
        config = {
            "gpurig:machine": {"cloud": "sandbox", "backend": "nspawn", "nodes": nodes},
            "gpurig:disks": {"data": "1GB"},
            "gpurig:software": {"driver": {"source": "distro"}, "frameworks": {"pytorch": "latest"}},
        }
        (self.project.folder / "stacks" / f"Pulumi.{STACK}.yaml").write_text(yaml.safe_dump({"config": config}))
        return self.up()

    def up(self):
        return self.project.gpurig_json("up", "--yes", stack=STACK)

    def on(self, rank, command):
        return self.project.gpurig("ssh", STACK, "--node", str(rank), "--", command).strip()

    def steps_run(self, rank):
        return set(self.on(rank, "sudo sh -c 'cat /var/log/steps-run; : >/var/log/steps-run'").split())

    def boots(self):
        """Each changes if its guest is made again, or restarted."""
        return {
            rank: (guest.description.id, guest.supervisor().pid) for rank, guest in sandbox.guests_of(STACK).items()
        }


@pytest.fixture
def cluster(new_home, tmp_path):
    need_sandbox("nspawn")
    project = Project(tmp_path)
    yield Cluster(project)
    for guest in sandbox.guests_of(STACK).values():
        guest.remove()
    for rank in sandbox.ranks_of(STACK):
        sandbox.disk_of(STACK, rank).unlink(missing_ok=True)


@brief.chapter
@whole.chapter
def growing_keeps_the_first_machine_and_installs_nothing_on_it_again(cluster):
    cluster.resize(1)
    first, installed = cluster.boots()[0], cluster.steps_run(0)
    assert {"driver", "cuda", "pytorch"} <= installed

    told = cluster.resize(3)
    nodes = told["outputs"]["cluster"]["nodes"]
    assert [check["name"] for check in told["verify"]["checks"]] == ["all", "cluster"]
    assert cluster.boots()[0] == first
    assert cluster.steps_run(0) - NEW_IN_A_CLUSTER == RERUN_BY_A_CHANGE_OF_SIZE
    assert installed <= cluster.steps_run(1)
    greeting = "import socket; print(socket.create_connection(('gpurig-node0', 22)).getpeername()[0])"
    assert cluster.on(2, f'echo kept >/data/mark && python3 -c "{greeting}"') == nodes[0]["privateAddress"]


@brief.chapter
@whole.chapter
def shrinking_installs_nothing_and_keeps_the_disk(cluster):
    before = cluster.boots()
    cluster.resize(2)
    assert cluster.boots() == {rank: before[rank] for rank in (0, 1)}
    assert cluster.steps_run(0) | cluster.steps_run(1) == RERUN_BY_A_CHANGE_OF_SIZE
    assert "gpurig-node2" not in cluster.on(1, "cat /etc/hosts")
    assert sandbox.disk_of(STACK, 2).exists()


@whole.chapter
def a_node_that_returns_has_its_data_and_a_lost_one_is_made_again(cluster):
    cluster.resize(3)
    assert cluster.on(2, "cat /data/mark") == "kept"
    assert cluster.up()["changes"] == 0

    before = cluster.boots()
    sandbox.guest_of(STACK, 2).remove()
    cluster.up()
    assert [rank for rank, boot in cluster.boots().items() if boot != before[rank]] == [2]
    assert cluster.on(2, "cat /data/mark") == "kept"
    assert cluster.steps_run(0) == RERUN_BY_A_CHANGE_OF_SIZE

    assert "cluster" not in cluster.resize(1)["outputs"]
    assert cluster.boots() == {0: before[0]}
    assert "cluster0" not in cluster.on(0, "ip -brief link")


@brief.chapter
@whole.chapter
def down_names_every_kept_disk_and_deletes_them_only_when_asked(cluster):
    assert len(cluster.project.gpurig_json("down", "--yes", stack=STACK)["kept"]) == 3
    assert sandbox.guests_of(STACK) == {}
    cluster.project.gpurig_json("down", "--yes", "--delete-data", stack=STACK)
    assert not any(sandbox.disk_of(STACK, rank).exists() for rank in range(3))


@pytest.mark.more
def test_a_cluster_grows_shrinks_and_goes(request):
    brief.run(request)


@pytest.mark.slow
def test_a_cluster_gets_its_nodes_back(request):
    whole.run(request)
