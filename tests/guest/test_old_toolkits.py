"""Toolkits before CUDA 12, really installed.

NVIDIA's installer is stood in for by Debian's build of the same nvcc, packed in the installer's layout.
"""

from pathlib import Path

import pytest
from support.machine import booted
from support.plans import rehearsal_plan
from support.scenario import Scenario

from gpurig.plan.payload import result_of

pytestmark = [pytest.mark.slow, pytest.mark.guest]
STANDINS = Path(__file__).parents[1] / "standins" / "cuda"
GPU_CHECKS = dict.fromkeys(("device-query", "cuda-gpu", "cudnn-gpu"), "not verified")
life = Scenario()


def plan_with(*overrides):
    return rehearsal_plan("software.frameworks={}", *overrides)


@pytest.fixture
def machine():
    with booted("old-toolkits") as machine:
        machine.step(plan_with(), "ready")
        machine.prepare(plan_with())
        yield machine


def install_and_verify(machine, plan):
    for name in ("cuda", "cudnn"):
        machine.step(plan, name)
    checks = result_of(machine.step(plan, "verify", STEPS="prepare cuda cudnn"))["checks"]
    assert {check["name"]: check["status"] for check in checks} == {"cuda-cpu": "passed"} | GPU_CHECKS
    machine.run("test -d $CUDA_HOME/include -a -e $CUDA_HOME/lib/libcublas.so")
    machine.run("test -e $CUDNN_HOME/include/cudnn.h -a -e $CUDNN_HOME/lib/libcudnn.so")
    return checks[0]["detail"]


@life.chapters({"cuda": "10.2", "cudnn": "7.6.5"}, {"cuda": "11.8", "cudnn": "8.9"})
def conda_forges_libraries_load_and_shadow_none_of_the_systems(machine, cuda, cudnn):
    plan = plan_with(f"software.cuda={cuda}", f"software.cudnn={cudnn}")
    assert "no nvcc" in install_and_verify(machine, plan)
    assert "libstdc++" not in machine.run("ls $(cat /opt/gpurig/env.d/cud{a,nn}.conf)")
    done = machine.attempt_step(plan, "verify", STEPS="prepare cuda cudnn", GPUS="1")
    assert done.returncode == 1
    assert "cudaGetDeviceCount failed" in done.stdout


@life.chapter
def the_installers_nvcc_compiles_the_probe_with_a_gcc_that_it_accepts(machine):
    machine.copy(STANDINS, "/var/tmp/cuda")
    machine.run("cd /var/tmp/cuda && bash from-debian.sh /opt/gpurig/cuda-11.8/lib")
    url, sha256 = machine.serve("/var/tmp/cuda", 8081), machine.run("sha256sum /var/tmp/cuda/cuda.run").split()[0]
    cuda = f'{{version: "11.8", source: nvidia, url: "{url}/cuda.run", sha256: "{sha256}"}}'
    plan = plan_with(f"software.cuda={cuda}", "software.cudnn=8.9.0.131")
    assert "built with CUDA 11.8, loads cuDNN 8.9.0" in install_and_verify(machine, plan)
    assert "release 11.8" in machine.run("/usr/local/cuda-11.8/bin/nvcc --version")
    assert machine.run("gcc -dumpversion") == "12"


def test_old_toolkits_are_installed_one_after_another(request):
    life.run(request)
