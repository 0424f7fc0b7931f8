"""The real `ready` and `prepare` steps."""

import subprocess

import pytest
from support.machine import booted, wait_for_login
from support.plans import rehearsal_plan
from support.scenario import Scenario
from support.ssh import ssh_command

from gpurig.base import ssh_keys
from gpurig.plan import DATA_DEVICE, LOGIN_USER

pytestmark = pytest.mark.guest
HOLD_APT_LOCK = """
import fcntl, time
lock = open("/var/lib/dpkg/lock-frontend", "w")
fcntl.lockf(lock, fcntl.LOCK_EX)
open("/run/lock-held", "w").close()
while "waiting" not in open("/var/lib/gpurig/steps/prepare/log").read():
    time.sleep(0.1)
"""
ANOTHER_FORMAT = f"mkswap {DATA_DEVICE}"
EXT4_WITH_A_WIPED_START = f"mkfs.ext4 -qF {DATA_DEVICE} && dd if=/dev/zero of={DATA_DEVICE} bs=1M count=4 conv=notrunc"
LEFT_BY_ANOTHER_VM = f"""
cd /data && mkdir -m 700 folder database && ln -s /etc/passwd link
chown -h 3000000000:3000000000 . file folder link && chown 999:999 database
rm /var/lib/gpurig/data-owner
systemd-run --quiet sh -c 'until grep -q "waiting for the data" /var/lib/gpurig/steps/prepare/log; do sleep 0.1; done
  ln -s {DATA_DEVICE} /dev/late'
"""
life = Scenario()


@pytest.fixture
def machine():
    with booted("prepare") as machine:
        yield machine


@life.chapter
def ready_refuses_another_system_and_a_missing_gpu(machine):
    plan = rehearsal_plan()
    assert (
        "runs debian-12, but the plan is for ubuntu-24.04"
        in machine.attempt_step(plan, "ready", OS="ubuntu-24.04").stdout
    )
    assert "NVIDIA GPUs, not 64" in machine.attempt_step(plan, "ready", GPUS="64").stdout
    assert "debian-12 is up" in machine.step(plan, "ready")


def lets_in(machine, private_key):
    access = vars(machine.guest.description) | {"private_key": private_key, "host_key": machine.guest.host_key}
    with ssh_command(access) as ssh:
        return subprocess.run([*ssh, "true"], capture_output=True, check=False).returncode == 0


@life.chapter
def colleagues_keys_let_in_until_they_are_taken_out(machine):
    ssh_files = "sudo find /etc/ssh ~/.ssh -type f -printf '%p %C@\\n' | sort"
    before = machine.run(ssh_files)
    assert "gpurig-" not in before
    colleagues = [ssh_keys.new_private_key() for _ in range(2)]
    for count, expected in ((2, [True, True]), (1, [True, False]), (0, [False, False])):
        machine.step(rehearsal_plan(), "ready", SSH_KEYS="\n".join(map(ssh_keys.public_key_of, colleagues[:count])))
        assert [lets_in(machine, key) for key in colleagues] == expected
    assert machine.run(ssh_files) == before


@life.chapter
def a_configuration_that_sshd_rejects_is_never_loaded(machine):
    broken, started = "/etc/ssh/sshd_config.d/broken.conf", "systemctl show --property MainPID ssh"
    before = machine.run(f"echo Nonsense yes | sudo tee {broken} >/dev/null; {started}")
    assert "sshd -t rejects" in machine.attempt_step(rehearsal_plan(), "ready", RETIRE_HOST_KEY="yes").stdout
    assert machine.run(f"sudo rm {broken}; ls /etc/ssh/sshd_config.d; {started}") == before


@life.chapter
def the_preset_host_key_is_deleted_and_not_served_even_if_it_comes_back(machine):
    preset = "/etc/ssh/ssh_host_ecdsa_key"
    plant = (
        f"sudo ssh-keygen -q -t ecdsa -N '' -f {preset} && sudo systemctl reset-failed && sudo systemctl restart ssh"
    )
    served = "ssh-keyscan -t ecdsa,ed25519 127.0.0.1 2>/dev/null | cut -d' ' -f2 | sort"
    assert machine.run(f"{plant}; {served}").split() == ["ecdsa-sha2-nistp256", "ssh-ed25519"]
    machine.step(rehearsal_plan(), "ready", RETIRE_HOST_KEY="yes")
    assert machine.run(f"test ! -e {preset} && {served}") == "ssh-ed25519"
    assert machine.run(f"{plant}; {served}") == "ssh-ed25519"


