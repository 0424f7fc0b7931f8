"""`gpurig run` from nothing to a stopped machine, in the sandbox and on a stand-in cloud, with light steps."""

import json
from contextlib import contextmanager

import pytest
import yaml
from support.index import write
from support.jobs import until
from support.needs import need_sandbox
from support.project import STACK, Project, codes_in
from support.scenario import Scenario

from gpurig.sandbox import stack as sandbox

pytestmark = [pytest.mark.engine, pytest.mark.guest]
TRAIN = """
import os, pathlib, sys
print(os.getcwd(), *(os.environ.get(name) for name in sys.argv[1:]))
pathlib.Path("outputs").mkdir(exist_ok=True)
pathlib.Path("outputs/model.pt").write_text(os.environ["GPURIG_JOB"] + os.environ.get("HF_TOKEN", ""))
"""
RESUMING = "echo start $GPURIG_RESTARTS $HF_TOKEN ${#HF_TOKEN}; [ $GPURIG_RESTARTS = 1 ] || sleep 600"
day = Scenario()


@pytest.fixture
def box(tmp_path, new_home):
    """A project whose only stack is a sandbox."""
    need_sandbox("nspawn")
    (tmp_path / "demo").mkdir()
    project = Project(tmp_path / "demo")
    project.with_environment()
    for file in (project.folder / "stacks").glob("Pulumi.*"):
        file.unlink()
    machine = {"cloud": "sandbox", "backend": "nspawn"}
    config = {"gpurig:machine": machine, "gpurig:software": {"driver": "preinstalled"}, "gpurig:env": {"STAGE": "one"}}
    project.stack_file = project.folder / "stacks/Pulumi.box.yaml"
    project.stack_file.write_text(yaml.safe_dump({"config": config | {"gpurig:disks": {"data": "10GB"}}}))
    ignored = "/*\n!/train.py\n!/sub\n*.pt\n"
    write(project.folder, {"train.py": TRAIN, "sub/train.py": TRAIN, ".gitignore": ignored, ".env": "A=file\nB=file\n"})
    project.environment["HF_TOKEN"] = "hf_t0ken"
    yield project
    project.gpurig("down", "box", "--yes", "--delete-data")


def run(project, *arguments, fails=False):
    return json.loads(project.gpurig("run", "--json", *arguments, fails=fails))


@contextmanager
def following(project, *arguments):
    with project.start(*project.command, "run", *arguments) as process:
        try:
            yield process
        finally:
            process.kill()


def is_running():
    return bool(sandbox.guest_of("box").supervisor())


@day.chapter
def one_command_makes_the_machine_brings_the_results_and_stops_it(box):
    options = ("--secret", "HF_TOKEN", "--pull", "outputs", "--then", "stop")
    shown = box.gpurig("run", *options, "--", "python3", "train.py", "HF_TOKEN", "STAGE")
    assert shown == "/data/demo [secret] one\n"
    assert ((box.folder / "outputs/model.pt").read_text(), is_running()) == ("1hf_t0ken", False)


@day.chapter
def a_stopped_machine_says_so_and_shows_its_jobs(box):
    listed = json.loads(box.gpurig("jobs", "--json"))
    assert [(job["name"], job["state"]) for job in listed["jobs"]] == [("train.py", "succeeded")]
    assert "Job 1 (train.py): succeeded" in box.gpurig("status", "box")
    assert codes_in(json.loads(box.gpurig("sync", "--pull", "outputs", "--json", fails=True))) == [("stopped", "box")]


@day.chapter
def a_job_that_cannot_start_does_not_leave_the_machine_on(box):
    assert codes_in(run(box, "--workdir", "absent", "--then", "stop", "--", "true", fails=True)) == [
        ("not-found", "--workdir")
    ]
    assert not is_running()


@day.chapter
def the_next_run_starts_it_and_the_last_variable_wins(box):
    options = ("--env-file", ".env", "--var", "B=flag", "--var", "HF_HOME=/mine", "--var", "STAGE=$(id)")
    done = run(box, *options, "--pull", "outputs/model.pt", "--", "python3", "train.py", "A", "B", "HF_HOME", "STAGE")
    assert done["stdout"] == "/data/demo file flag /mine $(id)\n"
    assert ((box.folder / "outputs/model.pt").read_text(), done["pulled"]) == ("2", [f"{box.folder}/outputs/model.pt"])


