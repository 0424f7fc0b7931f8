"""A job's folder and log, and the commands' own checks. What takes systemd or SSH is in tests/guest."""

import ast
import base64
import csv
import io
import json
import subprocess

import pytest
from support.jobs import gpurig

from bootstrap.jobs import records, serve, start, supervise
from gpurig.base import paths
from gpurig.cli.job_places import Machine
from gpurig.cli.output.job_words import table
from gpurig.cli.output.report import Report
from gpurig.cli.run import default_name
from gpurig.config import stackfile
from gpurig.machine import jobs
from gpurig.state import State
from gpurig.state.target import Target

RECORD = {"format": 1, "name": "a", "command": ["true"], "workdir": "/", "environment": None, "container": None}
RECORD |= {"restart": False, "manager": "detached", "started": 0, "unit": "gpurig-job-1"}


def job_in(root, **changes):
    (root / "1").mkdir()
    start.write_folder(root / "1", RECORD | changes, dict.fromkeys(("records", "units", "supervise"), ""), {})
    return records.Job(root / "1")


def output_of(job, capsys, offset=None):
    serve.read(job, offset, None, follow=False)
    replies = [json.loads(line.partition(" ")[2]) for line in capsys.readouterr().out.splitlines()]
    return [(reply["is_stderr"], base64.b64decode(reply["data"])) for reply in replies if "data" in reply]


def test_both_streams_come_back_in_order_from_any_offset(tmp_path, capsys):
    job, written = job_in(tmp_path), [(True, b"e1"), (False, b"o\xff\r"), (True, b"e2")]
    log = supervise.Log(job)
    for piece in written:
        log.write(*piece)
    assert output_of(job, capsys) == written
    assert output_of(job, capsys, offset=3) == [(False, b"\xff\r"), (True, b"e2")]


def test_a_log_that_a_power_cut_shortened_goes_on_with_the_right_streams(tmp_path, capsys):
    job = job_in(tmp_path)
    (job.folder / "switches").write_bytes(records.SWITCH.pack(2) + records.SWITCH.pack(900) + b"\0\0\0")
    job.log.write_bytes(b"ooee")
    supervise.Log(job).write(False, b"new")
    assert output_of(job, capsys) == [(False, b"oo"), (True, b"ee"), (False, b"new")]


def test_a_full_disk_costs_output_and_the_log_says_so(tmp_path):
    job = job_in(tmp_path)
    log = supervise.Log(job)
    with open("/dev/full", "wb", buffering=0) as full:  # noqa: PTH123
        real, log.text = log.text, full
        log.write(False, b"lost")
    log.text = real
    log.write(False, b"kept")
    assert job.log.read_bytes() == b"\ngpurig: some output was lost, since the disk was full\nkept"


@pytest.mark.parametrize("text", [b"", b"\n", b"a", b"a\nbb\n\nccc\n", b"aaaaaaaaa\nb\ncccccccc"])
def test_the_tail_starts_at_a_line(text, monkeypatch):
    monkeypatch.setattr(serve, "CHUNK_BYTES", 3)
    for lines in range(6):
        wanted = b"".join(text.splitlines(keepends=True)[-lines:]) if lines else b""
        assert text[serve.start_of_last_lines(io.BytesIO(text), lines) :] == wanted


@pytest.mark.parametrize(("restart", "state"), [(False, "interrupted"), (True, "waiting")])
def test_a_job_whose_supervisor_is_gone_is_not_running(tmp_path, restart, state):
    job = job_in(tmp_path, restart=restart)
    job.note(state="running", starts=1)
    assert jobs.Job(**job.summary()).state == state
    serve.cancel([job], None, everything=False)
    assert job.summary()["state"] == ("cancelled" if restart else "interrupted")


def test_a_container_gets_the_gpus_the_folders_and_the_arguments_as_they_are(tmp_path):
    folder, command = '/data/a,b:"c"\n', ["echo", "$(id)", "--rm"]
    job = job_in(tmp_path, container="trainer", has_gpus=True, shared=[folder], workdir=folder, command=command)
    words = supervise.in_container(job, {"HF_HOME": "/data/cache/huggingface", "PATH": "/bin"}, {"HF_TOKEN": "t0ken"})
    assert (words[-6:], words[words.index("--gpus") + 1]) == (["--workdir", folder, "trainer", *command], "all")
    assert list(csv.reader([words[words.index("--mount") + 1]])) == [
        ["type=bind", f"source={folder}", f"target={folder}"]
    ]
    assert ("HF_HOME" in words, "PATH" in words) == (True, False)
    # By name alone, so that Docker takes the value from its environment.
    assert ("--env HF_TOKEN " in " ".join(words), "t0ken" in str(words)) == (True, False)


def test_a_clusters_container_is_in_reach_of_the_other_nodes(tmp_path):
    place = {"variables": {"TF_CONFIG": "{}"}}
    words = " ".join(
        supervise.in_container(job_in(tmp_path, container="a", has_gpus=False, shared=[], cluster=place), {})
    )
    assert "--network host" in words
    assert "--env TF_CONFIG" in words


def test_an_image_may_go_by_its_short_name(monkeypatch):
    listed = b"tensorflow/tensorflow:2.19.0-gpu\ntrainer:latest\ntrainer:old\nnvidia/cuda:12\nnvidia/cuda:13\n"
    monkeypatch.setattr(start.shutil, "which", bool)
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: subprocess.CompletedProcess([], 0, listed))
    meant = [start.image_meant(name) for name in ("tensorflow", "trainer", "flow")]
    assert meant == ["tensorflow/tensorflow:2.19.0-gpu", "trainer", "flow"]
    with pytest.raises(records.Refusal, match="Several"):
        start.image_meant("cuda")


def test_the_tool_keeps_to_the_syntax_of_an_old_hosts_python():
    for file in (paths.BOOTSTRAP / "jobs").glob("*.py"):
        assert ast.parse(file.read_text(), feature_version=(3, 6)).body


def test_ctrl_c_leaves_the_job_and_says_how_to_get_back(monkeypatch, capsys):
    def interrupted(*_):
        yield jobs.Job(3, "train", "running", None, 0, ["train"])
        raise KeyboardInterrupt

    monkeypatch.setattr(jobs, "read_job", interrupted)
    report, target = Report(False), Target.of(stackfile.load("sandbox"))
    Machine(target, State({}), {}).follow(report, None)
    assert (report.fields["exit_status"], "`gpurig logs sandbox 3`" in capsys.readouterr().err) == (130, True)


def test_the_list_keeps_each_job_to_a_line():
    command = ["python", "-u", "src/train.py", "a\nb\x1b[2J"]
    _, row = table([jobs.Job(1, default_name(command), "failed", 3, 0, command, ended=61)])
    assert row.startswith("1    train.py  failed (3)")
    assert row.endswith(r"1 min 1 s  python -u src/train.py 'a\nb\x1b[2J'")


@pytest.mark.parametrize(
    "arguments",
    [
        ("run", "--name", "a\nb", "--", "true"),
        ("run", "--name", "12", "--", "true"),
        ("run", "--container=--privileged", "--", "true"),
        ("run", "--env", "jax", "--container", "trainer", "--", "true"),
        ("run", "--env", "A=1", "--", "true"),
        ("snooze", "soon"),
        ("snooze", "8d"),
    ],
)
def test_bad_input_is_wrong_usage(arguments):
    assert gpurig(*arguments).exit_code == 2
