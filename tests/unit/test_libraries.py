"""Libraries and version ranges: the table holds together, and the solver chooses for a whole environment."""

import json
import random
import subprocess
import sys

import pytest
from packaging.requirements import Requirement
from packaging.version import Version
from typer.testing import CliRunner

from gpurig.catalog import catalog
from gpurig.catalog.libraries import libraries, library_of
from gpurig.cli.app import app
from gpurig.compat.judge import judge, values_of
from gpurig.compat.request import VersionRequest, known_versions, patch_releases

MACHINE = {"os": "debian-12", "driver_source": "nvidia", "cuda_source": "conda-forge"}


def judged(text):
    """Judges `key:value` words for a machine. A bare key means its latest version."""
    values = dict((*word.split(":"), "latest")[:2] for word in text.split())
    return judge(VersionRequest(MACHINE | values, for_machine=True))


def chosen(judgement):
    torch = next((choice for choice in judgement.solution.choices if choice.framework == "pytorch"), None)
    found = {"pytorch": torch.version, "pytorch.cuda": torch.cuda} if torch else {}
    return found | {"cuda": judgement.solution.toolkit.cuda, **judgement.solution.libraries}


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ("gpu:L4 pytorch:>=2.1,<2.5", "pytorch:2.4.1"),
        ("gpu:L4 pytorch:<2.4.1", "pytorch:2.4.0"),
        ("gpu:L4 pytorch:==2.4", "pytorch:2.4.0"),
        ("gpu:L4 pytorch:~=2.3.0", "pytorch:2.3.1"),
        ("gpu:L4 pytorch:<=2.14.1,!=2.14.1", "pytorch:2.14.0"),
        ("gpu:V100 pytorch:>=2.1", "pytorch:2.14.1 pytorch.cuda:12.6"),
        ("gpu:V100 pytorch:==1.12.1", "pytorch.cuda:10.2"),
        ("gpu:A100 pytorch:==1.12.1", "pytorch.cuda:11.6"),
        ("gpu:L4 pytorch:==2.0.1", "pytorch.cuda:11.8"),
        ("gpu:L4 vllm", "vllm:0.36.0 pytorch:2.14.0 pytorch.cuda:13.0"),
        ("gpu:L4 vllm pytorch:2.14", "pytorch:2.14.0"),
        ("gpu:V100 vllm", "vllm:0.19.1 pytorch:2.10.0 pytorch.cuda:12.8"),
        ("gpu:L4 vllm driver:570", "vllm:0.19.1"),
        ("gpu:L4 vllm:0.8.5 xformers torchvision", "vllm:0.8.5 xformers:0.0.29.post2 torchvision:0.21.0"),
        ("gpu:L4 vllm torchaudio:==2.11.0", "vllm:0.34.0"),
        ("gpu:H100 vllm flash-attn", "vllm:0.32.0 pytorch:2.13.0 flash-attn:2.8.3.post2"),
        ("gpu:T4 flash-attn:==1.0.9", "flash-attn:1.0.9"),
        ("gpu:A100 flash-attn:2.7.4", "flash-attn:2.7.4.post1"),
        ("gpu:A100 xformers:==0.0.28.post3", "pytorch:2.5.1"),
        ("gpu:A100 pytorch:==1.13.1 torchaudio", "torchaudio:0.13.1"),
        ("gpu:A100 pytorch:==2.4.1 torchvision torchvision.cuda:12.4", "pytorch.cuda:12.4"),
        ("gpu:A100 pytorch:==2.5.1 bitsandbytes:==0.41.0", "pytorch.cuda:12.1"),
        ("gpu:L4 pytorch:==2.3.1 onnxruntime-gpu:==1.18.0", "pytorch.cuda:12.1 cuda:11.8"),
        ("gpu:V100 onnxruntime-gpu", "onnxruntime-gpu:1.26.0 cuda:12.9"),
        ("gpu:T4 cupy cupy.cuda:11", "cupy:13.6.0 cuda:11.8"),
        ("gpu:V100 llama-cpp-python", "cuda:12.9"),
    ],
)
def test_the_newest_set_that_works_is_chosen(asked, expected):
    judgement = judged(asked)
    assert judgement.verdict == "works"
    assert chosen(judgement).items() >= dict(word.split(":") for word in expected.split()).items()


