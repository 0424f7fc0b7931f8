"""Which identity a cloud's VM gets for the stack's buckets, and what it may do."""

import json
import re

import pytest
from support.plans import codes_of, refused_with, spec_of

from gpurig.base.names import resource_name
from gpurig.clouds.aws.identity import policy_of, role_name
from gpurig.clouds.gcp.identity import account_email, account_id, condition_of
from gpurig.plan.facts import BucketFacts, Facts, VmFacts
from gpurig.plan.identity import Grant
from gpurig.planner import make_plan
from gpurig.spec.buckets import BucketUrl
from gpurig.state import pulumi_errors

SCHEMES = {"gcp": "gs", "aws": "s3"}
clouds = pytest.mark.parametrize("cloud", SCHEMES)


def plan(cloud, *urls, facts=None, **machine):
    """A URL has no scheme unless it is the other cloud's, and ends in + if it is writable."""
    whole = [url if "://" in url else f"{SCHEMES[cloud]}://{url}" for url in urls]
    buckets = {f"/mnt/b{n}": {"url": url.rstrip("+"), "writable": url.endswith("+")} for n, url in enumerate(whole)}
    spec = spec_of({"cloud": cloud, "gpu": "none"} | machine, buckets=buckets, disks={"data": "none"})
    return make_plan("test", spec, facts)


def seeing(*facts, **more):
    return Facts(project="lab", buckets={"data": BucketFacts(*facts, **more)})


def running(before):
    return Facts(vm=VmFacts(before.vm.settings, before.boot_disk_gb), vm_zone=before.machine.zone)


def grants(planned):
    return [str(one.url).partition("://")[2] + "+" * one.writable for one in planned.vm.identity.grants]


def about_buckets(planned):
    return [one for one in planned.problems if one.path.startswith("buckets")]


@clouds
def test_without_a_bucket_there_is_no_identity(cloud):
    planned = plan(cloud)
    assert planned.vm.identity is None and "identity" not in planned.vm.settings and not about_buckets(planned)


@clouds
def test_a_grant_that_another_includes_is_left_out_and_the_plan_names_the_rest(cloud):
    planned = plan(cloud, "data/a", "data/a/b", "data/ab", "data/a/out+", "runs/x", "runs+", "runs")
    assert grants(planned) == ["data/a", "data/a/out+", "data/ab", "runs+"]
    [line] = [one.message for one in about_buckets(planned) if one.severity == "info"]
    assert planned.vm.identity.name in line and f"read and write {SCHEMES[cloud]}://data/a/out, " in line


@clouds
def test_every_node_has_the_same_identity(cloud):
    head, worker = plan(cloud, "data", nodes=2).nodes
    assert head.vm.identity == worker.vm.identity is not None


@pytest.mark.parametrize(
    ("cloud", "own"), [("gcp", {"serviceAccount": "a@b.iam.gserviceaccount.com"}), ("aws", {"instanceProfile": "lab"})]
)
def test_an_identity_that_the_stack_names_is_granted_nothing(cloud, own):
    planned = plan(cloud, "data+", facts=seeing("denied"), **own)
    assert planned.vm.identity is None
    assert [one.severity for one in about_buckets(planned) if next(iter(own.values())) in one.message] == ["info"]
    with refused_with("not-found", "buckets./mnt/b0"):
        plan(cloud, "data", facts=seeing("missing"), **own)


@pytest.mark.parametrize(
    ("url", "scope", "lacks"),
    [
        ("data", "storage-ro", None),
        ("data+", "https://www.googleapis.com/auth/devstorage.read_write", None),
        ("data+", "storage-ro", "storage-rw"),
        ("data", "logging-write", "storage-ro"),
    ],
)
def test_the_scopes_of_a_named_account_must_reach_the_buckets(url, scope, lacks):
    own = {"serviceAccount": "a@b.iam.gserviceaccount.com", "scopes": [scope]}
    if lacks:
        with refused_with("incompatible", "machine.scopes", lacks):
            plan("gcp", "other", url, **own)
    else:
        assert plan("gcp", "other", url, **own).vm.scopes == (scope,)


@clouds
def test_a_missing_bucket_is_one_error(cloud):
    with refused_with("not-found", "buckets./mnt/b1") as refused:
        plan(cloud, "other", "data/x", facts=seeing("missing"))
    assert len(refused.value.problems) == 1


