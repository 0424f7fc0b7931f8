"""Fetched prices reach every command that plans, and change no resource."""

import json

import pytest
from mocks.refusals import program_refuses
from support.plans import refused_with
from support.shipped import declare_stack
from typer.testing import CliRunner

from gpurig.cli.app import app
from gpurig.clouds.price_cache import cached_prices, store_prices
from gpurig.config import stackfile
from gpurig.engine.facts import plan_with
from gpurig.plan.facts import Facts
from gpurig.plan.prices import RegionPrices
from gpurig.review.plan_export import plan_side
from gpurig.review.sides import PlanRequest
from gpurig.state.target import Target
from gpurig.testing import AwsMocks

STACK = "aws-l4-pytorch"
SPOT = ("machine.provisioning=spot", "limits.hourlyCost=0.5")


def fetch(spot=0.3):
    """Stores prices by which a larger type is the cheapest."""
    prices = RegionPrices(on_demand={"g6.2xlarge": 2, "g6.8xlarge": 0.1}, spot={"g6.2xlarge": spot, "g6.8xlarge": 0.1})
    store_prices("aws", "us-east-1", prices)


def planned(*overrides):
    done = CliRunner().invoke(app, ["plan", STACK, "--json", *(f"--set={one}" for one in overrides)])
    return json.loads(done.stdout) | {"status": done.exit_code}


def test_plan_shows_the_price_with_its_date_and_keeps_its_machine(new_home):
    before = planned(*SPOT)
    fetch()
    after = planned(*SPOT)
    assert (before["status"], after["status"], after["machine"]) == (1, 0, before["machine"])
    assert any("gpurig offers --live" in problem["fix"] for problem in before["problems"])
    assert after["cost"]["items"][0]["hourly"] == 0.3
    assert after["cost"]["as_of"] == cached_prices("aws")["us-east-1"].as_of


def test_a_choice_of_gpus_stays_even_if_the_price_is_over_the_limit(new_home):
    choice = ("machine.gpu=[L4, A10G]", "limits.hourlyCost=1.5")
    before = planned(*choice)
    fetch()
    after = planned(*choice)
    assert (before["status"], after["status"], after["machine"]) == (0, 1, before["machine"])


def test_the_program_declares_the_same_resources(new_home):
    def inputs():
        declared = declare_stack(AwsMocks(), stack=STACK)
        # These hold a new random key in every run.
        vm = {key: value for key, value in declared.inputs("vm").items() if key != "userDataBase64"}
        return sorted(declared.resources), vm

    before = inputs()
    fetch()
    assert inputs() == before


@pytest.mark.parametrize("spot", [0.3, 0.6])
def test_up_and_the_program_hold_the_limit_against_the_spot_price(new_home, spot):
    fetch(spot)
    target = Target.of(stackfile.load(STACK, SPOT))
    if spot < 0.5:
        assert plan_with(target, Facts()).cost.items[0].hourly == spot
        assert declare_stack(AwsMocks(), *SPOT, stack=STACK).inputs("vm")["instanceType"] == "g6.2xlarge"
        return
    with refused_with("over-budget", "limits.hourlyCost", r"\$0\.6"):
        plan_with(target, Facts())
    with program_refuses("over-budget", "limits.hourlyCost"):
        declare_stack(AwsMocks(), *SPOT, stack=STACK)


def test_diff_keeps_to_the_catalog(new_home):
    file = stackfile.find(STACK)
    resource = PlanRequest(name=STACK, file=file, lock=None, folders=[file.parent])
    before = plan_side(resource).plan.cost
    fetch()
    assert plan_side(resource).plan.cost == before
