"""What the user's own packages make of a plan, offline."""

import json

import pytest
from support.index import write
from support.plans import draft, refused_with, spec_of
from typer.testing import CliRunner

from gpurig.cli.app import app
from gpurig.config import stackfile
from gpurig.plan.facts import Facts
from gpurig.plan.lock import software_request
from gpurig.planner import draft_plan
from gpurig.planner.held_versions import Held

INDEX = "https://download.pytorch.org/whl"
LISTED = "software.frameworks.pytorch.requirements"


@pytest.fixture
def planned(tmp_path):
    def plan(gpu, text, name="requirements.txt", section=None, **sections):
        path = str(write(tmp_path, {name: text}) / name)
        software = {"project": str(tmp_path)}
        if section is not None:
            software = {"frameworks": {"pytorch": {"requirements": path, **section}}}
        return draft({"cloud": "gcp", "gpu": gpu}, software=software, limits={"hourlyCost": 99}, **sections)

    return plan


def locked(*packages):
    entries = (
        f'[[packages]]\nname = "{name}"\nversion = "{version}"\n'
        f'wheels = [{{url = "https://example.com/p-1-py3-none-any.whl", hashes = {{sha256 = "{"a" * 64}"}}}}]\n'
        for name, version in (package.split("==") for package in packages)
    )
    return 'lock-version = "1.0"\n' + "".join(entries)


@pytest.mark.parametrize("section", [None, {}])
@pytest.mark.parametrize(
    ("gpu", "text", "expected"),
    [
        ("L4", "torch==2.4.1", ("2.4.1", "12.1", "3.12", None)),
        ("A100", "torch==2.0.1", ("2.0.1", "11.7", "3.11", None)),
        ("L4", "torch>=2.1,<2.5", ("2.4.1", "12.1", "3.12", None)),
        ("L4", "torchvision==0.18.1", ("2.3.1", "12.1", "3.12", None)),
        ("L4", "torch==2.3.1+cu121", ("2.3.1", "12.1", "3.12", "cu121")),
        ("L4", f"--extra-index-url {INDEX}/cu118\ntorch==2.3.1", ("2.3.1", "11.8", "3.12", "cu118")),
        ("L4", f"--extra-index-url {INDEX}/cu118\ntorch<2.10", ("2.9.1", "12.8", "3.12", None)),
        ("L4", f"--index-url {INDEX}/cu118\ntorch", ("2.7.1", "11.8", "3.12", "cu118")),
        (
            "L4",
            "torch==2.2.2; sys_platform == 'darwin'\ntorch==2.6.0; os_name == 'posix' and sys_platform == 'linux'",
            ("2.6.0", "12.4", "3.12", None),
        ),
        ("RTX-PRO-6000", "torch==2.7.1", ("2.7.1", "12.8", "3.12", "cu128")),
        ("L4", "vllm<0.37", ("2.14.0", "13.0", "3.12", None)),
    ],
)
def test_the_pins_choose_the_version_the_variant_and_the_python(planned, section, gpu, text, expected):
    software = planned(gpu, text, section=section).software
    recipe = software.recipes["project" if section is None else "pytorch"]
    found = (software.frameworks["pytorch"], software.toolkit_of("pytorch").cuda, recipe.python, recipe.torch_backend)
    assert found == expected
    assert f"torch=={expected[0]}" in recipe.pypi


@pytest.mark.parametrize(
    ("gpu", "text", "said"),
    [
        ("RTX-PRO-6000", "six\ntorch==2.4.1", r"requirements.txt:2 has torch==2.4.1\..*write torch==2\.7"),
        ("RTX-PRO-6000", f"--extra-index-url {INDEX}/cu126\ntorch==2.7.1", r"txt:1 names PyTorch's cu126.*CUDA 12.8"),
        ("V100", "vllm==0.36.0", r"requirements.txt:1 has vllm==0.36.0"),
        ("T4", "flash-attn", r"requirements.txt:1 has flash-attn"),
        ("L4", "torch==2.6.0\ntorchvision==0.18.1", r"txt:2 has torchvision==0.18.1.*txt:1 has torch==2.6.0"),
        ("L4", "torch==2.6.0+cpu", "cannot use the GPU"),
    ],
)
def test_a_conflict_names_the_line_and_the_nearest_that_works(planned, gpu, text, said):
    with refused_with("incompatible", LISTED) as refused:
        planned(gpu, text, section={})
    assert refused.match(f"(?s){said}") and len(refused.value.problems) <= 3


