"""`gpurig offers --live` against a local server, and the prices that it stores."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from support.price_api import machine, serving_prices, signed_for
from typer.testing import CliRunner

from gpurig.cli.app import app
from gpurig.cli.output.billing import billing_fields, date_of_prices, total_rates
from gpurig.clouds import vm_cloud
from gpurig.clouds.price_cache import cached_prices, store_prices
from gpurig.plan.facts import VmFacts
from gpurig.plan.prices import RegionPrices
from gpurig.state.holdings import running_machine

WEST = RegionPrices(on_demand={"g6.xlarge": 0.9}, spot={"g6.xlarge": 0.3}, disks={"gp3": 0.1})


@pytest.fixture
def api(new_home):
    with serving_prices() as api:
        for region in ("us-east-1", "us-west-2", "eu-west-1", "eu-south-1"):
            api.stock(region, {"g6.xlarge": 0.9, "g6.2xlarge": 1.1, "g5.xlarge": 1.2}, {"g6.xlarge": 0.3})
        yield api


@pytest.fixture
def west(new_home):
    store_prices("aws", "us-west-2", WEST)
    return new_home / "prices/aws/us-west-2.json"


def answer(*arguments, status=0):
    done = CliRunner().invoke(app, ["offers", *map(str, arguments), "--json"])
    assert done.exit_code == status, done.output
    return json.loads(done.stdout)


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def days_ago(days):
    return (datetime.now(UTC) - timedelta(days=days)).isoformat()


def test_fetched_prices_are_listed_dated_and_kept(api):
    first = answer("--live", "--region", "us-west-2")["offers"][0]
    assert (first["type"], first["hourly"], first["as_of"]) == ("g6.xlarge", 0.9, days_ago(0)[:10])
    asked = len(api.server.requests)
    assert answer("--spot", "--cloud", "aws")["offers"][0]["hourly"] == 0.3
    assert len(api.server.requests) == asked
    answer("--live", "--region", "eu-west-1")
    assert list(cached_prices("aws")) == ["eu-west-1", "us-west-2"]


def test_only_the_plain_linux_price_counts(api):
    traps = [{"marketoption": "CapacityBlock"}, {"capacitystatus": "UnusedCapacityReservation"}]
    traps += [{"operatingSystem": "Windows"}, {"preInstalledSw": "SQL Web"}, {"tenancy": "Dedicated"}]
    api.products += [machine("us-west-2", "g6.xlarge", 7, **trap) for trap in traps]
    api.products += [machine("us-west-2", name, 0) for name in ("g6.xlarge", "p5.48xlarge")]
    metal = {"productFamily": "Compute Instance (bare metal)", "tenancy": "Dedicated"}
    api.products.append(machine("us-west-2", "g4dn.metal", 7.8, **metal))
    answer("--live", "--region", "us-west-2")
    prices = cached_prices("aws")["us-west-2"]
    assert prices.on_demand == {"g6.xlarge": 0.9, "g6.2xlarge": 1.1, "g5.xlarge": 1.2, "g4dn.metal": 7.8}
    assert prices.disks == {"gp3": 0.088}


def test_a_spot_price_is_the_current_one_of_the_most_expensive_zone(api):
    api.spot += [
        ("g6.xlarge", "us-west-2b", 0.4, "2026-01-02T00:00:00Z"),
        ("g6.xlarge", "us-west-2b", 0.8, "2026-01-01T00:00:00Z"),
        ("g6.xlarge", "us-west-2-lax-1a", 0.9, "2026-01-02T00:00:00Z"),
    ]
    answer("--live", "--region", "us-west-2")
    assert cached_prices("aws")["us-west-2"].spot == {"g6.xlarge": 0.4}


@pytest.mark.parametrize(
    ("variables", "profile", "region"),
    [({}, "", "us-east-1"), ({"AWS_REGION": "us-west-2"}, "eu-west-1", "us-west-2"), ({}, "eu-west-1", "eu-west-1")],
)
def test_the_users_own_region_is_the_default(api, monkeypatch, tmp_path, variables, profile, region):
    (tmp_path / "config").write_text("[default]\n" + f"region = {profile}\n" * bool(profile))
    for name, value in {"AWS_CONFIG_FILE": str(tmp_path / "config"), **variables}.items():
        monkeypatch.setenv(name, value)
    answer("--live", "--gpu", "L4")
    assert list(cached_prices("aws")) == [region]


def test_a_stack_gives_its_regions_and_its_profile(api, monkeypatch, tmp_path):
    (tmp_path / "keys").write_text("[lab]\naws_access_key_id = LABKEY\naws_secret_access_key = secret\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    stack = tmp_path / "Pulumi.own.yaml"
    stack.write_text("config:\n  aws:profile: lab\n  gpurig:machine: {cloud: aws, gpu: L4, zones: [eu-west-1b]}\n")
    answer(stack, "--live", "--gpu", "L4")
    assert set(map(signed_for, api.server.requests)) == {("LABKEY", "eu-west-1"), ("LABKEY", "eu-central-1")}


def test_throttling_is_waited_out(api):
    refusals = [(400, {"__type": "ThrottlingException"})] * 2
    api.server.replies["GetProducts"] = lambda request: refusals.pop() if refusals else api.get_products(request)
    assert answer("--live", "--region", "us-west-2")["offers"][0]["hourly"] == 0.9


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ((400, {"__type": "AccessDeniedException"}), "AccessDeniedException"),
        ((400, {"__type": "ThrottlingException"}), "ThrottlingException"),
        ({"PriceList": []}, "lists no machine"),
        ({"PriceList": ["{}"]}, "could not be understood"),
        ({"PriceList": ["<html>"]}, "could not be understood"),
    ],
)
def test_a_failure_is_one_error_and_leaves_the_old_prices(api, west, reply, reason):
    before, api.server.replies["GetProducts"] = west.read_bytes(), reply
    [problem] = answer("--live", "--region", "us-west-2", status=1)["problems"]
    assert reason in problem["message"]
    assert [file.read_bytes() for file in west.parent.iterdir()] == [before]


def test_without_credentials_nothing_is_asked(api, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    [problem] = answer("--live", "--region", "us-west-2,eu-west-1", status=1)["problems"]
    assert "no credentials" in problem["message"]
    assert not api.server.requests


def test_a_region_that_is_not_enabled_does_not_stop_the_others(api):
    api.closed.add("eu-south-1")
    [problem] = answer("--live", "--region", "eu-south-1,eu-west-1")["problems"]
    assert problem["severity"] == "warning"
    assert re.search("in eu-south-1 could not.*AuthFailure", problem["message"])
    assert list(cached_prices("aws")) == ["eu-west-1"]


@pytest.mark.parametrize(
    "damage",
    [
        "",
        "[]",
        '{"format": 1}',
        {"format": 2},
        {"fetched": "2027-01-01"},
        {"fetched": days_ago(-30)},
        {"spot": []},
        *({"on_demand": {"g6.xlarge": amount}} for amount in (0, -1, None, "cheap", float("nan"))),
    ],
    ids=range(12),
)
def test_unusable_prices_are_ignored_with_a_warning(west, damage):
    west.write_text(damage) if isinstance(damage, str) else edit(west, **damage)
    result = answer("--region", "us-west-2")
    assert {one["hourly"] for one in result["offers"]} == {None}
    assert [(one["severity"], one["code"]) for one in result["problems"]] == [("warning", "stored-data")]


def test_spot_prices_expire_soon_and_the_rest_with_a_newer_catalog(west, monkeypatch):
    monkeypatch.setattr(vm_cloud("aws").offers, "as_of", days_ago(10)[:10])
    edit(west, fetched=days_ago(4))
    assert cached_prices("aws")["us-west-2"] == WEST._replace(as_of=days_ago(4)[:10], spot={})
    edit(west, fetched=days_ago(12))
    assert cached_prices("aws")["us-west-2"] == RegionPrices()


def test_a_running_machine_has_the_fetched_price(west):
    vm = VmFacts({"type": "g6.xlarge", "provisioning": "spot"}, 50)
    billed = running_machine("aws", None, vm, "us-west-2b")
    assert (billed.hourly, date_of_prices("aws", [billed])) == (0.3, days_ago(0)[:10])


def test_a_running_machines_month_has_the_sustained_use_discount():
    vm = VmFacts({"type": "n1-standard-8", "gpu": "T4:1"}, 50)
    billed = [running_machine("gcp", None, vm, "us-central1-a")]
    assert total_rates(billed) == {"hourly": 0.73, "monthly": round(194.18 + 178.85, 2)}
    assert billing_fields(billed)[0]["monthly"] == total_rates(billed)["monthly"]
