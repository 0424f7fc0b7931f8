import itertools
import re

import pytest
from support.plans import plan_of, refused_with, rehearsal_plan

from gpurig.base.names import data_disk_name
from gpurig.base.problems import Refused
from gpurig.base.versions import at_least
from gpurig.catalog import catalog
from gpurig.plan.facts import DiskFacts, Facts
from gpurig.plan.payload import build_payloads


def kept_disk(zone="us-central1-a", size_gb=100, attached=False, ever_attached=True):
    return Facts("test", data_disks=(DiskFacts(f"{zone}/disk", zone, size_gb, attached, ever_attached),))


def test_the_shipped_stack_gets_the_set_that_is_reported_to_work():
    plan = plan_of()
    assert (plan.machine.type, plan.machine.gpu, plan.software.driver.module) == ("n1-standard-8", "T4", "open")
    assert plan.software.versions() == {
        "driver": "580",
        "cuda": "13.0",
        "cudnn": "9.14.0.64",
        "frameworks": {"exla": "0.12.0"},
    }


def test_an_older_driver_gets_the_cuda_12_build_of_xla():
    plan = plan_of("software.driver.source=distro")
    exla = next(step for step in plan.steps if step.name == "exla").parameters
    assert (plan.software.cuda, exla["XLA_TARGET"]) == ("12.9", "cuda12")
    assert "nvidia-nvshmem-cu12==3.3" in exla["PYPI"]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["machine.memory=50GB"], "n1-highmem-8"),
        (["machine.cpus=16"], "n1-standard-16"),
        (["machine.gpu=T4:4", "machine.memory=400GB"], "n1-highmem-64"),
    ],
)
def test_the_type_is_the_cheapest_that_fits(overrides, expected):
    assert plan_of(*overrides).machine.type == expected


@pytest.mark.parametrize(
    ("overrides", "path", "code"),
    [
        (["machine.gpu=T4:3"], "machine.gpu", "unsupported"),
        (["machine.gpu=A10G"], "machine.gpu", "unsupported"),
        (["machine.gpu=H100"], "machine.provisioning", "unsupported"),
        (["machine.memory=400GB"], "machine.memory", "unsupported"),
        (["machine.type=n1-standard-96"], "machine.type", "incompatible"),
        (["machine.type=n1-standard-4"], "machine.memory", "unsupported"),
        (["machine.zones=iowa"], "machine.zones", "invalid-value"),
        (["machine.os=debian-11"], "machine.os", "retired"),
        (["machine.os=macos-10.13"], "machine.os", "unsupported"),
        (["machine.os=debian-12", "machine.image=ubuntu-os-cloud/ubuntu-2204-lts"], "machine.image", "incompatible"),
        (["disks.data=100TB"], "disks.data", "invalid-value"),
        (["network.mtu=9001"], "network.mtu", "invalid-value"),
        (["software.cuda=13.1"], "software.cuda", "incompatible"),
        (["software.cuda=13.0", "software.driver.source=distro"], "software.cuda", "incompatible"),
        (["software.cuda=12.9", "software.cudnn=8"], "software.cudnn", "incompatible"),
        (["software.driver=535"], "software.driver.source", "incompatible"),
        (["software.driver={source: distro, version: 580}"], "software.driver.source", "incompatible"),
        (["software.driver={source: distro, module: open}"], "software.driver.module", "incompatible"),
        (["software.driver={source: runfile, version: 570.1.2}"], "software.driver.source", "incompatible"),
        (["rehearsal={sshPort: 22, skip: [verify]}"], "--skip", "usage"),
    ],
)
def test_an_impossible_stack_is_refused_with_the_key_and_a_remedy(overrides, path, code):
    with pytest.raises(Refused) as refused:
        plan_of(*overrides)
    [problem] = refused.value.problems
    assert (problem.path, problem.code) == (path, code)
    assert problem.fix


def test_no_accepted_combination_breaks_a_driver_floor_or_a_compiler_limit():
    drivers = ["{source: distro}", "570", "580", "595", "{source: runfile, version: 535}"]
    toolkits = [version for version in catalog().cuda.toolkits if at_least(version, "12.1")]
    for driver, cuda in itertools.product(drivers, ["latest", "12", "13", *toolkits]):
        try:
            software = plan_of(f"software.driver={driver}", f"software.cuda={cuda}", stack="sandbox").software
        except Refused:
            assert cuda.startswith("13")
            assert driver not in ("580", "595")
            continue
        assert at_least(software.driver.version, {"12": "525", "13": "580"}[software.cuda[:2]])
        assert software.gcc <= catalog().cuda.toolkits[software.cuda].max_gcc


@pytest.mark.parametrize(
    ("override", "rerun"),
    [
        ("software.cudnn=9.12", {"cudnn", "exla", "verify"}),
        ("software.cuda=12.9", {"cuda", "cudnn", "exla", "verify"}),
        ("software.driver=595", {"system_packages", "driver", "verify"}),
        ("network.mtu=1500", {"mtu", "verify"}),
        ("disks.data=200GB", {"prepare", "verify"}),
        ("limits.idleStop=2h", {"idle", "verify"}),
        ("limits.idleStop=off", {"verify"}),
        ("network.sshFrom=203.0.113.7", set()),
        ("machine.memory=50GB", set()),
    ],
)
def test_a_change_reruns_exactly_the_steps_that_it_affects(override, rerun):
    before, after = build_payloads(plan_of().steps), build_payloads(plan_of(override).steps)
    assert {name for name in after if after[name] != before[name]} == rerun


def test_skipping_a_step_skips_those_built_on_it_and_tells_verify():
    steps = rehearsal_plan("rehearsal.skip=[cuda]").steps
    assert [step.name for step in steps] == [
        "ready",
        "mtu",
        "prepare",
        "system_packages",
        "driver",
        "idle",
        "elixir",
        "verify",
    ]
    assert steps[-1].parameters["SKIPPED"] == "cuda cudnn exla"


@pytest.mark.parametrize(
    ("overrides", "code", "path", "told"),
    [
        (["disks.data=50GB"], "unsupported", "disks.data", "100 GB"),
        (["disks={data: none}"], "data-loss", "disks.data", ""),
        (["machine.zones=us-east1-c"], "not-as-deployed", "machine.zones", "us-central1-a"),
    ],
)
def test_no_edit_may_cost_the_data(overrides, code, path, told):
    with refused_with(code, path, told):
        plan_of(*overrides, facts=kept_disk())


def test_a_disk_that_was_never_attached_does_not_hold_the_zone_but_is_mentioned():
    plan = plan_of("machine.zones=us-east1-c", facts=kept_disk(ever_attached=False))
    assert (plan.machine.zone, plan.data_disk.existing_id) == ("us-east1-c", None)
    assert any(problem.code == "still-billed" and "disks delete" in problem.fix for problem in plan.problems)


def test_a_kept_disk_is_adopted_at_its_size_and_grown_once_attached():
    assert plan_of(facts=kept_disk(size_gb=60)).data_disk.size_gb == 60
    assert plan_of(facts=kept_disk(size_gb=60, attached=True)).data_disk.size_gb == 100


def test_any_stack_gets_a_valid_disk_name_of_its_own():
    names = [data_disk_name(stack) for stack in ("dev", "Dev", "d_ev", "d.ev", "d-ev", "9", "x" * 99, "x" * 100)]
    assert names[0] == "gpurig-dev-data"
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(r"[a-z][-a-z0-9]{0,61}[a-z0-9]", name) for name in names)
