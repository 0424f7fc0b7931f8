"""What becomes of /scratch when an idle machine stops. The watch runs on a made-up root and clock; the copy is real."""

import os
import shutil
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from support.jobs import state_with
from support.plans import draft

from bootstrap.idle import watch
from bootstrap.idle.decide import Look
from gpurig.cli.output.idle_notes import ask_and_say_notes
from gpurig.cli.output.report import Report
from gpurig.remote.ssh import Connection

HOUR = 3600


class Machine:
    def __init__(self, root):
        self.root, self.now, self.stopped, self.free = root, 1e9, False, 10**12
        self.events = {}

    def idle(self, hours):
        """Returns whether it has stopped."""
        for _ in range(int(hours * 30)):
            if not self.stopped:
                self.now += 120
                watch.check(self.root)
        return self.stopped

    @property
    def saved(self):
        return {path.name: path.read_text() for path in self.root.glob("data/scratch-saved/*/**/*") if path.is_file()}

    @property
    def notes(self):
        return " ".join(watch.state(self.root)["notes"])


@pytest.fixture
def machine(tmp_path, monkeypatch):
    made = Machine(tmp_path)
    watch.write(tmp_path / watch.SETTING, "export GPURIG_IDLE_MINUTES=60\n")
    watch.write(tmp_path / "scratch/corpus", "x" * 50_000)
    watch.write(tmp_path / "scratch/run 1/-result\n", "42")
    (tmp_path / "data").mkdir()
    monkeypatch.setattr(os.path, "ismount", lambda path: Path(path).name == "scratch")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=made.free, total=0))
    monkeypatch.setattr(time, "time", lambda: made.now)
    monkeypatch.setattr(watch, "look", lambda root: Look(made.now, events=dict(made.events)))
    monkeypatch.setattr(watch.subprocess, "run", lambda command, check: setattr(made, "stopped", "poweroff" in command))
    return made


def test_scratch_is_saved_before_the_stop_and_the_next_boot_says_where(machine):
    assert machine.idle(1.2)
    assert machine.saved == {"corpus": "x" * 50_000, "-result\n": "42"}
    for boot in ("next", "the one after"):
        shutil.rmtree(machine.root / "run")
        watch.check(machine.root)
        assert ("/data/scratch-saved/" in machine.notes) == (boot == "next")


def test_what_does_not_fit_holds_the_stop_for_a_while_and_then_the_newest_is_saved(machine):
    machine.free = 30_000
    assert not machine.idle(12.5)
    assert (machine.saved, "/scratch could not be saved" in machine.notes) == ({}, True)
    assert machine.idle(1)
    assert (machine.saved, "1 of its files" in machine.notes) == ({"-result\n": "42"}, True)


def test_the_hold_ends_when_someone_has_been_there(machine):
    machine.free = 30_000
    assert not machine.idle(2)
    (machine.root / "scratch/corpus").unlink()
    machine.events["typing"] = machine.now
    assert machine.idle(1.2)
    assert machine.saved == {"-result\n": "42"}


def test_a_copy_that_fails_holds_the_stop_too(machine):
    (machine.root / "data/scratch-saved").write_text("in the way")
    assert not machine.idle(12.5)
    assert machine.idle(1)
    assert "was lost" in machine.notes


@pytest.mark.parametrize("meanwhile", ["typing", "writing"])
def test_work_that_begins_during_the_copy_calls_the_stop_off(machine, monkeypatch, meanwhile):
    def begin(path):
        if meanwhile == "typing":
            machine.events["typing"] = machine.now + 1
        else:
            (machine.root / "scratch/late").write_text("new")
        return SimpleNamespace(free=10**12, total=0)

    monkeypatch.setattr(shutil, "disk_usage", begin)
    assert (machine.idle(1.5), machine.saved) == (False, {})


def test_disposable_scratch_is_not_saved(machine):
    watch.write(machine.root / watch.SETTING, "export GPURIG_SCRATCH=disposable\nexport GPURIG_IDLE_MINUTES=60\n")
    assert (machine.idle(1.2), machine.saved) == (True, {})


@pytest.mark.parametrize(
    ("cloud", "scratch", "expected"),
    [("aws", None, ""), ("aws", "disposable", "disposable"), ("gcp", "375GB, Disposable", "disposable")],
)
def test_the_stack_file_opts_out(cloud, scratch, expected):
    plan = draft({"cloud": cloud, "gpu": "L4"}, disks={"scratch": scratch})
    assert [step.parameters["SCRATCH"] for step in plan.steps if step.name in ("scratch", "idle")] == [expected] * 2


def test_start_tells_what_the_machine_has_noted_and_needs_no_answer(machine, monkeypatch, capsys):
    machine.idle(1.2)
    state = state_with({"address": "127.0.0.1"}, [])
    monkeypatch.setattr(Connection, "call_json", lambda *_: [watch.state(machine.root)])
    capsys.readouterr()
    ask_and_say_notes(Report(as_json=False), state)
    assert "/scratch was saved to /data/scratch-saved/" in capsys.readouterr().out
    monkeypatch.setattr(Connection, "call_json", Mock(side_effect=ConnectionError))
    ask_and_say_notes(Report(as_json=False), state)
    assert capsys.readouterr().out == ""
