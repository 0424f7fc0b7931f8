"""How gpurig:buckets is read and planned."""

import json

import pytest
from support.plans import codes_of, draft, refused_with, spec_of
from support.steps import hashes, step_of

from gpurig.cli import sync
from gpurig.config import stackfile
from gpurig.plan.lock import Lock
from gpurig.plan.payload import build_payloads
from gpurig.planner import make_plan
from gpurig.state.target import Target

GCP, AWS, SANDBOX = {"cloud": "gcp", "gpu": "T4"}, {"cloud": "aws", "gpu": "T4"}, {"cloud": "sandbox"}
KEY = {"AWS_ACCESS_KEY_ID": "the-id", "AWS_SECRET_ACCESS_KEY": "the-secret"}
R2 = {"AWS_ENDPOINT_URL": "https://r2.example"}
WRITABLE = {"/mnt/a": {"url": "s3://runs", "writable": True}}


def mounts_of(plan):
    return json.loads(step_of(plan, "buckets").parameters["MOUNTS"])


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" GCS://my_data/a/b/ ", "gs://my_data/a/b"),
        ("S3://runs/", "s3://runs"),
        ("s3a://runs/a", "s3://runs/a"),
        ("arn:aws:s3:::runs/a", "s3://runs/a"),
        ('gs://data/it\'s 100%20 "a" $b?#', 'gs://data/it\'s 100%20 "a" $b?#'),
        ("https://console.cloud.google.com/storage/browser/data/a%20b;tab=objects?project=p", "gs://data/a b"),
        ("https://storage.googleapis.com/data/a", "gs://data/a"),
        ("https://eu-west-1.console.aws.amazon.com/s3/buckets/runs?region=eu-west-1&prefix=a/b/", "s3://runs/a/b"),
        ("https://my.runs.s3.eu-west-1.amazonaws.com/a", "s3://my.runs/a"),
        ("https://s3.amazonaws.com/runs/a", "s3://runs/a"),
    ],
)
def test_the_forms_that_people_type_name_the_same_bucket(typed, meant):
    assert str(spec_of(GCP, buckets={"/mnt//a/": typed}).buckets["/mnt/a"].url) == meant


@pytest.mark.parametrize(
    "url",
    [
        *("data", "r2://data", "gs://Data", "gs://d", "gs://", "gs://data/*.jpg", "gs://data/a/../b", "gs://data/a//b"),
        *("s3://data/a?key=h1dden", "gs://data/a:ro"),
        *("gs://data/a\nb", "https://me:h1dden@r2.example/data", "https://[/", "s3://id:h1dden@data", 5, "", None),
    ],
)
def test_what_is_no_bucket_is_refused_at_its_key_without_repeating_a_login(url):
    with refused_with("invalid-value", "buckets./mnt/a.url", "^(?!.*h1dden)"):
        spec_of(GCP, buckets={"/mnt/a": url})


@pytest.mark.parametrize(
    "folders",
    [
        *([one] for one in ("data", "~/data", "/", "/opt", "/data", "/etc/a", "/opt/gpurig/a", "/data/cache/a")),
        *([one] for one in ("/home/gpurig/a", "/mnt/../etc", "/mnt/a b", "/mnt/a\nb", "/mnt/%n", "gs://data")),
        ["/data/project/checkpoints"],
        ["/mnt/a", "/mnt/a/"],
        ["/mnt/a/b", "/mnt/a"],
    ],
)
def test_a_folder_that_cannot_be_a_mount_point_is_refused(folders):
    with refused_with("invalid-value", "buckets"):
        spec_of(GCP, buckets=dict.fromkeys(folders, "gs://data"))


def test_too_many_mounts_are_refused():
    with refused_with("too-large", "buckets"):
        spec_of(GCP, buckets={f"/mnt/{number}": "gs://data" for number in range(51)})


def test_a_project_is_not_copied_into_a_bucket_that_is_mounted_in_its_place():
    target = Target.of(stackfile.load("sandbox", ["buckets={/data/lab/: gs://data}"]))
    sync._require_no_bucket_at("/data/lab2", target)
    with refused_with("conflict", "buckets./data/lab"):
        sync._require_no_bucket_at("/data/lab", target)


