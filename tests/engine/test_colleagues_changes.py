"""Daily commands remember a cloud stack's state, and notice what bare Pulumi or the cloud does to its machine."""

import pytest
from support.project import STACK, codes_in
from support.scenario import Scenario

from gpurig.base import paths

pytestmark = [pytest.mark.engine, pytest.mark.guest, pytest.mark.slow]
day = Scenario()


def needs_backend(project, *command):
    """Returns whether the command ran Pulumi."""
    (calls := project.folder / "calls").write_text("")
    project.gpurig(command[0], STACK, *command[1:])
    return bool(calls.read_text())


@day.chapter
def only_the_first_command_runs_pulumi(project):
    # gpurig watches no file of a backend that Pulumi.yaml names, so this one is as opaque as a bucket.
    with (project.folder / "Pulumi.yaml").open("a") as file:
        file.write(f"backend: {{url: '{project.environment.pop('PULUMI_BACKEND_URL')}'}}\n")
    (spy := project.folder / "spy/pulumi").parent.mkdir()
    spy.write_text(f'#!/bin/sh\necho >>{project.folder}/calls\nexec {project.cli} "$@"\n')
    spy.chmod(0o755)
    project.environment["PATH"] = f"{spy.parent}:{project.environment['PATH']}"
    project.up()
    assert needs_backend(project, "jobs")
    for command in (["ssh", "--", "true"], ["run", "--no-sync", "--", "true"], ["logs"], ["jobs"], ["cancel"]):
        assert not needs_backend(project, *command), command


@day.chapter
def an_update_is_noticed(project):
    project.set("limits.idleStop=3h")
    project.up()
    assert [needs_backend(project, "jobs") for _ in range(2)] == [True, False]


@day.chapter
def a_stop_is_noticed(project):
    (guest := project.cloud.guest(project.vm)).stop()
    assert codes_in(project.gpurig_json("cancel", fails=True)) == [("stopped", STACK)]
    assert not list(paths.home().glob("remembered/*"))
    guest.start()
    project.gpurig("run", STACK, "--yes", "--no-sync", "--", "true")


@day.chapter
def a_replacement_is_noticed(project):
    project.ssh("touch /var/tmp/old")
    project.pulumi("destroy", "--yes", "--stack", STACK)
    project.up()
    assert project.ssh("test -e /var/tmp/old || echo new") == "new"


@day.chapter
def a_destroy_is_noticed(project):
    project.pulumi("destroy", "--yes", "--stack", STACK)
    assert codes_in(project.gpurig_json("jobs", fails=True)) == [("no-machine", STACK)]
    assert not list(paths.home().glob("remembered/*"))


def test_what_others_do_to_a_remembered_machine(request):
    day.run(request)
