"""The stack's own role, and the policy that lets it use the buckets."""

import json
import re
from collections.abc import Sequence
from typing import Any

from gpurig.plan import Plan
from gpurig.plan.facts import IDENTITY_SETTING, Facts
from gpurig.plan.findings import Findings
from gpurig.plan.identity import Grant, IdentityPlan, without_covered

POLICY_NAME = "buckets"
_VERSION = "2012-10-17"
TRUST_POLICY = json.dumps(
    {
        "Version": _VERSION,
        "Statement": [{"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"Service": "ec2.amazonaws.com"}}],
    }
)
# A multipart upload needs only PutObject, and a rename is a copy and a deletion.
_WRITING = ["s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
_PARTITIONS = {"cn-": "aws-cn", "us-gov-": "aws-us-gov"}
_MAX_POLICY_CHARACTERS = 10240


def role_name(name: str) -> str:
    """Returns the role's name for a stack's resource name. It finds the role again, so never change it."""
    return f"{name}--buckets"


def profile_name(role: str) -> str:
    """Returns a name unlike the role's, since each is its resource's id, and a state's ids are compared as one set."""
    return f"{role}-profile"


def plan_identity(plan: Plan, facts: Facts, findings: Findings) -> IdentityPlan | None:
    """Returns the role. A VM keeps it after its last bucket, since the provider cannot take a profile off a VM."""
    if not (plan.vm.buckets or any(node.vm and IDENTITY_SETTING in node.vm.settings for node in facts.nodes)):
        return None
    name = role_name(plan.name)
    for folder, bucket in plan.vm.buckets.items():
        if facts.bucket(bucket.url.name).access == "denied":
            message = f"You may not list {bucket.url._replace(prefix='')}, so it is not known whether the VM can."
            fix = f"If another account owns it, its bucket policy must allow the role {name}."
            findings.warn("not-checked", f"buckets.{folder}", message, fix)
    grants = without_covered(Grant(bucket.url, bucket.writable) for bucket in plan.vm.buckets.values())
    if len(policy_of(grants, str(plan.machine.region))) > _MAX_POLICY_CHARACTERS:
        message = f"The role's policy would be longer than the {_MAX_POLICY_CHARACTERS} characters that AWS allows."
        findings.error("too-large", "buckets", message, "Mount fewer folders, or name a machine.instanceProfile.")
    return IdentityPlan(name, grants)


def policy_of(grants: Sequence[Grant], region: str) -> str:
    """Returns the policy that allows what a mount of each prefix needs, and nothing else."""
    partition = next((name for start, name in _PARTITIONS.items() if region.startswith(start)), "aws")
    arn = f"arn:{partition}:s3:::"
    buckets = list(dict.fromkeys(grant.url.name for grant in grants))
    objects = {grant: f"{arn}{grant.url.name}/{_keys(grant)}" for grant in grants}
    statements = [_allow(["s3:GetBucketLocation"], [arn + bucket for bucket in buckets])]
    for bucket in buckets:
        keys = [_keys(grant) for grant in grants if grant.url.name == bucket]
        # S3 also checks this, with the key as the prefix, before it admits that an object does not exist.
        within = {} if "*" in keys else {"Condition": {"StringLike": {"s3:prefix": keys}}}
        statements.append(_allow(["s3:ListBucket"], [arn + bucket]) | within)
    statements.append(_allow(["s3:GetObject"], list(objects.values())))
    if written := [pattern for grant, pattern in objects.items() if grant.writable]:
        statements.append(_allow(_WRITING, written))
    return json.dumps({"Version": _VERSION, "Statement": statements}, separators=(",", ":"))


def _allow(actions: list[str], resources: list[str]) -> dict[str, Any]:
    return {"Effect": "Allow", "Action": actions, "Resource": resources}


def _keys(grant: Grant) -> str:
    """Returns the pattern of the grant's keys. Wildcards and policy variables in the prefix stand for themselves."""
    return re.sub(r"[*?$]", r"${\g<0>}", grant.url.prefix) + "/*" if grant.url.prefix else "*"
