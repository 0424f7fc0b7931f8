"""What the program declares for a Mac."""

import json

from mocks.refusals import program_refuses
from support.mac import FOUND
from support.shipped import declare_stack

from gpurig.testing import Account


def declare(stack, **found):
    declared = declare_stack(None, stack=stack, account=Account(host=FOUND[stack]._asdict() | found))
    assert {resource.type for resource in declared.resources.values()} == {"command:local:Command"}
    steps = [name for name in declared.resources if name != "installation"]
    assert all(declared.inputs(name)["create"] == "bash -s" for name in steps)
    jobs = {name: json.loads(declared.inputs(name)["stdin"]) for name in steps}
    assert all((job["step"], job["folder"]) == (name, FOUND[stack].folder) for name, job in jobs.items())
    assert json.loads(declared.inputs("installation")["stdin"])["folder"] == FOUND[stack].folder
    return declared, jobs


def test_metal_gets_pytorch_with_the_users_packages_and_is_verified_on_mps():
    _, jobs = declare("mac-metal")
    assert jobs.keys() == {"ready", "prepare", "pytorch", "verify"}
    assert jobs["prepare"]["parameters"]["CONDA_PLATFORM"] == "osx-arm64"
    assert {"torch==2.14.1", "torchvision"} <= set(jobs["pytorch"]["parameters"]["PYPI"].split())
    verify = jobs["verify"]["parameters"]
    assert (verify["PROBES"], verify["GPUS"]) == ("pytorch run-in pytorch python probes/pytorch_probe.py mps", "1")


def test_an_egpu_is_checked_first_and_nothing_runs_beside_the_driver_or_a_build():
    declared, jobs = declare("mac-egpu")
    assert jobs["prepare"]["parameters"]["CONDA_PLATFORM"] == "osx-64"
    assert jobs["tensorflow"]["parameters"]["REVISION"] == "v1.6.0-rc1"
    for earlier, later in [
        ("installation", "ready"),
        ("ready", "prepare"),
        ("prepare", "driver"),
        *(("driver", name) for name in ("cuda", "cudnn", "tools")),
        *((name, "tensorflow") for name in ("cuda", "cudnn", "tools")),
        ("tensorflow", "pytorch"),
        ("pytorch", "verify"),
    ]:
        assert earlier in declared.resources[later].depends_on


def test_an_intel_mac_is_refused_metal_before_anything_is_declared():
    with program_refuses("unsupported", "machine.address", "Intel"):
        declare("mac-metal", architecture="x86_64")
