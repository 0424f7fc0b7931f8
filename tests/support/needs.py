"""What a test needs from this machine. Lacking it is a skip, except in CI, where it is a failure."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from gpurig.base.problems import Refused
from gpurig.sandbox import host


def lacking(reason):
    if os.environ.get("CI"):
        pytest.fail(f"CI must not skip: {reason}")
    pytest.skip(reason)


def need_program(name):
    path = os.pathsep.join([os.environ["PATH"], str(Path(sys.executable).parent)])
    return shutil.which(name, path=path) or lacking(f"{name} is not installed")


def need_sandbox(runtime):
    try:
        host.prepare(runtime)
    except Refused as refused:
        lacking(str(refused))
    # `gpurig run` copies the project with it.
    need_rsync()


def need_rsync():
    """Installed where it is missing, as the sandbox's tools are."""
    if not shutil.which("rsync"):
        try:
            host.require_root()
            host.install(["rsync"])
        except Refused as refused:
            lacking(str(refused))
