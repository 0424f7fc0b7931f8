import json
import re
from datetime import date

import pytest

from gpurig.catalog import TABLES
from gpurig.catalog.offers import MachineType, Price, offers
from gpurig.catalog.rebuild.manual import merge_manual
from gpurig.catalog.rebuild.table import Table, render

GPUS = {"K520", "K80", "M60", "P100", "P4", "V100", "T4", "A100", "A100-80GB", "A10G", "L4", "L40S"}
GPUS |= {"H100", "H200", "B200", "B300", "RTX-PRO-4500", "RTX-PRO-6000"}
PLACES = {"gcp": r"[a-z]+-[a-z]+\d+-(ai\d)?[a-z]", "aws": r"[a-z]{2}-[a-z]+-\d"}

clouds = pytest.mark.parametrize("cloud", ["gcp", "aws"])


def raw(cloud):
    return json.loads((TABLES / f"{cloud}.json").read_bytes())


@clouds
def test_a_table_is_dated_and_credits_its_sources(cloud):
    table, notice = raw(cloud), (TABLES / "NOTICE.md").read_text() + (TABLES / "manual.toml").read_text()
    assert table["format"] == 1
    assert date.fromisoformat(offers(cloud).as_of) == date.fromisoformat(table["sources"][0]["date"])
    for source in table["sources"]:
        assert all(source[key] for key in ("name", "revision", "date", "licence", "copyright"))
        assert source["url"] in notice


@clouds
def test_every_type_has_a_size_a_known_gpu_and_places(cloud):
    for name, machine in offers(cloud).machine_types.items():
        assert machine.cpus >= 1 and machine.memory >= 1
        if machine.family in ("n1", "n4", "m6i"):
            assert (machine.gpu, machine.gpu_count) == (None, 0)
        else:
            assert machine.gpu in GPUS and machine.gpu_count >= 1
        zones = offers(cloud).zones(name, "T4" if machine.family == "n1" else str(machine.gpu))
        place = r"[a-z]+-[a-z]+\d+" if machine.family == "n4" else PLACES[cloud]
        assert zones and all(re.fullmatch(place, zone) for zone in zones), name


@clouds
def test_a_month_is_730_hours_with_a_discount_for_n1_on_demand_only(cloud):
    table = raw(cloud)
    for name, regions in (table["machine_prices"] | table["gpu_prices"]).items():
        discounted = re.fullmatch(r"n1-\S+|T4|P4|V100", name)
        for region, (hourly, monthly) in regions.items():
            assert hourly > 0
            assert monthly == pytest.approx(hourly * 730 * (0.7 if discounted else 1), abs=0.01), (name, region)


def test_every_n1_gpu_is_priced_wherever_it_is_offered():
    gcp = offers("gcp")
    for gpu in ("T4", "P4", "V100"):
        regions = {zone.rpartition("-")[0] for zone in gcp.zones("n1-standard-8", gpu)}
        assert regions
        for region in regions:
            assert gcp.gpu_price(gpu, region) and gcp.machine_price("n1-standard-8", region), (gpu, region)


def test_n4_and_local_ssd_are_priced_wherever_a_gpu_is_offered():
    gcp, lists = offers("gcp"), raw("gcp")["zone_lists"]
    for region in {zone.rpartition("-")[0] for key in lists.keys() - {"n4"} for zone in lists[key]}:
        # The source has no n4 price for Berlin.
        assert gcp.machine_price("n4-standard-8", region) or region == "europe-west10", region
        assert 0 < gcp.disk_price("local-ssd spot", region) < gcp.disk_price("local-ssd", region), region


def test_the_tables_were_rebuilt_after_the_last_edit_of_manual_toml():
    merged = {cloud: Table("", [], zone_lists=raw(cloud)["zone_lists"]) for cloud in ("gcp", "aws")}
    merge_manual(merged, (TABLES / "manual.toml").read_bytes())
    for cloud, section in (("gcp", "gpu_prices"), ("aws", "disk_prices"), ("aws", "address_prices")):
        assert json.loads(render(merged[cloud]))[section] == raw(cloud)[section]


def test_known_gcp_figures():
    gcp = offers("gcp")
    assert gcp.machine_price("a3-highgpu-8g", "europe-west4") == Price(112.540479, 82154.55)
    assert gcp.machine_price("a3-highgpu-8g", "europe-west4", spot=True).monthly == 32206.71
    assert gcp.machine_price("a3-highgpu-8g", "us-central1").monthly == 64597.70
    assert gcp.machine_price("n1-standard-8", "us-central1").monthly == 194.18
    assert gcp.gpu_price("T4", "us-central1") == Price(0.35, 178.85)
    assert gcp.gpu_price("T4", "us-central1", spot=True) == Price(0.175, 127.75)
    assert gcp.disk_price("pd-balanced", "europe-west4") == 0.11
    # The 6,000 GB in an a3-highgpu-8g cost 528.00 a month there.
    assert gcp.disk_price("local-ssd", "europe-west4") == 0.088
    assert gcp.address_price("us-central1", running=False) == 0.005


def test_known_aws_figures():
    aws = offers("aws")
    assert aws.machine_price("g4dn.xlarge", "us-east-1") == Price(0.526, 383.98)
    assert aws.machine_price("m6i.2xlarge", "us-east-1") == Price(0.384, 280.32)
    assert aws.disk_price("gp3", "us-east-1") == 0.08
    assert aws.address_price("eu-west-1", running=True) == 0.005


@pytest.mark.parametrize(
    ("cloud", "machine"),
    [
        ("gcp", MachineType("g2-standard-24", "g2", 24, 96, "L4", 2)),
        ("gcp", MachineType("a3-ultragpu-8g", "a3", 224, 2952, "H200", 8)),
        ("gcp", MachineType("a4-highgpu-8g", "a4", 224, 3968, "B200", 8)),
        ("gcp", MachineType("n4-standard-8", "n4", 8, 32, None, 0)),
        ("aws", MachineType("m6i.2xlarge", "m6i", 8, 32, None, 0)),
        ("aws", MachineType("p4d.24xlarge", "p4d", 96, 1152, "A100", 8)),
        ("aws", MachineType("p4de.24xlarge", "p4de", 96, 1152, "A100-80GB", 8)),
    ],
)
def test_known_types(cloud, machine):
    assert offers(cloud).machine_types[machine.name] == machine


def test_zones_depend_on_both_the_type_and_the_gpu():
    gcp = offers("gcp")
    assert "us-east4-a" in gcp.zones("n1-standard-8", "T4") - gcp.zones("n1-standard-8", "V100")
    assert "us-east1-b" in gcp.zones("a2-highgpu-1g", "A100") - gcp.zones("a2-megagpu-16g", "A100")
    assert gcp.zones("g2-standard-4", "T4") == gcp.zones("e2-micro", "T4") == frozenset()


def test_an_unknown_price_is_none():
    gcp, aws = offers("gcp"), offers("aws")
    assert gcp.machine_price("a4-highgpu-8g", "us-central1") is None
    assert gcp.machine_price("a3-megagpu-8g", "us-central1") is None
    assert gcp.gpu_price("V100", "us-east4") is None
    assert gcp.disk_price("hyperdisk-balanced", "us-central1") is None
    assert gcp.address_price("us-east-1", running=True) is None
    assert aws.machine_price("g4dn.xlarge", "eu-west-1") is None
    assert aws.machine_price("g4dn.xlarge", "us-east-1", spot=True) is None
    assert aws.disk_price("gp3", "eu-west-1") is None
