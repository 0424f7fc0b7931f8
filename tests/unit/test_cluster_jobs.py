"""A cluster's job: real supervisors that meet on loopback, and how their parts read as one."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace

import pytest
from support.jobs import until

from bootstrap.jobs import cluster, peers, records, start, supervise
from gpurig.base import paths
from gpurig.cli.output import job_words
from gpurig.machine import cluster_jobs, jobs
from gpurig.machine.cluster_jobs import ClusterJob, JobNode, LinePrefixer

linux = pytest.mark.skipif(sys.platform != "linux", reason="jobs need Linux")
ADDRESSES = ["127.0.0.1", "127.0.0.2", "127.0.0.3"]
PART = jobs.Job(4, "train", "running", None, 0, ["train"], node_count=3)
MODULES = {file.stem: file.read_text() for file in (paths.BOOTSTRAP / "jobs").glob("*.py")}


def place_for(folder, rank, port=None, size=3, gpus=0):
    nodes = [{"name": f"gpurig-node{index}", "address": address} for index, address in enumerate(ADDRESSES)]
    folder.mkdir(exist_ok=True)
    known = {"format": 1, "rank": rank, "gpus": gpus, "interface": "lo", "nodes": nodes}
    (folder / "cluster.json").write_text(json.dumps(known))
    return cluster.place_of(folder, {"rank": rank, "size": size, "token": "ours", "port": port, "number": os.getpid()})


class Parts:
    def __init__(self, folder):
        self.folder, self.port, self.jobs, self.supervisors = folder, None, {}, {}

    def start(self, script, ranks=(0, 1, 2), restart=False, alone=False):
        for rank in ranks:
            place = place_for(self.folder / str(rank), rank, self.port)
            self.port, folder = place["port"], self.folder / str(rank) / "1"
            record = {"format": 1, "name": "a", "command": ["sh", "-c", script], "workdir": str(self.folder)}
            record |= {"environment": None, "container": None, "restart": restart, "manager": "detached", "started": 0}
            record |= {"unit": "none", "mounts": [], "env_file": str(self.folder / "env.sh")}
            record |= {} if alone else {"cluster": place | {"variables": cluster.variables_for(place)}}
            folder.mkdir()
            start.write_folder(folder, record, MODULES, {"session": {"PATH": os.defpath}, "own": {}, "secrets": []})
            self.jobs[rank] = records.Job(folder)
            self.boot(rank)

    def boot(self, rank):
        command = [sys.executable, "-SEB", "-m", "gpurig_jobs.supervise"]
        self.supervisors[rank] = subprocess.Popen(command, cwd=self.jobs[rank].folder)

    def wait_for_output(self, text):
        until(lambda: all(text in job.log.read_text() for job in self.jobs.values()))

    def ended(self):
        for supervisor in self.supervisors.values():
            supervisor.wait(60)
        return ClusterJob({rank: jobs.Job(**job.summary()) for rank, job in self.jobs.items()})


@pytest.fixture
def parts(tmp_path):
    yield (parts := Parts(tmp_path))
    for supervisor in parts.supervisors.values():
        supervisor.terminate()
        supervisor.wait()


@linux
def test_a_failure_on_one_node_ends_the_rest_with_nobody_following(parts):
    parts.start(
        "case $NODE_RANK in 0) touch done;; 1) exec sleep 600;; 2) until [ -e done ]; do :; done; exit 7;; esac"
    )
    whole = parts.ended()
    assert [(part.state, part.ended_by) for part in whole.parts.values()] == [*[("cancelled", 2)] * 2, ("failed", None)]
    assert (
        job_words.describe_state(whole.job)
        == "Job 1 (a) failed on node 2 with status 7, and was cancelled on the others."
    )


@linux
@pytest.mark.parametrize(
    ("script", "state"),
    [("true", "succeeded"), ("exit 3", "failed"), ("touch 0/1/cancel; exec sleep 600", "cancelled")],
)
def test_a_single_machines_job_waits_for_nobody(parts, script, state):
    parts.start(script, ranks=[0], alone=True)
    job = parts.ended().job
    assert (job.state, job.ended_by, job.node_count) == (state, None, 1)


@linux
@pytest.mark.parametrize("lost", [0, 1])
def test_a_node_that_vanishes_interrupts_the_rest(parts, lost):
    parts.start("echo $$ begun; exec sleep 600")
    parts.wait_for_output("begun")
    parts.supervisors[lost].kill()
    os.kill(int(parts.jobs[lost].log.read_text().split()[0]), signal.SIGKILL)
    job = parts.ended().job
    assert (job.state, job.ended_by, job_words.exit_status(job)) == ("interrupted", lost, 1)


@linux
def test_with_restart_every_node_starts_again_once_the_lost_one_is_back(parts):
    parts.start('echo "run $GPURIG_RESTARTS"; [ $GPURIG_RESTARTS = 1 ] || exec sleep 600', restart=True)
    parts.wait_for_output("run 0")
    parts.supervisors[2].terminate()
    parts.supervisors[2].wait()
    parts.boot(2)
    assert [(part.state, part.restarts) for part in parts.ended().parts.values()] == [("succeeded", 1)] * 3


@linux
def test_nothing_runs_until_every_node_is_there_and_a_wrong_token_is_none(parts):
    parts.start("touch ran", ranks=(0, 1))
    for words in (b'["theirs", 2]\n', b"GET / HTTP/1.0\n", b'["ours", 9]\n'):

        def is_turned_away(words=words):
            with suppress(ConnectionRefusedError), socket.create_connection((ADDRESSES[0], parts.port), 60) as line:
                line.sendall(words)
                return line.recv(100) == b""

        until(is_turned_away)
    for job in parts.jobs.values():
        (job.folder / "cancel").touch()
    assert (parts.ended().job.state, (parts.folder / "ran").exists()) == ("cancelled", False)


@linux
def test_a_node_that_never_joins_is_named(parts):
    parts.start("true", ranks=[0])
    parts.supervisors[0].kill()
    parts.supervisors[0].wait()
    before = signal.getsignal(signal.SIGTERM)
    head = supervise.Supervisor(parts.jobs[0])
    signal.signal(signal.SIGTERM, before)
    assert (head.has_peers(-1), head.peers.verdict) == (False, ("interrupted", 1))
    head.peers.close()
    assert "node 1 did not join" in parts.jobs[0].log.read_text()


@linux
def test_the_variables_are_those_that_torchrun_and_tensorflow_read(tmp_path):
    variables = cluster.variables_for(place_for(tmp_path, 2, port=29502, gpus=8))
    assert {name: value for name, value in variables.items() if name.startswith("PET_")} == {
        **{"PET_NNODES": "3", "PET_NODE_RANK": "2", "PET_NPROC_PER_NODE": "8"},
        **{"PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": "29500"},
    }
    assert json.loads(variables["TF_CONFIG"]) == {
        "cluster": {"worker": [f"{address}:29501" for address in ADDRESSES]},
        "task": {"type": "worker", "index": 2},
    }
    first = place_for(tmp_path, 0)["port"]
    with peers.listening_on(ADDRESSES[0], first - 2):
        assert place_for(tmp_path, 0)["port"] != first
    with pytest.raises(records.Refusal, match="one of 4 nodes"):
        place_for(tmp_path, 0, size=4)


def test_the_node_that_failed_first_is_blamed_even_if_it_no_longer_answers():
    cancelled = replace(PART, state="cancelled", exit_status=143, ended_by=2)
    followed = replace(PART, state="failed", exit_status=1)
    whole = ClusterJob({0: cancelled, 1: followed, 2: replace(followed, exit_status=7)}).job
    assert (whole.state, whole.ended_by, whole.exit_status) == ("failed", 2, 7)
    whole = ClusterJob({0: cancelled}).job
    assert (whole.state, whole.ended_by, job_words.exit_status(whole)) == ("failed", 2, 1)
    assert ClusterJob({0: cancelled, 1: PART}).job.state == "running"


def test_jobs_of_single_nodes_stay_apart_though_they_share_a_number():
    alone = replace(PART, id=5, node_count=1)
    assert [list(one.parts) for one in cluster_jobs.merge_job_lists({0: [PART, alone], 1: [PART, alone]})] == [
        [0, 1],
        [0],
        [1],
    ]


@pytest.mark.parametrize("size", [1, 2, 100])
def test_each_line_gets_its_prefix_however_the_output_is_cut(size):
    lines, text = LinePrefixer("[1] "), b"a\r\n\n5%\r9%\r\xff\nend"
    shown = b"".join(lines.add(text[at : at + size]) for at in range(0, len(text), size)) + lines.rest()
    assert shown == b"[1] a\r\n[1] \n[1] 5%\r[1] 9%\r[1] \xff\n[1] end\n"


def test_a_start_that_fails_on_one_node_is_taken_back_on_the_others(monkeypatch):
    def start_part(access, _, wanted):
        if access == 2:
            raise ConnectionError("refused")
        return replace(PART, id=wanted["number"]), 29502

    cancelled = []
    monkeypatch.setattr(jobs, "last_number", lambda access, _: access * 10)
    monkeypatch.setattr(jobs, "start_part", start_part)
    monkeypatch.setattr(jobs, "cancel_jobs", lambda access, _, which: [cancelled.append((access, which))])
    with pytest.raises(cluster_jobs.NodesFailed) as failed:
        cluster_jobs.start_everywhere([JobNode(rank, rank) for rank in range(3)], {})
    assert (list(failed.value.failures), sorted(cancelled)) == ([2], [(0, "21"), (1, "21")])


def test_following_ends_although_a_lost_node_is_tried_again_and_again(monkeypatch):
    tries = []

    def read_job(access, *_):
        if access == "head":
            yield jobs.Job(1, "a", "interrupted", None, 0, ["a"], ended_by=1)
        while access == "lost" and len(tries) < 200:
            yield jobs.ConnectionLost("refused", is_first=not tries)
            tries.append(time.sleep(0.01))

    monkeypatch.setattr(jobs, "read_job", read_job)
    monkeypatch.setattr(cluster_jobs, "LOST_NODE_TIMEOUT_SECONDS", 0.3)
    nodes = [cluster_jobs.JobNode(0, "head"), cluster_jobs.JobNode(1, "lost")]
    *_, (rank, last) = cluster_jobs.read_parts(nodes, 1, True, None)
    assert (rank, type(last)) == (1, ConnectionError)
