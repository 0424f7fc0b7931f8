"""Idle stop: the decision, the probes on a made-up root, and the plan."""

import fcntl
import os
import re
import subprocess
import time

import pytest
from support.plans import draft

from bootstrap.idle import observe, watch
from bootstrap.idle.decide import Look, decide
from gpurig.cli.output.report import Report

HOUR = 3600


def life(at, hours=4, limit=HOUR, step=30):
    """When it warned and stopped, in seconds from the boot. `at` gives what a look finds at a time."""
    memory, said = None, []
    for now in range(0, hours * HOUR, step):
        action, memory = decide(memory, Look(now, **at(now)), limit)
        said += [(action, now)] if action != "wait" else []
        if action == "stop":
            break
    return said


def test_an_idle_machine_is_warned_once_and_stops_at_the_limit():
    assert life(lambda now: {}) == [("warn", 3000), ("stop", 3600)]
    assert life(lambda now: {}, limit=60) == [("warn", 60), ("stop", 90)]


def test_the_count_starts_when_work_ends():
    assert life(lambda now: {"busy": ["job 1"] * (now <= 2 * HOUR)})[-1] == ("stop", 3 * HOUR)


def test_typing_after_the_warning_calls_the_stop_off_and_the_next_is_announced_too():
    assert life(lambda now: {"events": {"typing": 3590 * (now > 3590)}}) == [
        ("warn", 3000),
        ("warn", 6600),
        ("stop", 7200),
    ]


@pytest.mark.parametrize(
    ("counter", "background", "work"),
    [("busy CPU", 0.05, 0.9), ("network traffic", 2e3, 5e5), ("disk traffic", 2e4, 2e7)],
)
def test_a_compile_or_download_keeps_it_on_but_an_editor_in_the_background_does_not(counter, background, work):
    assert life(lambda now: {"counters": {counter: now * work}}) == []
    assert life(lambda now: {"counters": {counter: now * background}})[-1] == ("stop", HOUR)


