"""Which data disk a machine gets when the stack file names none."""

import pytest
from support.plans import draft, refused_with, spec_of

from gpurig.clouds.quota import needs_of
from gpurig.config.parse import parse_spec
from gpurig.plan.facts import DiskFacts, Facts, VmFacts
from gpurig.planner import make_plan, plan_before_lookup
from gpurig.planner.baking import helper_config
from gpurig.review.compare import compare
from gpurig.review.revision import plan_sides
from gpurig.review.sides import PlanRequest

GCP = {"cloud": "gcp", "gpu": "T4", "zones": "us-central1-a"}
AWS = {"cloud": "aws", "gpu": "L4", "zones": "us-east-1a"}
on_both = pytest.mark.parametrize("machine", [GCP, AWS], ids=["gcp", "aws"])


def planned(machine, facts=None, **sections):
    return make_plan("test", spec_of(machine, **sections), facts)


def sizes(plan):
    return [node.data_disk and node.data_disk.size_gb for node in plan.nodes]


def disk_cost(plan):
    return sum(item.monthly for item in plan.cost.items if item.name == "data disk")


def made_by(plan):
    """What the lookups find once this node's plan is deployed."""
    zone, disk = plan.machine.zone, plan.data_disk
    disks = (DiskFacts(disk.name, zone, disk.size_gb, True, True, disk.type),) if disk else ()
    return Facts(data_disks=disks, vm_zone=zone, vm=VmFacts(plan.vm.settings, plan.boot_disk_gb))


def existing(machine, data):
    return made_by(planned(machine, disks={"data": data}))


@pytest.mark.parametrize(
    "machine",
    [
        GCP,
        AWS,
        {"cloud": "gcp", "gpu": "H100", "provisioning": "flex-start", "maxRunDuration": "1d"},
        AWS
        | {"gpu": "H100", "type": "p5.4xlarge", "provisioning": "reservation"}
        | {"reservation": {"name": "cr-0123456789abcdef0", "capacityBlock": True}},
    ],
    ids=["gcp", "aws", "flex-start", "capacity block"],
)
def test_a_new_cloud_machine_gets_100_gb_unless_it_opts_out(machine):
    assert sizes(draft(machine)) == sizes(draft(machine, disks={"data": None})) == [100]
    assert sizes(draft(machine, disks={"data": "none"})) == sizes(draft(machine, disks={"data": False})) == [None]


@pytest.mark.parametrize("machine", [{"cloud": "sandbox"}, {"cloud": "host", "address": "lab"}, GCP | {"cloud": "gke"}])
def test_nothing_else_gets_one_or_minds_the_opt_out(machine):
    assert sizes(draft(machine)) == [None]
    assert draft(machine, disks={"data": "none"}).problems == draft(machine).problems


def test_the_default_is_priced_and_counts_against_the_quota():
    default, written = planned(GCP), planned(GCP, disks={"data": "100GB"})
    assert (default.cost, needs_of(default)) == (written.cost, needs_of(written))


def test_a_bakes_helper_has_none():
    helper = parse_spec(helper_config({"gpurig:machine": GCP}, "us-central1-a"))
    assert sizes(make_plan("helper", helper)) == [None]


@on_both
def test_a_vm_without_a_disk_gets_none_until_it_is_replaced(machine):
    before = planned(machine, disks={"data": "none"})
    kept = planned(machine, made_by(before))
    assert (sizes(kept), kept.cost, kept.vm.must_replace) == ([None], before.cost, False)
    assert kept.vm.settings == before.vm.settings
    replaced = planned(machine | {"os": "ubuntu-24.04"}, made_by(before))
    assert (sizes(replaced), replaced.vm.must_replace) == ([100], True)
    assert disk_cost(replaced) == disk_cost(planned(machine))


def test_an_up_that_ended_between_the_vm_and_its_disk_still_makes_the_disk():
    assert sizes(planned(AWS, made_by(planned(AWS))._replace(data_disks=()))) == [100]


@on_both
@pytest.mark.parametrize("size", [20, 500])
def test_a_disk_that_exists_is_kept_at_its_size_and_cannot_be_opted_out_of(machine, size):
    attached = existing(machine, size)
    kept = Facts(data_disks=(attached.data_disks[0]._replace(attached=False),))
    for facts in (attached, kept):
        plan = planned(machine, facts)
        assert (sizes(plan), plan.data_disk.existing_id) == ([size], facts.data_disks[0].id)
        assert plan.cost == planned(machine, disks={"data": size}).cost
        assert not plan.vm.must_replace
        with refused_with("data-loss", "disks.data", f"has a data disk of {size} GB"):
            planned(machine, facts, disks={"data": "none"})


def test_each_node_keeps_what_it_has_and_an_added_one_gets_the_default():
    plain = {"network": {"fabric": "plain"}}
    facts = existing(GCP, 30)._replace(workers={1: existing(GCP, "none")})
    plan = planned(GCP | {"nodes": 3}, facts, **plain)
    assert sizes(plan) == [30, None, 100]
    assert disk_cost(plan) == pytest.approx(disk_cost(planned(GCP, disks={"data": 130})))
    assert sizes(planned(GCP | {"nodes": 2, "os": "ubuntu-24.04"}, facts, **plain)) == [30, 100]


def test_a_limit_that_fits_a_machine_without_a_disk_stops_only_a_new_one():
    spec = spec_of(GCP, limits={"hourlyCost": planned(GCP, disks={"data": "none"}).cost.hourly})
    plan_before_lookup("test", spec, Facts(), None)
    make_plan("test", spec, existing(GCP, "none"))
    with refused_with("over-budget", "limits.hourlyCost"):
        make_plan("test", spec, Facts())


def test_diff_does_not_promise_a_disk_that_an_older_machine_lacks(tmp_path):
    file = tmp_path / "Pulumi.test.yaml"
    file.write_text("config: {gpurig:machine: {cloud: aws, gpu: L4}}")

    def detail(*written):
        asked = {"name": "test", "file": file, "folders": [tmp_path], "lock": None}
        base = plan_sides(tmp_path, [PlanRequest(**asked, overrides=written, is_base=True)])["test"]
        edited = PlanRequest(**asked, overrides=[*written, "machine.os=ubuntu-24.04"], before=base.plan)
        return compare("test", base, plan_sides(tmp_path, [edited])["test"]).data.detail

    assert detail("disks.data=100GB").startswith("The 100 GB data disk moves to the new machine.")
    assert "made without one" in detail()
    assert "made without one" not in detail("disks.data=100GB")
