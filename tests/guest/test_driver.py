"""The real `driver` step against stand-in downloads."""

import pytest
from support.machine import booted
from support.nvidia import Downloads
from support.plans import rehearsal_plan
from support.scenario import Scenario

from gpurig.base import paths

pytestmark = pytest.mark.guest
life = Scenario()
OLD, FIRST, LATER, NEWEST = "535.309.01", "580.126.20", "580.178.04", "590.48.01"
OPEN, PROPRIETARY = "Dual MIT/GPL", "NVIDIA"
WRONG = "f" * 64
KERNEL = "$(basename /boot/vmlinuz-* | cut -d- -f2-)"
CLOUD_SOURCES = """\
Types: deb deb-src
URIs: mirror+file:///tmp/cloud/debian.list
Suites: bookworm bookworm-updates
Components: {0}
Trusted: yes

Types: deb deb-src
URIs: mirror+file:///tmp/cloud/debian-security.list
Suites: bookworm-security
Components: {1}
Trusted: yes
"""
CLOUD_ARCHIVES = """
mkdir -p /tmp/cloud/sources /tmp/cloud/lists/partial && cd /tmp/cloud
for suite in debian/bookworm debian/bookworm-updates debian-security/bookworm-security vendor/bookworm; do
  archive=${suite%/*} origin=Debian
  [ $archive != vendor ] || origin=Vendor
  echo file:/tmp/cloud/$archive >$archive.list
  folder=$archive/dists/${suite#*/}
  mkdir -p $folder/main/binary-amd64 $folder/main/source
  printf 'Origin: %s\\nCodename: %s\\nDate: %s\\nSHA256:\\n' $origin ${suite#*/} "$(date -Ru)" >$folder/Release
  for index in main/binary-amd64/Packages main/source/Sources; do
    printf 'Package: example\\nVersion: 1\\nArchitecture: all\\n' >$folder/$index
    echo " $(sha256sum <$folder/$index | cut -d' ' -f1) $(wc -c <$folder/$index) $index" >>$folder/Release
  done
done
echo 'Dir::Etc::SourceList "/dev/null"; Dir::Etc::SourceParts "/tmp/cloud/sources";' >apt.conf
echo 'Dir::State::Lists "/tmp/cloud/lists"; Dir::Cache "/tmp/cloud";' >>apt.conf
"""
MODPROBE = """#!/bin/sh
echo "$*" >>/run/probed
for name; do
  ! grep -qsxF -e "$name" /run/unloadable || exit 1
  [ "$name" != nvidia-uvm ] || touch /run/uvm-loaded
done
"""
# As needrestart reads its files, and looks a unit up in them.
RESTARTED = r"""
our %nrconf = (override_rc => {});
for my $file (glob "/etc/needrestart/conf.d/*.conf") { eval `cat $file`; die $@ if $@ }
for my $unit (@ARGV) {
  my ($rule) = grep { $unit =~ /$_/ } keys %{$nrconf{override_rc}};
  print "$unit\n" if !defined $rule || $nrconf{override_rc}{$rule};
}
"""
# The guest's own view of the bus, in its own mount namespace.
PCI_DEVICE = """
mountpoint -q /sys/bus/pci/devices || mount -t tmpfs pci /sys/bus/pci/devices
mkdir -p /sys/bus/pci/devices/0 && cd /sys/bus/pci/devices/0
echo {} >vendor; echo {} >class; echo {} >vpd
"""


@pytest.fixture
def machine():
    with booted("driver") as machine:
        machine.step(rehearsal_plan(), "ready")
        machine.prepare(rehearsal_plan())
        machine.run(f"sudo apt-get install --yes --no-install-recommends dkms linux-headers-{KERNEL}")
        yield machine


@pytest.fixture
def downloads(machine):
    downloads = Downloads(machine)
    downloads.offer_dkms()
    downloads.publish("good", FIRST, NEWEST)
    downloads.publish("forged", NEWEST, signer="stranger")
    tampered = downloads.publish("tampered", NEWEST)
    machine.run(f"sed -i s/stand-in/stand-on/ {tampered}/Packages")
    downloads.publish_runfile(LATER)
    return downloads


def preinstalled(*overrides):
    return rehearsal_plan("software.driver.source=preinstalled", *overrides)


