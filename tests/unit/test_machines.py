"""Machine choice, cost, retirements, and what `plan` can judge beyond what `up` builds."""

import pytest
from support.plans import codes_of, draft, plan_of, refused_with, spec_of

from gpurig.base.problems import Refused
from gpurig.cli.output.billing import total_rate
from gpurig.clouds import vm_cloud
from gpurig.clouds.inventory import MACHINE
from gpurig.clouds.prices import HOURS_A_MONTH
from gpurig.plan.prices import dollars
from gpurig.planner import make_plan
from gpurig.planner.cost import describe_hourly_cost
from gpurig.state.holdings import Billed

H100 = {"cloud": "gcp", "type": "a3-highgpu-8g", "zones": "europe-west4-b"}
OVER_BUDGET = ("error", "over-budget")


def said_of(plan, path):
    return [(problem.severity, problem.code) for problem in plan.problems if problem.path == path]


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        ({"cloud": "gcp", "gpu": "L4"}, "g2-standard-4"),
        ({"cloud": "gcp", "gpu": "L4:2", "memory": "64GB"}, "g2-standard-24"),
        ({"cloud": "gcp", "gpu": "H100:8", "zones": "europe-west4-b"}, "a3-highgpu-8g"),
        ({"cloud": "gcp", "gpu": "H100", "provisioning": "spot"}, "a3-highgpu-1g"),
        ({"cloud": "aws", "gpu": "T4", "cpus": 8}, "g4dn.2xlarge"),
    ],
)
def test_the_cheapest_type_that_fits_is_chosen(machine, expected):
    assert draft(machine).machine.type == expected


def test_the_first_zone_that_offers_the_machine_is_chosen_and_the_others_are_warned_of():
    plan = draft({"cloud": "gcp", "gpu": "H100:8", "zones": ["asia-east2-a", "europe-west4-b"]})
    assert (plan.machine.zone, said_of(plan, "machine.zones")) == ("europe-west4-b", [("warning", "not-in-catalog")])


def test_eight_h100s_cost_their_list_price_and_the_disks_and_address_come_on_top():
    cost = draft(H100, disks={"boot": "200GB", "data": "none"}).cost
    machine, boot, address = cost.items
    assert (machine.monthly, boot.monthly) == (82154.55, 22.00)
    assert cost.monthly == pytest.approx(82154.55 + 22 + address.monthly)
    assert cost.stopped_monthly == pytest.approx(22 + address.while_stopped)
    assert cost.as_of


def test_an_n1_is_priced_with_each_of_its_gpus():
    one, two = (draft({"cloud": "gcp", "gpu": f"T4:{count}"}).cost.hourly for count in (1, 2))
    assert two - one == pytest.approx(0.35)


def test_status_shows_the_hourly_price_that_plan_does():
    cost = plan_of().cost
    machine, *others = cost.items
    items = [Billed(MACHINE, "", "", machine.hourly)]
    items += [Billed(item.name, "", "", item.monthly / HOURS_A_MONTH) for item in others]
    assert total_rate(items) == describe_hourly_cost(cost)


@pytest.mark.parametrize("exact", [0.755548, 0.123451, 0.99996, 3.14496, 12.0])
def test_an_amount_reads_the_same_before_and_after_a_plan_rounds_it(exact):
    assert dollars(exact) == dollars(round(exact, 4))


def test_an_unknown_price_is_never_zero():
    plan = draft({"cloud": "gcp", "type": "a4-highgpu-8g", "provisioning": "spot"}, limits={"hourlyCost": 1})
    assert (plan.cost.hourly, plan.cost.monthly, plan.cost.items[0].hourly) == (None, None, None)
    assert said_of(plan, "limits.hourlyCost") == [OVER_BUDGET]

    cost = draft({"cloud": "gcp", "gpu": "RTX PRO 6000"}).cost
    assert cost.hourly > 0
    assert cost.left_out == ("boot disk", "data disk")


@pytest.mark.parametrize(
    ("limits", "expected"), [({}, [OVER_BUDGET]), ({"hourlyCost": 100}, [OVER_BUDGET]), ({"hourlyCost": 113}, [])]
)
def test_a_dear_stack_needs_a_limit_that_covers_it(limits, expected):
    assert said_of(draft(H100, limits=limits), "limits.hourlyCost") == expected


def test_up_refuses_a_stack_over_its_limit():
    with refused_with("over-budget", "limits.hourlyCost", r"the limit is \$0.50"):
        make_plan("test", spec_of({"cloud": "gcp", "gpu": "T4"}, limits={"hourlyCost": 0.5}))


@pytest.mark.parametrize(
    ("machine", "successors"),
    [
        ({"cloud": "aws", "gpu": "GRID K520", "os": "Ubuntu 14.04"}, {"gpu": "T4", "os": "ubuntu-24.04"}),
        ({"cloud": "gcp", "gpu": "L4", "os": "debian-11"}, {"os": "debian-12"}),
        ({"cloud": "gcp", "gpu": "P100"}, {"gpu": "L4"}),
        ({"cloud": "aws", "type": "p3.2xlarge"}, {"type": "g5.2xlarge"}),
        ({"cloud": "gcp", "gpu": "L4", "image": "debian-cloud/debian-11"}, {"image": "debian-cloud/debian-12"}),
    ],
)
def test_what_is_retired_is_refused_with_a_successor_that_plans(machine, successors):
    with pytest.raises(Refused) as refused:
        draft(machine)
    assert {p.path: (p.code, p.fix) for p in refused.value.problems} == {
        f"machine.{key}": ("retired", f"Its successor is {value}.") for key, value in successors.items()
    }
    assert draft(machine | successors).machine.type