def test_the_stack_and_the_file_must_agree(planned):
    with refused_with("conflict", "software.frameworks.pytorch.version", "requirements.txt:1 has torch==2.4.1"):
        planned("L4", "torch==2.4.1", section={"version": "2.14"})
    with refused_with("conflict", "software.frameworks.pytorch.cuda", "cu121"):
        planned("L4", "torch==2.4.1+cu121", section={"cuda": "12.4"})
    assert planned("L4", "torch<2.4.1", section={"version": "2.4"}).software.frameworks == {"pytorch": "2.4.0"}


def test_any_environment_is_judged_and_probed():
    def plan(gpu, *packages):
        return draft({"cloud": "gcp", "gpu": gpu}, software={"environments": {"serve": {"packages": packages}}})

    with refused_with("incompatible", "software.environments.serve.packages", "vllm==0.36.0"):
        plan("V100", "vllm==0.36.0")
    older = plan("V100", "vllm", "pywin32; os_name == 'nt'")
    version = older.software.environments["env-serve"].libraries["vllm"]
    assert f"vllm<={version}" in older.software.recipes["env-serve"].constraints
    assert any(version in one.message for one in older.problems if one.severity == "warning")
    assert "--packages=vllm" in next(step.probe for step in older.steps if step.name == "env-serve")


def test_the_driver_and_the_toolkit_fit_the_pins(planned):
    new = planned("L4", "torch==2.16.0").software
    assert (new.driver.version, new.cuda) == ("595", "13.2")
    plan = planned("L4", "torch==2.6.0\nflash-attn==2.7.4.post1")
    step = next(step for step in plan.steps if step.name == "project")
    assert (plan.software.cuda, "cuda" in step.after, step.parameters["COMPUTE"]) == ("12.4", True, "8.9")
    assert "FLASH_ATTENTION_FORCE_BUILD=TRUE" in step.texts["builds/flash-attn/variables"]
    assert not planned("A100", "-f https://example.com/wheels\ntorch==1.13.1\ntorch-scatter==2.1.0").unbuildable
    assert "source: nvidia" in planned("A100", "torch==2.1.2+cu118\nflash-attn==2.5.8").unbuildable[0].fix


def test_a_projects_lock_is_obeyed_and_fixes_the_variant(planned):
    lock = locked("torch==2.13.0", "nvidia-cuda-runtime==13.0.96", "six==1.0")
    recipe = planned("L4", lock, "pylock.toml").software.recipes["project"]
    assert [pin.split()[0] for pin in recipe.pypi_pins] == ["nvidia-cuda-runtime==13.0.96", "six==1.0", "torch==2.13.0"]
    with refused_with("incompatible", "software.project", "CUDA 12.6 build of torch"):
        planned("V100", lock, "pylock.toml")
    completed = planned("L4", locked("torch==2.1.2"), "pylock.toml").software.recipes["project"]
    assert (completed.pypi, completed.pypi_pins) == (("torch==2.1.2",), ())


def test_a_framework_gets_cuda_unless_a_lock_leaves_it_out(planned, tmp_path):
    assert "jax[cuda12]==0.6.2" in planned("L4", "jax==0.6.2").software.recipes["project"].pypi
    assert planned("L4", "torch==2.6.0\ntensorflow-cpu").software.environments["project"].on_cpu == ("tensorflow",)
    (tmp_path / "requirements.txt").unlink()
    with refused_with("incompatible", "software.project", "cannot use the GPU"):
        planned("L4", locked("jax==0.6.2"), "pylock.toml")
    assert not planned("L4", locked("jax==0.6.2"), "pylock.toml", ignoreRules=["cpu-build"]).errors


def test_condas_pytorch_is_judged_and_is_not_installed_again(planned):
    text = "dependencies: [python=3.10, pytorch=2.1, pytorch-cuda=11.8, {pip: [torch, peft]}]"
    software = planned("A100", text, "environment.yml").software
    recipe = software.recipes["project"]
    assert (software.frameworks, software.toolkit_of("pytorch").cuda) == ({"pytorch": "2.1.2"}, "11.8")
    assert (recipe.pypi, recipe.python, recipe.parameters["CONDA_CUDA"]) == (("peft",), "3.10", "11.8")
    with refused_with("incompatible", "software.project"):
        planned("RTX-PRO-6000", text, "environment.yml")


