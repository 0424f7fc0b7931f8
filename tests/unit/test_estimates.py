"""Where a price is unknown, a labelled estimate is judged against the limit."""

import json

import pytest
from support.plans import draft, refused_with, spec_of
from support.review import diff, write
from typer.testing import CliRunner

from gpurig.catalog.offers import offers
from gpurig.cli.app import app
from gpurig.plan.facts import Facts
from gpurig.planner import make_plan

P5 = {"cloud": "aws", "type": "p5.48xlarge"}
UNPRICED = [
    P5 | {"zones": ["us-west-2"]},
    P5 | {"provisioning": "spot"},
    {"cloud": "aws", "type": "p5e.48xlarge"},
    {"cloud": "aws", "type": "p9.48xlarge", "gpu": "H100:8"},
    {"cloud": "aws", "type": "p9.48xlarge", "gpu": "RTX-5090:8"},
    {"cloud": "gcp", "gpu": "H100:8", "provisioning": "flex-start"},
    {"cloud": "gcp", "gpu": "B200:8", "provisioning": "spot"},
    {"cloud": "gke", "gpu": "H200:8", "provisioning": "reservation", "reservation": "kept"},
]
# Either way, the message says that the figure is an estimate.
REFUSED, WARNED = ("error", "over-budget", True), ("warning", "unknown-price", True)


def of_limit(plan):
    return [
        (one.severity, one.code, "estimate" in one.message) for one in plan.problems if one.path == "limits.hourlyCost"
    ]


@pytest.mark.parametrize("machine", UNPRICED, ids=str)
def test_the_limit_and_the_guard_hold_where_the_price_is_unknown(machine):
    for limits, outcome in (({"hourlyCost": 2}, REFUSED), ({}, REFUSED), ({"hourlyCost": 500}, WARNED)):
        plan = draft(machine, limits=limits)
        assert (plan.cost.hourly, of_limit(plan)) == (None, [outcome])


def test_an_estimate_is_a_real_price_and_names_it():
    here, there = (draft(P5 | {"nodes": 4, "zones": [zone]}).cost for zone in ("us-east-1", "us-west-2"))
    assert here.estimate is None
    assert there.estimate.hourly == pytest.approx(here.hourly, abs=0.001)
    assert "p5.48xlarge in us-east-1" in there.estimate.basis
    like = draft({"cloud": "aws", "type": "p5e.48xlarge"}).cost.estimate
    assert like.hourly == pytest.approx(offers("aws").machine_price("p5en.48xlarge", "us-east-1").hourly, abs=0.05)


@pytest.mark.parametrize(
    "machine",
    [
        {"cloud": "aws", "gpu": "L4", "zones": ["eu-central-1"], "provisioning": "spot"},
        {"cloud": "gcp", "gpu": "T4", "type": "n1-custom-8-30720"},
        {"cloud": "gcp", "gpu": "none", "type": "e2-standard-4"},
    ],
    ids=str,
)
def test_a_cheap_machine_is_not_refused_for_want_of_a_price(machine):
    assert of_limit(draft(machine, limits={"hourlyCost": 2})) == [WARNED]


def test_a_disk_of_unknown_price_counts_too():
    machine = {"cloud": "gcp", "gpu": "RTX PRO 6000"}
    plan = draft(machine, disks={"data": "60TB"}, limits={"hourlyCost": draft(machine).cost.hourly + 1})
    assert of_limit(plan) == [REFUSED]


def test_a_fail_over_to_an_unpriced_region_is_held_to_the_limit():
    spec = spec_of(P5 | {"zones": ["us-east-1", "us-west-2"]}, limits={"hourlyCost": 2})
    with refused_with("over-budget", "limits.hourlyCost", "estimate"):
        make_plan("test", spec, Facts(fallback_zone="us-west-2a"))


def test_plan_and_diff_label_it(tmp_path):
    text = "config:\n  gpurig:machine: {cloud: aws, gpu: %s, zones: [us-west-2]}\n"
    write(tmp_path, {"a/Pulumi.rig.yaml": text % "L4", "b/Pulumi.rig.yaml": text % "L40S"})
    base, head = (str(tmp_path / side / "Pulumi.rig.yaml") for side in "ab")
    cost = json.loads(CliRunner().invoke(app, ["plan", head, "--json"]).stdout)["cost"]
    figure = f"an estimated ${cost['estimate']['hourly']:.2f} an hour"
    assert cost["hourly"] is None
    assert figure in CliRunner().invoke(app, ["plan", head]).stdout
    assert diff(head, "--base", base).stdout.count(figure) == 3