@day.chapter
def a_subfolder_has_its_match_and_a_result_of_the_same_name_here_is_kept(box, monkeypatch):
    write(box.folder, {"sub/outputs/model.pt": "mine"})
    monkeypatch.setattr(box, "folder", box.folder / "sub")
    done = run(box, "--pull", "outputs", "--", "python3", "train.py")
    assert (done["stdout"], codes_in(done, "warning")) == ("/data/demo/sub\n", [("conflict", "outputs")])
    assert [file.read_text() for file in sorted(box.folder.rglob("model.pt"))] == ["3", "mine"]


@day.chapter
def a_folder_outside_any_project_is_not_copied_because_one_of_its_files_was(box, tmp_path, monkeypatch):
    monkeypatch.setattr(box, "folder", write(tmp_path / "downloads", {"a": "", "private": ""}))
    box.gpurig("sync", str(box.stack_file), "a")
    assert run(box, str(box.stack_file), "--", "ls")["stdout"] == "a\n"


@day.chapter
def a_result_that_is_missing_is_an_error_and_a_secret_is_no_argument(box):
    missing = run(box, "--pull", "absent", "--", "true", fails=True)
    assert codes_in(missing) == [("not-found", "/data/demo/absent")]
    leak = run(box, "--secret", "HF_TOKEN", "--", "echo", "--token=hf_t0ken", fails=True)
    assert (codes_in(leak), "t0ken" in json.dumps(leak)) == ([("insecure", "COMMAND")], False)


@day.chapter
def a_preempted_machine_is_started_again_and_the_job_resumes_with_its_secret(box):
    with following(box, "--restart", "--secret", "HF_TOKEN", "--", "sh", "-c", RESUMING) as process:
        assert process.stdout.readline() == "start 0 [secret] 8\n"
        sandbox.guest_of("box").stop()
        assert (process.stdout.read(), process.wait()) == ("start 1 [secret] 8\n", 0)
        assert "preempted" in process.stderr.read()


@day.chapter
def an_edit_is_applied_and_a_job_that_nobody_follows_stops_the_machine_after_the_others(box):
    box.set("env.STAGE=two")
    box.steps_run("box")
    run(box, "--detach", "--", "sh", "-c", "until [ -e /tmp/go ]; do sleep 0.1; done")
    assert box.steps_run("box") == ["verify"]
    run(box, "--detach", "--then", "stop", "--", "sh", "-c", '[ "$STAGE" != two ] || exit 3')
    assert box.ssh("sleep 4; systemctl is-system-running | grep -c stopping; touch /tmp/go", "box") == "0"
    until(lambda: not is_running(), 120)
    ended = json.loads(box.gpurig("logs", "--json", fails=True))
    assert (ended["job"]["state"], ended["exit_status"]) == ("failed", 3)
    assert json.loads(box.gpurig("jobs", "--json"))["jobs"][-2]["state"] == "succeeded"


@pytest.mark.slow
def test_a_day_of_jobs_in_the_sandbox(request):
    day.run(request)


@pytest.mark.slow
def test_a_cloud_is_billed_only_with_consent_and_a_stop_by_hand_is_no_preemption(project):
    project.with_environment()
    project.environment["HF_TOKEN"] = "hf_t0ken"
    # No command names the stack, which `pulumi stack init` has selected.
    refused = project.gpurig("run", "--", "true", fails=True)
    assert ("an hour" in refused, "--yes" in refused, project.cloud.ids()) == (True, True, [])

    run(project, "--yes", "--no-sync", "--detach", "--then", "stop", "--", "sh", "-c", "exit 4")
    guest = project.cloud.guest(project.vm)
    until(lambda: not guest.supervisor())
    assert project.gpurig_json("jobs")["jobs"][0]["exit_status"] == 4
    refused = run(project, "--no-sync", "--", "true", fails=True)
    assert (codes_in(refused), "an hour" in refused["problems"][-1]["message"]) == ([("stopped", STACK)], True)

    options = ("--yes", "--no-sync", "--restart", "--secret", "HF_TOKEN")
    with following(project, *options, "--", "sh", "-c", RESUMING) as process:
        assert process.stdout.readline().startswith("start 0")
        guest.stop()
        assert (process.stdout.read(), process.wait()) == ("start 1 [secret] 8\n", 0)
    with following(project, *options, "--", "sh", "-c", RESUMING) as process:
        assert process.stdout.readline().startswith("start 0")
        assert "starts again at the next boot" in project.gpurig("stop")
        assert "on purpose" in next(line for line in process.stderr if "on purpose" in line or "preempted" in line)
        assert not guest.supervisor()
