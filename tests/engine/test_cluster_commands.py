"""The daily commands on clusters."""

import json
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from support.jobs import until
from support.scenario import Scenario

from gpurig.sandbox import baked
from gpurig.sandbox import stack as sandbox

pytestmark = [pytest.mark.engine, pytest.mark.guest, pytest.mark.slow]
STACK = "trio"
day = Scenario()


@pytest.fixture
def trio(project):
    text = "config: {gpurig:machine: {cloud: sandbox, gpu: none, nodes: 3}, gpurig:disks: {data: 1GB}}"
    (project.folder / "stacks" / f"Pulumi.{STACK}.yaml").write_text(text)
    try:
        said = project.gpurig("up", STACK, "--yes")
        assert "[node 0] prepare: done" in said and "[node 2] prepare: done" in said
        yield project
    finally:
        project.gpurig("down", STACK, "--yes", "--delete-data")


def ask(project, *arguments, fails=False):
    return project.gpurig_json(*arguments, stack=STACK, fails=fails)


def kill(rank):
    supervisor = sandbox.guest_of(STACK, rank).supervisor()
    processes = [*supervisor.children(recursive=True), supervisor]
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    until(lambda: not sandbox.guest_of(STACK, rank).supervisor())


@day.chapter
def a_synced_script_runs_on_every_node_and_they_reach_the_head(trio, tmp_path):
    (tmp_path / "meet.py").write_text(
        "import os, socket, time\n"
        "rank, place = int(os.environ['PET_NODE_RANK']), (os.environ['MASTER_ADDR'], int(os.environ['MASTER_PORT']))\n"
        "if rank == 0:\n"
        "    server = socket.create_server(place)\n"
        "    print(sum(server.accept()[0].recv(1)[0] for _ in range(int(os.environ['PET_NNODES']) - 1)))\n"
        "while rank and (line := socket.socket()).connect_ex(place):\n"
        "    time.sleep(0.1)\n"
        "rank and print('sent', line.send(bytes([rank])), end='')\n"
    )
    synced = ask(trio, "sync", str(tmp_path), "/data/code")
    assert [node["copied"] for node in synced["nodes"]] == [["meet.py"]] * 3
    said = trio.gpurig("run", STACK, "--workdir", "/data/code", "--", "python3", "meet.py")
    assert sorted(said.splitlines()) == ["[node 0] 3", "[node 1] sent 1", "[node 2] sent 1"]


@day.chapter
def a_detached_job_fails_as_a_whole_and_reads_as_one(trio):
    number = ask(trio, "run", "--detach", "--", "sh", "-c", "[ $NODE_RANK = 1 ] && exit 7; exec sleep 600")["job"]["id"]
    alone = ask(trio, "run", "--node", "2", "--", "sh", "-c", "echo ${NODE_RANK-alone}")
    assert (alone["stdout"], alone["job"]["id"]) == ("alone\n", number + 1)
    reply = ask(trio, "logs", str(number), fails=True)
    assert (reply["exit_status"], reply["job"]["ended_by"]) == (7, 1)
    assert [node["state"] for node in reply["job"]["nodes"]] == ["cancelled", "failed", "cancelled"]
    assert "failed (7) on node 1" in trio.gpurig("jobs", STACK)
    assert trio.gpurig("logs", STACK) == "alone\n"


@day.chapter
def a_folder_that_one_node_lacks_starts_nothing(trio):
    trio.gpurig("ssh", STACK, "--node", "2", "--", "rm -r /data/code")
    said = trio.gpurig("run", STACK, "--workdir", "/data/code", "--", "touch", "ran", fails=True)
    assert "node 2: --workdir: The machine has no folder '/data/code'" in said
    assert trio.ssh("ls /data/code", STACK) == "meet.py"
    assert "has no node 3" in trio.gpurig("ssh", STACK, "--node", "3", "--", "true", fails=True)


@day.chapter
def cancel_and_stop_see_the_job_on_every_node(trio):
    ask(trio, "run", "--detach", "--", "sleep", "600")
    assert "(sleep) on nodes 0, 1, 2" in trio.gpurig("stop", STACK, fails=True)
    [job] = ask(trio, "cancel")["jobs"]
    assert [node["state"] for node in job["nodes"]] == ["cancelled"] * 3