@pytest.mark.parametrize(
    ("asked", "rule", "nearest"),
    [
        ("gpu:T4 flash-attn", "library-gpu", "gpu:A100"),
        ("gpu:T4 flash-attn:>=1", "library-gpu", "gpu:A100"),
        ("gpu:T4 flash-attn:2.99", "library-gpu", "gpu:A100"),
        ("gpu:V100 vllm:==0.36.0", "library-gpu", "vllm:0.19.1"),
        ("gpu:V100 pytorch:>=2.15", "framework-gpu", "pytorch:2.14.1"),
        ("gpu:L4 vllm pytorch:==2.16.0", "library-torch", "pytorch:2.14.0"),
        ("gpu:L4 vllm:==0.36.0 pytorch.cuda:12.6", "library-cuda", "pytorch.cuda:13.0"),
        ("gpu:L4 pytorch:==2.4.1 triton:==3.1.0", "library-torch", "triton:3.0.0"),
        ("gpu:V100 cupy cupy.cuda:13", "gpu-cuda", "cupy.cuda:12"),
        ("gpu:A100 pytorch:==1.4.0", "framework-gpu", "pytorch:1.7.1"),
        ("gpu:B200 jax:==0.3.25", "gpu-cuda", "jax:0.4.38"),
        (
            "gpu:B200 pytorch:==2.4.1 torchvision:==0.19.1 flash-attn:==2.6.3 bitsandbytes",
            "framework-gpu",
            "pytorch:2.7.0 torchvision:0.22.0 flash-attn:2.7.3",
        ),
    ],
)
def test_a_conflict_names_its_rule_and_the_nearest_exact_versions(asked, rule, nearest):
    judgement = judged(asked)
    assert judgement.verdict == "fails"
    assert rule in [finding.rule for finding in judgement.findings]
    assert judgement.nearest == dict(word.split(":") for word in nearest.split())


@pytest.mark.parametrize(
    ("asked", "rule", "part"),
    [
        ("gpu:L4 pytorch:==2.8.0.dev20250101", "not-in-catalog", "pytorch"),
        ("gpu:L4 tensorflow:==2.16.0", "not-in-catalog", "tensorflow"),
        ("gpu:L4 flash-attn:2.99", "not-in-catalog", "flash-attn"),
        ("gpu:L4 vllm:>=99", "not-in-catalog", "vllm"),
        ("gpu:V100 triton:==3.9.0", "library-gpu", "triton"),
        ("gpu:L4 pytorch:==1.13.1", "gpu-cuda", "gpu"),
        ("gpu:A100 pytorch:==1.13.1 triton:==2.0.0", "library-torch", "triton"),
        ("gpu:L4 pytorch:==2.3.1 triton:==3.0.0", "library-torch", "triton"),
        ("gpu:L4 pytorch:==2.3.1 onnxruntime-gpu:==1.16.3 cuda:12.9 cudnn:8.9", "library-cuda", "onnxruntime-gpu"),
        ("gpu:A100 xformers:==0.0.28 pytorch.cuda:11.8", "library-cuda", "xformers"),
    ],
)
def test_what_no_source_decides_is_unknown(asked, rule, part):
    judgement = judged(asked)
    assert judgement.verdict == "unknown"
    assert [(finding.rule, part in finding.parts) for finding in judgement.findings] == [(rule, True)]


def test_a_doubt_about_triton_does_not_hold_pytorch_back():
    assert chosen(judged("gpu:T4 pytorch triton"))["pytorch"] == chosen(judged("gpu:T4 pytorch"))["pytorch"]


def test_an_unknown_pytorch_is_not_replaced_by_the_one_that_a_library_wants():
    assert "pytorch" not in chosen(judged("gpu:L4 pytorch:==3.0 torchvision"))


