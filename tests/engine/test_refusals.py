"""What the program refuses reaches `gpurig` as it was raised."""

import pytest

from gpurig.base.problems import Refused
from gpurig.config import stackfile
from gpurig.engine.calls import engine_errors
from gpurig.engine.workspace import open_stack
from gpurig.state.target import Target

pytestmark = pytest.mark.engine


def test_every_problem_keeps_its_key_and_its_fix(tmp_path, monkeypatch):
    monkeypatch.setenv("GPURIG_HOME", str(tmp_path))
    file = stackfile.load("sandbox", ["limits.hourlyCost=much", "disks.boot=big"])
    with pytest.raises(Refused) as here:
        _ = file.spec
    with pytest.raises(Refused) as there, engine_errors(), open_stack(Target.of(file), create=True) as stack:
        stack.preview()
    assert {problem.path for problem in here.value.problems} == {"limits.hourlyCost", "disks.boot"}
    assert there.value.problems == here.value.problems
