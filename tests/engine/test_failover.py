"""Stock-outs, quota errors and moves, on each cloud."""

import json
from typing import NamedTuple

import pytest
from support.project import STACK, Project, ran_in_order
from support.scenario import Scenario

from gpurig.rehearsal.aws_account import Account
from gpurig.rehearsal.gcp_conditions import Conditions

pytestmark = [pytest.mark.engine, pytest.mark.guest, pytest.mark.slow]
CHECKSUMS = "cd /data && find files -type f | sort | xargs sha256sum"
ZONES = {"gcp": ["us-central1-a", "us-east1-c", "us-central1-b"], "aws": ["us-east-1a", "us-west-2b", "us-east-1b"]}
BILLED = ("instances", "disks", "volumes", "addresses", "snapshots")
life = Scenario()


class Story(NamedTuple):
    project: Project
    cloud: str
    zones: list

    def impose(self, **conditions):
        if self.cloud == "gcp":
            Conditions(**conditions).impose(self.project.cloud)
        else:
            Account(self.project.cloud).set_conditions(**{"stocked_out": [], "over_quota": []} | conditions)

    def billed(self):
        """The zone of each thing that costs money, or None for one that has no zone."""
        found = []
        for name in self.project.cloud.ids():
            record = self.project.cloud.get(name)
            properties = record["inputs"] | record["computed"]
            if (kind := name.split("/")[-2]) in BILLED:
                found.append(
                    (kind.replace("volumes", "disks"), properties.get("zone") or properties.get("availabilityZone"))
                )
        return sorted(found, key=str)

    def is_only_in(self, zone):
        return self.billed() == [("addresses", None), ("disks", zone), ("instances", zone)]

    def has_an_empty_preview(self):
        return self.project.preview()["changeSummary"].keys() == {"same"}


@pytest.fixture(params=["gcp", "aws"])
def story(request, project):
    zones = ZONES[request.param]
    project.set(f"machine={{cloud: {request.param}, gpu: T4, zones: [{', '.join(zones)}]}}")
    return Story(project, request.param, zones)


def errors_in(told, code):
    """The text of the errors that have this code."""
    errors = [one for one in told["problems"] if (one["severity"], one["code"]) == ("error", code)]
    assert errors, told["problems"]
    return " ".join(error["message"] + error["fix"] for error in errors)


@life.chapter
def a_quota_error_stops_at_once_and_leaves_nothing_billing(story):
    story.impose(over_quota=story.zones[:1])
    errors = errors_in(story.project.gpurig_json("up", "--yes", fails=True), "quota")
    assert "docs/planning.md#quota" in errors
    assert story.billed() == []


@life.chapter
def where_every_zone_has_run_out_nothing_is_left_billing(story):
    story.impose(stocked_out=story.zones)
    assert ", ".join(story.zones) in errors_in(story.project.gpurig_json("up", "--yes", fails=True), "stock-out")
    assert story.billed() == []


@life.chapter
def two_stock_outs_end_in_the_third_zone_and_bare_pulumi_agrees(story):
    story.impose(stocked_out=story.zones[:2])
    told = story.project.gpurig_json("up", "--yes")
    assert told["machine"]["zone"] == story.zones[2]
    assert ran_in_order(story.project.steps_run())
    assert "driver" in told["step_seconds"]
    assert story.is_only_in(story.zones[2])
    assert not any(story.zones[1][:-2] in name for name in story.project.cloud.ids())
    story.impose()
    assert story.has_an_empty_preview()


@life.chapter
def a_stopped_machine_moves_only_with_consent_and_its_files_arrive_unchanged(story):
    project, (first, second, third) = story.project, story.zones
    project.ssh("mkdir /data/files && for n in 1 2 3; do head -c ${n}M /dev/urandom >/data/files/$n; done && sync")
    project.ssh("echo kept >~/note")
    before = project.ssh(CHECKSUMS)
    project.cloud.guest(project.vm).stop()
    story.impose(stocked_out=[third, first])

    assert "--move" in errors_in(project.gpurig_json("start", fails=True), "stock-out")
    assert story.is_only_in(third)

    shown = project.gpurig("start", STACK, "--move")
    assert f"files. Deleted the original in {third}" in shown
    assert project.ssh(CHECKSUMS) == before
    assert len(before.splitlines()) == 3
    assert project.ssh("cat ~/note") == "kept"
    assert story.is_only_in(second)
    assert story.has_an_empty_preview()


@life.chapter
def the_original_stays_until_the_copy_is_proved(story):
    project, (first, second, _) = story.project, story.zones
    before, script = project.ssh(CHECKSUMS), project.script("verify").read_text()
    story.impose()
    project.set(f"machine.zones={first}")
    assert "--move" in errors_in(project.gpurig_json("up", "--yes", fails=True), "not-as-deployed")

    project.script("verify").write_text("echo 'No space left on device'; false")
    failed = project.gpurig_json("up", "--yes", "--move", fails=True)
    assert "disk" in failed["findings"][0]["cause"]
    assert [zone for kind, zone in story.billed() if kind == "disks"] == sorted([first, second])
    assert [kind for kind, _ in story.billed()].count("instances") == 2

    project.script("verify").write_text(script)
    project.gpurig("up", STACK, "--yes")
    assert project.ssh(CHECKSUMS) == before
    assert story.is_only_in(first)


@life.chapter
def a_stack_without_zones_or_a_disk_stays_where_it_landed(story):
    project = story.project
    project.gpurig("down", STACK, "--yes", "--delete-data")
    project.set(f"machine={{cloud: {story.cloud}, gpu: T4}}", "disks={data: none}")
    story.impose(stocked_out=story.zones[:1])
    landed = json.loads(project.gpurig("up", STACK, "--yes", "--json"))["machine"]["zone"]
    assert landed == story.zones[2]
    assert story.has_an_empty_preview()


@pytest.mark.usefixtures("story")
def test_a_machine_finds_a_zone_and_moves_with_its_data(request):
    life.run(request)
