"""The search of a project of Google's real size, with the real client on loopback and mocks for the provider."""

import asyncio

import pulumi
import pulumi_gcp as gcp
import pytest
from gpurig.components import GpuMachine
from gpurig.components.gcp import lookup
from mocks.refusals import program_refuses
from support.cloud_servers import gcp_settings, google_error, serving
from support.gcp_lists import REGIONS, ZONES, Lists, zones_answer
from support.shipped import declare_stack

from gpurig.rehearsal.gcp_conditions import INACCESSIBLE_ZONES
from gpurig.testing import GcpMocks, run_program

HOME, FAR = "us-central1-a", "zz-north7-b"
# Without a label, as gpurig 0.1 left it.
DISK = {"size": 100, "type": "pd-balanced", "lastAttachTimestamp": "2026-01-01", "users": []}
VM = {"machineType": "n1-standard-8", "currentStatus": "RUNNING"}
OUTAGE = "googleapi: Error 503"


class Project(GcpMocks):
    name, others = "gpurig-s", ()

    def _answer(self, function, asked):
        return zones_answer(function, asked) or super()._answer(function, asked)

    def held(self):
        yield from self.others
        for kind, end, head, workers in (
            ("disks", "-data", self.disks, self.worker_disks),
            ("instances", "", self.vms, self.worker_vms),
        ):
            for rank, zones in ({0: head} | workers).items():
                name = f"{self.name}--{rank}{end}" if rank else self.name + end
                yield from ((kind, name, zone) for zone, answer in zones.items() if isinstance(answer, dict))


@pytest.fixture
def google(monkeypatch):
    # The repository's own program imports the components under the first name, and every other under the second.
    for package in ("components", "gpurig.components"):
        monkeypatch.setattr(f"{package}.gcp.search.is_mocked", lambda: False)
    with serving() as server:
        yield server


def look(google, project, zones=(HOME,), lists=None, **options):
    Lists(project.held, **(lists or {})).serve(google)
    return look_as_served(google, project, zones, **options)


def look_as_served(google, project, zones=(HOME,), **options):
    async def run():
        pulumi.runtime.set_mocks(project, "gpurig", "s")
        pulumi.runtime.set_all_config(gcp_settings(google))
        try:
            return lookup.look_up("s", zones, "lab", **options)
        finally:
            await pulumi.runtime.stack.wait_for_rpcs(await_all_outstanding_tasks=False)

    return asyncio.run(run())


def requests(google, project):
    """For a VM that it finds, the provider also reads the boot disk."""
    found = {(name, zone) for kind, name, zone in project.held() if kind == "instances"}
    twice = sum((asked.get("name"), asked.get("zone")) in found for _, asked in project.asked)
    return len(google.requests) + len(project.asked) + twice


def zones_of(facts):
    return [disk.zone for disk in facts.together.data_disks]


RUNNING = {"disks": {HOME: DISK}, "vms": {HOME: VM}}
PAIR = RUNNING | {"worker_disks": {1: {HOME: DISK}}, "worker_vms": {1: {HOME: VM}}}
COUNTS = {
    "first preview": ({}, {}, 5),
    "first preview of a region": ({}, {"zones": ZONES[:4]}, 11),
    "first preview of ten regions": ({}, {"zones": ZONES[:31]}, 11),
    "first preview of two nodes": ({}, {"nodes": 2}, 5),
    "first preview of 80 nodes": ({}, {"nodes": 80}, 5),
    "existing VM": (RUNNING, {}, 5),
    "two existing nodes": (PAIR, {"nodes": 2}, 9),
    "kept disk": ({"disks": {HOME: DISK}}, {}, 5),
    "kept disk elsewhere": ({"disks": {FAR: DISK}}, {}, 6),
    "status": (RUNNING, {"everywhere": True}, 6),
    "after a stock-out": ({"disks": {HOME: {"size": 100}}}, {"everywhere": True}, 5),
    "down --delete-data": ({"disks": {HOME: DISK}}, {"everywhere": True, "every_node": True}, 5),
}


@pytest.mark.parametrize(("held", "options", "count"), COUNTS.values(), ids=COUNTS)
def test_few_requests(google, held, options, count):
    assert (len(REGIONS), len(ZONES)) == (43, 130)
    facts = look(google, project := Project(**held), **options)
    assert set(zones_of(facts)) == set(project.disks) and facts.vm_zone == next(iter(project.vms), None)
    assert requests(google, project) == count


def test_a_whole_first_preview_makes_at_most_20_requests_and_takes_a_far_disk_back(google):
    project, settings = Project(), [f"{key}={value}" for key, value in gcp_settings(google).items()]
    project.name = "gpurig-gcp-t4-exla"
    Lists(project.held).serve(google)
    assert not declare_stack(project, *settings, preview=True).resources["data"].import_id
    assert google.requests and requests(google, project) <= 20
    project.disks["europe-west4-b"] = DISK
    declared = declare_stack(project, *settings, "machine.zones=[]")
    assert declared.resources["data"].import_id == f"projects/lab/zones/europe-west4-b/disks/{project.name}-data"


