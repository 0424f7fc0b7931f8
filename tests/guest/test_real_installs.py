"""A rehearsal and a lock, with no step replaced."""

import json
import re
import subprocess
import sys

import pytest
from support.machine import booted
from support.needs import need_program, need_sandbox

from gpurig.config import stackfile
from gpurig.config.parse import parse_spec
from gpurig.plan.facts import Facts
from gpurig.planner import make_plan
from gpurig.planner.resolve import make_lock

pytestmark = [pytest.mark.slow, pytest.mark.engine, pytest.mark.guest]
GPU_CHECKS = {"device-query", "cuda-gpu", "cudnn-gpu"}


@pytest.fixture(autouse=True)
def tools():
    need_program("pulumi")
    need_sandbox("auto")


def gpurig(command, *arguments):
    done = subprocess.run(
        [sys.executable, "-m", "gpurig", command, "--json", *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def checks(reply, status):
    return {check["name"] for check in reply["verify"]["checks"] if check["status"] == status}


def test_the_gcp_stack_rehearses():
    reply = gpurig("rehearse", "gcp-t4-exla", "--skip", "driver", "--skip", "exla")
    assert [step["name"] for step in reply["steps"]] == [
        "ready",
        "mtu",
        "prepare",
        "system_packages",
        "idle",
        "cuda",
        "cudnn",
        "elixir",
        "verify",
    ]
    assert checks(reply, "passed") == {"mtu", "cuda-cpu"}
    assert checks(reply, "not verified") == GPU_CHECKS | {"driver", "exla"}


def test_a_lock_installs_exactly_its_packages_and_refuses_others():
    spec = parse_spec(stackfile.load("sandbox").config)
    lock = make_lock("sandbox", spec, Facts(), None, newest=True).lock
    plan, recipes = make_plan("sandbox", spec, lock=lock), lock.software.recipes
    with booted("locked") as machine:
        for step in ("ready", "mtu", "prepare"):
            machine.step(plan, step)
        assert "no longer has" in machine.attempt_step(plan, "cuda", CONDA_PINS=f"zlib 1 0 {'0' * 64}").stdout
        machine.step(plan, "cuda")
        forged = re.sub("sha256:[0-9a-f]{8}", "sha256:00000000", recipes["cudnn"].pypi_pins[0])
        assert "Hash mismatch" in machine.attempt_step(plan, "cudnn", PYPI_PINS=forged).stdout
        for step in ("cudnn", "jax"):
            machine.step(plan, step)
        installed = machine.run("cd $CUDA_HOME/conda-meta && ls *.json").split()
    assert sorted(installed) == sorted("-".join(pin.split()[:3]) + ".json" for pin in recipes["cuda"].conda_pins)
