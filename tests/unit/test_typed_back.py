"""What gpurig prints can be typed into a stack file, and so can a region where a zone goes."""

import pytest
from support.plans import draft, plan_of, refused_with, spec_of

from gpurig.cli.output.report import Report, duration
from gpurig.config import stackfile
from gpurig.config.parse import parse_spec
from gpurig.engine.offline_facts import offline_facts
from gpurig.plan.facts import DiskFacts, Facts
from gpurig.plan.prices import dollars
from gpurig.planner import draft_plan
from gpurig.planner.machine import fallback_zones

GCP = {"cloud": "gcp", "gpu": "T4"}


@pytest.mark.parametrize("stack", ["gcp-h100-tensorflow", "gcp-t4-exla", "aws-l4-pytorch"])
def test_the_table_of_a_plan_gives_the_same_plan(stack, capsys):
    Report(False).plan(plan := plan_of(stack=stack))
    rows = {line.split()[0]: [*filter(None, line.split("  "))][1:] for line in capsys.readouterr().out.splitlines()}
    keys = {"gpu": "machine.gpu", "type": "machine.type", "zone": "machine.zones", "cuda": "software.cuda"}
    keys |= {"cudnn": "software.cudnn", "driver": "software.driver", "mtu": "network.mtu"}
    again = plan_of(*(f"{key}={rows[row][0].strip()}" for row, key in keys.items()), stack=stack)
    assert (again.machine, again.software.versions()) == (plan.machine, plan.software.versions())


@pytest.mark.parametrize(
    ("typed", "gpu"),
    [
        *((typed, ("T4", 2)) for typed in ("2 x T4", "2xT4", "T4x2", "T4 X 2", "2\u00d7T4", "2 x Tesla T4", "T4:2")),
        ("8 x NVIDIA H100 80GB HBM3", ("H100", 8)),
        ("4 x NVIDIA A100-SXM4-80GB", ("A100-80GB", 4)),
        ("L40Sx4", ("L40S", 4)),
        ("GTX 970", ("GTX 970", 1)),
        *((typed, ("NONE", 1)) for typed in ("no", False, "off", 0)),
    ],
)
def test_gpus(typed, gpu):
    model, number = spec_of({"cloud": "gcp", "gpu": typed}).machine.gpu
    assert (model.replace("-", " "), number) == (gpu[0].replace("-", " "), gpu[1])


@pytest.mark.parametrize(("typed", "size"), [("30Gi", 30), ("2 Ti", 2048), ("2 x 375 GB", 750), ("3.75 GB", 3.75)])
def test_sizes(typed, size):
    assert spec_of(GCP | {"memory": typed}).machine.memory == size


@pytest.mark.parametrize(
    ("typed", "minutes"),
    [
        *((typed, 90) for typed in ("1h30m", duration(5400), "1.5 hours", "1 hour 30 minutes", 90)),
        (duration(330), 6),
        (duration(45), 1),
        ("1d 12h", 2160),
        ("1.1h", 66),
        *((typed, None) for typed in (0, "0m", duration(0))),
    ],
)
def test_durations(typed, minutes):
    assert spec_of(GCP, limits={"idleStop": typed}).limits.idle_stop == minutes


@pytest.mark.parametrize("amount", [0.719, 98.32, 1234.5])
@pytest.mark.parametrize("form", ["{}", "{} an hour", "{}/h"])
def test_costs(amount, form):
    assert spec_of(GCP, limits={"hourlyCost": form.format(dollars(amount))}).limits.hourly_cost == amount


def test_a_driver_that_is_there_already():
    assert spec_of(GCP, software={"driver": "preinstalled"}).software.driver.source == "preinstalled"


@pytest.mark.parametrize(
    "override",
    [
        *(f"limits.hourlyCost={typed}" for typed in ("1,500", "$500 a month", "0,75")),
        *(f"limits.idleStop={typed}" for typed in ("1h30", "30m 1h", "1h 1h", "1.5", "h")),
        *(f"machine.gpu={typed}" for typed in ("2 x T4:2", "2 x T4 x 2", "2", "0 x T4", "T4:0")),
        "disks.data=0 x 375 GB",
    ],
)
def test_what_could_mean_two_things_is_refused(override):
    with refused_with("invalid-value", override.partition("=")[0], "is not a"):
        plan_of(override)


@pytest.mark.parametrize(("gpu", "region", "zones"), [("T4", "us-east1", "bc"), ("none", "europe-west1", "bcd")])
def test_a_region_stands_for_its_zones_on_gcp_too(gpu, region, zones):
    wanted, [first, *others] = {"cloud": "gcp", "gpu": gpu, "zones": region}, [f"{region}-{zone}" for zone in zones]
    plan = draft(wanted)
    assert (plan.machine.zone, [one for one in plan.problems if one.path == "machine.zones"]) == (first, [])
    assert fallback_zones(spec_of(wanted).machine, plan.machine, Facts(), first) == others


def test_a_region_whose_zones_are_not_known_is_refused():
    with refused_with("not-in-catalog", "machine.zones", "us-nowhere1"):
        draft(GCP | {"zones": "us-nowhere1"})


def zone_of(*overrides, stack="gcp-t4-exla", **found):
    file = stackfile.load(stack, ["machine.zones=[]", *overrides])
    return draft_plan("test", file.spec, offline_facts(file, file.spec)._replace(**found)).machine.zone


def test_the_providers_region_is_the_default_place(monkeypatch):
    region = "gcp:region=europe-west4"
    assert zone_of(region) == "europe-west4-a"
    assert zone_of(region, "gcp:zone=europe-west4-c") == "europe-west4-c"
    monkeypatch.setenv("GOOGLE_ZONE", "us-east1-c")
    assert zone_of(region) == "europe-west4-a"
    assert zone_of("gcp:region=us-east1") == "us-east1-c"


def test_no_region_moves_a_machine_that_exists():
    region = "gcp:region=europe-west4"
    assert zone_of(region, vm_zone="us-central1-a") == "us-central1-a"
    assert zone_of(region, data_disks=(DiskFacts("d", "us-central1-a", 100, False, True),)) == "us-central1-a"
    assert zone_of("machine.zones=us-central1", vm_zone="us-central1-f") == "us-central1-f"
    # Nothing looks a cluster up, so its zone must be said.
    with refused_with("missing-key", "machine.zones", "Write europe-west4;"):
        zone_of(region, stack="gke-l4")
    assert zone_of("gcp:region=us-central1", stack="gke-l4") == zone_of(stack="gke-l4")


def test_a_step_may_be_the_command_true():
    assert parse_spec({"machine": {"cloud": "sandbox"}, "steps": {"a": "true"}}).steps["a"].run == "true"