def test_the_order_of_the_folders_plays_no_part():
    folders = ["/mnt/ab", "/data/sets", "/mnt/a", "/checkpoints", "/opt/gpurig-data"]
    one, other = (draft(GCP, buckets=dict.fromkeys(order, "gs://data")) for order in (folders, folders[::-1]))
    assert hashes(one) == hashes(other) and len(mounts_of(one)) == 5


@pytest.mark.parametrize(
    ("machine", "url", "sections", "access", "keys"),
    [
        (GCP, "gs://data", {"secrets": {"GOOGLE_CREDENTIALS": "{}"}}, "identity", []),
        (AWS, "s3://data", {"secrets": KEY}, "identity", []),
        (AWS, "s3://data", {"secrets": KEY, "env": R2}, "key", [*KEY, *R2]),
        (GCP, "s3://data", {"secrets": KEY | {"HF_TOKEN": "other"}}, "key", KEY),
        (AWS, "gs://data", {"secrets": {"GOOGLE_CREDENTIALS": "{}"}}, "key", ["GOOGLE_CREDENTIALS"]),
        (AWS, "gs://data", {"secrets": KEY}, "anonymous", []),
        (SANDBOX, "s3://data", {"secrets": KEY, "env": R2}, "sandbox", []),
        (GCP, "gs://data", {"rehearsal": {"sshPort": 22}}, "sandbox", []),
        (GCP, "s3://data", {"rehearsal": {"sshPort": 22}, "secrets": KEY}, "sandbox", []),
    ],
)
def test_a_bucket_gets_only_the_access_and_the_keys_that_it_needs(machine, url, sections, access, keys):
    plan = draft(machine, buckets={"/mnt/a": url}, **sections)
    assert [mount["access"] for mount in mounts_of(plan)] == [access]
    assert set(step_of(plan, "buckets").texts) == {f"keys/{name}" for name in keys}
    assert "the-secret" not in repr(plan)
    assert access == "sandbox" or bool(plan.vm.buckets) == (access == "identity")


def test_a_key_travels_as_a_secret_and_no_prefix_can_stand_for_it():
    prefix = "[secret:secrets.AWS_SECRET_ACCESS_KEY]"
    plan = draft(GCP, buckets={"/mnt/a": f"s3://data/{prefix}"}, secrets=KEY)
    assert build_payloads(plan.steps)["buckets"].seal
    assert mounts_of(plan)[0]["prefix"] == prefix and prefix not in step_of(plan, "buckets").parameters["MOUNTS"]


@pytest.mark.parametrize(
    ("machine", "sections", "path"),
    [
        (GCP, {}, "buckets./mnt/a"),
        (GCP, {"secrets": {"AWS_SECRET_ACCESS_KEY": "half"}}, "buckets./mnt/a"),
        (AWS, {"env": R2}, "buckets./mnt/a"),
        ({"cloud": "host", "address": "box.example"}, {"secrets": KEY}, "buckets"),
    ],
)
def test_a_mount_that_cannot_work_is_planned_but_not_built(machine, sections, path):
    assert codes_of(draft(machine, buckets=WRITABLE, **sections).unbuildable) == [("unsupported", path)]


def test_a_bucket_is_added_to_a_locked_stack_without_a_new_lock_and_reruns_no_installation():
    before = make_plan("test", spec := spec_of(AWS))
    lock = Lock.of(spec, before.machine.type, before.machine.zone, before.software)
    after = make_plan("test", spec_of(AWS, buckets=WRITABLE), lock=lock)
    assert {name for name, _ in hashes(after).items() - hashes(before).items()} == {"buckets", "verify"}
    assert after.software.recipes["buckets"].conda


def test_each_node_of_a_cluster_mounts_the_buckets():
    plan = draft(AWS | {"nodes": 2}, buckets=WRITABLE)
    assert [len(mounts_of(node)) for node in plan.nodes] == [1, 1]
