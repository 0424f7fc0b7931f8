"""What `status` finds in an account, through the clouds' real clients and local servers."""

import json
import re
import shutil
from functools import cache

import pytest
import yaml
from contract.compute_api import faults
from googleapiclient import discovery_cache
from support.cloud_servers import aws_settings, gcp_settings, google_error, serving
from typer.testing import CliRunner

from gpurig.base import paths
from gpurig.cli import status
from gpurig.cli.app import app
from gpurig.cli.output import inventory
from gpurig.cli.output.report import Report
from gpurig.clouds.aws import resources as aws_types
from gpurig.clouds.gcp.listing import FIELDS
from gpurig.config import stackfile
from gpurig.engine.inventory import accounts
from gpurig.engine.inventory.counting import counted
from gpurig.engine.inventory.listing import list_account
from gpurig.engine.stack_status import Status
from gpurig.planner.baking import AMI
from gpurig.rehearsal.aws import AwsStandIn
from gpurig.rehearsal.cloud import StandInCloud
from gpurig.rehearsal.gcp import GcpStandIn
from gpurig.rehearsal.server import Resource
from gpurig.state import account as notes
from gpurig.state.account import Account
from gpurig.state.holdings import Billed
from gpurig.state.target import Target

_BUNDLED = discovery_cache.get_static_doc
LINK, ZONE = "https://www.googleapis.com/compute/v1/projects/lab", "zones/us-central1-a"
NOTHING_FOUND = "No deployed stack was found.\n"
SCHEMAS = {"instances": "Instance", "disks": "Disk", "addresses": "Address", "snapshots": "Snapshot", "images": "Image"}


def made(path, **more):
    scope, place, *_, name = path.split("/")
    where = {scope[:-1]: f"{LINK}/{scope}/{place}"} if scope != "global" else {}
    return (
        {"name": name, "selfLink": f"{LINK}/{path}", "creationTimestamp": "2026-01-01T00:00:00.000-08:00"}
        | where
        | more
    )


def vm(name, number, **more):
    boot = [{"boot": True, "source": f"{LINK}/{ZONE}/disks/{name}"}]
    kind = f"{LINK}/{ZONE}/machineTypes/n1-standard-8"
    return made(f"{ZONE}/instances/{name}", id=number, status="RUNNING", machineType=kind, disks=boot) | more


def disk(name, **more):
    return made(f"{ZONE}/disks/{name}", sizeGb="100", type=f"{LINK}/{ZONE}/diskTypes/pd-balanced", **more)


T4 = [{"acceleratorType": f"{LINK}/{ZONE}/acceleratorTypes/nvidia-tesla-t4", "acceleratorCount": 1}]
HELD = {
    "instances": [
        vm("gpurig-train", "1", labels={"gpurig": "gpurig-train", "gpurig-owner": "ab"}, guestAccelerators=T4),
        vm("gpurig-old--2", "2", labels={"gpurig": "gpurig-old--2"}, status="TERMINATED"),
        vm("gke-x-system-1", "3", labels={"gpurig": "gpurig-k", "gpurig-pool": "system"}),
        vm("database", "4"),
    ],
    "disks": [*map(disk, ("gpurig-train", "gpurig-train-data", "gke-x-system-1", "database"))],
    "addresses": [
        made(
            "regions/us-central1/addresses/gpurig-train",
            address="203.0.113.9",
            users=[f"{LINK}/{ZONE}/instances/gpurig-train"],
        ),
        made("regions/us-central1/addresses/gpurig-old-standard", address="203.0.113.8", networkTier="STANDARD"),
    ],
    "snapshots": [
        made(
            "global/snapshots/gpurig-move-1-2",
            sourceDisk=f"{LINK}/{ZONE}/disks/gpurig-train-data",
            storageBytes=str(10 << 30),
            storageLocations=["us-central1"],
        ),
        made("global/snapshots/nightly"),
    ],
    "images": [
        made("global/images/base", labels={"gpurig-baked": "yes"}),
        made("global/images/gpurig-train-20260101-120000", labels={"gpurig-baked": "yes"}),
    ],
}


def in_pages(kind):
    """One on each page, with only the fields that were asked for."""

    def page(request):
        at, asked = int(request.values.get("pageToken", 0)), re.search(r"\((.*)\)", request.values["fields"])[1]
        listed = [{key: value for key, value in HELD[kind][at].items() if key in asked.split(",")}]
        empty = {"zones/asia-east1-a": {"warning": {"code": "NO_RESULTS_ON_PAGE"}}}
        items = empty | {ZONE: {kind: listed}} if "/aggregated/" in request.path else listed
        return {"items": items} | ({"nextPageToken": str(at + 1)} if at + 1 < len(HELD[kind]) else {})

    return page


