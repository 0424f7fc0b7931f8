"""Another provider's server: its plan, and the first step's comparison with what was declared."""

import importlib
import sys

import pytest
from support.plans import codes_of, draft, refused_with, spec_of
from support.steps import step_of

from gpurig.base import paths
from gpurig.planner import make_plan

T4 = {"cloud": "server", "gpu": "T4", "os": "ubuntu-24.04"}
HAS_570 = {"driver": {"source": "preinstalled", "version": "570"}}


def names(plan):
    return [step.name for step in plan.steps]


def test_a_fresh_server_gets_a_driver_and_may_reboot_but_never_stops_itself():
    plan = draft(T4, limits={"idleStop": "1h"})
    assert names(plan) == ["ready", "mtu", "prepare", "system_packages", "driver", "cuda", "cudnn", "verify"]
    assert plan.software.driver.source == "nvidia" and step_of(plan, "prepare").may_reboot
    assert plan.idle_minutes is None and ("unused-key", "limits.idleStop") in codes_of(plan.problems)
    assert plan.data_disk is None and plan.network.mtu is None
    assert "driver python3 -B -m server.check T4" in step_of(plan, "verify").parameters["PROBES"]


def test_a_declared_driver_is_checked_first_and_limits_cuda():
    plan = draft(T4 | {"gpu": "H100:8"}, software=HAS_570)
    told = {"OS": "ubuntu-24.04", "GPU_MODEL": "H100", "GPUS": "8", "DRIVER": "570", "INSTALLS_DRIVER": ""}
    assert plan.steps[0].parameters.items() >= told.items()
    assert plan.software.cuda.startswith("12.")


def test_without_a_gpu_it_gets_only_what_is_asked_for():
    assert names(draft(T4 | {"gpu": "none"})) == ["ready", "mtu", "prepare", "system_packages", "verify"]
    assert {"driver", "cuda"} <= set(names(draft(T4 | {"gpu": "none"}, software={"driver": "580"})))


@pytest.mark.parametrize(
    ("machine", "sections", "code", "path"),
    [
        ({"gpu": "24GB+"}, {}, "invalid-value", "machine.gpu"),
        ({"gpu": None}, {}, "invalid-value", "machine.gpu"),
        ({"nodes": 2}, {}, "unsupported", "machine.nodes"),
        ({"os": "rocky-9"}, {}, "unsupported", "machine.os"),
        ({}, {"software": HAS_570 | {"cuda": "13.0"}}, "incompatible", None),
    ],
)
def test_what_cannot_work_is_refused(machine, sections, code, path):
    with refused_with(code, path):
        make_plan("test", spec_of(T4 | machine, **sections))


@pytest.mark.parametrize(
    ("cloud", "advice"),
    [
        ("Azure", "GpuHost; see docs/pulumi.md and examples/azure.*`cloud: host`"),
        ("hetzner", "GpuHost.*`cloud: host`"),
        ("Lambda Labs", "`cloud: host`.*GpuHost"),
        ("runpod", "container.*`cloud: host`"),
        ("gpc", "Write 'gcp', 'aws', 'gke', 'host' or 'sandbox'.*GpuHost"),
    ],
)
def test_another_cloud_in_a_stack_file_is_shown_the_way(cloud, advice):
    with refused_with("invalid-value", "machine.cloud", advice):
        spec_of({"cloud": cloud})


@pytest.fixture
def check(monkeypatch):
    monkeypatch.syspath_prepend(paths.BOOTSTRAP)
    yield importlib.import_module("server.check")
    for name in ("server", "server.check", "host", "host.look"):
        del sys.modules[name]


