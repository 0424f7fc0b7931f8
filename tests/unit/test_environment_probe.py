"""The probe of an environment with the user's own packages."""

import os
import subprocess
import sys

import pytest
from support.index import write

from gpurig.base import paths


@pytest.fixture
def probe(tmp_path):
    def run(packages, *options, gpus=0):
        for name, files in packages.items():
            info = f"{name.replace('-', '_')}-1.dist-info"
            record = {f"{info}/METADATA": f"Name: {name}\nVersion: 1\n", f"{info}/RECORD": ",,\n".join([*files, ""])}
            write(tmp_path, files | record)
        command = [sys.executable, "-S", paths.BOOTSTRAP / "probes/environment_probe.py", "--name=mine"]
        command += [f"--packages={','.join(packages)}", *options, str(gpus)]
        done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    return run


def test_each_package_is_imported_under_the_name_of_its_module(probe):
    packages = {
        "scikit-thing": {"skthing/__init__.py": "print('noise', end='')", "tests/__init__.py": "1/0"},
        "cloud-part": {"cloud/part/__init__.py": ""},
        "only-data": {"data/file.txt": ""},
    }
    assert probe(packages) == (0, "check|passed|mine-imports|scikit-thing, cloud-part\n")


@pytest.mark.parametrize(("code", "said"), [("1/0", "ZeroDivisionError"), ("import os; os.abort()", "status -6")])
def test_a_package_that_does_not_import_fails_unless_that_is_accepted(probe, code, said):
    packages = {"good": {"good.py": ""}, "bad": {"bad.py": code}, "later": {"later.py": ""}}
    status, output = probe(packages)
    assert (status, said in output, "bad (" in output, "later" in output) == (1, True, True, False)
    status, output = probe(packages, "--may-fail")
    assert (status, "check|not verified|mine-bad|" in output) == (0, True)


def test_two_packages_that_only_clash_in_one_process_pass(probe):
    assert probe({"one": {"one.py": ""}, "two": {"two.py": "import sys; assert 'one' not in sys.modules"}})[0] == 0


def test_a_package_that_needs_the_driver_is_excused_only_without_a_gpu(probe):
    packages = {"kernels": {"kernels.py": "raise ImportError('libcuda.so.1: cannot open shared object file')"}}
    assert [probe(packages, gpus=gpus)[0] for gpus in (0, 1)] == [0, 1]


def test_a_framework_that_came_with_a_package_gets_its_probe(probe, tmp_path):
    write(tmp_path, {"torch/__init__.py": ""})
    status, output = probe({"tuner": {"tuner.py": ""}})
    assert (status, "In mine, the pytorch probe failed" in output) == (1, True)
