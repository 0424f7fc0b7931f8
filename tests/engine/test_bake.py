"""`gpurig bake` in the sandbox."""

import shutil

import pytest
from support.baking import IDENTITY, SEARCH, USE, lines_of
from support.scenario import Scenario

from gpurig.sandbox import baked

pytestmark = [pytest.mark.engine, pytest.mark.guest]
UP = ("--yes", "--set", "machine.backend=nspawn")
whole, brief = Scenario(), Scenario()


@brief.chapter
@whole.chapter
def a_colleagues_stack_on_the_image_installs_nothing_and_has_nothing_of_mine(project):
    project.gpurig("up", "sandbox", *UP)
    project.steps_run("sandbox")
    mine = project.ssh(USE + IDENTITY, "sandbox")
    project.ssh("sudo ssh-keygen -q -N '' -t ed25519 -f /opt/deploy", "sandbox")
    assert "'/opt/deploy' (a private key). Remove" in project.gpurig("bake", "sandbox", "--name", "first", fails=True)
    project.ssh("sudo rm /opt/deploy", "sandbox")
    reply = project.gpurig_json("bake", "--name", "first", stack="sandbox")
    assert reply["image"] == "first"
    assert {"system_packages", "driver", "cuda", "cudnn", "jax"} == set(reply["holds"])

    shutil.copy(project.folder / "stacks/Pulumi.sandbox.yaml", project.folder / "stacks/Pulumi.theirs.yaml")
    project.gpurig("up", "theirs", *UP, "--set", "machine.image=first")
    assert project.steps_run("theirs") == ["ready", "mtu", "prepare", "verify"]
    theirs = project.ssh(f"mountpoint -q /data && test ! -e ~/.mix && {IDENTITY}", "theirs")
    assert lines_of(theirs).isdisjoint(lines_of(mine))
    assert project.ssh(SEARCH, "theirs") == ""
    assert project.ssh(f"test -s ~/.aws/credentials && {IDENTITY}", "sandbox") == mine


@pytest.mark.more
def test_an_image_is_baked_and_used(request):
    brief.run(request)


@whole.chapter
def a_taken_name_and_a_failed_verify_are_refused(project):
    assert "There is an image first already" in project.gpurig("bake", "sandbox", "--name", "first", fails=True)
    # As a step would that failed and was taken out of the stack.
    record = '{"status": "failed", "hash": "", "time": \'$(date +%s)\'}'
    folder = "/var/lib/gpurig/steps/gone"
    project.ssh(f"sudo mkdir {folder} && echo '{record}' | sudo tee {folder}/record.json /etc/break-verify", "sandbox")
    assert "no longer passes" in project.gpurig("bake", "sandbox", fails=True)
    project.ssh("sudo rm /etc/break-verify", "sandbox")
    assert "did not pass" in project.gpurig("bake", "sandbox", fails=True)
    assert [path.name for path in baked.folder_of("").iterdir()] == ["first"]


@whole.chapter
def naming_an_image_or_deleting_it_replaces_no_guest(project):
    said = project.gpurig("up", "sandbox", *UP, "--set", "machine.image=first")
    assert "The guest was not made from first" in said
    assert project.ssh("test -s ~/.aws/credentials && echo same", "sandbox") == "same"
    baked.folder_of("first").rename(baked.draft_of("sandbox"))
    assert project.gpurig_json("bake", "--clean-up", stack="sandbox")["cleaned_up"]
    assert project.gpurig_json("up", *UP, "--set", "machine.image=first", stack="theirs")["changes"] == 0


@whole.chapter
def a_wheel_that_was_built_on_the_data_disk_is_there_on_a_new_one(project):
    wheel = "/data/wheels/mine/0123/mine.whl"
    project.script("build").write_text("true\n")
    build = ("--set", "software.builds.mine={repository: 'https://example.com/x.git', revision: v1, into: jax}")
    project.gpurig("up", "sandbox", *UP, *build)
    project.ssh(f"mkdir -p $(dirname {wheel}) && echo built >{wheel}", "sandbox")
    project.gpurig("bake", "sandbox", "--name", "second")
    assert "wheels-to-bake" not in project.ssh("ls /var/lib/gpurig", "sandbox")
    project.gpurig("down", "theirs", "--yes", "--delete-data")
    project.gpurig("up", "theirs", *UP, *build, "--set", "machine.image=second")
    assert project.ssh(f"touch /data/wheels/mine/new && cat {wheel}", "theirs") == "built"


@pytest.mark.slow
def test_images_are_baked_refused_named_and_deleted(request):
    whole.run(request)
