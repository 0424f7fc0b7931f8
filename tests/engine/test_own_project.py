"""A user's own project goes from `init` to a job in a guest, with real packages and no file edited."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager

import pytest
import tomli
from support.index import write
from support.needs import need_program, need_sandbox
from uv import find_uv_bin

pytestmark = [pytest.mark.slow, pytest.mark.engine, pytest.mark.guest]
VERSIONS = (
    "import importlib.metadata as m, json; print(json.dumps({d.name.lower(): d.version for d in m.distributions()}))"
)
TRUSTS_THE_MACHINE = "import os; print(os.environ['SSL_CERT_FILE'], os.environ['REQUESTS_CA_BUNDLE'])"


@contextmanager
def started(folder):
    need_program("pulumi")
    need_sandbox("auto")

    def gpurig(*arguments, status=0):
        done = subprocess.run(
            [sys.executable, "-P", "-m", "gpurig", *arguments], cwd=folder, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + (done.stderr if status or "--yes" in arguments else "")

    gpurig("init")
    try:
        yield gpurig
    finally:
        gpurig("down", "sandbox", "--yes", "--delete-data")


def installed(gpurig):
    found = json.loads(gpurig("run", "sandbox", "--", "python", "-c", VERSIONS))
    return {name.replace("_", "-"): version for name, version in found.items() if name != "pip"}


def test_a_uv_project(tmp_path):
    pyproject = """[project]
name = "demo"
version = "1"
requires-python = ">=3.11"
dependencies = ["jax", "docopt", "opencv-python"]
scripts = {train = "demo:main"}
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
"""
    code = "import jax\ndef main():\n    print(jax.numpy.ones(3).sum())\n"
    # The program must not take this for the library.
    folder = write(tmp_path / "demo", {"pyproject.toml": pyproject, "src/demo/__init__.py": code, "pydantic.py": "1/0"})
    # An older release than the newest, so that the lock is seen to decide.
    subprocess.run(
        [find_uv_bin(), "lock", "--quiet", "--no-python-downloads", "--upgrade-package=jax<0.11"],
        cwd=folder,
        check=True,
    )
    lock = {one["name"]: one["version"] for one in tomli.loads((folder / "uv.lock").read_text())["package"]}
    with started(folder) as gpurig:
        assert re.search(r"project-imports +passed(.|\n)*project-jax-cpu +passed", gpurig("up", "sandbox", "--yes"))
        assert (gpurig("run", "sandbox", "--", "train"), installed(gpurig)) == ("3.0\n", lock)
        write(folder, {"src/demo/__init__.py": code.replace("3", "4")})
        gpurig("sync", "sandbox")
        assert gpurig("ssh", "sandbox", "--", "train") == "4.0\n"
        assert "Nothing changed" in gpurig("up", "sandbox", "--yes")


def test_a_requirements_project_and_its_edits(tmp_path):
    files = {"requirements.txt": "-r base.txt\nsix==1.16.0\ndocopt==0.6.2\n", "base.txt": "idna==3.10\n"}
    folder = write(tmp_path / "demo", files | {"train.py": "import six; print('trained')"})
    with started(folder) as gpurig:
        assert "kept the wheel in /data/wheels/docopt" in gpurig("up", "sandbox", "--yes")
        assert gpurig("run", "sandbox", "--", "python", "train.py") == "trained\n"
        assert installed(gpurig) == {"six": "1.16.0", "docopt": "0.6.2", "idna": "3.10"}
        assert "six" in gpurig("ssh", "sandbox", "--", "python -m pip list")
        assert gpurig("ssh", "sandbox", "--", "which git tmux rsync unzip").count("\n") == 4
        assert gpurig("run", "sandbox", "--", "python", "-c", TRUSTS_THE_MACHINE).count("ca-certificates.crt") == 2

        assert "pending-changes" not in gpurig("doctor", "sandbox")

        gpurig("ssh", "sandbox", "--", "uv pip install iniconfig==2.0.0")
        write(folder, {"base.txt": ""})
        assert "reusing the wheel" in gpurig("up", "sandbox", "--yes", "--set", "software.tools=[ripgrep]")
        assert installed(gpurig) == {"six": "1.16.0", "docopt": "0.6.2", "iniconfig": "2.0.0"}
        assert gpurig("run", "sandbox", "--", "rg", "--version").startswith("ripgrep")

        write(folder, {"base.txt": "pandas==2.1.1\nnumpy<1.20\n"})
        assert "base.txt:2" in gpurig("up", "sandbox", "--yes", status=1)
        assert "pandas" not in installed(gpurig)
        write(folder, {"base.txt": "pandas==2.1.1\nnumpy==2.0.2\n"})
        assert "do not import: pandas" in gpurig("up", "sandbox", "--yes", status=1)
        assert gpurig("ssh", "sandbox", "--", "command -v rg || echo gone") == "gone\n"


def test_a_conda_project(tmp_path):
    text = "channels: [conda-forge]\ndependencies:\n- python=3.11\n- numpy=1.26\n- pip\n"
    text += "- pip:\n  - einops==0.8.0\n  - ml-dtypes==0.5.1\n"
    code = "import numpy, ml_dtypes, sys; print(sys.version[:4], numpy.ones(2).sum())"
    with started(write(tmp_path / "demo", {"environment.yml": text, "train.py": code})) as gpurig:
        assert re.search(r"project-imports +passed +einops, ml-dtypes, numpy", gpurig("up", "sandbox", "--yes"))
        assert gpurig("run", "sandbox", "--", "python", "train.py") == "3.11 2.0\n"
        found = installed(gpurig)
        assert (found["numpy"][:5], found["einops"], found["ml-dtypes"]) == ("1.26.", "0.8.0", "0.5.1")
        assert (
            gpurig("ssh", "sandbox", "--", "cat $CONDA_PREFIX/lib/python3.11/site-packages/numpy-*/INSTALLER").strip()
            == "conda"
        )