@pytest.fixture
def server():
    with serving() as server:
        server.replies |= {f"/{kind}": in_pages(kind) for kind in HELD}
        server.replies["/networks"] = {"items": [{"name": "gpurig-k--gke"}]}
        cluster = {"name": "gpurig-k", "location": "us-central1-a", "resourceLabels": {"gpurig": "gpurig-k"}}
        server.replies["/locations/-/clusters"] = {"clusters": [cluster, {"name": "web", "location": "us-east1"}]}
        yield server


def on_gcp(server):
    return gcp_settings(server) | {"gcp:containerCustomEndpoint": f"{server.url}/v1/"}


@cache
def schemas():
    return json.loads(_BUNDLED("compute", "v1"))["schemas"]


@pytest.mark.parametrize("kind", HELD)
def test_the_fields_asked_for_and_the_replies_here_are_googles(kind):
    assert set(FIELDS[kind].split(",")) <= schemas()[SCHEMAS[kind]]["properties"].keys()
    assert [fault for one in HELD[kind] for fault in faults(one, {"$ref": SCHEMAS[kind]}, schemas(), kind)] == []


def test_all_of_ours_in_a_project_is_listed_and_nothing_else(server):
    items, gaps = list_account(Account("gcp", on_gcp(server)))
    monthly = [item.hourly and round(item.hourly * 730, 2) for item in items]
    assert [
        (item.what, item.name, item.stack, item.owner, cost) for item, cost in zip(items, monthly, strict=True)
    ] == [
        ("GKE cluster", "gpurig-k", "gpurig-k", None, 73),
        ("machine", "gpurig-train", "gpurig-train", "ab", 532.9),
        ("stopped machine", "gpurig-old--2", "gpurig-old", None, 0),
        ("machine", "gke-x-system-1", "gpurig-k", None, 277.4),
        ("boot disk", "gpurig-train", "gpurig-train", "ab", 10),
        ("data disk", "gpurig-train-data", "gpurig-train", None, 10),
        ("boot disk", "gke-x-system-1", "gpurig-k", None, 10),
        ("address", "gpurig-train", "gpurig-train", "ab", 3.65),
        ("address", "gpurig-old-standard", "gpurig-old", None, None),
        ("snapshot", "gpurig-move-1-2", "gpurig-train", None, 0.5),
        ("image", "base", None, None, None),
        ("image", "gpurig-train-20260101-120000", "gpurig-train", None, None),
    ]
    assert gaps == []
    assert [items[at].delete_command.removesuffix(" --project lab") for at in (3, 4, 5, 8, 10)] == [
        "gcloud container clusters delete gpurig-k --location us-central1-a",
        "gcloud compute instances delete gpurig-train --zone us-central1-a",
        "gcloud compute disks delete gpurig-train-data --zone us-central1-a",
        "gcloud compute addresses delete gpurig-old-standard --region us-central1",
        "gcloud compute images delete base",
    ]


def test_what_google_does_not_tell_is_named_and_the_rest_is_kept(server):
    server.replies["/snapshots"] = google_error(403, "Required 'compute.snapshots.list' permission")
    server.replies["/addresses"] = {"unreachables": ["regions/us-west1"]}
    server.replies["/instances"] = {"items": {"zones/us-east1-b": {"warning": {"code": "UNREACHABLE"}}}}
    first = in_pages("images")
    server.replies["/images"] = lambda asked: (
        google_error(503, "Later") if "pageToken" in asked.values else first(asked)
    )
    server.replies["/networks"] = {}
    items, gaps = list_account(Account("gcp", on_gcp(server)))
    assert [item.name for item in items] == ["gpurig-train", "gpurig-train-data", "base"]
    assert gaps == [
        "Its instances are not all listed: Google did not hear from us-east1-b.",
        "Its addresses are not all listed: Google did not hear from us-west1.",
        "Its snapshots are not all listed: Required 'compute.snapshots.list' permission.",
        "Its images are not all listed: Later.",
    ]
    assert not any("clusters" in request.path for request in server.requests)