@pytest.mark.parametrize(("version", "target"), [("0.12.0", "cuda12"), ("0.9.2", "cuda12"), ("0.7.3", "cuda118")])
def test_a_mix_project_gets_the_toolkit_for_its_own_exla(planned, tmp_path, version, target):
    write(tmp_path, {"mix.exs": '{:exla, "~> 0.7"}'})
    plan = planned("L4", f'%{{\n  "exla": {{:hex, :exla, "{version}", "0", [:mix], []}},\n}}', "mix.lock")
    assert (plan.software.frameworks, plan.unbuildable) == ({"exla": version}, ())
    assert plan.software.recipes["exla"].parameters["XLA_TARGET"] == target


def test_an_edit_keeps_the_held_framework_unless_the_packages_need_another():
    def spec(*packages):
        return spec_of({"cloud": "gcp", "gpu": "L4"}, software={"frameworks": {"pytorch": {"packages": packages}}})

    first = draft_plan("a", spec("torch<2.10")).software
    held = Held.of(spec("torch<2.10"), Facts(), None, None, first)
    for packages, expected in ((["rich"], "2.9.1"), (["torch==2.6.0"], "2.6.0")):
        software = draft_plan("a", spec(*packages), lock=held.lock_for(spec(*packages), Facts())).software
        assert (software.frameworks["pytorch"], software.driver) == (expected, first.driver)
        assert f"torch=={expected}" in software.recipes["pytorch"].pypi


def test_a_lock_depends_on_what_a_file_asks_for_and_not_on_its_layout(tmp_path):
    def request(text):
        software = {"environments": {"a": {"requirements": str(write(tmp_path, {"r.txt": text}) / "r.txt")}}}
        return software_request(spec_of({"cloud": "gcp", "gpu": "L4"}, software=software))

    # As the first release wrote it.
    plain = {key: value for key, value in request("six\nrich >=1").items() if "environments" in key}
    assert plain == {"software.environments.a": "yes", "software.environments.a.packages": "six rich >=1"}
    assert request("--pre\nsix") == request("# moved\n\n--pre\nsix") != request("six")


@pytest.mark.parametrize(
    ("text", "gpu", "verdict"),
    [("torch==2.4.1", "T4", "works"), ("torch==2.4.1", "B200", "fails"), ("rich", "T4", "unknown")],
)
def test_check_needs_no_stack_file(tmp_path, text, gpu, verdict):
    write(tmp_path, {"requirements.txt": text})
    done = CliRunner().invoke(app, ["check", "--project", str(tmp_path), "--gpu", gpu, "--json"])
    reply = json.loads(done.stdout)
    assert (reply["verdict"], done.exit_code) == (verdict, verdict == "fails")
    assert (reply["solution"] or reply["nearest"]).get("pytorch") == {"works": "2.4.1", "fails": "2.7.1"}.get(verdict)


def test_set_reaches_below_the_short_form(tmp_path):
    pyproject = '[project]\nname = "a"\n[project.optional-dependencies]\ngpu = ["torch==2.6.0"]'
    stack = "config:\n  gpurig:machine: {cloud: gcp, gpu: L4}\n  gpurig:software: {project: .}"
    write(tmp_path, {"pyproject.toml": pyproject, "stacks/Pulumi.a.yaml": stack})
    spec = stackfile.load(str(tmp_path / "stacks/Pulumi.a.yaml"), ["software.project.extras=gpu"]).spec
    assert draft_plan("a", spec).software.frameworks == {"pytorch": "2.6.0"}


WHEEL = "https://example.com/flash_attn-2.7.4.post1+cu12torch2.6cxx11abiFALSE-cp311-cp311-linux_x86_64.whl"


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("jax[cuda12]==0.6.2", "jax[cuda12]==0.6.2"),
        ("jax[cuda12-local]==0.6.2", "jax[cuda12-local]==0.6.2"),
        ("tensorflow[and-cuda]==2.19.0", "tensorflow[and-cuda]==2.19.0"),
        ("tensorflow==2.19.0", "tensorflow[and-cuda]==2.19.0"),
        ("flax\ntensorflow-cpu\njax<0.7", "jax[cuda12]==0.6.2"),
    ],
)
def test_the_main_framework_has_exactly_one_line_that_brings_cuda(planned, text, line):
    assert [one for one in planned("L4", text).software.recipes["project"].pypi if "cuda" in one] == [line]


