"""`gpurig up`, `ssh`, `down` and `rehearse` on their own state."""

import copy
import re
import shutil
import socket
from pathlib import Path

import psutil
import pytest
from support.project import STACK
from support.scenario import Scenario

from gpurig.base.names import new_project_name
from gpurig.sandbox import stack as sandbox

pytestmark = [pytest.mark.engine, pytest.mark.guest]
UP = ("--yes", "--set", "machine.backend=nspawn")
life = Scenario()


def files_of(project):
    return {
        path: path.read_bytes() for path in [*project.folder.glob("stacks/*"), *project.folder.glob("state/**/*.json")]
    }


@life.chapter
def up_twice_changes_nothing_the_second_time_and_writes_no_project_file(project):
    before, interfaces = files_of(project), socket.if_nameindex()
    assert project.gpurig_json("up", *UP, stack="sandbox")["changes"] > 0
    assert project.gpurig_json("up", *UP, stack="sandbox")["changes"] == 0
    assert files_of(project) == before
    assert socket.if_nameindex() == interfaces


@life.chapter
def ssh_passes_on_the_output_and_the_status(project):
    reply = project.gpurig_json("ssh", "--", "echo kept | tee /data/file; exit 7", stack="sandbox", fails=True)
    assert (reply["stdout"], reply["exit_status"]) == ("kept\n", 7)


@life.chapter
def up_makes_a_vanished_guest_again_with_its_data(project):
    sandbox.guest_of("sandbox").remove()
    project.gpurig("up", "sandbox", *UP)
    assert project.steps_run("sandbox")[0] == "ready"
    assert project.ssh("cat /data/file", "sandbox") == "kept"


@life.chapter
def another_project_can_neither_enter_nor_delete_it(project, tmp_path):
    other = copy.copy(project)
    other.folder = tmp_path
    shutil.copytree(project.folder / "stacks", tmp_path / "stacks")
    shutil.copy(project.folder / "Pulumi.yaml", tmp_path)
    for command in ("ssh sandbox -- true", "stop sandbox --yes", "down sandbox --yes --delete-data"):
        assert f"belongs to the project in {project.folder}" in other.gpurig(*command.split(), fails=True)
    # As from `init`.
    (tmp_path / "Pulumi.yaml").write_text(f"name: {new_project_name('other')}\nruntime: python\n")
    assert "never deployed" in other.gpurig("down", "sandbox", "--yes", "--delete-data")
    assert project.ssh("cat /data/file", "sandbox") == "kept"


@life.chapter
def down_keeps_a_sound_state_when_pulumi_fails_for_another_reason(project):
    file = project.folder / "Pulumi.yaml"
    whole = file.read_text()
    file.write_text(whole + "\noptions: 5\n")
    assert "damaged" not in project.gpurig("down", "sandbox", "--yes", fails=True)
    file.write_text(whole)
    assert project.ssh("cat /data/file", "sandbox") == "kept"


@life.chapters({"damaged": "secrets.json"}, {"damaged": "state/.pulumi/stacks/gpurig/sandbox.json"})
def down_works_although_the_state_is_damaged_and_the_file_broken(project, new_home, damaged):
    file = project.folder / "stacks" / "Pulumi.sandbox.yaml"
    whole = file.read_text()
    (new_home / "sandbox" / "sandbox" / damaged).write_text("")
    told = project.gpurig("status", fails=True)
    assert "damaged" in told and "`gpurig down`" in told
    # With no answer to its question.
    project.gpurig("down", "sandbox", fails=True)
    assert (new_home / "sandbox" / "sandbox" / damaged).exists()
    file.write_text(whole + "\tgpu: none\n")
    project.gpurig("down", "sandbox", "--yes")
    assert not sandbox.guest_of("sandbox").exists
    file.write_text(whole)
    project.gpurig("up", "sandbox", *UP)
    assert project.ssh("cat /data/file", "sandbox") == "kept"


@life.chapter
def down_leaves_no_process_mount_or_device(project, new_home):
    supervisor = sandbox.guest_of("sandbox").supervisor()
    processes = [supervisor, *supervisor.children(recursive=True)]
    assert project.gpurig_json("down", "--yes", stack="sandbox")["kept"] == [str(sandbox.disk_of("sandbox"))]
    assert [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE] == []
    assert str(new_home) not in Path("/proc/mounts").read_text()
    assert not any(str(new_home) in path.read_text() for path in Path("/sys/block").glob("loop*/loop/backing_file"))
    assert re.search(r"Data to delete.* GB, made .* ago", project.gpurig("down", "sandbox", "--yes", "--delete-data"))
    assert not sandbox.disk_of("sandbox").exists()


def test_a_sandboxs_life(request):
    life.run(request)


def test_a_rehearsal_says_so_and_touches_no_real_stack(project, new_home):
    before = files_of(project)
    reply = project.gpurig_json("rehearse", *UP, "--skip", "cudnn")
    assert reply["rehearsal"] is True
    assert [step["name"] for step in reply["steps"]] == [
        "ready",
        "mtu",
        "prepare",
        "system_packages",
        "driver",
        "idle",
        "cuda",
        "elixir",
        "verify",
    ]
    assert files_of(project) == before
    assert project.cloud.ids() == []
    assert not (new_home / "rehearsal" / STACK).exists()