def failure(machine, plan, **parameters):
    """The cause that the user is given."""
    done = machine.attempt_step(plan, "driver", **parameters)
    assert done.returncode == 1, done.stdout
    return done.stdout.partition("Step driver failed: ")[2].splitlines()[0]


def packages(machine):
    """Also those that are half installed, or removed with their configuration left."""
    lines = machine.run("dpkg-query --show --showformat '${db:Status-Status} ${Package} ${Version}\\n'").splitlines()
    rows = [line.split() for line in lines if "nvidia" in line or "cuda" in line]
    return {row[1]: row[2] for row in rows if row[0] != "not-installed"}


def snapshot(machine):
    """Differs after any build, install or removal of a driver, and after a change to apt's sources or pins."""
    return packages(machine), machine.run(
        "find /lib/modules/*/updates /usr/bin -name 'nvidia*' -printf '%p %C@\\n' 2>/dev/null;"
        "grep -r . /etc/apt/sources.list* /etc/apt/preferences.d; apt-mark showhold"
    )


def assert_only_driver(machine, version, licence):
    kernel = machine.run(f"echo {KERNEL}")
    assert machine.run("sudo dkms status") == f"nvidia/{version}, {kernel}, x86_64: installed"
    assert machine.run("ls -d /usr/src/nvidia*") == f"/usr/src/nvidia-{version}"
    fields = machine.run(f"for field in version license; do sudo modinfo -k {kernel} -F $field nvidia; done")
    assert fields.splitlines() == [version, licence]


def run_again(machine, plan):
    machine.run("sudo rm /var/lib/gpurig/steps/driver/record.json")
    assert "already done" not in machine.step(plan, "driver")


@life.chapter
def preinstalled_refuses_a_machine_without_a_driver(machine):
    assert "there is no NVIDIA module" in failure(machine, preinstalled())


@life.chapter
def a_bad_repository_leaves_a_bare_machine_bare(machine, downloads):
    before = snapshot(machine)
    assert "not signed by" in failure(machine, downloads.repository_plan("590", mirror="forged"))
    assert snapshot(machine) == before


@life.chapter
def a_foreign_driver_is_not_overwritten(machine, downloads):
    machine.run(f"sudo sh {downloads.publish_runfile(OLD)} --silent --kernel-name={KERNEL}")
    before = snapshot(machine)
    for plan in (downloads.repository_plan("580"), downloads.runfile_plan(LATER)):
        assert f"driver {OLD} is here already" in failure(machine, plan)
    assert snapshot(machine) == before


@life.chapter
def preinstalled_takes_only_a_fitting_driver_and_changes_none(machine):
    before = snapshot(machine)
    assert f"driver {OLD} is too old" in failure(machine, preinstalled("software.cuda=13.0"))
    assert "the stack asks for 570" in failure(machine, preinstalled("software.driver.version=570"))
    assert f"module {OLD} for" in machine.step(preinstalled(), "driver")
    assert snapshot(machine) == before
    machine.run("sudo nvidia-uninstall --silent && sudo systemctl disable gpurig-persistence.service")


@life.chapter
def the_pinned_branch_is_installed_and_not_the_newest(machine, downloads):
    machine.step(downloads.repository_plan("580"), "driver")
    assert_only_driver(machine, FIRST, OPEN)
    parts = ("nvidia-kernel-open-dkms", "nvidia-driver-cuda", "nvidia-persistenced", "libcuda1")
    assert packages(machine) == {
        "cuda-keyring": "1.1-1",
        "nvidia-driver-pinning-580": "580-1",
        **dict.fromkeys(parts, f"{FIRST}-1"),
    }
    assert f"{NEWEST}-1" in machine.run("apt-cache madison nvidia-kernel-open-dkms")
    assert machine.run("systemctl is-enabled gpurig-persistence.service") == "enabled"
    assert machine.run("sudo dkms --version").startswith("dkms-3.2")
    assert machine.run("ls /lib/modules/*/updates/dkms").split() == ["nvidia-uvm.ko", "nvidia.ko"]


@life.chapter
def an_images_driver_is_held_too(machine):
    held = machine.run("apt-mark showhold | grep -E 'nvidia|cuda'").split()
    machine.run(f"sudo apt-mark unhold {' '.join(held)}")
    machine.step(preinstalled(), "driver")
    assert {"libcuda1", "nvidia-driver-cuda", "nvidia-kernel-open-dkms"} <= set(
        machine.run("apt-mark showhold").split()
    )
    machine.run(f"sudo apt-mark hold {' '.join(held)}")


