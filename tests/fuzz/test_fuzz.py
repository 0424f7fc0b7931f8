"""No input ends in a traceback, a hang or a gigabyte. `fuzz/run.py` says how to repeat a finding."""

import json
import os
import subprocess
import sys

import pytest
from fuzz.targets import TARGETS

from gpurig.base import paths

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")


def fuzz(folder, targets, seed, cases):
    current = folder / "current"
    command = [sys.executable, "-m", "fuzz.run", *targets, f"--seed={seed}", f"--cases={cases}", f"--current={current}"]
    environment = os.environ | {"PYTHONPATH": f"{paths.ROOT}{os.pathsep}{paths.ROOT / 'tests'}"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.stdout, f"status {done.returncode} in {current.exists() and current.read_text()}: {done.stderr}"
    results = json.loads(done.stdout)
    assert {target: result["findings"] for target, result in results.items() if result["findings"]} == {}
    # Cases that all pass, or that all fail at the door, would try little.
    assert [target for target in targets if not 0 < results[target]["accepted"] < cases] == []


@pytest.mark.more
def test_a_short_run(tmp_path):
    fuzz(tmp_path, TARGETS, seed=0, cases=70)


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_a_long_run(tmp_path, target):
    fuzz(tmp_path, [target], seed=1, cases=10_000 if target in ("values", "one_value") else 2000)
