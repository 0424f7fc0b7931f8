"""A real reboot of a real kernel, between two steps."""

import pytest
from support.project import project_with_guests, ran_in_order

pytestmark = [pytest.mark.engine, pytest.mark.guest, pytest.mark.slow]
# A copy of the kernel under a later name is, to the step, a kernel that was installed but not yet booted.
ASK_FOR_REBOOT = """
source lib/apt.sh
source lib/kernel.sh
cat /proc/sys/kernel/random/boot_id >/data/first-boot
for file in vmlinuz initrd.img; do cp "/boot/$file-$(uname -r)" "/boot/$file-99.0.0-1-cloud-amd64"; done
reboot_if_needed
"""


@pytest.fixture
def project(tmp_path):
    with project_with_guests(tmp_path, "qemu") as project:
        yield project


def test_a_reboot_in_qemu_is_survived_and_proved(project):
    project.script("prepare").write_text(project.script("prepare").read_text() + ASK_FOR_REBOOT)
    project.script("cuda").write_text(
        project.script("cuda").read_text() + "cp /proc/sys/kernel/random/boot_id /data/later-boot\n"
    )
    output = project.up()
    first, later, hypervisor = project.ssh("cat /data/first-boot /data/later-boot; systemd-detect-virt").split()
    assert first != later
    assert hypervisor in ("qemu", "kvm")
    assert f"rebooted: the boot id went from {first[:8]} to {later[:8]}" in output
    assert ran_in_order(project.steps_run())