@life.chapter
def neither_an_upgrade_nor_a_rerun_takes_a_later_build(machine, downloads):
    before = snapshot(machine)
    downloads.publish("good", LATER)
    machine.run("sudo apt-get update && sudo DEBIAN_FRONTEND=noninteractive apt-get upgrade --yes")
    assert f"Candidate: {LATER}-1" in machine.run("apt-cache policy nvidia-kernel-open-dkms")
    assert snapshot(machine) == before
    run_again(machine, downloads.repository_plan("580"))
    assert snapshot(machine) == before


@life.chapter
def a_bad_download_does_not_cost_the_working_driver(machine, downloads):
    before, repository, runfile = snapshot(machine), downloads.repository_plan, downloads.runfile_plan
    assert "nvidia.ko" in before[1]
    for plan, cause in (
        (repository("590", f"mirrors.nvidiaKeyringSha256={WRONG}"), "the expected checksum"),
        (repository("590", mirror="tampered"), "altered or not signed"),
        (repository("590", mirror="forged"), "altered or not signed"),
        (repository("595"), "no pinning package for driver 595"),
        (runfile(LATER, f"software.driver.sha256={WRONG}"), "the expected checksum"),
        (runfile(LATER, f"software.driver.url={downloads.url}/gone.run"), "could not download"),
    ):
        assert cause in failure(machine, plan)
        assert snapshot(machine) == before, cause


@life.chapter
def a_mirror_with_another_key_keeps_the_driver(machine, downloads):
    downloads.publish("other", FIRST, key="other")
    before = snapshot(machine)
    machine.step(downloads.repository_plan("580", mirror="other"), "driver")
    assert snapshot(machine) == (before[0], before[1].replace("/good/", "/other/"))


@life.chapter
def a_change_of_branch_and_flavour_is_resumed_after_a_failed_build(machine, downloads):
    plan = downloads.repository_plan(NEWEST, "software.driver.module=proprietary")
    machine.run("sudo touch /run/break-build")
    assert "the module does not build" in failure(machine, plan)
    machine.run("sudo rm /run/break-build")
    machine.step(plan, "driver")
    assert_only_driver(machine, NEWEST, PROPRIETARY)
    assert set(packages(machine).values()) == {"1.1-1", f"{NEWEST}-1"}
    assert set(packages(machine)) <= set(machine.run("apt-mark showhold").split())
    assert machine.run("sudo dpkg --audit") == ""


@life.chapter
def a_runfile_replaces_the_packages_and_is_not_run_twice(machine, downloads):
    plan = downloads.runfile_plan(LATER, "software.driver.module=proprietary")
    machine.step(plan, "driver")
    assert_only_driver(machine, LATER, PROPRIETARY)
    before = snapshot(machine)
    assert before[0] == {}
    assert downloads.url not in before[1]
    run_again(machine, plan)
    assert snapshot(machine) == before


@life.chapter
def an_old_runfile_gets_its_own_flags_and_is_resumed(machine, downloads):
    plan = downloads.runfile_plan(OLD, "software.driver.module=open")
    machine.run("sudo touch /run/break-build")
    assert "installer failed" in failure(machine, plan)
    machine.run("sudo rm /run/break-build")
    machine.step(plan, "driver")
    assert_only_driver(machine, OLD, OPEN)


@life.chapter
def packages_replace_a_runfile(machine, downloads):
    machine.step(downloads.repository_plan("580"), "driver")
    assert_only_driver(machine, LATER, OPEN)
    machine.run("test ! -e /usr/bin/nvidia-uninstall")