@day.chapter
def each_node_has_an_alias_a_tunnel_and_a_doctor(trio, new_home):
    assert [node["host"] for node in ask(trio, "ssh-config", "--no-include")["nodes"]][1:] == [
        "trio.node1",
        "trio.node2",
    ]
    command = ["ssh", "-F", new_home / "ssh/sandbox-trio+2/config", "trio.node2", "cat /opt/gpurig/cluster.json"]
    assert json.loads(subprocess.check_output(command))["rank"] == 2

    serve = "import socket; socket.create_server(('127.0.0.1', 8265)).accept()[0].send(b'node 1')"
    ask(trio, "run", "--node", "1", "--detach", "--", "python3", "-c", serve)
    with trio.start(sys.executable, "-m", "gpurig", "tunnel", STACK, "ray", "--node", "1") as tunnel:
        try:
            port = int(tunnel.stdout.readline().split()[1].strip("/").rpartition(":")[2])
            with socket.create_connection(("127.0.0.1", port), 60) as connection:
                assert connection.recv(10) == b"node 1"
        finally:
            tunnel.terminate()

    with trio.start(sys.executable, "-m", "gpurig", "doctor", STACK, "--json") as doctor:
        reply = json.loads(doctor.communicate()[0])
    assert [node["node"] for node in reply["nodes"] if node["checks"]] == [0, 1, 2]
    # The light mtu step sets nothing.
    assert [one["node"] for one in reply["findings"] if "has the MTU" in one["summary"]] == [0, 1, 2]


@day.chapter
def an_image_of_a_node_knows_nothing_of_the_cluster(trio):
    assert "gpurig-node2" in trio.ssh("cat /etc/hosts", STACK)
    ask(trio, "bake", "--node", "1", "--name", "of-trio")
    root = baked.root_of("of-trio")
    assert "gpurig-node" not in (root / "etc/hosts").read_text()
    assert not (root / "opt/gpurig/cluster.json").exists()


@day.chapter
def a_killed_node_ends_the_job_is_named_by_status_and_is_restored_by_up(trio):
    command = ("run", STACK, "--", "sh", "-c", "echo begun; exec sleep 600")
    with trio.start(sys.executable, "-m", "gpurig", *command) as following:
        assert len({following.stdout.readline() for _ in range(3)}) == 3
        kill(1)
        assert "was interrupted: node 1 went down" in following.communicate(timeout=300)[1]
    assert following.returncode == 1

    status = ask(trio, "status")
    assert [node["state"] for node in status["nodes"]] == ["running", "stopped", "running"]
    [problem] = status["problems"]
    assert (problem["code"], problem["path"], "`gpurig up trio`" in problem["fix"]) == ("stopped", "trio, node 1", True)

    trio.gpurig("up", STACK, "--yes")
    assert "3 of 3 nodes answer" in trio.gpurig("status", STACK)


@day.chapter
def run_starts_a_lost_node_pulls_from_the_head_and_stops_every_node(trio):
    kill(2)
    options = ("--secret", "HF_TOKEN", "--pull", "result", "--then", "stop")
    trio.environment["HF_TOKEN"] = "hf_t0ken"
    done = ask(trio, "run", *options, "--", "sh", "-c", "echo $HF_TOKEN; echo $NODE_RANK >result")
    assert (done["stdout"].count("[secret]"), done["stopped"], (trio.folder / "result").read_text()) == (3, True, "0\n")
    assert ask(trio, "jobs")["jobs"][-1]["state"] == "succeeded"


@day.chapter
def a_removed_nodes_disk_is_shown_and_stop_takes_every_node(trio, new_home):
    trio.gpurig("up", STACK, "--yes", "--set", "machine.nodes=2")
    assert "The data disk of node 2 is kept" in trio.gpurig("status", STACK)
    assert [folder.name for folder in new_home.glob("ssh/sandbox-trio+*")] == ["sandbox-trio+1"]
    assert ask(trio, "stop")["changes"] == 1
    status = ask(trio, "status")
    assert ([node["state"] for node in status["nodes"]], status["problems"]) == (["stopped"] * 2, [])


def test_a_day_on_three_sandbox_nodes(request):
    day.run(request)


def test_a_clouds_cluster_is_billed_and_stopped_as_a_whole(project):
    project.set("machine.nodes=2")
    project.up()
    assert [one["node"] for one in project.gpurig_json("status")["billing"] if one["name"] == "machine"] == [0, 1]
    stopped = project.gpurig_json("stop")
    assert (stopped["state"], [one["node"] for one in stopped["billing"] if one["name"] == "data disk"]) == (
        "stopped",
        [0, 1],
    )
    status = project.gpurig_json("status")
    assert ([node["state"] for node in status["nodes"]], status["cost"]["may_be_more"]) == (["stopped"] * 2, False)
