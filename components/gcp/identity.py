"""The service account with which the stack's VMs reach its buckets, and the lookups that decide its grants."""

import hashlib
import json
from collections.abc import Mapping

import pulumi
import pulumi_gcp as gcp

from gpurig.clouds.gcp.identity import USER, VIEWER, account_email, condition_of, role_of
from gpurig.plan import VmPlan
from gpurig.plan.facts import BucketFacts
from gpurig.plan.identity import Grant, IdentityPlan
from gpurig.spec.buckets import BucketUrl

from ..pulumi_internals import wait_for
from ..secret_inputs import UNKNOWN_TEXT
from .invoke import Answer, ask_provider, lookup_failed

_READING_ROLES = {VIEWER, USER, "roles/storage.objectAdmin", "roles/storage.admin"}
# Other errors have the status 403 too, such as a closed billing account.
_DENIALS = ("does not have storage.", "Permission 'storage.")
_EVERYONE = {"allUsers", "allAuthenticatedUsers"}
# Listing this prefix shows whether listing is allowed, without reading the names of a whole data set.
_NO_OBJECT = ".gpurig-no-such-object"


class Identity:
    """Not a component: during a move, the old and the new machine share these resources."""

    def __init__(self, name: str, plan: IdentityPlan, parent: pulumi.Resource) -> None:
        options = pulumi.ResourceOptions(parent=parent, delete_before_replace=True)
        account = gcp.serviceaccount.Account(f"{name}-account", account_id=plan.name, display_name=name, opts=options)
        self.email: pulumi.Output[str] = account.email
        self.resources = [account, *(_member(name, grant, self.email, options) for grant in plan.grants)]


def _member(name: str, grant: Grant, email: pulumi.Output[str], opts: pulumi.ResourceOptions) -> pulumi.Resource:
    """Adds the account to the bucket's policy. Each grant has its own name, so a new one comes before the old goes."""
    expression, verb = condition_of(grant), "write" if grant.writable else "read"
    folder = f"-{hashlib.sha256(grant.url.prefix.encode()).hexdigest()[:8]}" if expression else ""
    return gcp.storage.BucketIAMMember(
        f"{name}-{verb}-{grant.url.name}{folder}-grant",
        bucket=grant.url.name,
        role=role_of(grant),
        member=pulumi.Output.format("serviceAccount:{}", email),
        condition={"title": name, "expression": expression} if expression else None,
        opts=opts,
    )


def look_up_buckets(vm: VmPlan, project: str) -> dict[str, BucketFacts]:
    """Returns the facts by the bucket's name. Raises Refused for a failure that says nothing about a bucket."""
    found: dict[str, BucketFacts] = {}
    for folder, bucket in vm.buckets.items():
        if bucket.url.name not in found and UNKNOWN_TEXT not in bucket.url.name:
            found[bucket.url.name] = _look_up(f"buckets.{folder}", bucket.url, project, not vm.service_account)
    return found


def _look_up(path: str, url: BucketUrl, project: str, to_grant: bool) -> BucketFacts:
    # With a project, the provider does not ask Compute Engine for the name of the bucket's own.
    bucket = _ask("getBucket", name=url.name, project=project)
    if isinstance(bucket, Exception) and "Error 404" in str(bucket):
        return BucketFacts("missing")
    if not to_grant or bucket == {}:
        return BucketFacts()

    def if_allowed(answer: Answer | Exception) -> Answer | None:
        if not isinstance(answer, Exception):
            return answer
        if any(words in str(answer) for words in _DENIALS):
            return None
        raise lookup_failed(str(url._replace(prefix="")), answer, path)

    settings = if_allowed(bucket) or {}
    if (policy := if_allowed(_ask("getBucketIamPolicy", bucket=url.name))) is None:
        listing = _ask("getBucketObjects", bucket=url.name, prefix=f"{url.prefix}/{_NO_OBJECT}".removeprefix("/"))
        return BucketFacts("denied" if if_allowed(listing) is None else "readable")
    has_folders = any(one.get("enabled") for one in settings.get("hierarchicalNamespaces") or [])
    takes_conditions = bool(settings.get("uniformBucketLevelAccess")) and not has_folders
    return BucketFacts(is_public=_is_public(json.loads(policy["policyData"])), takes_conditions=takes_conditions)


def _is_public(policy: Mapping[str, list[Answer]]) -> bool:
    bindings = (one for one in policy.get("bindings") or [] if not one.get("condition"))
    return any(one["role"] in _READING_ROLES and _EVERYONE & set(one.get("members") or []) for one in bindings)


def _ask(function: str, **question: str) -> Answer | Exception:
    return wait_for(ask_provider(f"gcp:storage/{function}:{function}", question))


def has_account(account: str, project: str) -> bool:
    """Returns whether it is known to exist. A project that uses no buckets may have no IAM API or permission."""
    question = {"accountId": account_email(account, project), "project": project}
    return not isinstance(wait_for(ask_provider("gcp:serviceaccount/getAccount:getAccount", question)), Exception)