@life.chapters({"fill": ANOTHER_FORMAT}, {"fill": EXT4_WITH_A_WIPED_START})
def a_disk_that_is_not_blank_is_never_formatted(machine, fill):
    checksum = f"sudo head -c 200M {DATA_DEVICE} | cksum"
    machine.run("sudo sh", fill)
    before = machine.run(checksum)
    done = machine.attempt_step(rehearsal_plan(), "prepare")
    assert done.returncode == 1
    assert "neither blank nor ext4" in done.stdout
    assert machine.run(checksum) == before
    machine.run(f"sudo dd if=/dev/zero of={DATA_DEVICE} bs=1M count=256 conv=notrunc")


@life.chapter
def prepare_waits_for_apts_lock_then_sets_the_machine_up(machine):
    machine.run("cat >hold.py && sudo systemd-run --quiet python3 ~/hold.py", HOLD_APT_LOCK)
    machine.run("timeout 20 sh -c 'until test -e /run/lock-held; do sleep 0.1; done'")
    output = machine.step(rehearsal_plan(), "prepare")
    assert "waiting for another apt" in output
    assert "formatting the blank data disk" in output
    machine.run(
        "echo kept >/data/file && /opt/gpurig/bin/uv --version && /opt/gpurig/tools/bin/python -c 'import rattler'"
    )
    assert "linux-image-cloud-amd64" in machine.run("apt-mark showhold")
    assert "blacklist nouveau" in machine.run("modprobe --showconfig")


@life.chapter
def a_rerun_waits_for_the_disk_keeps_the_data_and_takes_over_another_vms_files(machine):
    machine.run("sudo sh -e", LEFT_BY_ANOTHER_VM)
    output = machine.step(rehearsal_plan(), "prepare", DATA_DEVICE="/dev/late")
    assert "waiting for the data disk" in output
    assert "formatting" not in output
    assert machine.run("cat /data/file && touch /data/folder/file") == "kept"
    assert machine.run("cd /data && stat -c %U:%G . folder link && stat -c %u database /etc/passwd").split() == [
        *[f"{LOGIN_USER}:{LOGIN_USER}"] * 3,
        "999",
        "0",
    ]
    assert machine.run("grep -c /data /etc/fstab; grep -c gpurig/env.sh .bashrc").split() == ["1", "1"]


@life.chapter
def a_disk_has_its_size_only_once_the_kernel_sees_all_of_it(machine):
    size = int(machine.run(f"sudo blockdev --getsize64 {DATA_DEVICE}")) >> 30
    check = f"sudo bash -c 'source /var/lib/gpurig/steps/prepare/work/lib/disk.sh; has_size {DATA_DEVICE} $0'"
    assert [machine.attempt(f"{check} {wanted}").returncode for wanted in (size, size + 1)] == [0, 1]


@life.chapter
def the_mtu_and_the_mount_outlive_a_restart(machine):
    machine.step(rehearsal_plan("network.mtu=1400"), "mtu")
    machine.guest.stop()
    machine.guest.start()
    wait_for_login(machine)
    machine.run("systemctl is-system-running --wait")
    assert machine.run("cat /sys/class/net/tap0/mtu /data/file").split() == ["1400", "kept"]


@life.chapter
def a_steps_variables_hold_for_commands_and_login_shells(machine):
    machine.run("sudo tee /opt/gpurig/env.d/example.sh", "export EXAMPLE=yes\ngpurig_prepend PATH /example\n")
    for command in ("printenv EXAMPLE PATH", "env -i HOME=/none bash -lc 'printenv EXAMPLE PATH'"):
        value, path = machine.run(command).split()
        assert value == "yes"
        assert path.split(":").count("/example") == 1


def test_a_new_machine_is_made_ready_and_prepared(request):
    life.run(request)
