"""`gpurig offers`, offline."""

import json
import re
import subprocess
import sys

import pytest
import yaml
from support.plans import draft
from typer.testing import CliRunner

from gpurig.cli.app import app


def run(*arguments):
    return CliRunner().invoke(app, ["offers", *map(str, arguments)], env={"COLUMNS": "400", "NO_COLOR": "1"})


def answer(*arguments, status=0):
    done = run(*arguments, "--json")
    assert done.exit_code == status, done.output
    return json.loads(done.stdout)


def listed(*arguments):
    return answer(*arguments)["offers"]


def values(offers, key):
    return {offer[key] for offer in offers}


@pytest.mark.parametrize("flags", [(), ("--spot",)])
def test_every_offer_can_be_planned_and_has_the_plans_price(flags):
    offers = listed(*flags)
    assert values(offers, "cloud") == {"gcp", "aws"}
    for offer in offers:
        plan = draft(offer["machine"], limits={"hourlyCost": 1000})
        assert not (plan.errors or plan.unbuildable), offer
        machine, item = plan.machine, plan.cost.items[0]
        assert (machine.type, machine.gpu, machine.gpu_count, machine.region, item.hourly, item.monthly) == tuple(
            offer[key] for key in ("type", "gpu", "gpu_count", "region", "hourly", "monthly")
        )
        assert "machine.zones" not in [problem.path for problem in plan.problems]


def test_the_cheapest_comes_first_and_unknown_prices_last():
    prices = [offer["hourly"] for offer in listed("--each-region")]
    known = sorted(filter(None, prices))
    assert 0 < len(known) < len(prices)
    assert prices == known + [None] * (len(prices) - len(known))


def test_a_type_is_listed_once_in_its_cheapest_region():
    [once] = (one for one in listed("--gpu", "L4") if one["type"] == "g2-standard-4")
    everywhere = [one for one in listed("--gpu", "L4", "--each-region") if one["type"] == "g2-standard-4"]
    assert len(everywhere) > 10
    assert once["hourly"] == min(one["hourly"] for one in everywhere if one["hourly"])


def test_the_first_n1_is_the_one_that_a_plan_chooses():
    first = listed("--gpu", "T4:2", "--region", "us-central1")[0]
    assert first["type"] == draft({"cloud": "gcp", "gpu": "T4:2"}).machine.type == "n1-standard-8"


@pytest.mark.parametrize(
    ("typed", "models", "counts"),
    [
        (["l4"], {"L4"}, {1, 2, 4, 8}),
        (["L4:1"], {"L4"}, {1}),
        (["2xL4"], {"L4"}, {2}),
        (["L4:2,T4:8", "A10G:4"], {"L4", "T4", "A10G"}, {2, 4, 8}),
        (["141GB+"], {"H200", "B300", "B200"}, {8}),
        (["90GB+:2"], {"RTX-PRO-6000"}, {2}),
    ],
)
def test_gpu_filters(typed, models, counts):
    offers = listed(*(word for one in typed for word in ("--gpu", one)))
    assert (values(offers, "gpu"), values(offers, "gpu_count")) == (models, counts)


def test_memory_is_that_of_one_gpu_in_that_type():
    assert {(one["cloud"], one["gpu_memory_gb"]) for one in listed("--gpu", "V100")} == {("gcp", 16), ("aws", 32)}
    assert min(values(listed("--gpu", "24GB+"), "gpu_memory_gb")) == 24


