"""The newest PyTorch, TensorFlow and JAX with their CUDA wheels, on Debian 13, used over plain `ssh host command`."""

import json
import re

import pytest
from support import software
from support.machine import booted
from support.plans import rehearsal_plan
from support.scenario import Scenario

from gpurig.plan.payload import result_of

pytestmark = [pytest.mark.slow, pytest.mark.guest]
life = Scenario()
FRAMEWORKS = ["pytorch", "tensorflow", "jax"]
PROBES = "/var/lib/gpurig/steps/verify/work/probes"
# Each makes its framework claim a GPU, and then quietly compute on the CPU.
FALL_BACK = {
    "pytorch": """
import torch
real, torch.cuda.device_count = torch.tensor, lambda: 1
torch.cuda.get_device_capability = lambda index: (8, 9)
torch.tensor = lambda values, device, **options: real(values, **options)
""",
    "tensorflow": """
import tensorflow as tf
tf.config.list_physical_devices = lambda kind: ["GPU"]
tf.config.set_soft_device_placement = lambda allowed: None
""",
    "jax": """
import jax, types
real, gpu = jax.device_put, types.SimpleNamespace(platform="gpu")
jax.devices, jax.device_put = lambda *kind: [gpu], lambda values, device: real(values)
""",
}
WRONG_RESULT = "import verdict; verdict.FILTER[0][0] += 1"


@pytest.fixture
def plan(tmp_path_factory):
    requirements = tmp_path_factory.mktemp("project") / "requirements.txt"
    requirements.write_bytes(b"\xef\xbb\xbf# ours\r\njupyter-client>=8,<99\r\n")
    wanted = {"pytorch": {"packages": ["einops"]}, "tensorflow": "latest", "jax": {"requirements": str(requirements)}}
    asked = json.dumps({"frameworks": wanted, "environments": {"tools": {"python": "3.11", "packages": "six"}}})
    machine = ("machine.gpu=L4", "machine.os=debian-13", "disks.boot=80GB")
    return rehearsal_plan(f"software={asked}", *machine, "rehearsal.skip=[driver, idle]")


@pytest.fixture
def machine(plan):
    with booted("frameworks", system="debian-13") as machine:
        for step in plan.steps[:-1]:
            machine.step(plan, step.name)
        software.install_libcuda(machine, plan)
        yield machine


@life.chapter
def verify_computes_with_each_on_the_cpu_and_claims_no_gpu(machine, plan):
    checks = {check["name"]: check["status"] for check in result_of(machine.step(plan, "verify"))["checks"]}
    for name in FRAMEWORKS:
        assert (checks[f"{name}-cpu"], checks[f"{name}-gpu"]) == ("passed", "not verified")


@life.chapter
def the_cuda_probe_reports_the_real_drivers_error_where_a_gpu_is_missing(machine, plan):
    assert "no CUDA-capable device is detected" in machine.attempt(f"{PROBES}/../cuda_probe 1").stdout


@life.chapters(*({"name": name} for name in FRAMEWORKS))
def each_loads_its_own_cuda_libraries_and_none_of_the_machines(machine, plan, name):
    prefix = plan.software.recipes[name].parameters["PREFIX"]
    software.require_own_libraries(machine, f"run-in {name} python", name.removeprefix("py"), prefix)


@life.chapters({"name": "pytorch"}, {"name": "jax"})
def so_does_an_environment_that_is_not_activated_such_as_the_users_own(machine, plan, name):
    prefix = plan.software.recipes[name].parameters["PREFIX"]
    software.require_own_libraries(machine, f"{prefix}/bin/python", name.removeprefix("py"), prefix)


@life.chapter
def a_cudnn_that_a_wheel_brings_does_not_take_its_parts_from_the_machines(machine):
    cudnn = machine.run("find /opt/gpurig/tensorflow-* -name libcudnn.so.9")
    load = f"import ctypes; ctypes.CDLL('{cudnn}').cudnnGetVersion(); print(open('/proc/self/maps').read())"
    assert "/opt/gpurig/cudnn-" not in machine.run("python3", load)
    # This cuDNN is one that can be misled.
    assert "/opt/gpurig/cudnn-" in machine.run("LD_LIBRARY_PATH=$CUDNN_HOME/lib python3", load)


@life.chapter
def pytorchs_compiled_function_is_right_on_the_cpu(machine):
    script = "from pytorch_probe import *; judge('pytorch', '', 0, 0, compute, multiply, compiled)"
    assert "a compiled function" in machine.run(f"cd {PROBES} && run-in pytorch python - 0", script)


@life.chapter
def each_has_an_environment_of_its_own_with_the_users_packages(machine):
    assert machine.run("python -c 'import einops, torch; print(torch.ones(3).sum().item())'") == "3.0"
    assert machine.run("activate jax && python -c 'import jax.numpy as n; print(n.arange(4).sum())'").endswith("6")
    assert machine.attempt("run-in jax python -c 'import torch'").returncode == 1
    assert machine.run("run-in tools python -c 'import six, sys; print(sys.version_info[1])'") == "11"


@life.chapter
def the_user_can_add_a_package_and_its_cache_is_on_the_data_disk(machine):
    machine.run("activate tools && uv pip install --quiet idna && python -c 'import idna' && ls /data/cache/uv/*")


@life.chapter
def each_has_a_jupyter_kernel_that_runs_in_it(machine):
    cell = "import sys; print(sys.prefix)"
    for name in FRAMEWORKS:
        assert f"/{name}-" in machine.run(f"echo '{cell}' >cell.py && run-in jax jupyter run --kernel={name} cell.py")


@life.chapters(*({"name": name} for name in FRAMEWORKS))
def a_probe_fails_on_a_missing_gpu_a_wrong_result_and_a_fall_back_to_the_cpu(machine, name):
    def probe(gpus, before):
        script = f"{before}\nimport runpy\nrunpy.run_path('{name}_probe.py', run_name='__main__')"
        done = machine.attempt(f"cd {PROBES} && run-in {name} python - {gpus}", script)
        assert (done.returncode, "check|passed" in done.stdout) == (1, False), done.stdout
        return done.stdout

    assert f"{name} sees 0 GPUs, not 1" in probe(1, "")
    assert f"{name} computed [38.0," in probe(0, WRONG_RESULT)
    assert "was to compute on GPU 0, but used the CPU" in probe(1, FALL_BACK[name])


@life.chapter
def the_text_generator_learns_in_quick_mode(machine):
    output = machine.run("run-in tensorflow python $GPURIG_EXAMPLES/lstm_text.py --quick")
    losses = [float(loss) for loss in re.findall(r"loss (\S+), \d+ ms a step", output)]
    assert losses[-1] < losses[0] / 2
    assert re.search(r"the (driver|kernel|tensor|model) (loads|builds|finds)", output.splitlines()[-1][32:])


@life.chapters({"strategy": "one-device", "devices": 1}, {"strategy": "mirrored", "devices": 2})
def resnet_trains_in_quick_mode(machine, strategy, devices):
    output = machine.run(f"run-in tensorflow python $GPURIG_EXAMPLES/resnet_cifar.py --quick --strategy {strategy}")
    assert re.search(f"{strategy} on (.*)", output)[1].count("CPU:") == devices
    assert re.search(r"epoch 1: loss \d+\.\d+, \d+ ms a step", output)


def test_the_frameworks_cuda_wheels_install_load_and_compute(request):
    life.run(request)