@pytest.mark.parametrize(
    ("declared", "found", "complaint"),
    [
        ({}, {}, None),
        ({}, {"names": []}, None),
        ({}, {"driver": "580.95.05", "driver_is_ours": True}, None),
        ({"installs_driver": False, "driver": "570"}, {"driver": "570.172.08", "secure_boot": True}, None),
        ({"installs_driver": False, "gpus": 0, "model": ""}, {"gpus": 0, "names": []}, None),
        ({}, {"os": "ubuntu-22.04"}, "os: The server runs ubuntu-22.04, not debian-12."),
        ({}, {"architecture": "aarch64"}, "address: The server is aarch64."),
        ({}, {"names": ["NVIDIA L4"]}, "gpu: The server has 1 x NVIDIA L4, not 1 x T4."),
        ({}, {"gpus": 4, "names": []}, "gpu: The server has 4 NVIDIA GPUs, not 1 x T4."),
        ({}, {"gpus": 0, "names": []}, "gpu: The server has no NVIDIA GPU, not 1 x T4."),
        ({"gpus": 0, "model": ""}, {}, "gpu: The server has 1 x Tesla T4, not none."),
        ({}, {"driver": "550.54.15"}, 'driver: The server has driver 550.54.15 already. Write driver="550"'),
        ({}, {"secure_boot": True}, "driver: Secure Boot is on"),
        ({"is_signed": True}, {"secure_boot": True}, None),
        ({"installs_driver": False, "driver": "570"}, {}, "driver: The server has no driver, not 570."),
        ({"installs_driver": False, "driver": "570.1"}, {"driver": "570.172.08"}, "driver: The server has driver 570."),
    ],
)
def test_each_complaint_names_the_argument_and_what_was_found(check, declared, found, complaint):
    told = check.Declared("debian-12", "T4", 1, True, "")._replace(**declared)
    there = check.Found("debian-12", "x86_64", 1, ["Tesla T4"], None)._replace(**found)
    assert [one[: len(complaint or "")] for one in check.complaints(told, there)] == [complaint] * bool(complaint)


@pytest.mark.parametrize(
    ("name", "model", "other"),
    [
        ("NVIDIA A100-SXM4-80GB", "A100-80GB", "A10"),
        ("A100 PCIe 40GB", "A100", "A100-80GB"),
        ("NVIDIA H100 80GB HBM3", "H100", "H200"),
        ("NVIDIA A10G", "A10G", "A10"),
        ("NVIDIA L40S", "L40S", "L4"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "RTX-PRO-6000", "RTX-A6000"),
    ],
)
def test_a_model_is_told_from_its_neighbours(check, name, model, other):
    assert check.is_model(name, model) and not check.is_model(name, other)


def test_without_a_driver_the_model_comes_from_the_list_of_pci_devices(check, tmp_path, monkeypatch):
    listed = "10dd  Other\n\t1eb8  Not [Ours]\n10de  NVIDIA Corporation\n\t1af1  GA100 [A100 NVSwitch]\n# a note\n"
    (tmp_path / "pci.ids").write_text(listed + "\t1eb8  TU104GL [Tesla T4]\n\t2321  GH100\n10df  Next\n\t2321  [No]\n")
    for number, (device, kind) in enumerate([("1eb8", "0302"), ("2321", "0302"), ("1af1", "0680")]):
        (folder := tmp_path / "bus" / str(number)).mkdir(parents=True)
        for name, value in {"vendor": "10de", "device": device, "class": f"{kind}00"}.items():
            (folder / name).write_text(f"0x{value}\n")
    monkeypatch.setattr(check, "PCI_DEVICES", tmp_path / "bus")
    monkeypatch.setattr(check, "PCI_NAMES", tmp_path / "pci.ids")
    assert check.names_on_bus() == ["Tesla T4"]


def test_the_probe_fails_on_another_model_once_the_driver_names_it(check, monkeypatch, capsys):
    monkeypatch.setattr(check.look, "gpus_and_driver", lambda: (["NVIDIA L4"] * 2, "580.95.05"))
    check.probe("L4", "2")
    assert capsys.readouterr().out == "check|passed|gpu-model|2 x NVIDIA L4\n"
    with pytest.raises(SystemExit, match="gpu: The server has 2 x NVIDIA L4, not 2 x T4"):
        check.probe("T4", "2")
