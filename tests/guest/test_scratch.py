"""The real `scratch` step. A guest's data disk, or loop devices in a VM, stand in for the local disks."""

import pytest
from support import debs
from support.machine import booted, wait_for_login
from support.plans import plan_of
from support.scenario import Scenario

from gpurig.plan import DATA_DEVICE

# The sandbox has no boot loader that would want a new initramfs for mdadm.
QUICK = "sed -i s/^update_initramfs=.*/update_initramfs=no/ /etc/initramfs-tools/update-initramfs.conf\n"
# As on AWS: two links to one disk, and one to a partition.
LINKS = f"""
mkdir /links
ln -s {DATA_DEVICE} /links/local-A
ln -s {DATA_DEVICE} /links/local-A_1
mknod /links/local-A-part1 b 0 0
"""
LOOPS = """
truncate --size 200M /var/disk0 /var/disk1 /var/disk2
mkdir /links
cat >/etc/systemd/system/disks.service <<'UNIT'
[Unit]
DefaultDependencies=no
After=local-fs.target
Before=basic.target
[Service]
Type=oneshot
ExecStart=sh -c 'for n in 0 1 2; do ln -sf $(losetup --find --show /var/disk$n) /links/local-$n; done'
[Install]
WantedBy=multi-user.target
UNIT
systemctl enable --now disks.service
"""
WIPE = "sudo dd if=/dev/zero bs=1M count=8 conv=notrunc,fsync of="
life = Scenario()


def scratch(machine):
    plan = plan_of("machine.gpu=A100-80GB")
    return machine.attempt_step(plan, "scratch", SCRATCH_DEVICES="/links/local-* /links/absent-*").stdout


def restart(machine):
    machine.guest.stop()
    machine.guest.start()
    wait_for_login(machine)
    machine.attempt("systemctl is-system-running --wait")


def as_at_boot(machine, before="true"):
    return machine.attempt(f"sudo umount /scratch; {before}; sudo systemctl restart gpurig-scratch.service")


@pytest.fixture
def machine():
    with booted("scratch") as machine:
        machine.run("sudo sh -e", QUICK + LINKS)
        yield machine
        # An immutable folder would keep a container's files from being removed.
        machine.attempt("sudo umount /scratch; sudo chattr -i /scratch")


@life.chapter
def a_disk_that_holds_something_else_is_left_alone(machine):
    machine.run(f"sudo mkswap {DATA_DEVICE} 100000")
    assert "holds something that gpurig did not put there" in scratch(machine)
    assert "swap" in machine.run(f"sudo blkid --probe {DATA_DEVICE}")
    machine.run(WIPE + DATA_DEVICE)


@life.chapter
def files_are_kept_by_the_unit_and_a_wiped_disk_is_formatted_anew(machine):
    assert "is wiped when the machine stops" in scratch(machine)
    machine.run("echo kept >/scratch/file")
    as_at_boot(machine)
    assert machine.run("cat /scratch/file /etc/fstab") == "kept"
    as_at_boot(machine, WIPE + DATA_DEVICE)
    assert machine.run("mountpoint -q /scratch && touch /scratch/new && ls /scratch").split() == ["lost+found", "new"]


@life.chapter
def a_deep_learning_images_own_volume_is_reused(machine):
    as_at_boot(machine, f"sudo mkdir -p /opt/dlami/nvme && sudo mount {DATA_DEVICE} /opt/dlami/nvme")
    machine.run("touch /scratch/shared && test -e /opt/dlami/nvme/scratch/shared")


@life.chapter
def without_local_disks_nobody_can_write_there_and_the_unit_fails(machine):
    assert as_at_boot(machine, "sudo umount /opt/dlami/nvme; sudo rm /links/*").returncode != 0
    assert "no local disk" in machine.run("sudo journalctl --sync; sudo journalctl --unit gpurig-scratch")
    for user in ("", "sudo"):
        assert machine.attempt(f"{user} touch /scratch/file").returncode != 0


@pytest.mark.guest
def test_one_local_disk_is_set_up_kept_and_lost(request):
    life.run(request)


@pytest.mark.slow
def test_several_disks_are_striped_kept_over_a_reboot_and_remade_after_a_wipe():
    with booted("striped", "qemu") as machine:
        machine.run("sudo sh -e", QUICK + LOOPS)
        debs.bring(machine, "mdadm")
        machine.run(debs.INSTALL)
        assert "is wiped when the machine stops" in scratch(machine)
        assert "active raid0" in machine.run("cat /proc/mdstat")
        machine.run("head -c 450M /dev/zero >/scratch/large && echo kept >/scratch/file")
        restart(machine)
        assert machine.run("cat /scratch/file") == "kept"
        # As after a reboot on which udev did not put the array together.
        as_at_boot(machine, "sudo mdadm --stop --scan")
        assert machine.run("cat /scratch/file") == "kept"
        machine.run(f"sudo umount /scratch && sudo mdadm --stop --scan && {WIPE}/links/local-1")
        restart(machine)
        assert machine.run("touch /scratch/new && ls /scratch").split() == ["lost+found", "new"]
        assert machine.run("grep -o 'loop[0-9]' /proc/mdstat | wc -l") == "3"
        assert "debs/mdadm" in machine.run(f"sudo tar -tf {DATA_DEVICE}"), "a disk outside the globs was touched"
