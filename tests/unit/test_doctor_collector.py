"""The collector that runs on the machine, and the stack file's side of a comparison."""

import ast
import json
import threading

import pytest

from bootstrap.doctor import installed, reach, reading, system
from gpurig.base import paths
from gpurig.config import stackfile
from gpurig.config.parse import parse_spec
from gpurig.doctor.live import gather
from gpurig.doctor.live.desired import DesiredStack
from gpurig.doctor.live.facts import Environment, Toolkit
from gpurig.plan.payload import build_payloads
from gpurig.planner import make_plan
from gpurig.state.target import Target


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_it_keeps_to_the_grammar_of_python_3_6():
    for source in [
        gather.script(gather.CollectorRequest()),
        *(p.read_text() for p in paths.BOOTSTRAP.glob("doctor/*.py")),
    ]:
        assert ast.parse(source, feature_version=(3, 6)).body


def test_a_program_that_hangs_or_is_missing_is_told_apart():
    assert reading.run(["sleep", "60"], seconds=0.02).status is None
    assert reading.run(["no-such-program"]).status == 127


def test_a_probe_that_hangs_or_fails_costs_no_other():
    never = threading.Event()
    results, unseen = reading.together({"good": lambda: 1, "bad": lambda: 1 / 0, "stuck": never.wait}, 0.3)
    never.set()
    assert (results, set(unseen)) == ({"good": 1}, {"bad", "stuck"})


def test_an_environment_is_read_without_importing_from_it(tmp_path):
    site = "lib/python3.11/site-packages"
    put(
        tmp_path / site,
        {
            "torch/version.py": "raise SystemExit\ncuda: Optional[str] = '12.8'\n",
            "torch-2.8.0+cu128.dist-info/RECORD": "torch/version.py,,\ntorch/lib/libtorch_cuda.so,sha256=x,1\n",
            "Theano-1.0.4-py3.11.egg-info": "",
            "torchvision-0.23.0.dist-info/RECORD": "",
        },
    )
    found = Environment(**installed.environment(str(tmp_path), str(tmp_path / site)))
    assert (found.packages, found.torch_cuda) == ({"torch": "2.8.0+cu128", "theano": "1.0.4"}, "12.8")
    assert list(found.lost.values()) == [[f"{tmp_path}/{site}/torch/lib/libtorch_cuda.so"]]


def test_a_toolkit_is_held_to_its_manifests(tmp_path):
    files = ["lib/libcublas.so.12", "lib/libcublasLt.so.12", "include/cublas.h"]
    manifest = json.dumps({"depends": ["libgcc"], "files": files, "name": "libcublas"}, indent=2)
    put(tmp_path, {"conda-meta/libcublas-12.9-0.json": manifest, files[0]: "\x7fELF"})
    toolkit = Toolkit(**installed.toolkit(str(tmp_path)))
    assert list(toolkit.lost.values()) == [[f"{tmp_path}/{files[1]}"]]
    assert [(one.name, one.whole) for one in toolkit.found] == [("libcublas.so.12", True)]


def test_a_wheels_cudnn_gets_its_version_from_the_header_and_a_dead_link_is_passed_over(tmp_path):
    header = "#define CUDNN_MAJOR 9\n#define CUDNN_MINOR 10\n#define CUDNN_PATCHLEVEL 2\n"
    put(tmp_path, {"include/cudnn_version.h": header, "lib/libcudnn.so.9": "\x7fELF"})
    (tmp_path / "lib/libcublas.so.12").symlink_to("gone")
    assert [one["version"] for one in reach.libraries_in([str(tmp_path / "lib")], "")] == ["9.10.2"]


def test_a_toolkit_with_several_names_is_listed_once_and_cuda_home_is_found_by_its_own(tmp_path, monkeypatch):
    for version in ("12.4", "13.0"):
        files = {"bin/nvcc": f"#!/bin/sh\necho release {version}", "lib/libcublas.so.12": "\x7fELF"}
        put(tmp_path / f"cuda-{version}", files)
        (tmp_path / f"cuda-{version}/bin/nvcc").chmod(0o755)
        (tmp_path / f"cuda-{version}/lib64").symlink_to("lib")
    for link, version in {"cuda-12": "12.4", "cuda-13": "13.0", "cuda": "13.0"}.items():
        (tmp_path / link).symlink_to(f"cuda-{version}")
    monkeypatch.setattr(reach, "below", lambda folder, *names: reading.below(str(tmp_path), *names))
    monkeypatch.setattr(reach, "login_variables", lambda: None)
    monkeypatch.setenv("PATH", f"{tmp_path}/cuda/bin")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/cuda/lib")
    monkeypatch.setenv("CUDA_HOME", f"{tmp_path}/cuda-12.4/")
    paths = [one["path"] for one in reach.reach({})["elsewhere"]]
    assert paths == [f"{tmp_path}/cuda-12.4/{name}" for name in ("bin/nvcc", "lib64/libcublas.so.12")]


def test_a_disk_that_is_mounted_twice_is_listed_once(tmp_path, monkeypatch):
    put(tmp_path, {"data/file": "", "home/file": ""})
    monkeypatch.setattr(system, "mount_point", lambda place: place)
    folders = [str(tmp_path / "data"), str(tmp_path / "home")]
    [disk] = [disk for disk in system.disks(folders) if set(folders) & set(disk["places"])]
    assert set(folders) <= set(disk["places"])


def test_a_running_record_without_its_lock_is_a_step_that_was_killed(tmp_path):
    put(tmp_path, {"record.json": '{"hash": "a", "status": "running", "cause": ""}', "lock": "", "log": "Killed"})
    assert installed.record(str(tmp_path)).items() >= {"status": "failed", "log": "Killed"}.items()


@pytest.mark.parametrize("stack", ["gcp-t4-exla", "aws-l4-pytorch"])
def test_an_unedited_file_plans_the_hashes_that_were_deployed(stack):
    file = stackfile.load(stack)
    steps = make_plan(stack, parse_spec(file.config)).steps
    next(step for step in steps if step.name == "prepare").parameters["DATA_DEVICE"] = "/dev/disk/by-id/vol-1"
    jobs = {name: json.loads(payload.stdin) for name, payload in build_payloads(steps).items()}
    assert DesiredStack(Target.of(file)).stack(jobs, None).planned == {name: job["hash"] for name, job in jobs.items()}


def test_a_mistake_in_the_file_allows_nothing_on_a_host():
    stack = DesiredStack(
        Target.of(stackfile.load("host-theano", ["machine.allowReboot=true", "machine.gpus=1"]))
    ).stack({}, None)
    assert "machine.gpus" in stack.planned
    assert not (stack.allow_reboot or stack.sudo)