@life.chapter
def every_gpu_must_run_the_new_module_with_persistence_on(machine):
    # A container shares its host's kernel, so modprobe is replaced. The unit is the real one, less its conditions.
    unit = "/etc/systemd/system/gpurig-persistence.service.d"
    machine.run(
        f"sudo mkdir {unit} && sudo tee {unit}/here.conf",
        "[Unit]\nConditionVirtualization=\n[Service]\nExecCondition=\n",
    )
    machine.run("sudo install /dev/stdin /usr/local/sbin/modprobe", MODPROBE)
    for module in ("nvidia", "nvidia-uvm"):
        machine.run(f"echo {module} | sudo tee /run/unloadable")
        assert f"the module does not load: {module};" in failure(machine, preinstalled(), GPUS="2")
    machine.run("sudo rm /run/unloadable")
    assert "nvidia-smi cannot reach" in failure(machine, preinstalled(), GPUS="2")
    machine.run("sudo tee /run/gpus", f"{FIRST}, Disabled\n" * 2)
    assert f"0 of 2 GPUs run driver {LATER}" in failure(machine, preinstalled(), GPUS="2")
    machine.run("sudo tee /run/gpus", f"{LATER}, Disabled\n" * 2)
    assert "2 of 4 GPUs" in failure(machine, preinstalled(), GPUS="4")
    machine.run("sudo rm /dev/nvidia-uvm && sudo mv /usr/bin/nvidia-modprobe /tmp")
    assert "/dev/nvidia-uvm" in failure(machine, preinstalled(), GPUS="2")
    machine.run("sudo mv /tmp/nvidia-modprobe /usr/bin")
    assert f"module {LATER} for" in machine.step(preinstalled(), "driver", GPUS="2")


@life.chapter
def fabric_manager_comes_only_with_switches_and_at_the_drivers_version(machine, downloads):
    plan, running = downloads.repository_plan("580"), "systemctl is-active nvidia-fabricmanager"
    machine.run("sudo sh -e", PCI_DEVICE.format("0x15b3", "0x020700", "ordinary"))
    machine.step(plan, "driver", GPUS="2")
    assert "nvidia-fabricmanager" not in packages(machine)

    machine.run("sudo sh -e", PCI_DEVICE.format("0x10de", "0x068000", "none"))
    machine.run("sudo rm /var/lib/gpurig/steps/driver/record.json")
    assert f"Candidate: {NEWEST}-1" in machine.run("apt-cache policy nvidia-fabricmanager")
    machine.step(plan, "driver", GPUS="2")
    assert packages(machine)["nvidia-fabricmanager"] == f"{LATER}-1"
    assert "nvidia-fabricmanager" in machine.run("apt-mark showhold")
    assert machine.run(f"{running}; systemctl is-enabled nvidia-fabricmanager").split() == ["active", "enabled"]
    units = "nvidia-fabricmanager.service nvidia-persistenced.service gpurig-idle-peer.service ssh.service"
    assert machine.run(f"perl - {units}", RESTARTED) == "ssh.service"


@life.chapter
def b200_and_branch_620_get_their_own_packages_and_a_missing_version_is_refused(machine, downloads):
    downloads.publish("good", "620.70.06", "620.73.04")
    machine.run("sudo sh -e", PCI_DEVICE.format("0x15b3", "0x020700", "SMDL=SW_MNG"))
    machine.run("sudo systemctl stop nvidia-fabricmanager && sudo dpkg --force-hold --purge nvidia-fabricmanager")
    # The library alone, which spares the test two more builds of the module.
    script = (
        "cd /var/lib/gpurig/steps/driver/work && sudo systemctl daemon-reload && "
        "sudo WORK=. STATE=/var/lib/gpurig SOURCE=nvidia VERSION= MODULE= bash -c "
        "'for lib in common apt driver-sources fabric; do source lib/$lib.sh; done; start_fabric_manager $0'"
    )
    machine.run("sudo sh -c 'mv /etc/apt/sources.list.d/cuda*.list /tmp/cuda.list'")
    assert "no nvlsm. Install it, or set" in machine.attempt(f"{script} 620.70.06; cat cause; sudo rm cause*").stdout
    machine.run("sudo mv /tmp/cuda.list /etc/apt/sources.list.d")
    assert "no Fabric Manager 580.1.2" in machine.attempt(f"{script} 580.1.2; cat cause").stdout
    machine.run(f"{script} 620.70.06 && systemctl is-active nvidia-fabricmanager && dpkg -s nvlsm infiniband-diags")
    assert packages(machine)["libnvidia-fmdrv1"] == "620.70.06-1"
    assert machine.run("cat /etc/modules-load.d/gpurig-fabric.conf").split() == ["ib_umad", "mlx5_ib"]
    assert {"ib_umad", "mlx5_ib"} <= set(machine.run("cat /run/probed").split())


