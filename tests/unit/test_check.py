"""Each rule, just inside and just outside its edge, through `gpurig check`."""

import json
import shlex

import pytest
from typer.testing import CliRunner

from gpurig.cli.app import app
from gpurig.compat.rules import RULES

# The rule, flags for both sides, the flags that keep it, and those that break it.
EDGES = [
    ("gpu-os", "--os macos-10.13", "--gpu 'GeForce GTX 1080'", "--gpu T4"),
    ("gpu-os", "--gpu GTX-1080", "--os 'High Sierra'", "--os 'macOS 14.2'"),
    ("gpu-driver", "--gpu K80", "--driver 470.57.02", "--driver 495"),
    ("gpu-driver", "--gpu P4", "--driver 580", "--driver 590"),
    ("gpu-driver", "--gpu 'RTX PRO 6000'", "--driver 575.57.08", "--driver 575.51.03"),
    ("gpu-cuda", "--gpu V100", "--cuda 12.9", "--cuda 13.0"),
    ("gpu-cuda", "--gpu L4", "--cuda 11.8", "--cuda 11.7"),
    ("gpu-cuda", "--framework tf=1.15", "--gpu V100", "--gpu A100"),
    ("gpu-cudnn", "--gpu P100", "--cudnn 9.10", "--cudnn 9.11"),
    ("driver-source", "--os trixie", "--driver 595", "--driver 570"),
    ("driver-kernel", "--driver 560.35.03", "--kernel 6.11.0-9-generic", "--kernel 6.12"),
    ("driver-kernel", "--os noble --driver 590", "--kernel 6.8", ""),
    ("driver-kernel", "--driver 545", "--kernel 6.5.0-21-generic", "--kernel 6.1.0-18-cloud-amd64"),
    ("driver-kernel", "--gpu B200 --driver 575", "--kernel 6.1.0-50-cloud-amd64", "--kernel 6.1.0-52-cloud-amd64"),
    ("driver-kernel", "--gpu B200 --driver 575", "--kernel 6.12.96+deb13-amd64", "--kernel 6.12.97"),
    ("driver-kernel", "--os bookworm --driver 575", "--gpu T4", "--gpu B200"),
    ("framework-os", "--os centos-7 --framework torch=2.6", "--cuda 12.4", "--cuda 12.6"),
    ("driver-cuda", "--cuda 12.9", "--driver 525.60.13", "--driver 520"),
    ("driver-cuda", "--cuda 10.2", "--driver 440.33", "--driver 440.31"),
    ("cuda-source", "--os jammy", "--cuda 11.7", "--cuda 11.6"),
    ("cuda-source", "--os bookworm --cuda 11.7", "--cuda-source conda-forge", ""),
    ("cuda-cudnn", "--cuda 13.0", "--cudnn 9.12", "--cudnn 9.11"),
    ("framework-os", "--os 'Ubuntu 18.04.6 LTS'", "--framework torch=2.6", "--framework torch=2.7"),
    ("framework-python", "--framework jax=0.11", "--python 3.12", "--python 3.11"),
    ("framework-cuda", "--framework pytorch=2.7.1", "--cuda cu118", "--cuda 12.1"),
    ("framework-cuda", "--cuda 13.0", "--framework jax=0.7.2", "--framework jax=0.7.1"),
    ("framework-cuda", "--framework exla=0.13", "--cuda 13.0", "--cuda 13.2"),
    ("framework-cudnn", "--framework tensorflow=2.17", "--cudnn 8.9", "--cudnn 9"),
    ("framework-cudnn", "--gpu T4 --framework tensorflow=2.21", "--cudnn 9.24", "--cudnn 9.5.1.17"),
    ("framework-cudnn", "--framework theano", "--cudnn 7", "--cudnn 8"),
    ("framework-gpu", "--gpu V100", "--framework torch==2.10.0+cu128", "--framework torch==2.11.0+cu128"),
    ("framework-gpu", "--gpu H100 --framework pytorch=2.0", "--cuda 11.8", "--cuda 11.7"),
    ("framework-gpu", "--gpu B200", "--framework jax=0.4.38", "--framework jax=0.4.29"),
    ("library-os", "--os focal", "--framework vllm=0.19.1", "--framework vllm=0.20.2"),
    ("library-python", "--framework vllm=0.8.5", "--python 3.12", "--python 3.13"),
    ("library-torch", "--framework vllm=0.36", "--framework torch==2.14.0", "--framework torch==2.14.1"),
    ("library-pins", "--framework vllm=0.10.0", "--framework xformers=0.0.31", "--framework xformers=0.0.31.post1"),
    ("library-cuda", "--framework vllm=0.36", "--cuda 13.0", "--cuda 12.6"),
    ("library-cuda", "--framework cupy-cuda12x", "--cuda 12.9", "--cuda 13.0"),
    ("library-cudnn", "--framework onnxruntime-gpu=1.22", "--cudnn 9", "--cudnn 8.9"),
    ("library-gpu", "--framework flash-attn", "--gpu A100", "--gpu T4"),
]


