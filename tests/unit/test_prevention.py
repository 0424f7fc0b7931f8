"""What the planner and the steps do so that a known failure does not come."""

import os
import subprocess
import sys

import pytest
from support.plans import draft

from gpurig.base import paths
from gpurig.doctor.log import diagnose

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the scripts run on Linux")
THREE = {"frameworks": {"pytorch": "latest", "tensorflow": "latest", "jax": "latest"}}
# A cloud kernel on which the module loads only once the extra package is there.
SLIM_KERNEL = """
modprobe() { [[ ${extra_installed-} ]] || { echo "modprobe: ERROR: could not insert 'nvidia': $REFUSAL" >&2; false; }; }
apt-cache() { echo "$OFFERED"; }
apt_install() { extra_installed=yes; echo "installed $*"; }
dmesg() { printf 'eth0: link up\\nnvidia: Unknown symbol drm_ioctl (err -2)\\n'; }
uname() { echo 6.8.0-1021-aws; }
say() { :; }
load_module nvidia
"""


def shell(library, script, **variables):
    command = ["bash", "-euo", "pipefail", "-c", f'source "$0"\n{script}', paths.BOOTSTRAP / "lib" / library]
    return subprocess.run(command, env={"PATH": os.defpath} | variables, capture_output=True, text=True, check=False)


def test_the_plan_shows_gpu_memory_apart_from_ram():
    reasons = draft({"cloud": "gcp", "gpu": "L4:2"}).reasons
    assert reasons["gpu"].startswith("24 GB of GPU memory each")
    assert reasons["type"].endswith("96 GB")


@pytest.mark.parametrize(("boot", "warned"), [("30GB", True), ("50GB", False)])
def test_a_boot_disk_too_small_for_its_frameworks_is_warned_of(boot, warned):
    plan = draft({"cloud": "gcp", "gpu": "L4"}, software=THREE, disks={"boot": boot})
    assert [problem.severity for problem in plan.problems if problem.path == "disks.boot"] == ["warning"] * warned


def test_a_tensorflow_from_before_its_extra_gets_ptxas_and_libdevice():
    plan = draft({"cloud": "gcp", "gpu": "T4"}, software={"frameworks": {"tensorflow": "2.12"}})
    assert "nvidia-cuda-nvcc-cu11==11.8.89" in plan.software.recipes["tensorflow"].pypi


@on_linux
def test_xla_is_pointed_at_the_environments_own_tools_and_other_flags_stay(tmp_path):
    prefix, script = tmp_path / "a $b", 'eval "$(point_xla_at_own_tools)"; echo "${XLA_FLAGS-unset}"'
    wheels = prefix / "lib/python3.12/site-packages/nvidia"
    (wheels / "cublas/lib").mkdir(parents=True)
    assert shell("xla.sh", script, PREFIX=str(prefix)).stdout == "unset\n"
    (wheels / "cuda_nvcc/nvvm/libdevice").mkdir(parents=True)
    flags = shell("xla.sh", script, PREFIX=str(prefix), XLA_FLAGS="--mine").stdout
    assert flags == f"--mine --xla_gpu_cuda_data_dir={wheels}/cuda_nvcc\n"


@on_linux
def test_a_slim_kernel_gets_its_extra_modules_when_the_driver_needs_them():
    done = shell("module.sh", SLIM_KERNEL, SOURCE="nvidia", REFUSAL="Unknown symbol in module", OFFERED="yes")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "installed linux-modules-extra-6.8.0-1021-aws")


@on_linux
@pytest.mark.parametrize(
    ("source", "refusal", "offered", "cause"),
    [
        ("nvidia", "Unknown symbol in module", "", "kernel-extra-modules-missing"),
        ("preinstalled", "Unknown symbol in module", "yes", "kernel-extra-modules-missing"),
        ("nvidia", "Key was rejected by service", "yes", "secure-boot-unsigned-module"),
    ],
)
def test_a_module_that_does_not_load_leaves_the_reason_in_the_log(source, refusal, offered, cause):
    done = shell("module.sh", SLIM_KERNEL, SOURCE=source, REFUSAL=refusal, OFFERED=offered)
    assert (done.returncode, diagnose(done.stdout)[0].cause) == (1, cause)
    assert "drm_ioctl" in done.stdout
    assert "installed" not in done.stdout


@on_linux
def test_a_failed_build_shows_the_errors_of_this_runs_make_log(tmp_path):
    for age, name, error in ((1, "old", "stale"), (3, "new", "implicit declaration of function 'del_timer'")):
        log = tmp_path / name / "make.log"
        log.parent.mkdir()
        log.write_text(f'echo "  ERROR: a recipe";\ncommon/inc/nv-timer.h:5:1: error: {error}\n')
        os.utime(log, (age, age))
    (tmp_path / "began").touch()
    os.utime(tmp_path / "began", (2, 2))
    [shown] = shell("module.sh", 'show_build_errors "$AT/began" "$AT"', AT=str(tmp_path)).stdout.splitlines()
    assert diagnose(shown)[0].cause == "kernel-too-new-for-driver"
