"""What the last release made comes through `up`, a job and `down` on this code."""

import json

import pytest
from support.host import shared_host
from support.needs import need_sandbox
from support.release import Clone

pytestmark = [pytest.mark.engine, pytest.mark.guest, pytest.mark.slow]
MACHINES = {
    "sandbox": {"cloud": "sandbox", "gpu": "none"},
    "gcp": {"cloud": "gcp", "gpu": "T4", "zones": ["us-central1-a"]},
    "aws": {"cloud": "aws", "gpu": "T4", "zones": ["us-east-1a"]},
}
IDENTITY = "cat /etc/machine-id /proc/sys/kernel/random/boot_id /etc/ssh/ssh_host_ed25519_key.pub"
WORK = "mkdir ~/work && head -c 1M /dev/urandom >~/work/weights && echo 'alias mine=yes' >>~/.bashrc"
HOME = "pwd; cksum work/weights .bashrc"
LONG_JOB = "echo started; until [ -e /tmp/end ]; do sleep 0.1; done; echo ended | tee work/result"
# Only the release that keeps homes has it.
IS_UPDATED = "test -e /var/lib/gpurig/kept.json && echo yes || echo no"


class Stack:
    """`options` name the deployment to every command."""

    def __init__(self, clone, up, *options):
        self.clone, self._up, self.options = clone, up, options

    def gpurig(self, command, *arguments):
        return self.clone.gpurig(command, *self.options, *arguments)

    def up(self, *options):
        return json.loads(self.clone.gpurig(*self._up, "--yes", "--json", *options))

    def ssh(self, command):
        return self.gpurig("ssh", "--", command).removeprefix("Welcome to the lab\n")

    def jobs(self):
        listed = json.loads(self.gpurig("jobs", "--json"))["jobs"]
        logs = self.ssh(f"cat {' '.join(job['log'] for job in listed)}")
        return [job["state"] for job in listed], logs.split()


def use_then_update(stack, data):
    """Returns what the home and `data` hold."""
    stack.up()
    before = stack.ssh(f"{WORK} && mkdir -p $(dirname {data}) && date >{data} && {HOME}; cat {data}")
    identity = stack.ssh(f"{IDENTITY}; {IS_UPDATED}").split()
    assert identity.pop() == "no"
    stack.gpurig("run", "--", "echo", "first")
    stack.gpurig("run", "--detach", "--", "sh", "-c", LONG_JOB)

    stack.clone.update()
    # `prepare` runs again and might have to reboot, which takes consent while a job runs.
    stack.up("--replace")
    assert stack.ssh(IDENTITY).split() == identity
    assert stack.ssh(f"{HOME}; cat {data}") == before
    assert stack.jobs() == (["succeeded", "running"], ["first", "started"])
    stack.ssh("touch /tmp/end")
    assert stack.gpurig("logs", "2").split() == ["started", "ended"]
    assert stack.gpurig("run", "--no-sync", "--", "cat", "work/result") == "ended"
    return before


@pytest.mark.parametrize("place", MACHINES)
def test_a_machine_of_the_last_release_keeps_its_data_home_and_jobs(place, new_home, tmp_path):
    need_sandbox("nspawn")
    config = {"gpurig:machine": MACHINES[place] | {"backend": "nspawn"}, "gpurig:disks": {"data": "10GB"}}
    clone = Clone(tmp_path, config)
    stack = Stack(clone, ["up"]) if place == "sandbox" else Stack(clone, ["rehearse", "--keep"], "--rehearsal")
    before = use_then_update(stack, "/data/models/note")
    assert stack.ssh(IS_UPDATED) == "yes"
    assert stack.up()["changes"] == 0

    assert len(json.loads(stack.gpurig("down", "--yes", "--json"))["kept"]) == 1
    stack.up()
    assert stack.ssh(f"test ! -e /tmp/end && {HOME}; cat /data/models/note") == before
    assert stack.jobs() == (["succeeded"] * 3, ["first", "started", "ended", "ended"])
    assert json.loads(stack.gpurig("down", "--yes", "--delete-data", "--json"))["kept"] == []


def test_a_host_of_the_last_release_keeps_its_home_jobs_and_notebooks(new_home, tmp_path):
    with shared_host(tmp_path / "lab") as lab:
        config = {"gpurig:machine": {"cloud": "host", "address": "lab"}}
        clone = Clone(tmp_path / "clone", config, {"HOME": str(lab.ssh_folder.parent)})
        # With --set no lock is written, which would resolve every package.
        stack = Stack(clone, ["up", "--set", "machine.address=lab"])
        before = use_then_update(stack, "$(dirname $GPURIG_EXAMPLES)/livebook/notebooks/a.livemd").splitlines()
        stack.gpurig("down", "--yes")
        left = lab.machine.run("sudo -u ada sh -c 'cd; cksum work/weights; cat gpurig-work/*/livebook/notebooks/*'")
        assert left.splitlines() == [before[1], before[3]]
        lab.machine.run("sudo test ! -e /home/ada/.gpurig")
