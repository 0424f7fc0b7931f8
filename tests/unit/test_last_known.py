"""A stopped machine's jobs, and what the machine does once a job has ended."""

import json
import os
import time

import pytest

from bootstrap.jobs import ending, records, start
from gpurig.machine.jobs import Job
from gpurig.machine.last_known import LastKnown, after_stop
from gpurig.state import State

RECORD = {"format": 1, "name": "a", "command": ["train", "--mine"], "workdir": "/", "environment": None}
RECORD |= {"container": None, "restart": False, "manager": "detached", "started": 0}


def ended_job(root, number, **record):
    (folder := root / "jobs" / str(number)).mkdir(parents=True)
    start.write_folder(folder, RECORD | {"env_file": str(root / "env.sh")} | record, {}, {})
    (job := records.Job(folder)).note(state="failed", exit_status=number, ended=number)
    return job


@pytest.fixture
def commands(monkeypatch):
    ran = []
    monkeypatch.setattr(ending, "run", lambda command, text="": ran.append((command, text)))
    monkeypatch.setattr(ending, "_LEAST_SECONDS", 0)
    return ran


@pytest.mark.parametrize(("channel", "told"), [("console", [2]), ("guest-attributes", [1, 2]), (None, [])])
def test_what_the_machine_tells_is_what_the_client_reads(tmp_path, commands, channel, told):
    ended_job(tmp_path, 1)
    ending.tell_of_end(ended_job(tmp_path, 2, tells_through=channel))
    text = "".join(text for _, text in commands)
    assert ([job.exit_status for job in after_stop([], text)], "--mine" in text) == (told, False)


def test_a_job_whose_end_was_not_told_is_not_said_to_run():
    seen = [Job(number, "a", "running", None, 0, ["train"], restart=number == 3) for number in (1, 2, 3)]
    end = json.dumps({"id": 1, "name": "a", "state": "succeeded", "exit_status": 0, "started": 0})
    found = after_stop(seen, f'login: {ending.END_MARK}{end}\r\n{ending.END_MARK}{{"id": 2[ OK ] Stopped\n')
    assert [(job.state, job.command) for job in found] == [
        (state, ["train"]) for state in ("succeeded", "unknown", "waiting")
    ]


def test_a_damaged_record_counts_as_empty(new_home):
    known = LastKnown(State({}))
    known.note_jobs([job := Job(1, "a", "running", None, 0, ["train"])])
    assert known.jobs() == [job]
    for text in ("", "[]", '{"format": 2}', '{"format": 1, "jobs": [{"id": 1}]}'):
        next(new_home.glob("last-known/*")).write_text(text)
        assert known.jobs() == []


@pytest.mark.parametrize(("age", "stops"), [(0, False), (ending.HOLD_SECONDS + 1, True)])
def test_a_stop_waits_for_a_client_that_pulls_but_not_for_one_that_has_gone(tmp_path, commands, age, stops):
    job, turns = ended_job(tmp_path, 1), iter([False, True])
    (job.folder / "hold").touch()
    os.utime(job.folder / "hold", (time.time() - age,) * 2)
    ending.power_off(job, lambda: next(turns))
    assert [command[-1] for command, _ in commands] == ["poweroff"] * stops


def test_a_stop_that_would_lose_scratch_does_not_happen(tmp_path, monkeypatch):
    (tmp_path / "save-scratch.py").write_text("raise SystemExit('no room')")
    monkeypatch.setattr(ending, "as_root", lambda *command: list(command) if "poweroff" not in command else ["true"])
    monkeypatch.setattr(ending, "_LEAST_SECONDS", 0)
    assert ending.power_off(ended_job(tmp_path, 1), lambda: False) == "no room"


def test_a_machine_from_before_the_saver_keeps_its_scratch(tmp_path, commands, monkeypatch):
    monkeypatch.setattr(ending, "SCRATCH", str(tmp_path))
    monkeypatch.setattr(os.path, "ismount", bool)
    assert "gpurig up" in ending.power_off(ended_job(tmp_path, 1, saves_scratch=True), lambda: False)
    assert commands == []
