"""The lookups of buckets through the real providers, the end of an identity, and what rclone can do with the role."""

import json
import re
import subprocess
import urllib.request
from fnmatch import fnmatchcase
from urllib.parse import unquote

import pytest
from contract import stacks, tools
from contract.clouds import Aws, Gcp
from contract.tofu import Rejected
from mocks.refusals import program_refuses

from gpurig.clouds.aws.identity import POLICY_NAME
from gpurig.clouds.aws.provider import AwsProvider
from gpurig.state import pulumi_errors

pytestmark = [pytest.mark.contract, pytest.mark.slow]
NOT_OURS = ("buckets.get", "buckets.getIamPolicy", "buckets.setIamPolicy")


def mounting(cloud, *urls):
    """A URL that ends in + is writable."""
    buckets = {f"/mnt/b{n}": {"url": url.rstrip("+"), "writable": url.endswith("+")} for n, url in enumerate(urls)}
    return stacks.stack("lab", cloud, buckets=buckets)


def identity_in(resources):
    return {at: one for at, one in resources.items() if re.search("iam|service_account", at.partition(".")[0])}


def test_on_gcp_the_lookups_tell_each_sort_of_bucket_and_the_grants_go_without_a_trace(tmp_path):
    gcp, everyone = Gcp(tmp_path), {"role": "roles/storage.objectViewer", "members": ["allUsers"]}
    gcp.add_bucket("uniform")
    gcp.add_bucket("fine-grained", is_uniform=False)
    gcp.add_bucket("folders", hierarchicalNamespace={"enabled": True})
    gcp.add_bucket("public", [everyone])
    gcp.add_bucket("readable", lacks=NOT_OURS)
    gcp.add_bucket("denied", lacks=(*NOT_OURS, "objects.list"))
    with program_refuses("not-found", "buckets./mnt/b0") as refused:
        gcp.declare([mounting("gcp", "gs://missing", "gs://denied")])
    assert [(one.code, one.path) for one in refused.value.problems[1:]] == [("credentials", "buckets./mnt/b1")]

    names = ("uniform", "fine-grained", "folders", "public", "readable")
    identity = identity_in(gcp.declare([mounting("gcp", *(f"gs://{name}/in" for name in names))]))
    gcp.apply(identity)
    conditions = {name: ["condition" in one for one in gcp.bindings(name) if one != everyone] for name in names}
    assert conditions == {"uniform": [True], "fine-grained": [False], "folders": [False], "public": [], "readable": []}
    assert gcp.plan(identity).changes == {}
    gcp.tofu.apply(gcp.translate(identity), "-destroy")
    assert [one for name in names for one in gcp.bindings(name)] == [everyone]
    assert gcp.received("serviceAccounts") == {}


def test_on_gcp_a_refused_grant_gets_its_remedy(tmp_path):
    gcp = Gcp(tmp_path)
    gcp.add_bucket("data", lacks=["buckets.setIamPolicy"])
    with pytest.raises(Rejected) as rejected:
        gcp.apply(identity_in(gcp.declare_on_mocks([mounting("gcp", "gs://data")])[0]))
    [problem] = pulumi_errors.explain("error: " + re.search("Error: (.*)", str(rejected.value))[1])
    assert problem.path == "buckets" and "roles/storage.admin" in problem.fix


def test_on_aws_only_a_missing_bucket_is_refused(ec2, tmp_path):
    aws = Aws(tmp_path, ec2, ["us-east-1"])
    ec2.add_bucket("ours")
    ec2.refusing_buckets = {"theirs": 403, "elsewhere": 301}
    with program_refuses("not-found", "buckets./mnt/b3") as refused:
        aws.declare([mounting("aws", "s3://ours", "s3://theirs", "s3://elsewhere", "s3://missing")])
    assert len(refused.value.problems) == 1


def test_with_the_role_rclone_works_within_the_prefixes_and_nowhere_else(ec2, tmp_path):
    """moto enforces actions and resources. It ignores the condition on listing, so the requests are held to it here."""
    aws, stack = Aws(tmp_path, ec2, []), mounting("aws", "s3://data/in", "s3://data/out+")
    ec2.add_bucket("data", "in/a", "inner/a", "secret")
    ec2.add_bucket("other", "in/a")
    identity = identity_in(aws.declare_on_mocks([stack])[0])
    aws.apply(identity)
    made = stack.part_of(aws.state)
    for address, resource in identity.items():
        inputs = resource.inputs | {"role": made["role"]["name"]}
        assert AwsProvider().id_of(resource.token, inputs, {}) == aws.state[address]["id"]

    assumed = ec2.call("us-east-1", "AssumeRole", "sts", RoleArn=made["role"]["arn"], RoleSessionName="vm")
    keys = {"ACCESS_KEY_ID": "AccessKeyId", "SECRET_ACCESS_KEY": "SecretAccessKey", "SESSION_TOKEN": "SessionToken"}
    settings = {name: assumed.findtext(f".//{{*}}{tag}") for name, tag in keys.items()}
    moto = f"http://127.0.0.1:{ec2.moto_port}"
    settings |= {"PROVIDER": "Other", "ENDPOINT": moto, "REGION": "us-east-1", "NO_CHECK_BUCKET": "true"}
    environment = {f"RCLONE_S3_{name}": value for name, value in settings.items()} | {"HOME": str(tmp_path)}
    listed = set()

    def rclone(*arguments):
        options = ["--retries=1", "--low-level-retries=1", "--dump=headers", "--s3-upload-cutoff=5M"]
        done = subprocess.run([tools.rclone(), *arguments, *options], env=environment, capture_output=True, text=True)
        assert done.returncode == 0 or "403" in done.stderr, done.stderr
        listed.update(map(unquote, re.findall(r"GET /data\S*[?&]prefix=([^& ]*)", done.stderr)))
        return done.returncode == 0

    def check_from_request(number):
        request = urllib.request.Request(f"{moto}/moto-api/reset-auth", number, {"Content-Type": "text/plain"})
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()

    (small := tmp_path / "small").write_bytes(b"small")
    (large := tmp_path / "large").write_bytes(bytes(6 << 20))
    check_from_request(b"0")
    try:
        assert rclone("copy", ":s3:data/in/", tmp_path / "in") and (tmp_path / "in" / "a").read_bytes() == b"content"
        assert rclone("copy", small, ":s3:data/out/") and rclone("copy", large, ":s3:data/out/deep/")
        assert rclone("moveto", ":s3:data/out/small", ":s3:data/out/renamed")
        assert rclone("delete", ":s3:data/out/")
        [patterns] = [
            one["Condition"]["StringLike"]["s3:prefix"]
            for one in json.loads(made["grants"]["policy"])["Statement"]
            if "Condition" in one
        ]
        assert listed and all(any(fnmatchcase(prefix, one) for one in patterns) for prefix in listed)
        assert not rclone("copy", small, ":s3:data/in/") and not rclone("delete", ":s3:data/in/")
        assert not rclone("cat", ":s3:data/inner/") and not rclone("copy", small, ":s3:data/outer/")
        assert not rclone("lsf", ":s3:other/in/")
    finally:
        check_from_request(b"inf")

    # As after a lost state, when the role is found and its policy is not.
    aws.tofu.run("state", "rm", next(at for at, one in aws.state.items() if one["name"] == POLICY_NAME))
    aws.tofu.apply(aws.translate(identity), "-destroy")
    assert ec2.call("us-east-1", "ListRoles", "iam").find(".//{*}RoleName") is None
