"""The doctor on a guest with light steps."""

import pytest
from support.needs import need_sandbox
from support.project import STACK, Project
from support.scenario import Scenario
from support.ward import FOREIGN_NVCC, Ward, causes, finding

from gpurig.base import paths

pytestmark = [pytest.mark.guest, pytest.mark.more]
SHARED_SERVER = rf"""
{FOREIGN_NVCC}
useradd --create-home --shell /bin/bash ada
install -D --owner ada /home/gpurig/.ssh/authorized_keys /home/ada/.ssh/authorized_keys
sed s/11.8/10.1/g /usr/local/cuda-11.8/bin/nvcc | install /dev/stdin /usr/bin/nvcc
mkdir /usr/local/cuda-11.8/lib64
cp /usr/bin/true /usr/local/cuda-11.8/lib64/libcudnn.so.8
echo 'export PATH=/usr/local/cuda-11.8/bin:$PATH LD_LIBRARY_PATH=/usr/local/cuda-11.8/lib64' >>/home/ada/.bashrc
sed -i '1i echo Welcome to the lab' /home/ada/.bashrc
echo 'raise SystemExit(3)' >/home/ada/json.py
mkdir -p /var/lib/dkms/nvidia
"""
visit = Scenario()


@pytest.fixture
def ward(new_home, tmp_path):
    need_sandbox("nspawn")
    project = Project(tmp_path)
    project.script("mtu").write_bytes((paths.BOOTSTRAP / "steps/mtu.sh").read_bytes())
    project.set("machine={cloud: sandbox, gpu: none, backend: nspawn}", "disks={}", "network.mtu=1400", "software={}")
    project.gpurig("up", STACK, "--yes")
    return Ward(project, str(project.stack_file))


@visit.chapter
def a_user_without_sudo_learns_what_is_wrong_and_nothing_changes(ward):
    ward.as_root(SHARED_SERVER)
    before, answer = ward.snapshot(), ward.doctor("--host", "ada@guest", fails=True)
    assert ward.snapshot() == before
    assert causes(answer) >= {"kernel-updated-module-missing", "cuda-library-missing", "cuda-toolkit-mismatch"}
    assert "libcudnn_ops_infer.so.8" in finding(answer, "cuda-library-missing")["summary"]
    compilers = {row["version"]: row["wins"] for row in answer["toolkits"] if row["name"] == "nvcc"}
    assert compilers == {"10.1": ["command"], "11.8": ["login"]}
    assert {"name": "kernel-log", "status": "not checked"}.items() <= answer["checks"][6].items()


@visit.chapter
def fix_reruns_the_deployed_step_and_not_the_edited_one(ward):
    ward.as_root("ip link set tap0 mtu 1500")
    ward.project.set("network.mtu=1300")
    # The light steps install no driver and no toolkit, so those stay missing.
    answer = ward.doctor("--fix", "--yes", fails=True)
    assert ward.run("cat /sys/class/net/tap0/mtu") == "1400"
    assert answer["repair"]["steps"][0] == "mtu" and answer["repair"]["steps"][-1] == "verify"
    assert "drift" in answer["mended"]
    assert "mtu" in finding(answer, "pending-changes")["summary"]


def test_the_doctor_examines_and_mends_a_guest(request):
    visit.run(request)
