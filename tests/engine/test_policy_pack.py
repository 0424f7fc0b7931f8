"""The example policy pack, under the real engine and the real policy SDK."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.needs import lacking, need_program
from uv import find_uv_bin

from gpurig.base import paths

pytestmark = [pytest.mark.engine, pytest.mark.slow]
POLICIES = ("hourly-cost", "approved-gpu", "ssh-from")


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    """A copy with an environment of its own, since the policy SDK pins another protobuf than gpurig has."""
    folder = shutil.copytree(paths.ROOT / "examples/policy", tmp_path_factory.mktemp("pack") / "policy")
    for command in (
        ["venv", "--python", sys.executable],
        ["pip", "install", "--python", ".venv", "-r", "requirements.txt"],
    ):
        done = subprocess.run([find_uv_bin(), *command], cwd=folder, capture_output=True, text=True, check=False)
        if done.returncode:
            lacking(f"could not fetch pulumi-policy: {done.stderr.strip()[-600:]}")
    return folder


def test_it_passes_a_modest_stack_and_names_each_limit_that_another_breaks(world, pack):
    lab = world.project("lab")
    # The engine looks for it on PATH and beside itself.
    launcher = Path(need_program("pulumi")).resolve().with_name("pulumi-analyzer-policy-python")
    (world.tools.venv / "bin" / launcher.name).symlink_to(launcher)

    def broken():
        done = lab.pulumi("preview", "--stack", "rig", "--policy-pack", pack)
        found = [name for name in POLICIES if name in done.output]
        assert "gpurig-limits" in done.output and (done.status != 0) == bool(found), done.output
        return found, done.output

    lab.write("rig", machine={"gpu": "T4"}, network={"sshFrom": ["auto", "192.0.2.0/24", "10.0.0.0/8"]})
    lab.pulumi("stack", "init", "rig")
    assert broken()[0] == []

    halves = {"sshFrom": ["0.0.0.0/1", "128.0.0.0/1"]}
    lab.write("rig", "aws", machine={"gpu": "H100:8"}, network=halves, limits={"hourlyCost": 200})
    found, output = broken()
    assert found == list(POLICIES) and "admits 4,294,967,296 public addresses" in output

    lab.write("rig", machine={"gpu": "T4"}, network={"sshFrom": ["auto"]})
    lab.pulumi("config", "set", "--stack", "rig", "--secret", "--path", "gpurig:network.sshFrom[1]", "8.0.0.0/8")
    found, output = broken()
    assert found == ["ssh-from"] and "8.0.0.0" not in output
