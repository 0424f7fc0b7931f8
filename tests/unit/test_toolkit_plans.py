"""Where each toolkit and cuDNN comes from, and the Elixir sets."""

from dataclasses import replace

import pytest
from support.plans import codes_of, draft, plan_of, refused_with, spec_of

from gpurig.base.problems import Refused
from gpurig.catalog import catalog
from gpurig.plan.lock import Lock, machine_request, software_request
from gpurig.planner import make_plan
from gpurig.planner.installers import toolkit

T4 = {"cloud": "gcp", "gpu": "T4"}
NVIDIA = {"version": "11.8", "source": "nvidia"}


def steps(plan):
    return {step.name: step for step in plan.steps}


def test_the_2023_stack_keeps_its_pins():
    plan = plan_of(stack="gcp-t4-exla-2023")
    made = {name: step.parameters for name, step in steps(plan).items()}
    assert (made["driver"]["VERSION"], made["driver"]["MODULE"]) == ("525.105.17", "open")
    assert made["cuda"]["URL"].endswith("/compute/cuda/11.8.0/local_installers/cuda_11.8.0_520.61.05_linux.run")
    assert made["cudnn"]["PYPI"] == "nvidia-cudnn-cu11==8.9.0.131"
    assert (made["elixir"]["ERLANG"], made["elixir"]["ELIXIR"]) == ("25.3", "1.14.4")
    assert made["exla"]["XLA_TARGET"] == "cuda118"
    pins = {"nx=0.5.1", "exla=0.5.1", "axon=0.5.1", "bumblebee=0.3.0", "explorer=0.5.0"}
    assert pins <= set(made["exla"]["MIX_PACKAGES"].split())
    assert any("no checksum" in problem.message for problem in plan.problems)


def test_the_series_alone_gets_that_set_at_its_last_patch_and_is_told_that_there_is_no_nvcc():
    plan = plan_of("software.frameworks.exla=0.5")
    assert {"nx=0.5.3", "exla=0.5.3", "bumblebee=0.3.0"} <= set(steps(plan)["exla"].parameters["MIX_PACKAGES"].split())
    assert steps(plan)["cuda"].parameters["CONDA"] == "cudatoolkit=11.8"
    assert "probes/cuda_libraries_probe.py" in steps(plan)["verify"].files
    assert ("limitation", "software.cuda") in codes_of(one for one in plan.problems if "nvcc" in one.message)


@pytest.mark.parametrize(
    ("cuda", "cudnn", "key", "ending"),
    [
        ("10.2", "latest", "CONDA", "cudnn=7.6.5.32\ncudatoolkit=10.2"),
        ("11.2", "8.1", "URL", "/compute/redist/cudnn/v8.1.1/cudnn-11.2-linux-x64-v8.1.1.33.tgz"),
        ("11.8", "8.6", "PYPI", "nvidia-cudnn-cu11==8.6.0.*"),
        ("12.2", "8.8", "PYPI", "nvidia-cudnn-cu12==8.8.1.3"),
    ],
)
def test_an_old_cudnn_comes_from_whoever_has_it(cuda, cudnn, key, ending):
    assert steps(draft(T4, software={"cuda": cuda, "cudnn": cudnn}))["cudnn"].parameters[key].endswith(ending)


@pytest.mark.parametrize(
    ("own", "mirror", "url"),
    [
        ({}, "https://m.example/compute/cuda/repos", "https://m.example/compute/cuda/11.8.0/local_installers/cuda_11"),
        ({}, "https://m.example/nvidia", "https://m.example/nvidia/cuda_11.8.0_"),
        ({"url": "https://own.example/c.run"}, "https://m.example/nvidia", "https://own.example/c.run"),
    ],
)
def test_a_copy_of_the_installer_is_held_to_the_catalogs_checksum(own, mirror, url):
    parameters = steps(draft(T4, software={"cuda": NVIDIA | own}, mirrors={"nvidia": mirror}))["cuda"].parameters
    assert parameters["URL"].startswith(url)
    assert parameters["SHA256"] == catalog().cuda.installers["11.8"].sha256


def test_a_framework_gets_its_own_toolkit_within_the_hosts_folder():
    software = {"cuda": "12.9", "frameworks": {"exla": {"version": "0.5", "cuda": "11.8"}}}
    plan = draft({"cloud": "host", "address": "lab", "gpu": "T4"}, software=software)
    made = steps(plan)
    assert made["exla"].built_on == ("cuda-exla", "cudnn-exla", "elixir")
    folders = [toolkit.folder(prefix) for prefix in toolkit.prefixes(plan.software, "exla")]
    assert made["exla"].parameters["OWN_TOOLKIT"].split() == folders
    assert [made[name].parameters["PREFIX"] for name in ("cuda-exla", "cudnn-exla")] == [
        f"{plan.host.folder}/{folder}" for folder in folders
    ]


@pytest.mark.parametrize(
    ("software", "path", "code", "fix"),
    [
        (
            {"cuda": {"version": "11.8", "url": "https://own.example/c.run"}},
            "software.cuda",
            "unused-key",
            "source: nvidia",
        ),
        ({"cuda": NVIDIA | {"sha256": "a" * 64}}, "software.cuda", "missing-key", "url"),
        ({"cuda": "10.2", "cudnn": "8.7"}, "software.cudnn", "unsupported", "7.6.5.32, 8.0.5.39"),
        (
            {"frameworks": {"exla": {"packages": ["kino"]}}},
            "software.frameworks.exla.packages",
            "unused-key",
            "mix.exs",
        ),
        ({"frameworks": {"exla": "0.9"}}, "software.frameworks.exla", "unsupported", "0.5.1"),
        ({"livebook": True}, "software.livebook", "missing-key", "Add exla"),
    ],
)
def test_what_cannot_be_installed_is_refused_with_a_remedy(software, path, code, fix):
    with pytest.raises(Refused) as refused:
        make_plan("test", spec_of(T4, software=software))
    assert [(one.path, one.code, fix in one.fix) for one in refused.value.problems] == [(path, code, True)]


def test_a_lock_with_conda_forges_toolkit_does_not_pass_for_nvidias():
    spec = spec_of(T4, software={"cuda": {"source": "nvidia"}})
    plan = draft(T4)
    software = replace(plan.software, recipes={"cuda": plan.software.recipes["cuda"]})
    requests = {"machine_request": machine_request(spec), "software_request": software_request(spec)}
    with refused_with("lock", "software.cuda", "lock --update"):
        make_plan("test", spec, lock=Lock(**requests, type=plan.machine.type, zone=None, software=software))