@pytest.mark.parametrize("seed", range(2))
def test_every_solution_passes_check_and_no_fix_fails(seed):
    dice, verdicts = random.Random(seed), set()
    for _ in range(20):
        values = MACHINE | {"gpu": dice.choice(["P100", "V100", "T4", "L4", "A100", "H100", "B200", "RTX-5090"])}
        for name in dice.sample([*libraries(), *["pytorch"] * 8], 4):
            version = dice.choice(known_versions(name)[:25])
            values[name] = dice.choice(["latest", version, f"=={version}", f">={version}", f"<={version}"])
        request = VersionRequest(values, for_machine=True)
        judgement = judge(request)
        verdicts.add(judgement.verdict)
        if judgement.solution:
            assert judge(request.changed(values_of(judgement.solution))).verdict == judgement.verdict, request
        else:
            assert judgement.findings, request
            assert judge(request.changed(judgement.nearest)).verdict != "fails", request
    assert {"works", "fails"} <= verdicts


@pytest.mark.parametrize("name", libraries())
def test_an_entry_is_in_order_and_its_pins_name_releases(name):
    library, later = libraries()[name], [*libraries()][[*libraries()].index(name) + 1 :]
    versions = [version for release in library.releases for version in release.versions]
    assert versions == sorted(set(versions), key=Version)
    for release in library.releases:
        assert patch_releases("pytorch", release.pytorch)
        assert all(other in later and known_versions(other, pin) for other, pin in release.pins.items())
    assert all(limit.compute or limit.cuda or limit.cudnn or limit.pytorch for limit in library.limits)
    assert judge(VersionRequest({name: library.newest})).verdict == "works"
    if library.build:
        assert all(Requirement(text).name for text in (*library.dependencies, *library.build.requires))


def test_a_package_leads_to_its_library_and_to_how_it_is_built():
    names = ("flash-attn", "cupy-cuda12x", "llama-cpp-python", "numpy")
    assert [*map(library_of, names)] == [("flash-attn", None), ("cupy", "12"), ("llama-cpp-python", None), None]
    assert libraries()["flash-attn"].build.env_for("8.9")["FLASH_ATTN_CUDA_ARCHS"] == "80"
    assert libraries()["torch-scatter"].build.env_for("8.9")["TORCH_CUDA_ARCH_LIST"] == "8.9"
    assert libraries()["llama-cpp-python"].build.env_for("8.9")["CMAKE_ARGS"].endswith("=89")
    assert "pydantic<2.0.0" in libraries()["deepspeed"].dependencies_of("0.9.5")
    assert "pydantic>=2.0.0" in libraries()["deepspeed"].dependencies_of("99.0")


def test_every_pytorch_names_the_variant_on_pypi():
    for version, release in catalog().frameworks["pytorch"].releases.items():
        assert judge(VersionRequest({"pytorch": version, "cuda": release.pypi_cuda})).verdict == "works"


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("torch>=2.1, <2.3", {"pytorch": "2.2.2"}),
        ("Flash_Attn==2.7.4.post1", {"flash-attn": "2.7.4.post1"}),
        ("FlashAttention=2.6", {"flash-attn": "2.6.3"}),
        ("ONNX Runtime<1.20", {"onnxruntime-gpu": "1.19.2", "cudnn": "9.10"}),
        ("cupy-cuda11x", {"cupy": "13.6.0", "cuda": "11.8"}),
        ("torchvision==0.19.1+cu118", {"torchvision": "0.19.1", "pytorch": "2.4.1", "cuda": "11.8"}),
        ("llama.cpp=b7700", {"llama.cpp": "7700"}),
    ],
)
def test_check_takes_a_key_a_title_or_a_package_with_a_version_or_range(typed, expected):
    result = CliRunner().invoke(app, ["check", "--json", "--framework", typed], catch_exceptions=False)
    assert json.loads(result.stdout)["solution"].items() >= expected.items()


@pytest.mark.parametrize("typed", ["torch>=x", "torch=>2", "vllm=0.x.1", "vllm==", "cupy.cuda=12"])
def test_a_malformed_range_is_wrong_usage(typed):
    assert CliRunner().invoke(app, ["check", "--framework", typed], catch_exceptions=False).exit_code == 2


def test_a_request_without_a_library_or_range_loads_neither():
    code = """
import sys
from gpurig.compat.judge import VersionRequest, judge, libraries
judge(VersionRequest({"gpu": "V100", "pytorch": "2.15", "pytorch.cuda": "13.2", "cudnn": "9", "driver": "580"}))
print(libraries.cache_info().currsize, "packaging.specifiers" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "0 False\n"