def test_an_agent_that_wakes_every_ten_minutes_does_not_keep_it_on():
    assert life(lambda now: {"counters": {"busy CPU": (now + 300) // 600 * 20}})[-1] == ("stop", HOUR)


def test_work_that_begins_just_before_the_stop_is_spared():
    assert life(lambda now: {"counters": {"busy CPU": max(0, now - 3580)}}) == [("warn", 3000)]


def test_a_snooze_moves_the_stop_and_ending_it_early_still_gives_notice():
    assert life(lambda now: {"snoozed_until": 2 * HOUR * (now > 3100)}) == [
        ("warn", 3000),
        ("warn", 6600),
        ("stop", 7200),
    ]
    assert life(lambda now: {"snoozed_until": 9 * HOUR * (now < 7200)}) == [("warn", 7200), ("stop", 7800)]


def test_time_that_nobody_watched_is_not_idle():
    assert life(lambda now: {}, step=HOUR) == []


@pytest.fixture
def root(tmp_path, monkeypatch):
    files = {
        "proc/7/stat": "7 (a) b) S 1 7 7 0 -1 0 0 0 0 0 100 100 150 50 20 0",
        "proc/7/io": "rchar: 5\nread_bytes: 1\nwrite_bytes: 2\n",
        "proc/net/dev": "\n\n    lo: 9 0 0 0 0 0 0 0 9 0\n  ens4:30 0 0 0 0 0 0 0 12 0\n",
        "dev/nvidiactl": "",
        "dev/pts/3": "",
        "var/lib/gpurig/steps/driver/lock": "",
        "var/lib/gpurig/jobs/4/lock": "",
        "var/lib/gpurig/busy": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(observe, "_ask_nvidia", lambda query: ["0"])
    return tmp_path


def test_a_look_counts_input_and_not_output_or_loopback(root):
    os.utime(root / "dev/pts/3", (1000, time.time()))
    found = observe.look(root)
    assert (found.busy, found.events["typing"]) == ([], 1000)
    assert found.counters == {"busy CPU": 400 / os.sysconf("SC_CLK_TCK"), "disk traffic": 3, "network traffic": 42}


@pytest.mark.parametrize(
    ("lock", "reason"), [("steps/driver/lock", "step driver"), ("jobs/4/lock", "job 4"), ("busy", "maintenance")]
)
def test_a_held_lock_is_activity(root, lock, reason):
    with (root / "var/lib/gpurig" / lock).open() as held:
        fcntl.flock(held, fcntl.LOCK_SH if lock == "busy" else fcntl.LOCK_EX)
        assert observe.look(root).busy == [reason]


@pytest.mark.parametrize(
    ("loads", "programs", "works"),
    [(["0", "1"], ["77"], False), (["0", "80"], [], True), (["[N/A]"], ["77"], True), (["[N/A]"], [], False)],
)
def test_a_gpu_works_by_its_load_or_else_by_its_programs(root, monkeypatch, loads, programs, works):
    monkeypatch.setattr(observe, "_ask_nvidia", lambda query: loads if "utilization" in query else programs)
    assert observe.look(root).busy == ["GPU work"] * works


def test_a_failed_probe_is_noted_unless_there_is_no_driver_to_ask(root, monkeypatch):
    def broken(query):
        raise subprocess.CalledProcessError(18, "nvidia-smi")

    monkeypatch.setattr(observe, "_ask_nvidia", broken)
    assert list(observe.look(root).failed) == ["the GPUs"]
    (root / "dev/nvidiactl").unlink()
    assert observe.look(root).failed == {}
    (root / "proc/7/stat").unlink()
    assert list(observe.look(root).failed) == ["the processes"]


@pytest.mark.parametrize("has_job", [False, True])
@pytest.mark.parametrize("answer", [None, ["[Unknown", "Error]"]])
def test_a_broken_gpu_holds_the_machine_for_one_more_period(root, monkeypatch, answer, has_job):
    def broken(query):
        if answer is None:
            raise subprocess.CalledProcessError(18, "nvidia-smi")
        return answer if "utilization" in query else ["77"]

    monkeypatch.setattr(observe, "_ask_nvidia", broken)
    with (root / "var/lib/gpurig/jobs/4/lock").open() as held:
        fcntl.flock(held, fcntl.LOCK_EX if has_job else fcntl.LOCK_UN)
        found = vars(observe.look(root)) | {"events": {}}
    del found["time"]
    assert life(lambda now: found)[-1:] == [("stop", 2 * HOUR)]
    assert life(lambda now: found | {"counters": {"busy CPU": now}}) == []


def test_a_job_that_does_nothing_holds_the_machine_for_six_hours_and_status_says_so(root, monkeypatch):
    assert life(lambda now: {"busy": ["job 1"]}, hours=9)[-1:] == [("stop", 7 * HOUR)]
    assert life(lambda now: {"busy": ["job 1"], "events": {"a job's output": now - now % (5 * HOUR)}}, hours=12) == []
    watch.write(root / watch.SETTING, "export GPURIG_IDLE_MINUTES=60\n")
    for now in range(0, 2 * HOUR + 1, 240):
        watch.act_on(Look(now, ["job 1"]), root, 60)
    monkeypatch.setattr(time, "time", lambda: 2 * HOUR)
    assert "No job has done anything for 2 h" in watch.describe(watch.state(root))
    assert watch.state(root)["stops_in_seconds"] == 5 * HOUR


def test_an_nvidia_smi_that_cannot_be_killed_does_not_hang_the_look(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\nexec sleep 2\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(observe, "NVIDIA_SECONDS", 0.05, raising=False)
    asked = []
    monkeypatch.setattr(subprocess.Popen, "kill", lambda process: asked.append(process))
    with pytest.raises(subprocess.TimeoutExpired):
        observe._ask_nvidia("--query-gpu=utilization.gpu")
    with asked[0] as process:
        assert process.poll() is None
        process.terminate()


def test_a_damaged_memory_starts_the_count_anew(root):
    watch.write(root / watch.SETTING, "export GPURIG_IDLE_MINUTES=90\n")
    watch.write(root / watch.MEMORY, '{"format": 1, "mem')
    watch.check(root)
    assert watch.describe(watch.state(root)).endswith("the machine stops in 1 h 30 min.")


@pytest.mark.parametrize(
    ("machine", "has_step", "code"),
    [
        ({"cloud": "gcp", "gpu": "T4"}, True, None),
        ({"cloud": "sandbox", "gpu": "none"}, True, None),
        ({"cloud": "aws", "gpu": "H100"}, True, "limitation"),
        ({"cloud": "gcp", "gpu": "T4", "provisioning": "spot"}, True, "limitation"),
        ({"cloud": "gcp", "gpu": "A100", "provisioning": "reservation", "reservation": "a"}, True, "still-billed"),
        ({"cloud": "host", "address": "lab"}, False, "unused-key"),
    ],
)
def test_the_plan_says_what_a_stop_risks(machine, has_step, code):
    plan = draft(machine, limits={"idleStop": "1h", "hourlyCost": 500})
    said = [problem for problem in plan.problems if problem.path == "limits.idleStop"]
    assert [(problem.severity, problem.code) for problem in said] == [("warning", code)] * bool(code)
    assert ("idle" in [step.name for step in plan.steps], plan.unbuildable) == (has_step, ())


@pytest.mark.parametrize(
    ("machine", "limits", "minutes"),
    [
        ({"cloud": "aws", "gpu": "A10G:8"}, {}, 60),
        ({"cloud": "aws", "type": "g6.xlarge", "provisioning": "spot"}, {"idleStop": None}, 60),
        ({"cloud": "gcp", "gpu": "L4", "nodes": 2}, {}, 60),
        ({"cloud": "gcp", "gpu": "L4"}, {"idleStop": "off"}, None),
        ({"cloud": "gcp", "gpu": "L4"}, {"idleStop": False}, None),
        ({"cloud": "gcp", "gpu": "A100", "provisioning": "reservation", "reservation": "a"}, {}, None),
        ({"cloud": "gcp", "gpu": "none"}, {}, None),
    ],
)
def test_a_clouds_gpu_machine_stops_by_default_and_the_plan_says_so(machine, limits, minutes, capsys):
    plan = draft(machine, limits=limits)
    for node in plan.nodes:
        found = [int(step.parameters["MINUTES"]) for step in node.steps if step.name == "idle"]
        assert found == [minutes] * bool(minutes)
    Report(as_json=False).plan(plan)
    assert re.search(f"(?m)^idle stop +{'after 1 h' if minutes else 'off .*never stops'}", capsys.readouterr().out)
    assert not [problem for problem in plan.problems if problem.path == "limits.idleStop"]