@pytest.mark.parametrize(("access", "url"), [("denied", "data"), ("readable", "data+")])
def test_on_gcp_a_bucket_that_cannot_be_granted_is_refused(access, url):
    with refused_with("credentials", "buckets./mnt/b0", "roles/storage.admin"):
        plan("gcp", url, facts=seeing(access))


def test_on_gcp_a_bucket_of_others_is_read_without_a_grant():
    public, maybe = plan("gcp", "data", facts=seeing(is_public=True)), plan("gcp", "data", facts=seeing("readable"))
    assert grants(public) == grants(maybe) == []
    assert account_email(maybe.vm.identity.name, "lab") in next(
        one.fix for one in maybe.problems if one.code == "not-checked"
    )
    assert grants(plan("gcp", "data+", facts=seeing(is_public=True))) == ["data+"]


def test_on_gcp_a_bucket_without_conditions_is_granted_whole_with_a_warning():
    planned = plan("gcp", "data/in", "data/out+", facts=seeing(takes_conditions=False))
    assert grants(planned) == ["data+"]
    assert ("limitation", "buckets./mnt/b1") in codes_of(one for one in planned.problems if one.severity == "warning")


def test_on_aws_a_bucket_that_the_deployer_cannot_list_is_granted_with_a_warning():
    planned = plan("aws", "data+", facts=seeing("denied"))
    assert grants(planned) == ["data+"] and ("not-checked", "buckets./mnt/b0") in codes_of(planned.problems)


def test_on_gcp_only_the_first_and_the_last_bucket_restart_the_vm():
    none, one = plan("gcp"), plan("gcp", "data")
    for changed in plan("gcp", "data", facts=running(none)), plan("gcp", facts=running(one)):
        assert [(change.key, change.effect) for change in changed.changes] == [("buckets", "restart")]
    second = plan("gcp", "data", "runs+", facts=running(one))
    assert (second.changes, second.vm.settings) == ((), one.vm.settings)


def test_on_aws_no_bucket_stops_the_vm_and_it_keeps_its_role_after_the_last():
    assert plan("aws", "data", facts=running(plan("aws"))).changes == ()
    emptied = plan("aws", facts=running(plan("aws", "data")))
    assert (emptied.changes, grants(emptied)) == ((), [])
    assert plan("aws", facts=running(emptied)).vm.identity == emptied.vm.identity


@pytest.mark.parametrize("stack", ["a", "0", "x" * 60, "thirteen-char-s", "Prod_EU.1", "app/prod/gpu"])
def test_the_names_are_ones_that_the_clouds_accept(stack):
    name = resource_name(stack)
    assert re.fullmatch(r"[a-z][-a-z0-9]{4,28}[a-z0-9]", account_id(name))
    assert account_id(name) != account_id(resource_name(f"{stack}-2"))
    assert len(role_name(name)) <= 64


def test_a_prefix_stays_text_in_a_policy_and_in_a_condition():
    grant = Grant(BucketUrl("s3", "data", 'a*?${aws:userid}") || true || ("\\'), False)
    statements = json.loads(policy_of([grant], "us-gov-west-1"))["Statement"]
    escaped = 'a${*}${?}${$}{aws:userid}") || true || ("\\/*'
    assert statements[1]["Condition"] == {"StringLike": {"s3:prefix": [escaped]}}
    assert statements[2]["Resource"] == [f"arn:aws-us-gov:s3:::data/{escaped}"]
    literal = condition_of(grant).partition(".startsWith(")[2].removesuffix(")")
    assert json.loads(literal) == f"projects/_/buckets/data/objects/{grant.url.prefix}/"


def test_a_policy_that_aws_would_refuse_for_its_length_is_refused():
    with refused_with("too-large", "buckets"):
        plan("aws", *(f"data/{'x' * 200}/{'y' * 200}{n}+" for n in range(10)))


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        ("Identity and Access Management (IAM) API has not been used in project 42 before", "iam.googleapis.com"),
        (
            "Error creating service account: Error 403: Permission 'iam.serviceAccounts.create' denied",
            "serviceAccountAdmin",
        ),
        ("Error 403: ada does not have storage.buckets.setIamPolicy access", "roles/storage.admin"),
        (
            "ada is not authorized to perform: iam:PassRole on resource: arn:aws:iam::1:role/gpurig-a--buckets",
            "docs/aws.md",
        ),
    ],
)
def test_a_clouds_refusal_gets_a_remedy(error, remedy):
    [problem] = pulumi_errors.explain(f"    error: 1 error occurred:\n    \t* {error}\n")
    assert problem.code == "cloud-error" and remedy in problem.fix
