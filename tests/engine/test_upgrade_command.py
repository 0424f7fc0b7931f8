"""The command against machines that Pulumi deployed, with stand-in kernels and drivers."""

import json
import shutil

import pytest
from support.host import shared_host
from support.machine import Machine
from support.project import STACK
from support.ssh import ssh_command
from support.upgrades import with_stand_in_kernel

from gpurig.base import paths
from gpurig.state import State

pytestmark = [pytest.mark.engine, pytest.mark.guest, pytest.mark.slow]
FIRST, LATER = "580.126.20", "580.178.04"
NEW = {"kernel": "6.1.0-901-cloud-amd64", "driver": LATER}


def driver_from(downloads):
    downloads.publish("good", FIRST)
    keyring = downloads._sha256("good/debian12/x86_64/cuda-keyring_1.1-1_all.deb")
    mirror = f"mirrors.nvidia={downloads.url}/good", f"mirrors.nvidiaKeyringSha256={keyring}"
    return "software.driver={version: '580', source: nvidia}", *mirror


def test_after_an_upgrade_up_changes_nothing_and_steps_that_run_again_keep_it(project):
    assert "no machine" in project.gpurig("upgrade", STACK, "--yes", fails=True)
    project.set("rehearsal.skip=[cuda, elixir, idle]")
    project.up()
    state = State(json.loads(project.pulumi("stack", "export", "--show-secrets"))["deployment"])
    with ssh_command(state.machine["access"]) as ssh:
        machine = Machine(None, ssh)
        downloads = with_stand_in_kernel(
            machine, 900, "build-essential python3-venv git rsync tmux unzip wget htop zstd"
        )
        for step in ("mtu", "prepare", "packages", "driver", "verify"):
            shutil.copy(paths.BOOTSTRAP / "steps" / f"{step}.sh", project.script(step))
        project.set(*driver_from(downloads))
        project.up()
        downloads.publish("good", LATER)
        downloads.publish_kernel(901)

        print(project.gpurig("upgrade", STACK, "--dry-run"))
        print(project.gpurig("upgrade", STACK, "--yes"))
        project.pulumi("up", "--yes", "--skip-preview", "--expect-no-changes")
        assert project.gpurig_json("up", "--yes")["changes"] == 0

        machine.run("sudo rm /var/lib/gpurig/steps/{prepare,system_packages,driver}/record.json")
        checks = project.gpurig_json("up", "--yes")["verify"]["checks"]
        assert f"{LATER} for {NEW['kernel']}" in [check["detail"] for check in checks]
        done = project.gpurig_json("upgrade", "--yes")
        assert (done["outcome"], done["old"]) == ("current", NEW)


def test_a_host_is_upgraded_only_if_the_stack_allows_and_down_leaves_it_its_kernel(tmp_path):
    with shared_host(tmp_path) as lab:
        downloads = with_stand_in_kernel(lab.machine, 900, "build-essential")
        lab.use_real_steps("driver")
        for script in ("steps/cuda.sh", "steps/cudnn.sh", "host/prepare.sh"):
            (lab.project.folder / "bootstrap" / script).write_text("true")
        lab.project.script("verify").write_text('echo "check|passed|user|$EUID" | python3 tools/report.py >result.json')
        lab.write_stack("machine.address=lab-admin", "machine.allowDriverChange=true", *driver_from(downloads))
        lab.project.up()
        downloads.publish("good", LATER)
        downloads.publish_kernel(901)

        [problem] = lab.project.gpurig_json("upgrade", "--yes", fails=True)["problems"]
        assert (problem["code"], problem["path"]) == ("machine-change", "machine.allowReboot")
        done = lab.project.gpurig_json("upgrade", "--yes", "--set", "machine.allowReboot=true")
        assert (done["outcome"], done["new"]) == ("upgraded", NEW)
        assert done["verify"]["checks"][0]["detail"] == lab.machine.run("id -u")
        lab.project.pulumi("up", "--yes", "--skip-preview", "--expect-no-changes")

        lab.project.gpurig("down", STACK, "--yes")
        # The hold was the owner's.
        assert lab.machine.run("apt-mark showhold; sudo dkms status; ls /opt") == "linux-image-cloud-amd64\nmatlab"
        lab.machine.run(f"test -e /boot/vmlinuz-{NEW['kernel']}")
