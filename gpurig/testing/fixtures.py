"""Fixtures for pytest. A test file or a conftest.py loads them with `pytest_plugins = ["gpurig.testing.fixtures"]`.

A test that takes `stack_file` or `stack_run` runs once for each stack file of the project that the test lies in.
"""

import gc
import os
from pathlib import Path

import pytest

from gpurig.clouds import cloud_named
from gpurig.config import stackfile
from gpurig.testing.results import Run
from gpurig.testing.running import Refusal, run_stack, stack_files


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    marks = metafunc.definition.iter_markers("parametrize")
    if "stack_file" not in metafunc.fixturenames or any("stack_file" in str(mark.args[:1]) for mark in marks):
        return
    try:
        files = stack_files(metafunc.definition.path.parent)
    except Refusal as refusal:
        raise pytest.Collector.CollectError(str(refusal)) from None
    names = [stackfile.name_of(file.name) for file in files]
    metafunc.parametrize("stack_file", files, ids=names, indirect=True, scope="module")


@pytest.fixture(scope="module")
def stack_file(request: pytest.FixtureRequest) -> Path:
    """Each stack file's path. `@pytest.mark.parametrize("stack_file", [NAME], indirect=True)` chooses stacks."""
    if isinstance(request.param, Path):
        return request.param
    return stack_files(request.path.parent)[0].with_name(f"Pulumi.{request.param}.yaml")


@pytest.fixture(scope="module")
def stack_run(stack_file: Path) -> Run:
    """The stack's update in an empty account. The tests of one file share it."""
    __tracebackhide__ = True
    if os.name == "nt" and cloud_named(stackfile.load(str(stack_file)).machine_value("cloud")).runs_local_guests:
        pytest.skip("The sandbox does not load on Windows.")
    return run_stack(stack_file)


def pytest_sessionfinish() -> None:
    # Otherwise pytest and Python spend a second at exit on looking for garbage among the SDKs' classes.
    gc.freeze()