@pytest.mark.parametrize("zones", [[HOME], [*ZONES[:8], FAR]])
def test_a_stray_vm_is_found_away_from_the_disk(google, zones):
    facts = look(google, Project(disks={"us-east1-b": DISK}, vms={FAR: VM}), zones)
    assert (zones_of(facts), facts.vm_zone) == (["us-east1-b"], FAR)


def test_a_workers_disk_is_found_at_any_rank_without_its_head(google):
    assert list(look(google, Project(worker_disks={40: {FAR: DISK}, 99: {"us-east1-b": DISK}})).workers) == [40, 99]


def test_empty_pages_are_followed_and_stacks_with_a_longer_name_are_not_read(google):
    project = Project(disks={FAR: DISK})
    project.others = [("disks", f"{name}{n}-data", "us-east1-b") for name in ("theirs", "gpurig-s") for n in range(4)]
    assert zones_of(look(google, project, lists={"page_size": 2})) == [FAR]
    assert "us-east1-b" not in {asked.get("zone") for _, asked in project.asked}


GAPS = [
    {"unreachables": [f"zones/{FAR}"]},
    {"warnings": {f"zones/{FAR}": "UNREACHABLE"}},
    {"warnings": {f"zones/{FAR}": "LIST_OVERHEAD_QUOTA_EXCEED"}},
    {"warnings": {f"zones/{FAR}": "NO_RESULTS_ON_PAGE", f"regions/{FAR[:-2]}": "UNREACHABLE"}},
]


@pytest.mark.parametrize("gap", GAPS)
def test_a_zone_that_the_list_leaves_out_is_asked_by_name(google, gap):
    assert zones_of(look(google, project := Project(disks={FAR: DISK}), lists=gap)) == [FAR]
    assert requests(google, project) <= 20


def test_a_zone_that_answers_nobody_is_an_error_unless_it_is_closed_or_skipped(google, monkeypatch):
    gaps = {"unreachables": [f"zones/{FAR}", "zones/me-central2-a"]}
    project = Project(disks={FAR: OUTAGE, "me-central2-a": INACCESSIBLE_ZONES["me-central2-a"], "us-east1-b": DISK})
    project.name, settings = "gpurig-gcp-t4-exla", [f"{key}={value}" for key, value in gcp_settings(google).items()]
    Lists(project.held, **gaps).serve(google)
    with program_refuses("cloud-error", "machine.cloud", f"set GPURIG_SKIP_REGIONS={FAR[:-2]}"):
        declare_stack(project, *settings)
    assert requests(google, project) <= 20
    monkeypatch.setenv("GPURIG_SKIP_REGIONS", FAR[:-2])
    project.name = "gpurig-s"
    assert zones_of(look(google, project, lists=gaps)) == ["us-east1-b"]


@pytest.mark.parametrize(
    "reply",
    [
        google_error(403, "Required 'compute.disks.list' permission for 'projects/lab'"),
        "<html>Sign in to this network</html>",
        {},
        {"kind": "compute#diskAggregatedList", "warning": {"code": "PARTIAL_SUCCESS"}},
        {"kind": "compute#diskAggregatedList", "unreachables": ["global"]},
    ],
)
def test_without_a_whole_list_every_zone_is_asked(google, reply):
    Lists((project := Project(disks={FAR: DISK})).held).serve(google)
    google.replies["/aggregated/disks"] = reply
    assert zones_of(look_as_served(google, project)) == [FAR]


def on_own_provider(google, **settings):
    def program():
        provider = gcp.Provider("own", project="lab", compute_custom_endpoint=f"{google.url}/own/", **settings)
        GpuMachine("one", {"machine": {"cloud": "gcp", "gpu": "T4"}}, pulumi.ResourceOptions(provider=provider))

    Lists((project := Project()).held).serve(google)
    return run_program(program, gcp_settings(google), mocks=project)


def test_an_explicit_provider_gives_the_list_its_identity_and_endpoint(google):
    google.replies[":generateAccessToken"] = {"accessToken": "borrowed-token"}
    declared = on_own_provider(
        google,
        access_token="explicit-token",
        impersonate_service_account="last@lab",
        impersonate_service_account_delegates=["first@lab"],
        iam_credentials_custom_endpoint=f"{google.url}/iam/v1/",
        user_project_override=True,
        billing_project="payer",
    )
    login, *lists = google.requests
    assert login.headers["authorization"] == "Bearer explicit-token"
    assert login.values["delegates"] == ["projects/-/serviceAccounts/first@lab"]
    assert [(one.path, one.headers["authorization"], one.headers["x-goog-user-project"]) for one in lists] == [
        (f"/own/projects/lab/aggregated/{kind}", "Bearer borrowed-token", "payer") for kind in ("disks", "instances")
    ]
    assert "borrowed-token" not in str([one.request for one in declared.resources.values()])


def test_credentials_that_only_the_provider_can_use_are_not_replaced_by_others(google):
    external = {"audience": "pool", "identity_token": "jwt", "service_account_email": "ci@lab"}
    assert on_own_provider(google, access_token="other", external_credentials=external).of_type("Instance")
    assert not google.requests


def test_on_mocks_nothing_is_sent_whatever_the_settings():
    with serving() as google:
        assert zones_of(look(google, Project(disks={FAR: DISK}))) == [FAR]
    assert not google.requests
