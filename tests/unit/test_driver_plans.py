"""The driver that is planned for a system: its module, and its packages."""

import pytest
from support.plans import draft, plan_of, spec_of

from gpurig.base.problems import Refused
from gpurig.plan import DriverPlan
from gpurig.plan.findings import Findings
from gpurig.planner.software import check_locked_driver

T4, B200 = {"cloud": "gcp", "gpu": "T4"}, {"cloud": "gcp", "type": "a4-highgpu-8g", "provisioning": "spot"}


def driver(machine, **wanted):
    return draft(machine, software={"driver": wanted}).software.driver


def refusal(machine, **wanted):
    with pytest.raises(Refused) as refused:
        driver(machine, **wanted)
    [problem] = refused.value.problems
    return problem


@pytest.mark.parametrize(
    ("system", "broken", "mended"),
    [
        ("debian-12", "570", "580"),
        ("debian-12", "575", "580"),
        ("debian-12", "580.119.02", "580.126.09"),
        ("debian-13", "590.44.01", "590.48.01"),
    ],
)
def test_an_open_module_that_does_not_build_gives_way_or_is_refused(system, broken, mended):
    machine = T4 | {"os": system}
    assert (driver(machine, version=broken).module, driver(machine, version=mended).module) == ("proprietary", "open")
    problem = refusal(machine, version=broken, module="open")
    assert (problem.code, problem.rule, problem.path) == ("incompatible", "driver-kernel", "software.driver.module")
    assert problem.fix == "The nearest that works: set software.driver.module to proprietary."


def test_the_plan_says_why_the_module_is_not_the_open_one():
    reason = draft(T4, software={"driver": "570"}).reasons["driver"]
    assert reason.endswith("the open one does not build against kernel 6.1.195")


@pytest.mark.parametrize("module", [{}, {"module": "open"}])
def test_a_gpu_that_needs_the_open_module_is_sent_to_a_later_driver(module):
    assert refusal(B200, version="575", **module).fix.endswith(': set software.driver to "580".')


def test_ignoring_the_rule_keeps_the_open_module():
    plan = plan_of("software.driver.version=575", "ignoreRules=[driver-kernel]")
    assert plan.software.driver.module == "open"


@pytest.mark.parametrize(
    ("version", "module", "warned"), [("570", "open", 1), ("570", "proprietary", 0), ("580", "open", 0)]
)
def test_a_lock_is_warned_of_a_module_that_a_new_machine_could_not_build(version, module, warned):
    check_locked_driver(spec_of(T4), DriverPlan("nvidia", version, module), findings := Findings())
    assert [(one.code, "lock --update" in one.fix) for one in findings.problems] == [("incompatible", True)] * warned


def test_a_distribution_answers_for_its_own_packages():
    debian, ubuntu = T4 | {"os": "debian-13"}, T4 | {"os": "ubuntu-24.04"}
    assert driver(debian, source="distro").module == "proprietary"
    assert "no usable open module" in refusal(debian, source="distro", module="open").message
    assert driver(ubuntu, source="distro", version="570").module == "open"


def test_the_open_module_of_525_is_older_than_the_call_that_broke():
    assert plan_of(stack="gcp-t4-exla-2023").software.driver.module == "open"


@pytest.mark.parametrize("cloud", ["gcp", "aws"])
def test_both_clouds_boot_ubuntu_24_04_with_a_newer_kernel_than_its_own(cloud):
    problem = refusal({"cloud": cloud, "gpu": "L4", "os": "ubuntu-24.04"}, version="570.153.02")
    assert "against kernel 7.0" in problem.message


@pytest.mark.parametrize(
    ("version", "module", "package"),
    [
        ("570", "proprietary", "nvidia-dkms-570"),
        ("580.178.04", "open", "nvidia-dkms-580-open"),
        ("595", "open", "nvidia-dkms-open"),
    ],
)
def test_ubuntu_gets_no_metapackage_and_the_names_of_its_branch(version, module, package):
    wanted = {"version": version, "module": module, "source": "nvidia"}
    plan = draft(T4 | {"os": "ubuntu-22.04"}, software={"driver": wanted})
    packages = plan.software.recipes["driver"].parameters["PACKAGES"].split()
    assert package in packages and not {"nvidia-open", "cuda-drivers"} & set(packages)