ARM_TYPES = {
    "aws": "g5g.xlarge t4g.small c7gn.large im4gn.large hpc7g.4xlarge a1.large p6e-gb200.36xlarge mac2.metal",
    "gcp": "a4x-highgpu-4g t2a-standard-4 c4a-highmem-8 N4A-standard-2",
    "gke": "a4x-highgpu-4g",
}


@pytest.mark.parametrize("gpu", [{}, {"gpu": "T4"}, {"gpu": "none"}])
@pytest.mark.parametrize(("cloud", "name"), [(cloud, name) for cloud in ARM_TYPES for name in ARM_TYPES[cloud].split()])
def test_an_arm_type_is_refused_as_arm(cloud, name, gpu):
    with refused_with("unsupported", "machine.type", "ARM") as refused:
        draft({"cloud": cloud, "type": name} | gpu)
    assert codes_of(refused.value.problems) == [("unsupported", "machine.type")]


def test_an_arm_system_node_is_refused():
    with refused_with("unsupported", "gke.systemType", "ARM"):
        draft({"cloud": "gke", "gpu": "L4"}, gke={"systemType": "t2a-standard-2"})


@pytest.mark.parametrize(
    ("cloud", "unlisted"),
    [("aws", "m7a.large g4ad.xlarge gr6f.4xlarge mac1.metal"), ("gcp", "t2d-standard-4 c4d-highcpu-8 x4-megamem-960")],
)
def test_no_x86_type_is_taken_for_arm(cloud, unlisted):
    names = [*vm_cloud(cloud).offers.machine_types, *unlisted.split()]
    assert not list(filter(vm_cloud(cloud).catalog.is_arm, names))


def test_an_announced_retirement_only_warns():
    assert said_of(draft({"cloud": "gcp", "gpu": "T4"}), "machine.gpu") == [("warning", "retired")]


def test_frameworks_share_one_driver_and_a_toolkit_only_where_they_can():
    machine = {"cloud": "gcp", "gpu": "T4"}
    shared = draft(machine, software={"frameworks": {"tensorflow": "2.21", "exla": "latest"}}).software
    assert (shared.cuda, shared.toolkits) == ("12.9", {})
    apart = draft(machine, software={"frameworks": {"tensorflow": "2.13", "exla": "latest", "pytorch": "2.5"}}).software
    assert (apart.driver.version, apart.cuda) == ("580", "11.8")
    assert {name: toolkit.cuda for name, toolkit in apart.toolkits.items()} == {"pytorch": "12.4", "exla": "13.0"}


@pytest.mark.parametrize(("machine", "module"), [({"gpu": "V100"}, "proprietary"), ({"gpu": "RTX PRO 6000"}, "open")])
def test_the_module_flavour_follows_the_gpu(machine, module):
    assert draft({"cloud": "gcp"} | machine).software.driver.module == module
    with refused_with("incompatible", "software.driver.module", "does not support"):
        draft({"cloud": "gcp"} | machine, software={"driver": {"module": {"open": "proprietary"}.get(module, "open")}})


def test_plan_judges_the_source_that_the_stack_uses():
    machine = {"cloud": "gcp", "gpu": "T4"}
    assert draft(machine, software={"cuda": "12.1"}).software.cuda == "12.1"
    # NVIDIA has no such toolkit for this system, and the catalog no installer that serves on any.
    with refused_with("incompatible", None, r"11\.5 to 12\.6 for debian-11"):
        draft(
            machine | {"os": "debian-11", "image": "mine"}, software={"cuda": {"version": "13.5", "source": "nvidia"}}
        )


@pytest.mark.parametrize(("key", "version"), [("driver", "700"), ("cuda", "13.9"), ("cudnn", "9.40")])
def test_a_version_newer_than_the_catalog_is_built_as_asked_with_a_warning(key, version):
    plan = make_plan("test", spec_of({"cloud": "gcp", "gpu": "T4"}, software={key: version}))
    assert plan.software.versions()[key] == version
    assert said_of(plan, f"software.{key}") == [("warning", "not-in-catalog")]


def test_an_expert_can_go_past_a_named_rule_and_no_other():
    stack = {"machine": {"cloud": "gcp", "gpu": "V100"}, "software": {"driver": "595"}}
    with refused_with("incompatible", "software.driver", r"\[gpu-driver\]"):
        make_plan("test", spec_of(**stack, ignoreRules="gpu-cuda"))
    assert make_plan("test", spec_of(**stack, ignoreRules="gpu-driver")).software.driver.version == "595"


def test_an_unquoted_version_is_never_misread():
    machine = {"cloud": "gcp", "gpu": "T4"}
    with refused_with("invalid-value", "software.frameworks.tensorflow", r'"2\.2" or "2\.20"'):
        draft(machine, software={"frameworks": {"tensorflow": 2.20}})
    assert draft(machine, software={"frameworks": {"exla": 0.10}}).software.frameworks == {"exla": "0.10.0"}


@pytest.mark.parametrize(
    ("machine", "software", "code", "path"),
    [
        ({"cloud": "gcp", "gpu": "L4", "os": "rocky-9"}, {}, "unsupported", "machine.os"),
        ({"cloud": "gcp", "gpu": "L4", "provisioning": "reservation"}, {}, "missing-key", "machine.reservation"),
        (
            {"cloud": "gcp", "gpu": "T4"},
            {"frameworks": {"tensorflow": "2.1"}},
            "unsupported",
            "software.frameworks.tensorflow",
        ),
    ],
)
def test_what_cannot_be_built_is_planned_but_never_half_built(machine, software, code, path):
    assert draft(machine, software=software).cost.hourly > 0
    with refused_with(code, path):
        make_plan("test", spec_of(machine, software=software))
