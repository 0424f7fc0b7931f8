"""A working day in the sandbox and in a rehearsal, through the real command line and in real time."""

import shutil
import signal
import sys
import time

import pytest
from support.jobs import until
from support.project import STACK

from gpurig.base import paths
from gpurig.sandbox import stack as sandbox
from gpurig.sandbox.guest import Guest

pytestmark = [pytest.mark.engine, pytest.mark.guest, pytest.mark.slow]
QUICK = ("--yes", "--set", "machine.backend=nspawn", "--set", "limits.idleStop=1m")


@pytest.fixture(autouse=True)
def real_idle_step(project):
    shutil.copy(paths.BOOTSTRAP / "steps/idle.sh", project.script("idle"))


def test_a_job_outlives_ctrl_c_and_keeps_the_machine_on_until_it_has_ended(project):
    project.gpurig("up", "sandbox", *QUICK)
    command = ("run", "sandbox", "--", "sh", "-c", "echo begun; sleep 150; echo done | tee /data/result; exit 7")
    with project.start(sys.executable, "-m", "gpurig", *command) as following:
        assert following.stdout.readline() == "begun\n"
        following.send_signal(signal.SIGINT)
        assert (following.wait(), "The job keeps running" in following.stderr.read()) == (130, True)
    reply = project.gpurig_json("logs", stack="sandbox", fails=True)
    assert (reply["stdout"], reply["exit_status"]) == ("begun\ndone\n", 7)

    guest = sandbox.guest_of("sandbox")
    until(lambda: not guest.supervisor(), 600)
    assert time.time() - reply["job"]["ended"] >= 60
    assert "This machine is idle" in (guest.folder / "console.log").read_text()
    project.gpurig("start", "sandbox")
    assert project.gpurig("run", "sandbox", "--", "cat", "/data/result") == "done\n"
    project.gpurig("down", "sandbox", "--yes", "--delete-data")


def test_a_rehearsed_vm_that_stopped_itself_starts_again(project, new_home):
    project.gpurig("rehearse", STACK, "--keep", *QUICK)
    [folder] = new_home.glob("rehearsal/*/cloud/resources/*.guest")
    until(lambda: not Guest(folder).supervisor(), 600)
    project.gpurig("start", STACK, "--rehearsal", *QUICK[1:])
    assert project.gpurig_json("snooze", "--rehearsal")["idle"]["snoozed_seconds"] > 0
    project.gpurig("down", STACK, "--rehearsal", "--yes", "--delete-data")