@life.chapter
def prepare_keeps_the_kernel_of_an_images_driver_and_a_host_gets_no_other_kernel(machine):
    machine.run("sudo touch /boot/vmlinuz-9.0.0-1-cloud-amd64")
    script = "source lib/common.sh; source lib/apt.sh; source lib/kernel.sh; header_packages"
    done = machine.attempt(
        f"cd /var/lib/gpurig/steps/driver/work; sudo WORK=. ON_HOST=yes bash -c '{script}'; cat cause"
    )
    assert done.stdout.startswith("apt has no linux-headers-9.0.0-1-cloud-amd64. Install them")
    machine.run(
        "sudo sh -ec 'mv /var/lib/gpurig/driver /tmp; rm /var/lib/gpurig/steps/prepare/record.json;"
        "mkdir /lib/modules/9.0.0-1-cloud-amd64; cp /lib/modules/6*/updates/dkms/nvidia.ko /lib/modules/9*/;"
        "depmod 9.0.0-1-cloud-amd64'"
    )
    assert "moving to the current kernel" not in machine.step(rehearsal_plan(), "prepare")


@life.chapter
def components_are_added_once_and_to_debians_sources_only(machine):
    vendor = "deb [trusted=yes] file:/tmp/cloud/vendor bookworm main"
    machine.run("sh -e", CLOUD_ARCHIVES)
    machine.run("cat >/tmp/cloud/sources/debian.sources", CLOUD_SOURCES.format("main", "main non-free-firmware"))
    machine.run("cat >/tmp/cloud/sources/vendor.list", vendor)
    machine.copy(paths.BOOTSTRAP / "lib", "/tmp/cloud/lib")
    machine.run("rm /tmp/cloud/lib/notes.sh")
    script = ". lib/common.sh; . lib/apt.sh; enable_components contrib non-free non-free-firmware"
    expected = CLOUD_SOURCES.format(
        "main contrib non-free non-free-firmware", "main non-free-firmware contrib non-free"
    )
    for _ in range(2):
        machine.run(f"cd /tmp/cloud && WORK=. ON_HOST=yes APT_CONFIG=$PWD/apt.conf bash -c '{script}'")
        assert machine.run("cat /tmp/cloud/sources/debian.sources") == expected.strip()
    assert machine.run("cat /tmp/cloud/sources/vendor.list") == vendor


@pytest.mark.more
def test_a_drivers_life_on_one_machine(request):
    life.run(request)


@pytest.mark.slow
def test_down_gives_a_host_its_own_dkms_back(machine, downloads):
    versions, state = "dpkg-query --show", "/var/lib/gpurig"
    machine.copy(paths.BOOTSTRAP, "bootstrap")
    machine.run(f"sudo mkdir {state}/undo /opt/gpurig/uninstall")
    machine.run("sudo cp bootstrap/lib/apt.sh bootstrap/lib/mtu.sh /opt/gpurig/uninstall")
    machine.run(f"{versions} --showformat '${{Package}}\\n' | sudo tee {state}/undo/packages-before")
    before = machine.run(versions)
    machine.step(downloads.repository_plan("580"), "driver", ON_HOST="yes")
    assert machine.run("sudo dkms --version").startswith("dkms-3.2")
    machine.run(f"sudo GPURIG=/opt/gpurig STATE={state} bash bootstrap/host/undo.sh")
    assert machine.run(versions) == before


@pytest.mark.slow
def test_on_ubuntu_the_driver_is_nvidias_alone_and_brings_no_desktop(machine):
    """On Debian, which stands in for Ubuntu with an archive that is ahead of NVIDIA's under the same names."""
    downloads = Downloads(machine, "ubuntu-24.04")
    downloads.publish("good", FIRST)
    downloads.add_ubuntu_archive(LATER)
    machine.step(downloads.repository_plan("580"), "driver")
    assert_only_driver(machine, FIRST, OPEN)
    assert set(packages(machine).values()) == {"1.1-1", "580-1", f"{FIRST}-1"}
    assert "libnvidia-gl-580" not in packages(machine)
    downloads.publish_runfile(LATER)
    machine.step(downloads.runfile_plan(LATER), "driver")
    assert f"Candidate: {LATER}-1" in machine.run("apt-cache policy nvidia-utils-580")
