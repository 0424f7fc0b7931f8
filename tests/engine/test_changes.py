"""Which steps run, and when."""

import json
import re
import sys
from contextlib import contextmanager

import pytest
from support.key_search import holds_key, private_key_of
from support.machine import Machine
from support.project import STACK, codes_in, ran_in_order
from support.scenario import Scenario
from support.ssh import ssh_command

from gpurig.rehearsal.gcp_conditions import Conditions
from gpurig.state import State

pytestmark = [pytest.mark.engine, pytest.mark.guest]
CUT_ALL_CONNECTIONS = "sudo bash -c 'kill -9 $(ss --processes -tH sport :22 | grep -o pid=[0-9]* | cut -c5-)'"
life = Scenario()


def all_output(project, *arguments):
    """With --diff, warnings go to standard error."""
    with project.start(project.cli, "--non-interactive", "--color=never", *arguments) as process:
        shown = "".join(process.communicate(timeout=600))
    assert process.returncode == 0, shown
    return shown


@life.chapter
def steps_run_in_order_and_the_outputs_describe_the_machine(project):
    shown = all_output(project, "up", "--yes", "--skip-preview", "--diff")
    assert ran_in_order(project.steps_run())
    assert f"billed until you run `gpurig down {STACK} --rehearsal --delete-data`" in shown
    outputs = json.loads(project.pulumi("stack", "output", "--json", "--show-secrets"))
    assert outputs["address"] == project.cloud.guest(project.vm).description.address
    assert outputs["hostKey"] == project.cloud.guest(project.vm).host_key
    assert outputs["sshCommand"].startswith(f"gpurig ssh {STACK}")
    assert outputs["versions"]["cudnn"] == "9.14.0.64"
    assert outputs["verify"]["status"] == "not verified"

    key = private_key_of(project)
    assert holds_key(json.dumps(key.splitlines()[1:-1]), key)
    assert not holds_key(shown + json.dumps(outputs), key)


@life.chapter
def a_second_up_changes_nothing_even_with_a_newer_image(project):
    Conditions(newest_image="v20270101").impose(project.cloud)
    project.pulumi("up", "--yes", "--refresh", "--expect-no-changes")


@life.chapter
def a_cudnn_change_reruns_cudnn_and_what_is_built_on_it(project):
    project.set("software.cudnn=9.12")
    project.up()
    assert project.steps_run() == ["cudnn", "exla", "verify"]


@life.chapter
def a_failed_step_is_resumed_by_the_next_up(project):
    project.ssh("sudo touch /etc/break-exla")
    project.set("software.cudnn=9.13")
    output = project.up(fails=True)
    assert "Step exla failed: it was told to" in output
    assert "/var/lib/gpurig/steps/exla/log" in output
    project.ssh("sudo rm /etc/break-exla")
    project.up()
    assert project.steps_run() == ["cudnn", "exla", "exla", "verify"]


@life.chapter
def gpurig_up_reruns_a_half_run_step_whose_edit_was_reverted(project):
    project.ssh("sudo touch /etc/break-cudnn")
    failed = project.gpurig_json("up", "--yes", "--set", "software.cudnn=9.14", fails=True)
    assert codes_in(failed) == [("step-failed", "step cudnn")]
    assert codes_in(failed, "warning")[-1] == ("still-billed", STACK)
    project.ssh("sudo rm /etc/break-cudnn")
    assert project.gpurig_json("up", "--yes")["changes"] == 2
    assert project.steps_run() == ["cudnn", "cudnn", "verify"]


@contextmanager
def cut_while_the_driver_installs(project, *command):
    """Yields the running command. The step is held until the block ends, and then the command is waited for."""
    # The state is read beforehand: while Pulumi rewrites it, there are moments when it cannot be.
    state = State(json.loads(project.pulumi("stack", "export", "--show-secrets"))["deployment"])
    with ssh_command(state.machine["access"]) as ssh:
        machine = Machine(None, ssh)
        machine.run("sudo touch /etc/hold-driver")
        with project.start(*command) as up:
            try:
                machine.run("timeout 120 sh -c 'until grep -q driver /var/log/steps-run; do sleep 0.1; done'")
                machine.attempt(CUT_ALL_CONNECTIONS)
                yield up
            finally:
                machine.run("sudo rm /etc/hold-driver")
                up.communicate(timeout=120)


@life.chapter
def gpurig_up_reconnects_by_itself_and_shows_what_the_step_does(project):
    project.set("software.driver=595")
    with cut_while_the_driver_installs(project, sys.executable, "-m", "gpurig", "up", STACK, "--yes") as up:
        assert any("Reconnecting" in line for line in up.stdout)
        assert any(line.startswith("driver: attaching to a run that is still going") for line in up.stdout)
    assert up.returncode == 0
    assert project.steps_run() == ["system_packages", "driver", "verify"]


@life.chapter
def a_stopped_machine_stops_bare_up_and_is_started_by_gpurig(project):
    project.cloud.guest(project.vm).stop()
    assert f"The machine is stopped. Run `gpurig start {STACK}`" in project.up(fails=True)
    assert project.gpurig_json("start")["changes"] == 1
    assert project.steps_run() == []


@life.chapter
def a_new_mtu_is_announced_and_waits_for_a_stop_and_no_preview_shows_the_key(project):
    project.set("network.mtu=8896")
    previews = [all_output(project, "preview", *options) for options in ([], ["--json"], ["--diff"])]
    refusal, key = project.up(fails=True), private_key_of(project)
    for shown in [*previews, refusal]:
        assert re.search(r"network\.mtu: .*VM stopped", shown)
        assert not holds_key(shown, key)
    [network] = project.cloud.ids("networks/")
    assert project.cloud.get(network)["inputs"]["mtu"] == 1460

    guest = project.cloud.guest(project.vm)
    made = guest.description.id
    guest.stop()
    assert not holds_key(project.gpurig("up", STACK, "--yes"), key)
    assert (guest.description.id, guest.description.mtu) == (made, 8896)
    assert project.steps_run() == ["mtu", "verify"]

    # By now these hold the state's history and backups, and the logs of failed runs too.
    files = [path for name in ("state", "stacks", "pulumi-home") for path in (project.folder / name).rglob("*")]
    stored = "".join(path.read_text(errors="replace") for path in files if path.is_file())
    assert "ciphertext" in stored
    assert not holds_key(stored + project.ssh("sudo grep -rI '' /var/lib/gpurig/steps/*/log"), key)


def test_each_change_runs_its_steps_and_no_others(request):
    life.run(request)


@pytest.mark.slow
def test_after_a_dropped_connection_the_step_goes_on_and_is_not_run_twice(project):
    project.up()
    project.steps_run()
    project.set("software.driver=590")
    with cut_while_the_driver_installs(project, project.cli, "up", "--yes", "--skip-preview") as up:
        assert any("without exit status" in line for line in up.stdout)
    project.up()
    assert project.steps_run() == ["system_packages", "driver", "verify"]
