"""The stack's own service account, and the roles that it gets on buckets."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from gpurig.plan import Plan
from gpurig.plan.facts import Facts
from gpurig.plan.findings import Findings
from gpurig.plan.identity import Grant, IdentityPlan, without_covered
from gpurig.spec.buckets import Bucket

# The same for read-only buckets, because a change of scope stops the VM. The roles decide what may be written.
SCOPE = "storage-rw"
VIEWER, USER = "roles/storage.objectViewer", "roles/storage.objectUser"
# By alias, and by the end of the scope's URL.
_WRITING_SCOPES = {"cloud-platform", "storage-rw", "storage-full", "devstorage.read_write", "devstorage.full_control"}
_READING_SCOPES = _WRITING_SCOPES | {"storage-ro", "devstorage.read_only", "cloud-platform.read-only"}
_MAX_ID_CHARACTERS = 30
HOW_TO_GRANT = "Ask the bucket's owner for roles/storage.admin on it, or name a machine.serviceAccount that has access."


def account_id(name: str) -> str:
    """Returns the service account's id for a stack's resource name. It finds the account again, so never change it."""
    digest = hashlib.sha256(name.encode()).hexdigest()[:8]
    return f"{name[: _MAX_ID_CHARACTERS - len(digest) - 1].rstrip('-')}-{digest}"


def account_email(account: str, project: str) -> str:
    # A project such as example.com:lab has its accounts under lab.example.com.
    return f"{account}@{'.'.join(reversed(project.split(':')))}.iam.gserviceaccount.com"


def account_resource_id(account: str, project: str) -> str:
    return f"projects/{project}/serviceAccounts/{account_email(account, project)}"


def member_resource_id(inputs: Mapping[str, Any]) -> str:
    """Returns the id that the provider gives a bucket's member with these inputs."""
    parts = ["b", inputs["bucket"].removeprefix("b/"), inputs["role"], inputs["member"]]
    if condition := inputs.get("condition"):
        parts += [condition["title"], condition.get("description") or "", condition["expression"]]
    return "/".join(parts)


def role_of(grant: Grant) -> str:
    return USER if grant.writable else VIEWER


def condition_of(grant: Grant) -> str | None:
    """Returns the expression that limits a role to the prefix. Listing is checked on the bucket, so it stays whole."""
    if not grant.url.prefix:
        return None
    bucket = f"projects/_/buckets/{grant.url.name}"
    objects = json.dumps(f"{bucket}/objects/{grant.url.prefix}/", ensure_ascii=False)
    return f'resource.name == "{bucket}" || resource.name.startsWith({objects})'


def check_scopes(buckets: Mapping[str, Bucket], scopes: Sequence[str], findings: Findings) -> None:
    """Adds an error if the scopes that the stack gives its own service account would shut out a bucket."""
    given = {scope.rpartition("/")[2] for scope in scopes}
    for bucket in sorted(buckets.values(), key=lambda one: not one.writable)[:1]:
        if given.isdisjoint(_WRITING_SCOPES if bucket.writable else _READING_SCOPES):
            verb, scope = ("write", SCOPE) if bucket.writable else ("read", "storage-ro")
            message = f"With these scopes the VM cannot {verb} {bucket.url}."
            findings.error("incompatible", "machine.scopes", message, f"Add {scope}.")


def plan_identity(plan: Plan, facts: Facts, findings: Findings) -> IdentityPlan | None:
    """Returns the account. Even with no grant it is needed, since rclone signs its requests to a public bucket too."""
    if not plan.vm.buckets:
        return None
    name = account_id(plan.name)
    grants = (_grant(f"buckets.{folder}", one, name, facts, findings) for folder, one in plan.vm.buckets.items())
    return IdentityPlan(name, without_covered(filter(None, grants)))


def _grant(path: str, bucket: Bucket, account: str, facts: Facts, findings: Findings) -> Grant | None:
    found, whole = facts.bucket(bucket.url.name), bucket.url._replace(prefix="")
    if found.access == "missing" or (found.is_public and not bucket.writable):
        return None
    if found.access == "denied" or (found.access == "readable" and bucket.writable):
        lacks = "neither read nor grant access to" if found.access == "denied" else "not grant access to"
        findings.error("credentials", path, f"You may {lacks} {whole}.", HOW_TO_GRANT)
        return None
    if found.access == "readable":
        member = f"serviceAccount:{account_email(account, str(facts.project))}"
        command = f"gcloud storage buckets add-iam-policy-binding {whole} --member={member} --role={VIEWER}"
        message = f"You may not grant access to {whole}, so the VM can read it only if it is public."
        findings.warn("not-checked", path, message, f"If it is not, have its owner run `{command}` after `up`.")
        return None
    if bucket.url.prefix and not found.takes_conditions:
        message = f"The VM gets access to all of {whole}, and not only to {bucket.url.prefix}/."
        why = "A grant can be narrower only on a bucket with uniform access and without a hierarchical namespace."
        findings.warn("limitation", path, message, why)
        return Grant(whole, bucket.writable)
    return Grant(bucket.url, bucket.writable)
