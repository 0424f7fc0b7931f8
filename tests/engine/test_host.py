"""An existing host, with real steps up to the toolkit."""

import copy
import json

import pytest
from support.host import shared_host
from support.project import STACK
from support.scenario import Scenario

from gpurig.remote.command import run_step
from gpurig.remote.ssh import Access

pytestmark = [pytest.mark.engine, pytest.mark.guest, pytest.mark.more]
# In place of a toolkit: a program that shadows the host's own.
SMALL_TOOLKIT = """
source lib/common.sh
"$GPURIG/tools/bin/python" -c 'import rattler, uv'
mkdir -p "$PREFIX/bin" "$HOME/.cache"
printf '#!/bin/sh\\necho ours\\n' >"$PREFIX/bin/nvcc"
chmod +x "$PREFIX/bin/nvcc"
prepend_var PATH "$PREFIX/bin" | write_env
"""
VERIFY = 'source lib/common.sh\necho "check|passed|all|light" | python3 tools/report.py >result.json\n'
life = Scenario()


@pytest.fixture
def lab(tmp_path):
    with shared_host(tmp_path) as lab:
        lab.use_real_steps("mtu")
        for step, script in {"cuda": SMALL_TOOLKIT, "cudnn": "true", "verify": VERIFY}.items():
            lab.project.script(step).write_text(script)
        lab.before = lab.snapshot()
        yield lab


@life.chapter
def a_host_whose_key_is_not_known_is_refused_and_looking_changes_nothing(lab):
    port = lab.machine.guest.description.port
    lab.write_stack(f"machine.address=ada@localhost:{port}")
    [problem] = lab.project.gpurig_json("up", "--yes", fails=True)["problems"]
    assert (problem["code"], problem["path"], "not known" in problem["message"]) == (
        "host-key",
        "machine.address",
        True,
    )

    lab.write_stack("machine.address=lab")
    assert "command:local:Command" in lab.project.pulumi("preview")
    assert lab.snapshot() == lab.before


@life.chapter
def without_sudo_it_installs_in_the_users_home_and_for_that_user_alone(lab):
    lab.project.up()
    elsewhere = {line for line in lab.snapshot() ^ lab.before if "home/ada/.gpurig" not in line}
    assert {line.split()[-1] for line in elsewhere} == {"home/ada/.bashrc"}
    assert lab.project.ssh("nvcc").endswith("ours")
    assert lab.machine.run("nvcc; bash -lc nvcc").split() == ["release", "10.1,", "release", "11.1,"]
    lab.project.pulumi("up", "--yes", "--skip-preview", "--expect-no-changes")


@life.chapter
def another_backends_stack_of_that_name_takes_it_only_by_adopt_and_then_owns_it(lab, tmp_path):
    other = copy.copy(lab.project)
    other.environment = lab.project.environment | {"PULUMI_BACKEND_URL": f"file://{tmp_path}"}
    assert "owns the installation in /home/ada/.gpurig" in other.gpurig("up", STACK, "--yes", fails=True)
    other.gpurig("up", STACK, "--yes", "--adopt")
    assert "Another stack owns it now" in lab.project.gpurig("down", STACK, "--yes", fails=True)
    assert other.ssh("nvcc").endswith("ours")
    lab.project.gpurig("up", STACK, "--yes", "--adopt")


@life.chapter
def bare_destroy_leaves_the_host_as_it_was(lab):
    lab.project.pulumi("destroy", "--yes", "--skip-preview")
    assert lab.snapshot() == lab.before


@life.chapter
def with_sudo_the_mtu_is_set_and_down_takes_it_back(lab):
    lab.project.script("cuda").write_text("true")
    (lab.project.folder / "bootstrap/host/prepare.sh").write_text("true")
    lab.write_stack("machine.address=lab-admin", "network.mtu=1400")
    lab.project.up()
    assert lab.machine.run("cat /sys/class/net/tap0/mtu; ls /opt/gpurig/gpurig").split() == ["1400", f"gpurig-{STACK}"]
    lab.project.gpurig("down", STACK, "--yes")
    assert lab.snapshot() == lab.before


@life.chapter
def a_step_gets_through_a_jump_host_that_the_ssh_config_names(lab, monkeypatch, capfd):
    monkeypatch.setenv("HOME", str(lab.ssh_folder.parent))
    # The guest's own loopback can be reached only from within it.
    access = {"address": "127.0.0.1", "port": 22, "user": "gpurig", "host_key": lab.machine.guest.host_key}
    access |= {"private_key": (lab.ssh_folder / "lab-key").read_text(), "jump_host": {"address": "lab"}}
    assert run_step(Access.read(access), "echo $SSH_CONNECTION; cat", "text") == 0
    assert capfd.readouterr().out.endswith("127.0.0.1 22\ntext")


@life.chapter
def a_host_that_is_gone_does_not_block_down(lab):
    lab.project.up()
    lab.machine.guest.stop()
    [problem] = lab.project.gpurig_json("down", "--yes", fails=True)["problems"]
    assert (problem["severity"], problem["code"]) == ("error", "unreachable")
    assert f"bash /opt/gpurig/gpurig/gpurig-{STACK}/uninstall.sh" in problem["fix"]
    assert json.loads(lab.project.pulumi("stack", "export"))["deployment"].get("resources", []) == []


def test_a_stacks_life_on_a_shared_host(request):
    life.run(request)