def test_a_place_is_a_region_a_zone_or_a_prefix():
    assert values(listed("--region", "europe-west1", "--each-region"), "region") == {"europe-west1"}
    assert values(listed("--region", "us-west-2b"), "region") == {"us-west-2"}
    assert {tuple(one["zones"]) for one in listed("--region", "us-central1-f")} == {("us-central1-f",)}
    regions = values(listed("--region", "EU", "--each-region"), "region")
    assert {region.partition("-")[0] for region in regions} == {"eu", "europe"}


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--gpu H10", "Did you mean H100"),
        ("--gpu K80", "Its successor is L4"),
        ("--gpu 24", "24GB+"),
        ("--gpu none", "Only machines with GPUs"),
        pytest.param(f"--gpu {'L4,' * 201}", "at most 200", id="too many"),
        ("--cloud gpc", "gcp"),
        ("--cloud gcp --region us-east-1", "Did you mean us-east1"),
        ("--cloud gcp --live", "AWS"),
        ("--set machine.os=debian-13", "STACK"),
    ],
)
def test_a_wrong_filter_gets_the_nearest_value(flags, advice):
    done = run(*flags.split())
    assert done.exit_code == 2
    assert advice in done.stderr


@pytest.mark.parametrize(
    ("flags", "flag", "advice"),
    [
        ("--cloud aws --gpu L4:2", "--gpu", "L4:1, L4:4, L4:8"),
        ("--gpu 900GB+", "--gpu", "H200 (141 GB)"),
        ("--cloud gcp --gpu H100:1", "--spot", "--spot"),
        ("--gpu V100 --region europe-west1", "--region", "europe-west4"),
    ],
)
def test_no_match_names_the_filter_to_change(flags, flag, advice):
    result = answer(*flags.split(), status=1)
    [problem] = result["problems"]
    assert (result["offers"], problem["code"], problem["path"]) == ([], "not-found", flag)
    assert advice in problem["fix"]


def test_the_table_is_short_dated_and_gives_a_line_for_a_stack_file():
    text = run("--gpu", "16GB+:4").stdout
    assert len(re.findall(r" GB  (?:gcp|aws) ", text)) == 15
    assert re.search(r"[0-9]+ more: add --all(.|\n)*prices of 20", text)
    line = yaml.safe_load(re.search("gpurig:machine: .*", text)[0])
    assert draft(line["gpurig:machine"]).machine.type == text.splitlines()[1].split()[4]
    assert "more:" not in run("--gpu", "16GB+:4", "--all").stdout


def test_an_unknown_price_is_no_number():
    text = run("--cloud", "aws", "--spot").stdout
    assert "$" not in text
    assert "--live" in text


def test_a_project_rules_gpus_out_with_the_reason(tmp_path):
    (tmp_path / "requirements.txt").write_text("torch==2.1.0\nflash-attn\n")
    result = answer("--project", tmp_path, "--gpu", "T4,L4,RTX-PRO-6000")
    assert values(result["offers"], "gpu") == {"L4"}
    reasons = {one["gpu"]: one["reason"] for one in result["excluded"]}
    assert "flash-attn" in reasons.pop("T4")
    assert "torch==2.1.0" in reasons.pop("RTX-PRO-6000")
    assert not reasons
    [problem] = answer("--project", tmp_path, "--gpu", "T4", status=1)["problems"]
    assert (problem["code"], problem["path"]) == ("incompatible", "--project")


def test_a_missing_project_is_one_error(tmp_path):
    assert [one["path"] for one in answer("--project", tmp_path / "absent", status=1)["problems"]] == ["--project"]


def test_only_a_stacks_software_counts_and_a_doubt_is_marked():
    result = answer("aws-t4-nlp", "--gpu", "T4,L4,B200", "--set", "limits.hourlyCost=0.01")
    assert {(one["cloud"], one["gpu"], one["may_not_work"]) for one in result["offers"]} == {
        (cloud, gpu, gpu == "L4") for cloud in ("gcp", "aws") for gpu in ("T4", "L4")
    }
    assert values(result["excluded"], "gpu") == {"B200"}


def test_it_loads_neither_pulumi_nor_a_clouds_sdk():
    command = [sys.executable, "-X", "importtime", "-m", "gpurig", "offers", "aws-l4-pytorch", "--gpu", "L4"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "gpurig.planner.offers" in imports
    assert not re.search(r"\| +(pulumi|boto|google)", imports)
