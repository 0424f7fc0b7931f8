"""What is planned for an existing host, given what was found there."""

import pytest
from support.plans import refused_with, spec_of

from gpurig.plan.facts import Facts, HostFacts
from gpurig.plan.payload import build_payloads
from gpurig.planner import make_plan

FOLDER = "/home/ada/.gpurig/gpurig-test"
SERVER = HostFacts("id", "ada", "ubuntu-22.04", "x86_64", "2.35", "5.15.0", False, FOLDER, False, 500)
WITH_GPUS = {"gpus": ("Tesla V100-SXM2-32GB",) * 4, "gpus_on_bus": 4, "driver": "535.183.01"}


def planned(found=None, machine=None, **sections):
    spec = spec_of({"cloud": "host", "address": "lab"} | (machine or {}), **sections)
    return make_plan("test", spec, Facts(host=SERVER._replace(**WITH_GPUS | (found or {}))))


def test_a_driver_that_fits_is_used_even_where_a_change_is_allowed_and_nothing_runs_as_root():
    plan = planned({"sudo": True}, {"allowDriverChange": True})
    assert (plan.machine.gpu, plan.machine.gpu_count, plan.machine.os) == ("V100", 4, "ubuntu-22.04")
    assert (plan.software.driver.source, plan.software.driver.version) == ("preinstalled", "535.183.01")
    assert plan.software.cuda == "12.2"
    assert [step.name for step in plan.steps] == ["ready", "prepare", "driver", "cuda", "cudnn", "verify"]
    assert not any("sudo" in payload.command for payload in build_payloads(plan.steps).values())
    assert all(step.parameters.get("PREFIX", FOLDER).startswith(FOLDER) for step in plan.steps)


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("NVIDIA H100 80GB HBM3", "H100"),
        ("NVIDIA A100-SXM4-80GB", "A100-80GB"),
        ("NVIDIA A100-PCIE-40GB", "A100"),
        ("NVIDIA GeForce RTX 3080 Ti", "RTX-3080-Ti"),
        ("Tesla T4", "T4"),
    ],
)
def test_the_gpu_is_known_by_the_name_that_the_driver_gives_it(name, model):
    assert planned({"gpus": (name,), "driver": "580.65.06"}).machine.gpu == model


def test_an_update_of_the_hosts_driver_reruns_no_step():
    before, after = (planned({"driver": driver}, software={"cuda": "12.2"}) for driver in ("535.183.01", "550.54.15"))
    assert build_payloads(before.steps) == build_payloads(after.steps)


def test_a_driver_that_does_not_fit_is_changed_only_where_that_is_allowed_and_announced():
    found, software = {"gpus": ("Tesla T4",), "sudo": True}, {"cuda": "13.0"}
    with refused_with("incompatible", "software.driver", "allowDriverChange: true"):
        planned(found, software=software)
    plan = planned(found, {"allowDriverChange": True}, software=software)
    assert plan.software.driver.source == "nvidia"
    assert any(problem.code == "machine-change" and "535.183.01" in problem.message for problem in plan.problems)
    [kernel] = [step for step in plan.steps if step.name == "kernel"]
    assert kernel.parameters["ALLOW_REBOOT"] == ""


def test_a_host_gets_a_signed_module_only_by_name_and_may_then_have_secure_boot():
    found = NO_DRIVER | {"sudo": True}
    assert planned(found, ALLOWED).software.driver.source == "nvidia"
    plan = planned(found | {"secure_boot": True}, ALLOWED, software={"driver": {"source": "signed"}})
    assert plan.software.driver.source == "signed"


def test_a_fault_of_the_stack_is_not_blamed_on_the_hosts_driver():
    with refused_with("incompatible", "software.cuda") as refused:
        planned(software={"cuda": "13.0"})
    assert "allowDriverChange" not in str(refused.value)


NO_DRIVER = {"gpus": (), "driver": None}
ALLOWED = {"gpu": "V100", "allowDriverChange": True}


@pytest.mark.parametrize(
    ("found", "machine", "sections", "code", "path", "told"),
    [
        (NO_DRIVER, {}, {}, "missing-key", "machine.gpu", ""),
        (NO_DRIVER, {"gpu": "V100"}, {}, "missing-tool", "software.driver", ""),
        (NO_DRIVER, ALLOWED, {}, "credentials", "software.driver", ""),
        (
            NO_DRIVER | {"sudo": True, "secure_boot": True},
            ALLOWED,
            {},
            "unsupported",
            "software.driver",
            "Secure Boot",
        ),
        (NO_DRIVER | {"sudo": True, "os": "rocky-9.4"}, ALLOWED, {}, "unsupported", "machine.os", ""),
        ({}, {"gpu": "T4"}, {}, "incompatible", "machine.gpu", "4 x V100"),
        ({}, {"gpu": "V100:8"}, {}, "incompatible", "machine.gpu", "4 x V100"),
        ({}, {"os": "debian-12"}, {}, "incompatible", "machine.os", "ubuntu-22.04"),
        ({}, {"address": None}, {}, "missing-key", "machine.address", ""),
        ({"architecture": "aarch64"}, {}, {}, "unsupported", "machine.address", "x86-64"),
        ({}, {}, {"network": {"mtu": 1400}}, "credentials", "network.mtu", ""),
    ],
)
def test_what_the_host_cannot_give_is_refused(found, machine, sections, code, path, told):
    with refused_with(code, path, told):
        planned(found, machine, **sections)


@pytest.mark.parametrize("system", ["rocky-9.4", "ubuntu-20.04", "centos-7", "arch"])
def test_a_system_that_gpurig_has_no_driver_recipe_for_serves_with_its_own_driver(system):
    assert planned({"os": system}).software.gcc >= 9


def test_root_needs_no_sudo():
    plan = planned({"user": "root", "sudo": True}, network={"mtu": 9000})
    assert "mtu" in [step.name for step in plan.steps]
    assert not any("sudo" in payload.command for payload in build_payloads(plan.steps).values())


@pytest.mark.parametrize(
    ("address", "login"),
    [
        ("ada@lab.example:2222", ("lab.example", 2222, "ada")),
        ("ssh://lab", ("lab", None, None)),
        ("2001:db8::1", ("2001:db8::1", None, None)),
        ("[2001:db8::1]:22", ("2001:db8::1", 22, None)),
    ],
)
def test_an_address_may_hold_the_user_and_the_port(address, login):
    assert planned(machine={"address": address}).host.login[:3] == login


@pytest.mark.parametrize(
    "machine",
    [
        {"address": "-oProxyCommand=id"},
        {"address": "a b"},
        {"user": "$(id)"},
        {"folder": "/a/../b"},
        {"folder": "/a b"},
    ],
)
def test_what_ssh_or_a_shell_would_read_as_more_than_a_name_is_refused(machine):
    with refused_with("invalid-value", f"machine.{next(iter(machine))}"):
        planned(machine=machine)
