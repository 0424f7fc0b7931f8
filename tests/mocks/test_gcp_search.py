"""What one odd zone does to the search for a stack's disk and VM."""

import pytest
from mocks.refusals import program_refuses
from support.shipped import declare_stack

from gpurig.rehearsal.gcp_conditions import INACCESSIBLE_ZONES
from gpurig.testing import GcpMocks

USED_DISK = {"size": 100, "type": "pd-balanced", "lastAttachTimestamp": "2026-01-01", "users": []}
REFUSALS = [
    *INACCESSIBLE_ZONES.items(),
    ("me-central2-b", 'googleapi: Error 403: "reason": "LOCATION_POLICY_VIOLATED"'),
]
OUTAGE = "googleapi: Error 503"


def declare(cloud, *overrides):
    return declare_stack(cloud, "gcp:project=test", *overrides)


@pytest.mark.parametrize(("zone", "refusal"), REFUSALS)
def test_a_closed_or_unknown_zone_holds_nothing(zone, refusal):
    declared = declare(GcpMocks(disks={zone: refusal}, vms={zone: refusal}), "machine.nodes=2")
    assert declared.inputs("vm")["zone"] == "us-central1-a"


def test_a_zone_of_the_stacks_own_must_answer():
    refusal = INACCESSIBLE_ZONES["me-central2-a"].replace("me-central2", "us-central1")
    with program_refuses("cloud-error", "machine.zones", "in us-central1-a"):
        declare(GcpMocks(disks={"us-central1-a": refusal}))


def test_a_missing_permission_is_no_closed_zone():
    with program_refuses("cloud-error", "machine.cloud", "compute.disks.get"):
        declare(GcpMocks(disks={"us-east1-b": "googleapi: Error 403: Required 'compute.disks.get' permission"}))


def test_a_region_with_an_outage_can_be_skipped_and_the_others_are_still_searched(monkeypatch):
    cloud = GcpMocks(disks={"us-east1-b": OUTAGE})
    with program_refuses("cloud-error", "machine.cloud", r"set GPURIG_SKIP_REGIONS=us-east1\."):
        declare(cloud)
    monkeypatch.setenv("GPURIG_SKIP_REGIONS", "us-east1")
    assert "in us-east1 would not" in str(declare(cloud).warnings)
    cloud.disks["zz-north9-a"] = USED_DISK
    with program_refuses("not-as-deployed", "machine.zones", "zz-north9-a"):
        declare(cloud)


def test_the_stacks_own_region_is_never_skipped_since_a_stock_out_may_have_moved_it_there(monkeypatch):
    monkeypatch.setenv("GPURIG_SKIP_REGIONS", "all")
    cloud = GcpMocks(disks={"us-east1-b": OUTAGE, "us-central1-b": USED_DISK})
    assert declare(cloud, "machine.zones=[]").inputs("vm")["zone"] == "us-central1-b"


@pytest.mark.parametrize("place", ["gcp:region=europe-west4", "machine.zones=europe-west4"])
def test_a_region_is_searched_and_built_in_by_its_zones(place):
    cloud = GcpMocks()
    assert declare(cloud, "machine.zones=[]", place).inputs("vm")["zone"] == "europe-west4-a"
    assert "europe-west4" not in {asked.get("zone") for _, asked in cloud.asked}


def test_a_kept_disk_decides_the_zone_whatever_the_providers_region():
    cloud = GcpMocks(disks={"us-central1-b": USED_DISK})
    assert declare(cloud, "machine.zones=[]", "gcp:region=europe-west4").inputs("vm")["zone"] == "us-central1-b"
