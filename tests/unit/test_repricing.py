"""A plan at fetched prices."""

import pytest
from support.plans import codes_of, plan_of, spec_of

from gpurig.base.problems import Problem
from gpurig.plan.prices import RegionPrices
from gpurig.planner import draft_plan
from gpurig.planner.cost import describe_cost
from gpurig.planner.repricing import repriced
from gpurig.spec.limits import Limits

WEST = RegionPrices("2027-01-02", {"g6.xlarge": 0.9, "g6.2xlarge": 0.01}, {"g6.xlarge": 0.3}, {"gp3": 0.073})
OVER, UNKNOWN = ("over-budget", "limits.hourlyCost"), ("unknown-price", "limits.hourlyCost")


def plans(limit, prices=WEST, **machine):
    spec = spec_of({"cloud": "aws", "gpu": "L4", "zones": "us-west-2", **machine}, limits={"hourlyCost": limit})
    plan = draft_plan("test", spec)
    return plan, repriced(plan, spec.limits, {"us-west-2": prices})


def test_only_the_cost_and_the_budget_change():
    before, after = plans(5)
    assert after._replace(cost=after.catalog_cost, catalog_cost=None, problems=before.problems) == before
    assert (after.machine.type, after.cost.items[0].hourly, after.cost.left_out) == ("g6.xlarge", 0.9, ())
    assert "2027-01-02" in describe_cost(after.cost)


@pytest.mark.parametrize(("limit", "before", "after"), [(0.25, [OVER], [OVER]), (0.5, [OVER], []), (5, [UNKNOWN], [])])
def test_the_limit_is_held_against_the_spot_price(limit, before, after):
    assert [codes_of(plan.problems) for plan in plans(limit, provisioning="spot")] == [before, after]


def test_a_higher_price_than_the_catalogs_is_refused():
    before, after = plans(1, WEST._replace(spot={"g6.xlarge": 1.5}), provisioning="spot")
    assert (before.errors, codes_of(after.errors)) == ([], [OVER])


def test_without_a_spot_price_the_regions_on_demand_price_is_the_estimate():
    after = plans(0.5, WEST._replace(spot={}), provisioning="spot")[1]
    assert after.cost.hourly is None
    assert after.cost.estimate.basis.endswith("g6.xlarge in us-west-2")
    assert "gpurig offers --live --region us-west-2" in after.errors[0].fix


def test_prices_that_cannot_be_used_are_reported():
    problem = Problem("warning", "stored-data", "file", "Damaged.")
    before, after = plans(5, RegionPrices(problem=problem))
    assert after.cost == before.cost
    assert problem in after.problems


@pytest.mark.parametrize("stack", ["aws-l4-cluster", "aws-t4-nlp", "gcp-t4-exla"])
def test_the_same_prices_give_the_same_cost(stack):
    plan = plan_of(stack=stack)
    assert repriced(plan, Limits(), {"us-east-1": RegionPrices()}).cost == plan.cost
