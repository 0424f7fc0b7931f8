"""The probes and the read-only checks, on this machine's own GPU, toolkit and frameworks. They change no driver."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from bootstrap.idle import observe
from gpurig.base import paths
from gpurig.catalog import catalog
from gpurig.config.parse import parse_spec
from gpurig.doctor.log import diagnose
from gpurig.machine.usage import parse_usage
from gpurig.plan.facts import Facts
from gpurig.planner import make_plan
from gpurig.remote.inspect_host import parse_host_facts

PROBES = paths.BOOTSTRAP / "probes"
HIDDEN = {"CUDA_VISIBLE_DEVICES": ""}
PACKAGES = {"pytorch": "torch", "jax": "jax", "tensorflow": "tensorflow"}


def run(*command, cwd=None, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    done.output = done.stdout + done.stderr
    return done


def python(*arguments, **variables):
    return run(sys.executable, *arguments, **variables)


def need(package):
    if not importlib.util.find_spec(package):
        pytest.skip(f"{package} is not installed")


def torchrun(processes, *arguments):
    need("torch")
    return python("-m", "torch.distributed.run", "--nproc-per-node", processes, "--master-addr=127.0.0.1", *arguments)


@pytest.fixture(scope="module")
def plan():
    """Of this machine as an existing host."""
    answer = python(paths.BOOTSTRAP / "host/look.py", "gpu", "", "").stdout.rpartition("gpurig-found:")[2]
    config = {"gpurig:machine": {"cloud": "host", "address": "localhost"}}
    return make_plan("gpu", parse_spec(config), Facts(host=parse_host_facts(answer)))


@pytest.fixture
def gpus(plan):
    return plan.machine.gpu_count


@pytest.fixture
def step(plan, tmp_path):
    """Runs a planned step's script, with the machine's own CUDA and cuDNN in place of ours."""
    work, folder = tmp_path / "work", tmp_path / "installed"
    shutil.copytree(paths.BOOTSTRAP, work)
    folder.mkdir()
    toolkit = Path(shutil.which("nvcc")).parents[1]
    (folder / "env.sh").write_text(f"export CUDA_HOME={toolkit} CUDNN_HOME={os.environ.get('CUDNN_HOME', '/usr')}\n")

    def run_step(name, script, **changed):
        [planned] = [one for one in plan.steps if one.name == name]
        variables = {"STEP": name, "WORK": work, "STATE": folder, "GPURIG": folder, "ON_HOST": 1}
        done = run("bash", script, cwd=work, **variables | dict(planned.parameters) | changed)
        done.checks = json.loads((work / "result.json").read_text()) if (work / "result.json").exists() else None
        return done

    return run_step


def test_the_planner_knows_the_gpu_by_the_name_that_the_driver_gives(plan):
    told = run("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader").stdout.split()
    assert told == [catalog().gpus[plan.machine.gpu].compute] * plan.machine.gpu_count


def test_the_hosts_driver_is_accepted_unless_it_is_too_old(step):
    assert step("driver", "host/check-driver.sh").returncode == 0
    assert step("driver", "host/check-driver.sh", MIN_VERSION=9999).returncode == 1


def test_verify_passes_with_every_installed_framework(step):
    names = [name for name, package in PACKAGES.items() if importlib.util.find_spec(package)]
    probes = "\n".join(f"{name} {sys.executable} probes/{name}_probe.py" for name in names)
    done = step("verify", "steps/verify.sh", PROBES=probes)
    assert done.returncode == 0, done.output
    assert done.checks["status"] == "verified"
    wanted = {"driver", "device-query", "cuda-gpu", "cudnn-gpu", *(f"{name}-gpu" for name in names)}
    assert wanted <= {check["name"] for check in done.checks["checks"]}


@pytest.mark.parametrize(
    ("changed", "cause"), [(HIDDEN, "gpu-not-visible"), ({"COMPUTE_CAPABILITY": "12.1"}, "gpu-arch-unsupported")]
)
def test_verify_fails_and_the_doctor_says_why(step, changed, cause):
    done = step("verify", "steps/verify.sh", **changed)
    assert (done.returncode, done.checks) == (1, None)
    assert diagnose(done.output)[0].cause == cause


@pytest.mark.parametrize("framework", PACKAGES)
def test_a_framework_that_falls_back_to_the_cpu_fails(framework, gpus):
    need(PACKAGES[framework])
    done = python(PROBES / f"{framework}_probe.py", gpus, **HIDDEN)
    assert done.returncode == 1
    assert diagnose(done.output)[0].cause == "gpu-not-visible"


def test_the_probe_for_a_toolkit_without_nvcc(gpus):
    assert "check|passed|cudnn-gpu" in python(PROBES / "cuda_libraries_probe.py", gpus).stdout
    assert python(PROBES / "cuda_libraries_probe.py", gpus + 1).returncode == 1


def test_the_device_query_of_start(gpus):
    assert python(PROBES / "device_query.py").stdout.count("gpurig|device|") == gpus
    assert "CUDA_ERROR_NO_DEVICE" in python(PROBES / "device_query.py", **HIDDEN).stderr


def test_the_kernel_of_gkes_verify_job(gpus, tmp_path):
    python(PROBES / "gke_probe.py", 4096, tmp_path / "report")
    sums = [gpu["sum"] for gpu in json.loads((tmp_path / "report").read_text())["gpus"]]
    assert sums == [sum(number**2 for number in range(4096))] * gpus


def test_nccl_sums_with_one_process_for_each_gpu(gpus):
    done = torchrun(gpus, PROBES / "all_reduce_probe.py", "nccl")
    assert done.returncode == 0 and done.stdout.count('"device": "cuda"') == gpus, done.output


@pytest.mark.parametrize("device", ["0", "int(os.environ['LOCAL_RANK'])"])
def test_the_doctor_names_a_process_too_many(gpus, device):
    program = "import os, torch, torch.distributed as d; d.init_process_group('nccl')"
    program += f"; d.all_reduce(torch.ones(1).cuda({device}))"
    done = torchrun(gpus + 1, "--no-python", sys.executable, "-c", program)
    assert "more processes than GPUs" in diagnose(done.output)[0].summary


@contextmanager
def on_the_gpu(loop):
    need("torch")
    program = f"import time, torch\nx = torch.ones(8192, 8192).cuda(); print(flush=True)\nwhile True: {loop}"
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            # The driver averages the load over up to a second.
            time.sleep(3)
            yield
        finally:
            process.kill()


@pytest.mark.parametrize(("loop", "works"), [("time.sleep(1)", False), ("(x @ x).sum().item()", True)])
def test_idle_stop_and_status_tell_work_from_held_memory(loop, works):
    with on_the_gpu(loop):
        look, glance = observe.look(Path("/")), parse_usage(run("bash", paths.BOOTSTRAP / "tools/glance.sh").stdout)
    assert ("GPU work" in look.busy, look.failed) == (works, {})
    assert (glance.gpus[0].utilization_percent > 50) == works
    assert glance.gpus[0].memory_used_mib >= 256


def test_the_doctor_finds_nothing_wrong_and_lists_each_file_once():
    done = python("-m", "gpurig", "doctor", "--json")
    assert done.returncode == 0, done.output
    report = json.loads(done.stdout)
    passed = {check["name"] for check in report["checks"] if check["status"] == "passed"}
    assert passed >= {"gpu", "driver-versions", "driver-fits", "nvidia-smi", "toolkits"}
    unreached = [row for row in report["toolkits"] if not row["in_reach"]]
    reached = {os.path.realpath(row["path"]) for row in report["toolkits"] if row["in_reach"]}
    assert reached and not [row for row in unreached if os.path.realpath(row["path"]) in reached]
