"""What is planned for Python environments, and how one is activated."""

import re
import runpy
import subprocess
import sys
from unittest.mock import Mock

import pytest
from support.plans import refused_with, spec_of
from support.steps import step_of
from uv import find_uv_bin

from gpurig.base import paths
from gpurig.base.problems import Refused
from gpurig.catalog import catalog
from gpurig.planner import make_plan, resolve
from gpurig.planner.packages import indexes
from gpurig.spec.mirrors import Mirrors


def planned(gpu, **software):
    return make_plan("test", spec_of({"cloud": "gcp", "gpu": gpu}, software=software, limits={"hourlyCost": 50}))


def recipe(gpu, name, wanted):
    return planned(gpu, frameworks={name: wanted}).software.recipes[name]


@pytest.mark.parametrize(
    ("gpu", "wanted", "backend"),
    [("L4", "2.14", None), ("V100", "latest", "cu126"), ("L4", {"version": "2.14", "cuda": "cu126"}, "cu126")],
)
def test_pytorch_comes_from_pypi_unless_another_variant_is_needed(gpu, wanted, backend):
    assert recipe(gpu, "pytorch", wanted).torch_backend == backend


@pytest.mark.parametrize(("name", "package"), [("jax", "jax[cuda12]=="), ("tensorflow", "tensorflow[and-cuda]==")])
def test_on_an_older_gpu_the_wheels_are_held_to_a_cudnn_that_supports_it(name, package):
    made = recipe("V100", name, "latest")
    assert made.pypi[0].startswith(package)
    assert "nvidia-cudnn-cu12==9.10.2.21" in made.constraints


def test_a_tensorflow_from_before_its_extra_gets_its_libraries_and_python_from_conda():
    made = recipe("T4", "tensorflow", "2.10")
    assert made.conda == ("python=3.10", "cudatoolkit=11.8", "cudnn=8")


def test_without_a_gpu_no_cuda_is_asked_for():
    assert recipe("none", "jax", "0.12").pypi[0] == "jax==0.12.1"


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_a_requirements_file_in_another_encoding_is_refused(tmp_path, encoding):
    (tmp_path / "r.txt").write_bytes("numpy  # \u2013".encode(encoding))
    with refused_with("bad-file", "software.frameworks.pytorch.requirements", "Save it as UTF-8"):
        recipe("L4", "pytorch", {"requirements": str(tmp_path / "r.txt")})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_requirements_file_is_read_as_people_save_it(tmp_path, encoding):
    text = "# pinned\r\nnumpy>=2,<3  # why\r\n\r\nsix==1.17.0 \\\r\n    --hash=sha256:00\r\n"
    (tmp_path / "r.txt").write_bytes(text.encode(encoding))
    wanted = {"requirements": str(tmp_path / "r.txt"), "packages": "a[x,y]>=1,<2, b"}
    assert recipe("L4", "pytorch", wanted).pypi[3:] == ("a[x,y]>=1,<2", "b", "numpy>=2,<3", "six==1.17.0")


@pytest.mark.parametrize(
    ("wanted", "code", "key", "told"),
    [
        ({"packages": ["--index-url=http://x"]}, "invalid-value", "packages", "http://x is an option"),
        ({"packages": ["a; $(id)"]}, "invalid-value", "packages", "not a requirement"),
        ({"packages": ["a @ https://me:secret@example.com/a.whl"]}, "insecure", "packages", ""),
        ({"requirements": "absent.txt"}, "not-found", "requirements", "absent.txt"),
        ({"version": "2.14", "python": "3.8"}, "incompatible", "python", "2.14.1 .* 3.10 to 3.14"),
    ],
)
def test_what_cannot_be_installed_is_refused_with_its_key(wanted, code, key, told):
    with refused_with(code, f"software.frameworks.pytorch.{key}", told) as refused:
        recipe("L4", "pytorch", wanted)
    assert "secret" not in str(refused.value)


def test_plain_python_is_the_first_frameworks():
    steps = planned("L4", frameworks={"jax": "latest", "pytorch": "latest"}, environments=["tools"]).steps
    assert [step.name for step in steps if step.parameters.get("IS_DEFAULT")] == ["pytorch"]


