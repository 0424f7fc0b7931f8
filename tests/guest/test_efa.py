"""The real `fabric` step of AWS. Scripts stand in for AWS's installer, for fi_info and for modprobe."""

import pytest
from support.machine import booted
from support.plans import plan_of
from support.scenario import Scenario
from support.steps import prepare_lightly

pytestmark = [pytest.mark.guest, pytest.mark.slow]

# Like the real one, its fi_info lists each device for two fabrics.
STAND_INS = r"""
rm -f /usr/sbin/modprobe
install /dev/stdin /usr/sbin/modprobe <<<'#!/bin/true'
mkdir -p /srv/aws-efa-installer /srv/cuda/targets/x86_64-linux/lib
cp /usr/lib/x86_64-linux-gnu/libz.so.1 /srv/cuda/targets/x86_64-linux/lib/libcudart.so
cat >/srv/fi_info <<'SCRIPT'
#!/bin/sh
for n in $(seq "$(cat /srv/devices)"); do
  printf 'provider: efa\n    fabric: %s\n    domain: rdmap%s-rdm\n' efa-direct "$n" efa "$n"
done
SCRIPT
install /dev/stdin /srv/aws-efa-installer/efa_installer.sh <<'SCRIPT'
#!/bin/sh -e
echo "$@" >>/srv/installs
install -D /srv/fi_info /opt/amazon/efa/bin/fi_info
install -D /usr/lib/x86_64-linux-gnu/libz.so.1 /opt/amazon/ofi-nccl/lib/libnccl-net-ofi.so
SCRIPT
tar -czC /srv -f /srv/efa.tar.gz aws-efa-installer
echo 4 >/srv/devices
"""
life = Scenario()


@pytest.fixture
def machine():
    with booted("efa") as machine:
        prepare_lightly(machine)
        machine.run("sudo bash -e", STAND_INS)
        machine.run("command -v curl || { sudo apt-get update && sudo apt-get install -y curl; }")
        yield machine


@pytest.fixture
def fabric(machine):
    plan = plan_of("machine.gpu=A100:8", "machine.type=p4d.24xlarge", "limits.hourlyCost=99", stack="aws-l4-cluster")
    ours = {"URL": machine.serve("/srv", 8011) + "/efa.tar.gz", "CUDA_PREFIX": "/srv/cuda"}
    ours["SHA256"] = machine.run("sha256sum /srv/efa.tar.gz").split()[0]
    return lambda **parameters: machine.attempt_step(plan, "fabric", **ours | parameters).stdout


def in_environment(machine, command):
    """One that brings its own CUDA, as PyTorch's does."""
    return machine.run(f". /opt/gpurig/env.sh; gpurig_hide_toolkit; {command}")


@life.chapter
def an_installer_with_another_checksum_is_not_run(machine, fabric):
    assert "does not have the expected checksum" in fabric(SHA256="0" * 64)
    machine.run("test ! -e /srv/installs")


@life.chapter
def a_missing_device_fails_the_step_and_the_next_run_installs_nothing_again(machine, fabric):
    machine.run("echo 3 | sudo tee /srv/devices")
    assert "finds 3 of 4 EFA devices" in fabric()
    machine.run("test ! -e /opt/gpurig/env.d/fabric.sh; echo 4 | sudo tee /srv/devices")
    assert "finds 4 EFA devices" in fabric()
    assert len(machine.run("cat /srv/installs").splitlines()) == 1


@life.chapter
def an_environment_finds_the_plugin_and_the_runtime_and_a_unit_may_lock_memory(machine):
    loading = "import ctypes; ctypes.CDLL('libnccl-net-ofi.so'); ctypes.CDLL('libcudart.so')"
    assert (
        in_environment(machine, f'python3 -c "{loading}" && echo "$NCCL_NET_PLUGIN $NCCL_NET"') == "ofi AWS Libfabric"
    )
    assert machine.run("systemctl show --property DefaultLimitMEMLOCK --value") == "infinity"


@life.chapter
def an_image_keeps_its_own_software_and_without_a_device_nccl_is_not_held_to_efa(machine, fabric):
    machine.run("sudo rm /var/lib/gpurig/efa")
    said = fabric(DEVICES="0")
    assert "keeping the image's" in said and "no device to try" in said
    assert len(machine.run("cat /srv/installs").splitlines()) == 1
    assert in_environment(machine, 'echo "${NCCL_NET-unset}"') == "unset"


def test_efa_is_installed_once_and_checked(request):
    life.run(request)
