"""The decisions behind recovery. tests/faults puts them to work."""

import os
import subprocess
import sys

import pytest
from faults import schedule

from gpurig.base.problems import Refused
from gpurig.engine import orphan_processes, recovery
from gpurig.machine.cluster_jobs import job_nodes
from gpurig.remote.ssh import Connection
from gpurig.state import State, pulumi_errors

VM = {"urn": "vm", "type": "aws:ec2/instance:Instance", "id": "i-1", "outputs": {"publicIp": "192.0.2.1"}}
ACCESS = {"address": "192.0.2.1", "private_key": "key"}


def test_a_step_is_finished_only_if_its_record_reads_done_and_no_earlier_boot_lost_its_writes():
    listing = """/proc/sys/kernel/random/boot_id:b-2
/s/whole/record.json:{"hash": "a", "status": "done"}
/s/flushing/record.json:{"hash": "b", "status": "done"}
/s/lost/record.json:{"hash": "c", "status": "done"}
/s/failed/record.json:{"hash": "d", "status": "failed"}
/s/torn/record.json:{"hash": }
/s/flushing/unflushed.b-2.7
/s/lost/unflushed.b-1.7
"""
    assert recovery.finished_steps(listing) == {"/s/whole/record.json": "a", "/s/flushing/record.json": "b"}


@pytest.mark.parametrize(
    ("identity", "access", "outcome"),
    [
        ("i-1", ACCESS, Refused),
        ("i-0", ACCESS, ConnectionError),
        ("i-1", ACCESS | {"address": "192.0.2.9"}, ConnectionError),
        ("i-1", ACCESS | {"jump_host": {"address": "jump"}}, ConnectionError),
    ],
    ids=["same VM", "replaced VM", "released address", "jump host"],
)
def test_a_new_host_key_stops_up_only_where_no_update_could_explain_it(monkeypatch, identity, access, outcome):
    reply = subprocess.CompletedProcess([], 255, "", "WARNING: REMOTE HOST IDENTIFICATION HAS CHANGED!")
    monkeypatch.setattr(Connection, "run", lambda *_: reply)
    machine = {"urn": "m", "type": "gpurig:aws:Machine", "outputs": {"identity": identity, "access": access}}
    step = {"urn": "s", "type": "command:remote:Command", "inputs": {"stdin": '{"step": "ready", "hash": "a"}'}}
    with pytest.raises(outcome):
        recovery.stale_steps(State({"resources": [machine, VM, step]}))


def test_a_dead_provider_is_not_taken_for_a_dropped_connection():
    output = "error: error reading from server: read tcp 127.0.0.1:1->127.0.0.1:2: read: connection reset by peer"
    assert (pulumi_errors.has_lost_provider(output), pulumi_errors.is_dropped(output)) == (True, False)


@pytest.mark.skipif(sys.platform != "linux", reason="it starts sh")
def test_only_a_dead_runs_engine_of_this_deployment_is_ended(tmp_path):
    with subprocess.Popen(["true"]) as dead:
        pass
    ours, other = (orphan_processes.mark_of(tmp_path / name).split()[0] for name in ("ours", "other"))
    marks = [f"{ours} {dead.pid}", f"{ours} {os.getppid()}", f"{other} {dead.pid}", ""]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    engines = [
        subprocess.Popen(
            ["/bin/sh", "-c", "echo; read _", "pulumi"], env={orphan_processes.RUN_VARIABLE: mark}, **pipes
        )
        for mark in marks
    ]
    for engine in engines:
        engine.stdout.readline()
    orphan_processes.end_orphans(orphan_processes.mark_of(tmp_path / "ours"))
    ended = [engine.poll() is not None for engine in engines]
    for engine in engines:
        engine.communicate()
    assert ended == [True, False, False, False]


def test_a_faults_number_names_it_however_many_are_drawn_and_six_rounds_hold_every_variant():
    few, many = ({fault for episode in schedule.episodes(3, count) for fault in episode} for count in (20, 102))
    assert (len(few), len(many), few <= many) == (20, 102, True)
    every = {(kind, variant) for kind, variants in schedule.KINDS.items() for variant in variants}
    assert {(fault.kind, fault.variant) for fault in many} == every


def test_a_machine_whose_address_was_left_out_of_the_update_is_not_dialled():
    machine = {"urn": "machine", "type": "gpurig:aws:Machine", "outputs": {"access": {"address": None, "port": 22}}}
    assert job_nodes(State({"resources": [machine]})) == []
    machine["outputs"]["access"]["address"] = "127.0.0.1"
    assert [node.access.address for node in job_nodes(State({"resources": [machine]}))] == ["127.0.0.1"]