@pytest.mark.parametrize(
    ("found", "values", "used", "message"),
    [
        (1, None, 0, "sees 1 GPUs, not 2"),
        (2, None, None, "was to compute on GPU 0, but used the CPU"),
        (2, None, 0, "was to compute on GPU 1, but used GPU 0"),
        (2, [float("nan")] * 8, 0, "computed"),
        (2, [], 0, "computed"),
    ],
)
def test_the_verdict_fails_unless_every_gpu_gives_the_known_result(capsys, found, values, used, message):
    verdict = runpy.run_path(str(paths.BOOTSTRAP / "probes" / "verdict.py"))
    with pytest.raises(SystemExit, match=message):
        verdict["judge"]("x", "X", 2, found, lambda index: (verdict["KNOWN"] if values is None else values, used))
    assert capsys.readouterr().out == ""
    verdict["judge"]("x", "X", 2, 2, lambda index: (verdict["KNOWN"], index))
    assert capsys.readouterr().out.startswith("check|passed|x-gpu|")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_activating_hides_the_machines_toolkit_and_leaving_brings_everything_back(tmp_path, shell):
    for name in ("env.sh", "activate.sh"):
        (tmp_path / name).write_text(
            (paths.BOOTSTRAP / "tools" / name).read_text().replace("/opt/gpurig", str(tmp_path))
        )
    files = {
        "env.d/cudnn.sh": f"gpurig_prepend LD_LIBRARY_PATH {tmp_path}/cudnn/lib",
        "envs/one.sh": "# name: one\ngpurig_prepend PATH /one/bin\nexport FLAGS=one\ngpurig_hide_toolkit",
        "envs/env-two.sh": "# name: two\ngpurig_prepend PATH /two/bin",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    script = f"""
    show() {{ printf '%s|%s|%s\\n' "${{PATH%%:*}}" "$LD_LIBRARY_PATH" "$FLAGS"; }}
    . {tmp_path}/env.sh; show; activate one; show; . {tmp_path}/env.sh; show; activate two; show; deactivate; show
    activate three 2>&1
    """
    environment = {"PATH": "/usr/bin:/bin", "LD_LIBRARY_PATH": "/mine", "FLAGS": "it's $(id)"}
    done = subprocess.run([shell, "-c", script], env=environment, capture_output=True, text=True, check=False)
    outside = f"{tmp_path}/cudnn/lib:/mine|it's $(id)"
    assert done.stdout.splitlines() == [
        f"{tmp_path}/bin|{outside}",
        *["/one/bin|/mine|one"] * 2,
        f"/two/bin|{outside}",
        f"{tmp_path}/bin|{outside}",
        "activate: name one of: one two",
    ]


@pytest.mark.parametrize("trial", ["multiply", "compiled"])
def test_the_verdict_fails_on_one_wrong_value_of_the_product_or_the_compiled_function(trial):
    verdict = runpy.run_path(str(paths.BOOTSTRAP / "probes" / "verdict.py"))
    known = verdict["PRODUCT" if trial == "multiply" else "COMPILED"]
    convolve = lambda index: (verdict["KNOWN"], index)  # noqa: E731
    verdict["judge"]("x", "X", 1, 1, convolve, **{trial: lambda index: (known, index)})
    with pytest.raises(SystemExit, match=r"computed \[-1\] on GPU 0"):
        verdict["judge"]("x", "X", 1, 1, convolve, **{trial: lambda index: ([*known[:-1], -1], index)})


def test_every_pytorch_variant_is_one_that_the_pinned_uv_knows_or_comes_from_pytorchs_index():
    uv = find_uv_bin()
    version = subprocess.run([uv, "--version"], capture_output=True, text=True, check=True).stdout.split()[1]
    assert f"uv=={version} " in (paths.BOOTSTRAP / "tools" / "requirements.txt").read_text()
    refusal = subprocess.run([uv, "pip", "compile", "--torch-backend=?", "-"], capture_output=True, text=True).stderr
    variants = {name.split()[0] for name in catalog().frameworks["pytorch"].builds}
    assert variants - set(re.findall(r"cu\d+", refusal)) == set(catalog().pypi.unknown_to_uv)


@pytest.mark.parametrize(("cuda", "index"), [("13.4", "https://download.pytorch.org/whl"), ("12.6", "")])
def test_a_variant_that_uv_lacks_is_named_by_its_index_in_the_step_and_in_the_lock(monkeypatch, cuda, index):
    plan = planned("L4", frameworks={"pytorch": {"version": "2.14", "cuda": cuda}})
    assert step_of(plan, "pytorch").parameters["TORCH_MIRROR"] == index
    monkeypatch.delenv("UV_INDEX", raising=False)
    monkeypatch.setattr(indexes.subprocess, "run", run := Mock(return_value=Mock(returncode=1, stderr="")))
    with pytest.raises(Refused):
        indexes.pypi_pins(plan.software.recipes["pytorch"], Mirrors(), "2.36")
    given = run.call_args.kwargs["env"].get("UV_INDEX"), "--torch-backend=cu126" in run.call_args.args[0]
    assert given == ((f"{index}/cu134", False) if index else (None, True))


@pytest.mark.parametrize(
    ("gpu", "software", "step"),
    [
        ("none", {"frameworks": {"tensorflow": "latest"}}, "tensorflow"),
        ("T4", {"frameworks": {"tensorflow": "2.21"}}, "tensorflow"),
        ("T4", {"frameworks": {"tensorflow": "2.10"}}, "tensorflow"),
        ("T4", {"frameworks": {"tensorflow": "latest"}, "environments": ["nlp"]}, "env-nlp"),
        ("T4", {"frameworks": {"jax": {"packages": ["TensorFlow_CPU>=2"]}}}, "jax"),
        ("T4", {"environments": {"mine": {"packages": ["tensorflow[and-cuda]"]}}}, "env-mine"),
    ],
)
def test_wherever_tensorflow_is_installed_numpy_is_one_that_it_imports_with(gpu, software, step):
    assert "numpy<2.6" in step_of(planned(gpu, **software), step).parameters["CONSTRAINTS"].splitlines()


def test_a_lock_holds_numpy_back_where_tensorflow_comes_in_through_another_package(monkeypatch):
    def pypi_pins(recipe, *_):
        numpy = "2.5.5" if "numpy<2.6" in recipe.constraints else "2.6.0"
        return (f"numpy=={numpy} --hash=0", "tensorflow==2.22.0 --hash=0")

    monkeypatch.setattr(resolve, "pypi_pins", pypi_pins)
    wanted = planned("T4", environments={"mine": {"packages": ["tf-keras"]}}).software.recipes["env-mine"]
    assert resolve.resolve_pins(wanted, {}, "2.36", Mirrors()).pypi_pins[0].startswith("numpy==2.5.5")
