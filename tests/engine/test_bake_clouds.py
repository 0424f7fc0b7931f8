"""`gpurig bake` on the clouds' stand-ins: the snapshots, the helper and its scrub are real."""

import time
from contextlib import suppress

import psutil
import pytest
from support.baking import IDENTITY, SEARCH, USE, lines_of
from support.needs import need_sandbox
from support.project import STACK, Project

pytestmark = [pytest.mark.engine, pytest.mark.guest, pytest.mark.slow]


@pytest.fixture(params=["gcp", "aws"])
def project(request, tmp_path):
    need_sandbox("nspawn")
    project = Project(tmp_path)
    project.use_guests()
    project.set("disks.boot=25GB")
    if request.param == "aws":
        project.set("machine={cloud: aws, gpu: T4, zones: us-east-1a}")
    yield project
    project.clean_up()


def kill_a_bake_once_it_has_a_helper(project):
    with project.start(project.folder / ".venv/bin/python", "-m", "gpurig", "bake", STACK) as bake:
        while len(project.cloud.ids("instances/")) < 2:
            assert bake.poll() is None, bake.communicate()
            time.sleep(0.1)
        engines = [child for child in psutil.Process(bake.pid).children() if child.name() == "pulumi"]
        plugins = [plugin for engine in engines for plugin in engine.children()]
        hosts = [plugin for plugin in plugins if "gpurig.rehearsal.plugins" not in plugin.cmdline()]
        for process in (bake, *engines, *(program for host in hosts for program in host.children()), *hosts):
            with suppress(psutil.NoSuchProcess):
                process.kill()
    # As a cloud would, a stand-in finishes what it has begun.
    for plugin in psutil.wait_procs(plugins, 120)[1]:
        assert plugin.status() == psutil.STATUS_ZOMBIE


def test_a_killed_bake_costs_nothing_and_the_next_leaves_only_an_image_that_boots(project):
    project.up()
    project.steps_run()
    mine, before = project.ssh(USE + IDENTITY), set(project.cloud.ids())
    kill_a_bake_once_it_has_a_helper(project)

    reply = project.gpurig_json("bake", "--name", "first")
    assert before <= set(project.cloud.ids())
    left = sorted(name.split("/")[-2] for name in set(project.cloud.ids()) - before)
    assert left == (["images", "snapshots"] if reply["image"].startswith("ami-") else ["images"])
    assert project.ssh(f"test -s ~/.aws/credentials && {IDENTITY}") == mine
    assert "image first already" in project.gpurig("bake", STACK, "--name", "first", fails=True)

    project.gpurig("down", STACK, "--yes", "--delete-data")
    project.set(f"machine.image={reply['image']}")
    project.up()
    assert set(project.steps_run()) == {"ready", "mtu", "prepare", "idle", "exla", "verify"}
    assert lines_of(project.ssh(f"mountpoint -q /data && {IDENTITY}")).isdisjoint(lines_of(mine))
    assert project.ssh(SEARCH) == ""
