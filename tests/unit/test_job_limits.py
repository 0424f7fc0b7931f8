"""Jobs at scale: a log that is larger than memory, and a sweep that is more than sshd lets in at once."""

import json
import tracemalloc
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import typer
from support.plans import codes_of
from support.ssh import NOWHERE, replace_ssh

from gpurig.cli import job_places, login
from gpurig.cli.output.report import Report
from gpurig.machine import cluster_jobs, jobs
from gpurig.remote import ssh
from gpurig.state import State

JOB = jobs.Job(1, "a", "succeeded", 0, 0, ["true"], ended=1)
TARGET = SimpleNamespace(arguments="s", is_host=False)
MB = 1_000_000


def long_log():
    yield JOB
    yield from (jobs.Output(False, b"x" * (MB - 1) + b"\n") for _ in range(100))
    yield jobs.Output(False, b"the end\n")


def of_one_machine(report, monkeypatch):
    monkeypatch.setattr(jobs, "read_job", lambda *_: long_log())
    job_places.Machine(TARGET, State({}), NOWHERE).follow(report, None)


def of_a_cluster(report, monkeypatch):
    monkeypatch.setattr(cluster_jobs, "read_parts", lambda *_: ((0, event) for event in long_log()))
    job_places.Cluster(TARGET, State({}), [], report).follow(cluster_jobs.ClusterJob({0: JOB}))


def of_ssh(report, monkeypatch):
    script = f"head -c {100 * MB} /dev/zero; echo the end"
    replace_ssh(monkeypatch, ["sh", "-c"])
    monkeypatch.setattr(login, "access_of", lambda *_: {})
    monkeypatch.setattr(login, "target_of", lambda *_: TARGET)
    monkeypatch.setattr(login, "reporting", lambda *_, **__: nullcontext(report))
    with pytest.raises(typer.Exit):
        login.ssh("sandbox", [script], as_json=True)


@pytest.mark.parametrize("follow", [of_one_machine, of_a_cluster, of_ssh])
def test_json_holds_the_end_of_a_long_output_and_says_so(follow, monkeypatch):
    report = Report(as_json=True)
    tracemalloc.start()
    try:
        follow(report, monkeypatch)
        assert tracemalloc.get_traced_memory()[1] < 60 * MB
    finally:
        tracemalloc.stop()
    assert report.fields["stdout"].endswith("the end\n") and len(report.fields["stdout"]) == 10 * MB
    assert 90 * MB < report.fields["left_out_bytes"] < 91 * MB
    assert codes_of(report.problems) == [("limitation", "--json")]


@pytest.fixture
def attempts(tmp_path, monkeypatch):
    """Starts a job through an ssh that fails with each of these words first. Returns how often it was run."""

    def start(*failures):
        for number, words in enumerate(failures):
            (tmp_path / f"fail{number}").write_text(words)
        reply = json.dumps({"job": vars(JOB), "port": None})
        script = f"""cd {tmp_path}; grep -q '"action": "start"' || exit 3; echo >>calls
        for file in fail*; do [ ! -e $file ] || {{ cat $file >&2; rm $file; exit 255; }}; done
        echo 'gpurig-says: {reply}'"""
        replace_ssh(monkeypatch, ["sh", "-c", script])
        monkeypatch.setattr(ssh, "time", SimpleNamespace(sleep=lambda _: None))
        try:
            outcome = jobs.start_job(NOWHERE, None, {})
        except ConnectionError:
            outcome = None
        return outcome, len((tmp_path / "calls").read_text())

    return start


CLOSED = "Connection closed by 127.0.0.1 port 22\r\n"
RESET = "kex_exchange_identification: read: Connection reset by peer\r\nConnection reset by 127.0.0.1 port 22\r\n"


def test_a_start_that_sshd_turns_away_is_tried_again(attempts):
    assert attempts(CLOSED, RESET, "ssh_exchange_identification: Connection closed by remote host\r\n") == (JOB, 4)


def test_a_server_that_turns_every_connection_away_is_given_up(attempts):
    assert attempts(*[CLOSED] * 9) == (None, 7)


@pytest.mark.parametrize(
    "words",
    [
        "Connection to 127.0.0.1 closed by remote host.",
        "client_loop: send disconnect: Broken pipe",
        "ssh: connect to host 127.0.0.1 port 22: Connection refused",
        "me@jump: Permission denied (publickey).\nConnection closed by UNKNOWN port 65535",
    ],
)
def test_a_start_that_may_have_arrived_or_never_will_is_not_repeated(attempts, words):
    assert attempts(words) == (None, 1)
