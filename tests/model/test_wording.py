"""What `up` says at its question, and what `down` says of the data disk, on the real engine."""

import os
import subprocess

import pytest

pytestmark = pytest.mark.slow
T4 = {"gpu": "T4"}


def declined(project, *arguments):
    """Returns the lines that come before the question, which is answered with no on a terminal."""
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"n\n")
    command = [project.world.tools.venv / "bin" / "python", "-m", "gpurig", *arguments]
    streams = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    try:
        done = subprocess.run(command, cwd=project.folder, env=project.environment, text=True, timeout=300, **streams)
    finally:
        os.close(keyboard)
        os.close(terminal)
    before, question, _ = done.stdout.partition("Go ahead?")
    assert (done.returncode, bool(question)) == (1, True), done.stdout
    return before.splitlines()


def test_the_question_names_the_cost_or_the_change_and_down_the_disk(world):
    project = world.project("ours")
    project.write("train", machine=T4, disks={"data": "100GB"})
    *_, what, cost = declined(project, "up", "train")
    assert "1 x T4" in what and cost.startswith("It costs $0.") and not world.things("vm")
    project.gpurig("up", "train", "--yes").ok()

    packages = {"environments": {"mine": {"packages": ["peft"]}}}
    project.write("train", machine=T4 | {"labels": {"team": "a"}}, disks={"data": "100GB"}, software=packages)
    said = "\n".join(declined(project, "up", "train"))
    assert "It keeps running." in said and "In the cloud, this updates vm." in said and "to replace" not in said

    kept = project.gpurig("down", "train", "--yes").ok().output
    assert "vm: deleted in" in kept and "data: delet" not in kept and "Resources:" not in kept
    assert "is kept, and billed $10.00 a month" in kept and "`gpurig down train --delete-data`" in kept
    reply = project.gpurig("down", "train", "--yes", "--delete-data", "--json").ok()
    [disk] = reply.json["data_disks"]
    assert (reply.json["changes"], disk["state"], disk["size_gb"], world.things("disk")) == (1, "deleted", 100, [])
    assert "The data disk was deleted" in reply.output


def test_a_verbose_down_shows_pulumis_output_and_says_that_there_is_no_disk(world):
    project = world.project("ours")
    project.write("train", cloud="aws", machine=T4, disks={"data": "none"})
    project.gpurig("up", "train", "--yes").ok()
    said = project.gpurig("down", "train", "--yes", "--verbose").ok().output
    assert "Resources:" in said and said.endswith("The stack has no data disk.\n")