def test_our_limits_give_way_to_the_users(planned):
    limits = planned("L4", "jax[cuda12]==0.6.2\nnvidia-cuda-nvcc-cu12<=12.2").software.recipes["project"].constraints
    assert [limit.partition("==")[0] for limit in limits if "nvcc" in limit or "runtime" in limit] == [
        "nvidia-cuda-runtime-cu12"
    ]


def test_a_wheels_name_chooses_torch_and_python(planned):
    plan = planned("L4", f"torch\n{WHEEL}")
    assert (plan.software.frameworks, plan.software.recipes["project"].python) == ({"pytorch": "2.6.0"}, "3.11")
    with refused_with("incompatible", "software.project", "not for Python"):
        planned("L4", WHEEL.replace("linux_x86_64", "win_amd64"))


@pytest.mark.parametrize("text", ["torch==2.4.1\ntorch==2.7.1", "torch<2.4\ntorch>=2.6", f"torch==2.4.1\n{WHEEL}"])
def test_lines_that_contradict_each_other_are_both_named(planned, text):
    with refused_with("conflict", "software.project", "requirements.txt:1 has .*, but requirements.txt:2 has"):
        planned("L4", text)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", "torch==2.5.0rc1"),
        ("requirements.txt", "torch==2.7.1\nnvidia-cuda-runtime-cu12==12.6.77"),
        ("environment.yml", "dependencies: ['pytorch>=2.0.*,<2.5']"),
        ("environment.yml", "dependencies: [pytorch=2.3|2.4]"),
        ("environment.yml", "dependencies: [pytorch, cudatoolkit=11]"),
        ("environment.yml", "dependencies: [{sel(linux): pytorch=2.4}]"),
        ("pyproject.toml", f'[project]\ndependencies = ["torch"]\n[[tool.uv.index]]\nurl = "{INDEX}/cu118"'),
    ],
)
def test_other_ways_to_fix_an_old_build_are_seen(planned, name, text):
    assert "None" not in str(planned("A100", text, name).software.recipes["project"].torch_backend or "")
    with refused_with("incompatible", "software.project"):
        planned("RTX-PRO-6000", text, name)


def test_poetrys_source_for_another_platform_does_not_count(planned):
    text = f"""[tool.poetry.dependencies]
torch = [
    {{version = "2.6.0", source = "cpu", platform = "darwin"}},
    {{version = "2.6.0", source = "gpu", platform = "linux"}},
]
[tool.poetry]
source = [
    {{name = "cpu", url = "{INDEX}/cpu", priority = "supplemental"}},
    {{name = "gpu", url = "{INDEX}/cu118", priority = "explicit"}},
]"""
    assert planned("L4", text, "pyproject.toml").software.recipes["project"].torch_backend == "cu118"


def test_a_library_counts_from_a_repository_and_not_if_it_is_overridden_away(planned, tmp_path):
    with refused_with("incompatible", "software.project", "FlashAttention"):
        planned("T4", "git+https://example.com/lab/flash-attention.git@v2.7.4")
    (tmp_path / "requirements.txt").unlink()
    text = """[project]
dependencies = ["flash-attn"]
[tool.uv]
override-dependencies = ["flash-attn; os_name == 'no'"]"""
    assert not planned("T4", text, "pyproject.toml").software.environments["project"].libraries


def test_a_python_that_drops_the_framework_is_no_way_around_a_conflict(planned):
    with refused_with("incompatible", "software.project", "torch==2.3.1"):
        planned("RTX-PRO-6000", "torch==2.3.1; python_version >= '3.11'")


def test_tensorflow_in_doubt_on_a_gpu_still_gets_the_cuda_that_it_is_built_for(planned):
    recipe = planned("RTX-PRO-6000", "tensorflow").software.recipes["project"]
    assert (recipe.pypi[0].startswith("tensorflow[and-cuda]"), recipe.conda) == (True, ("python=3.12",))


@pytest.mark.parametrize("text", ["tensorflow==2.11.1", "torch==2.1.2", "jax==0.4.25", "torch\ntensorflow-cpu==2.14.0"])
def test_a_framework_from_before_numpy_2_gets_numpy_1(planned, text):
    assert "numpy<2" in planned("T4", text).software.recipes["project"].constraints


def test_pytorchs_conda_channel_gets_the_libraries_that_its_builds_load(planned):
    plan = planned("T4", "channels: [pytorch]\ndependencies: [pytorch=1.12.1, numpy]", "environment.yml")
    assert {"mkl<2024.1", "numpy<2"} < set(plan.software.recipes["project"].conda)