def test_what_a_stack_shows_is_not_counted_again(server):
    items, _ = list_account(Account("gcp", on_gcp(server)))

    def kinds(stack, what, shown_id):
        ids = counted(stack, [Billed(what, shown_id, "100 GB in us-central1-a", 1)], items)
        return [item.what for item in items if item.id in ids]

    # By its id, or by its name where the state does not know it.
    assert kinds("train", "boot disk", "1") == kinds("train", "boot disk", "us-central1-a") == ["machine", "boot disk"]
    assert kinds("other", "boot disk", "us-central1-a") == []
    assert kinds("k", "management fee", items[0].id) == ["GKE cluster", "machine", "boot disk"]


def test_closed_regions_are_one_warning_and_the_open_one_is_listed(server, monkeypatch):
    regions = "".join(f"<item><regionName>{one}</regionName></item>" for one in ("eu-west-1", "sa-east-1", "us-east-1"))
    volume = "<size>10</size><volumeType>gp3</volumeType><tagSet><item><key>gpurig</key><value>gpurig-a</value></item>"

    def describe(request):
        if "/us-east-1/" not in request.headers["authorization"]:
            error = f"<Code>UnauthorizedOperation</Code><Message>{len(server.requests)}</Message>"
            return 403, f"<Response><Errors><Error>{error}</Error></Errors></Response>"
        if request.values["Action"] != "DescribeVolumes":
            return "<Response/>"
        number, more = ("2", "") if "NextToken" in request.values else ("1", "<nextToken>2</nextToken>")
        return f"<R><volumeSet><item><volumeId>vol-{number}</volumeId>{volume}</tagSet></item></volumeSet>{more}</R>"

    server.replies = {"DescribeRegions": f"<R><regionInfo>{regions}</regionInfo></R>", "s": describe}
    items, gaps = list_account(Account("aws", aws_settings(server)))
    assert [item.id for item in items] == ["vol-1", "vol-2"]
    kinds = "instances, volumes, addresses, snapshots, images"
    assert gaps == [f"Its {kinds} in eu-west-1, sa-east-1 are not all listed: AWS says UnauthorizedOperation."]
    monkeypatch.setenv("GPURIG_SKIP_REGIONS", "all")
    assert list_account(Account("aws", aws_settings(server))).gaps == [
        "Nothing is listed in eu-west-1, sa-east-1: GPURIG_SKIP_REGIONS is set."
    ]


@pytest.fixture
def project(tmp_path, new_home, monkeypatch):
    """The shipped stacks, none of them deployed."""
    (tmp_path / "stacks").mkdir()
    shutil.copy(paths.ROOT / "Pulumi.yaml", tmp_path)
    for name in ("gcp-t4-exla", "aws-t4-nlp", "gke-l4", "sandbox"):
        config = {key: value for key, value in stackfile.load(name).config.items() if key.startswith("gpurig:")}
        (tmp_path / "stacks" / f"Pulumi.{name}.yaml").write_text(yaml.safe_dump({"config": config}))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(status, "_real_targets", lambda *_: [])
    return tmp_path


def write(project, name, config):
    config = {"gpurig:machine": {"cloud": "gcp", "gpu": "T4"}} | config
    (project / "stacks" / f"Pulumi.{name}.yaml").write_text(yaml.safe_dump({"config": config}))


def bare_status(*arguments):
    return CliRunner().invoke(app, ["status", *arguments], catch_exceptions=False)


def test_status_shows_an_account_that_only_a_file_names_once(project, server):
    for name in ("one", "two"):
        write(project, name, on_gcp(server))
    reply = json.loads(bare_status("--json").stdout)
    [account] = reply["accounts"]
    assert (len(account["items"]), account["complete"], reply["problems"]) == (12, True, [])
    assert reply["cost"]["monthly"] == pytest.approx(sum(item["monthly"] or 0 for item in account["items"]), abs=0.05)
    text = bare_status().output
    assert "gcloud compute snapshots delete gpurig-move-1-2 --project lab" in text
    assert "Billing now, for all of these: at least $1.2" in text


def test_no_cloud_is_asked_about_untouched_stacks_placeholders_or_stand_ins(project, server, monkeypatch):
    monkeypatch.setenv("GOOGLE_PROJECT", "lab")
    write(project, "pasted", on_gcp(server) | {"gcp:project": "my-project"})
    assert accounts.other_accounts([]) == ([], [])
    write(project, "stand-in", on_gcp(server) | {"gpurig:rehearsal": {"sshPort": 22}})
    notes.record_account("gpurig", Account("gcp", on_gcp(server), is_stand_in=True))
    assert bare_status().output == NOTHING_FOUND
    assert server.requests == []