def check(flags):
    result = CliRunner().invoke(app, ["check", "--json", *shlex.split(flags)], catch_exceptions=False)
    reply = json.loads(result.stdout)
    assert result.exit_code == (reply["verdict"] == "fails")
    return reply


def test_every_rule_has_an_edge_here():
    assert {edge[0] for edge in EDGES} == RULES.keys()


@pytest.mark.parametrize(("rule", "common", "keeps", "breaks"), EDGES)
def test_a_rule_holds_to_its_edge_and_is_named_past_it(rule, common, keeps, breaks):
    assert check(f"{common} {keeps}")["verdict"] == "works"
    reply = check(f"{common} {breaks}")
    assert reply["verdict"] == "fails"
    assert ("incompatible", rule) in [(problem["code"], problem["rule"]) for problem in reply["problems"]]


@pytest.mark.parametrize(
    "flags",
    [
        "--gpu X900",
        "--os gentoo",
        "--driver 700",
        "--cuda 14.0",
        "--cudnn 10",
        "--framework pytorch=3.0",
        "--framework pytorch=2.14.7",
        "--framework jax=0.1.77",
        "--framework mxnet",
        "--framework jax --python 3.20",
        "--gpu T4 --cuda 9.0 --framework tf=1.12 --cudnn 7.6",
        "--gpu B200 --framework jax=0.4.30",
        "--gpu T4 --framework tf=2.21 --cudnn 9.10",
        "--os macos-15 --framework pytorch",
    ],
)
def test_what_the_catalog_lacks_is_unknown_and_only_a_warning(flags):
    reply = check(flags)
    assert reply["verdict"] == "unknown"
    [problem] = reply["problems"]
    assert problem["severity"] == "warning" and problem["code"] in ("not-in-catalog", "not-checked")


def test_an_unknown_part_does_not_hide_a_conflict_between_the_others():
    assert check("--os gentoo --gpu K80 --cuda 12.2")["verdict"] == "fails"


def test_a_toolkit_that_nvidia_lacks_for_the_system_is_mended_by_conda_forge_where_that_serves():
    assert "--cuda-source conda-forge" in check("--os debian-12 --cuda 12.1")["problems"][0]["fix"]
    assert check("--os debian-12 --cuda 9.0")["nearest"] == {"cuda": "12.3"}


def test_wheels_that_bring_cuda_are_not_bound_by_nvidias_packages():
    assert check("--os debian-13 --framework tensorflow=2.20")["verdict"] == "works"
    assert check("--os debian-13 --framework pytorch=2.5 --cuda 11.8")["verdict"] == "works"


def test_a_partial_request_gets_the_newest_set_that_works():
    assert check("--gpu V100 --framework pytorch")["solution"] == {"driver": "580", "pytorch": "2.14.1", "cuda": "12.6"}


def test_old_versions_are_still_judged_on_whether_they_fit():
    old = "--gpu 'GRID K520' --os 'Ubuntu 14.04' --framework theano --cudnn 5"
    assert check(f"{old} --cuda 7.5")["verdict"] == "works"
    assert check(f"{old} --cuda 10.1")["verdict"] == "fails"


def test_an_ignored_rule_becomes_a_warning():
    reply = check("--gpu V100 --cuda 13.0 --cudnn 9.12 --ignore-rule gpu-cuda --ignore-rule gpu-cudnn")
    assert {(problem["severity"], problem["rule"]) for problem in reply["problems"]} == {
        ("warning", "gpu-cuda"),
        ("warning", "gpu-cudnn"),
    }


@pytest.mark.parametrize(
    "flags",
    [
        "--cuda twelve",
        "--framework cuda=1",
        "--framework =1",
        "--ignore-rule all",
        "--framework tf --framework tf=2",
        "--framework torch=2.1+cu118 --cuda 12.1",
    ],
)
def test_a_malformed_flag_is_wrong_usage(flags):
    assert CliRunner().invoke(app, ["check", *flags.split()], catch_exceptions=False).exit_code == 2
