"""Faults made for real on a machine with the real steps: CUDA, cuDNN, JAX, Docker, and a stand-in driver by DKMS."""

import shutil

import pytest
from support.needs import need_sandbox
from support.nvidia import Downloads
from support.project import STACK, Project
from support.scenario import Scenario
from support.ward import FOREIGN_NVCC, Ward, causes, finding

from gpurig.base import paths

pytestmark = [pytest.mark.guest, pytest.mark.slow]
DRIVER = "580.126.20"
CUDA = "/opt/gpurig/cuda-12.9"
FAULTS = rf"""
export DEBIAN_FRONTEND=noninteractive
apt-get install --yes --no-install-recommends docker.io linux-image-6.12-cloud-amd64
echo '{{"iptables": false, "ip-forward": false, "storage-driver": "vfs"}}' >/etc/docker/daemon.json
rm /etc/systemd/system/docker.service.d/gpurig-mtu.conf
systemctl daemon-reload
systemctl reset-failed
systemctl restart docker
rm /opt/gpurig/cudnn-*/lib/libcudnn_ops.so.9 {CUDA}/targets/x86_64-linux/lib/libcublasLt.so.12.*
rm /opt/gpurig/jax-*/lib/python3.??/site-packages/jaxlib/libjax_common.so
apt-mark unhold libcuda1
mount -t tmpfs -o size=64m cache /var/cache/apt/archives
! dd if=/dev/zero of=/var/cache/apt/archives/old.deb bs=1M
"""
USERS_FAULTS = f"""
{FOREIGN_NVCC}
echo 'export PATH=/usr/local/cuda-11.8/bin:$PATH' >>/home/gpurig/.bashrc
fallocate --length $(($(df --output=avail -B1 /data | tail -n 1) - 10000000)) /data/checkpoints
"""
visit = Scenario()


@pytest.fixture
def ward(new_home, tmp_path):
    need_sandbox("nspawn")
    project = Project(tmp_path)
    shutil.rmtree(project.folder / "bootstrap")
    (project.folder / "bootstrap").symlink_to(paths.BOOTSTRAP)
    software = 'software={driver: {source: nvidia, version: 580}, cuda: "12.9", cudnn: "9", frameworks: {jax: "0.12"}}'
    project.set(
        "machine={cloud: sandbox, gpu: none, backend: nspawn}", "disks={data: 10GB}", "network.mtu=1400", software
    )
    # The stand-in repository is served by the guest itself, so the first run can only fail at the driver.
    project.set("mirrors.nvidia=http://127.0.0.1:9/absent")
    assert "could not download" in project.gpurig("up", STACK, "--yes", fails=True)
    return Ward(project, str(project.stack_file))


@visit.chapter
def a_first_up_that_failed_is_told_with_its_step(ward):
    answer = ward.doctor(fails=True)
    assert "could not download" in finding(answer, "step-failed")["evidence"]
    assert "did not finish" in finding(answer, "drift")["summary"]


@visit.chapter
def a_healthy_machine_has_no_finding(ward):
    downloads = Downloads(ward)
    keyring = ward.run(f"sha256sum {downloads.publish('good', DRIVER)}/cuda-keyring_1.1-1_all.deb").split()[0]
    mirrors = (f"mirrors.nvidia={downloads.url}/good", f"mirrors.nvidiaKeyringSha256={keyring}")
    ward.project.set(*mirrors)
    ward.project.gpurig("up", STACK, "--yes")
    answer = ward.doctor()
    assert answer["findings"] == []
    assert {row["name"] for row in answer["toolkits"] if len(row["wins"]) == 2} == {
        *("nvcc", "libcublas.so.12", "libcudnn.so.9")
    }
    assert causes(ward.doctor("--host", "guest")) == {"gpu-not-visible"}


@visit.chapter
def each_fault_is_named_and_nothing_changes(ward):
    ward.as_root(FAULTS + USERS_FAULTS)
    before, answer = ward.snapshot(), ward.doctor(fails=True)
    assert ward.snapshot() == before
    told = [(found["cause"], found["summary"] + found["evidence"]) for found in answer["findings"]]
    for cause, words in (
        ("kernel-updated-module-missing", "Kernel 6.12."),
        ("kernel-headers-missing", "6.12."),
        ("cuda-library-missing", "libcudnn_ops.so.9"),
        ("cuda-library-missing", "libcublasLt.so.12"),
        ("environment-damaged", "libjax_common.so"),
        ("cuda-toolkit-mismatch", "/home/gpurig/.bashrc:"),
        ("disk-full", "/var/cache/apt/archives"),
        ("disk-full", "/data"),
        ("hold-missing", "libcuda1"),
        ("docker-mtu", "docker0 has 1500"),
    ):
        assert any(cause == name and words in text for name, text in told), (cause, words, told)


@visit.chapter
def fix_mends_what_is_ours_and_leaves_what_is_the_users(ward):
    answer = ward.doctor("--fix", "--yes", fails=True)
    assert [found["summary"].split()[0] for found in answer["findings"] if found["cause"] == "disk-full"] == ["/data"]
    assert causes(answer) == {"disk-full", "cuda-toolkit-mismatch"}
    passed = {check["name"]: check["detail"] for check in answer["verify"]["checks"] if check["status"] == "passed"}
    assert passed.keys() >= {"mtu", "cuda-cpu", "jax-cpu"}
    assert passed["driver-module"].startswith(f"{DRIVER} for 6.12.")
    assert "libcuda1" in ward.run("apt-mark showhold")
    assert ward.run("cat /sys/class/net/docker0/mtu") == "1400"
    ward.as_root("rm /data/checkpoints /usr/local/cuda-11.8/bin/nvcc")


@visit.chapter
def a_lost_start_up_line_and_a_lost_toolkit_come_back(ward):
    ward.as_root("sed -i /env.sh/d /home/gpurig/.bashrc && rm -r /opt/gpurig/cudnn-*")
    answer = ward.doctor("--fix", "--yes")
    assert set(answer["mended"]) == {"toolkit-not-in-reach", "cuda-library-missing"}
    assert not causes(answer)
    assert ward.run("command -v nvcc") == f"{CUDA}/bin/nvcc"


@visit.chapter
def a_module_older_than_its_libraries_takes_a_reboot(ward):
    """A container loads no module, so the guest's own view of /sys/module says that one is."""
    ward.as_root(
        f"echo 'int v;' | gcc -shared -x c -Wl,-soname,libcuda.so.1 -o /usr/lib/libcuda.so.{DRIVER} - && ldconfig\n"
        "mount -t tmpfs modules /sys/module && mkdir /sys/module/nvidia && echo 580.65.06 >/sys/module/nvidia/version"
    )
    boot = ward.run("cat /proc/sys/kernel/random/boot_id")
    answer = ward.doctor("--fix", "--yes")
    assert "driver-library-mismatch" in answer["mended"]
    assert ward.run("cat /proc/sys/kernel/random/boot_id") != boot


def test_the_doctor_names_and_mends_real_faults(request):
    visit.run(request)