def test_a_locked_stack_leads_to_the_default_account_and_is_quiet_without_a_login(project, server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    Target.of(stackfile.load("aws-t4-nlp")).lock_file.touch()
    assert bare_status().output == NOTHING_FOUND
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "KEY")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    server.replies = {"s": (403, "<R><Errors><Error><Code>AuthFailure</Code></Error></Errors></R>")}
    assert (
        "Only us-east-1 was asked, since the regions could not be listed: AWS says AuthFailure" in bare_status().output
    )


def test_no_cloud_is_asked_about_a_machine_on_loopback(project, server, monkeypatch):
    write(project, "train", on_gcp(server))
    found = Status(Target.of(stackfile.load("train")), "gcp", is_stand_in=True)
    monkeypatch.setattr(status, "status_of", lambda _: found)
    assert (json.loads(bare_status("train", "--json").stdout)["also"], server.requests) == ([], [])
    found.is_stand_in = False
    assert [item["kind"] for item in json.loads(bare_status("train", "--json").stdout)["also"]] == [
        *("machine", "boot disk", "data disk", "address", "snapshot", "image")
    ]


def test_a_note_holds_no_credential_and_a_failure_is_never_taken_for_nothing(project, server, new_home):
    notes.record_account("gpurig", Account("gcp", on_gcp(server)))
    [path] = new_home.glob("accounts/*/*.json")
    assert "own-token" not in path.read_text()
    reply = json.loads(bare_status("--json").stdout)
    [problem] = reply["problems"]
    assert (problem["code"], problem["path"]) == ("not-checked", "GCP project lab")
    assert not reply["accounts"][0]["complete"]
    assert str(path) in problem["fix"]
    path.write_text("{")
    [problem] = json.loads(bare_status("--json").stdout)["problems"]
    assert (problem["code"], problem["path"]) == ("stored-data", str(path))


def test_a_rehearsals_snapshots_and_images_come_from_its_folder(tmp_path):
    cloud, tags = StandInCloud(tmp_path), {"tags": {"gpurig": "gpurig-a"}}

    def create(stand_in, kind, **inputs):
        return stand_in.create(Resource(kind, "", "", print), inputs)[0]

    gcp, where = GcpStandIn(cloud), {"project": "lab", "zone": "us-central1-a"}
    create(gcp, "gcp:compute/disk:Disk", name="gpurig-a-data", size=1, type="pd-ssd", **where)
    snapshot = create(gcp, "gcp:compute/snapshot:Snapshot", name="gpurig-move-1-2", sourceDisk="gpurig-a-data", **where)
    create(gcp, "gcp:compute/image:Image", name="base", sourceSnapshot=snapshot, labels=tags["tags"], **where)
    aws, where = AwsStandIn(cloud), {"region": "us-east-1"} | tags
    volume = create(aws, aws_types.VOLUME, availabilityZone="us-east-1a", size=1, type="gp3", **where)
    snapshot = create(aws, aws_types.SNAPSHOT, volumeId=volume, **where)
    create(aws, AMI, name="base", ebsBlockDevices=[{"snapshotId": snapshot}], **where)
    for name, kind in (("gcp", "data disk"), ("aws", "disk")):
        items, gaps = list_account(Account(name, {"gcp:project": "lab"}, is_stand_in=True, folder=tmp_path))
        assert ({item.what for item in items}, gaps) == ({kind, "snapshot", "image"}, [])
        assert {item.stack for item in items} == {"gpurig-a"}


@pytest.mark.parametrize(("owner", "said"), [("ab", "this project's"), ("cd", "another project's")])
def test_no_command_is_offered_for_what_is_anothers(project, server, capsys, owner, said):
    write(project, "train", on_gcp(server))
    inventory.show_for_stack(Status(Target.of(stackfile.load("train")), "gcp"), Report(False), lambda: owner)
    text = capsys.readouterr().out
    assert (text.count(said), text.count("unmarked"), "instances delete" in text) == (3, 3, owner == "ab")


def test_a_stray_vms_month_has_the_sustained_use_discount(project, server):
    write(project, "one", on_gcp(server))
    [account] = json.loads(bare_status("--json").stdout)["accounts"]
    train = next(item for item in account["items"] if item["id"].endswith("instances/gpurig-train"))
    assert train["monthly"] == pytest.approx(train["hourly"] * 730 * 0.7, rel=0.01)
