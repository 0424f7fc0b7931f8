"""Stands in for GCP's service accounts and the policies of its buckets. Any bucket exists unless a test says not."""

import hashlib
import json

from gpurig.clouds.gcp.identity import VIEWER, account_email, account_resource_id, member_resource_id
from gpurig.clouds.gcp.resources import ACCOUNT, BUCKET_MEMBER
from gpurig.rehearsal.cloud import StandInCloud
from gpurig.rehearsal.gcp_conditions import Conditions
from gpurig.rehearsal.server import Properties, ProviderError, Resource, changed_keys

TYPES = (ACCOUNT, BUCKET_MEMBER)
FUNCTIONS = ("getAccount", "getBucket", "getBucketIamPolicy", "getBucketObjects")
# For each sort of bucket in `Conditions.buckets`, the permissions that the deployer lacks.
_LACKING = {
    "denied": ("buckets.get", "buckets.getIamPolicy", "buckets.setIamPolicy", "objects.list"),
    "readable": ("buckets.get", "buckets.getIamPolicy", "buckets.setIamPolicy"),
    "reviewable": ("buckets.setIamPolicy",),
}


def diff(old_inputs: Properties, inputs: Properties) -> tuple[list[str], list[str]]:
    changed = changed_keys(old_inputs, inputs)
    return changed, [key for key in changed if key not in ("displayName", "description")]


class GcpIam:
    def __init__(self, cloud: StandInCloud) -> None:
        self.cloud = cloud

    def create(self, resource: Resource, inputs: Properties, project: str) -> tuple[str, Properties]:
        if resource.type == ACCOUNT:
            return self._create_account(inputs, project)
        bucket, email = inputs["bucket"], inputs["member"].removeprefix("serviceAccount:")
        conditions, doing = Conditions.of(self.cloud), f'Error applying IAM policy for storage bucket "b/{bucket}": '
        self._require(bucket, "buckets.setIamPolicy", doing)
        if conditions.new_accounts_lag or not self._account(email):
            raise ProviderError(f"{doing}googleapi: Error 400: Service account {email} does not exist., invalid")
        if "condition" in inputs and conditions.buckets.get(bucket) == "fine-grained":
            raise ProviderError(f"{doing}googleapi: Error 412: A condition needs uniform bucket-level access.")
        # Adding a member twice is no error, and leaves one entry.
        member_id = member_resource_id(inputs)
        self.cloud.put(_entry(project, member_id), {"inputs": inputs, "computed": {"bucket": f"b/{bucket}"}})
        return member_id, inputs | {"bucket": f"b/{bucket}"}

    def _create_account(self, inputs: Properties, project: str) -> tuple[str, Properties]:
        doing, conditions = "Error creating service account: googleapi: ", Conditions.of(self.cloud)
        if refusal := conditions.iam_refusal(project, "create"):
            raise ProviderError(doing + refusal)
        if self.cloud.get(account := account_resource_id(inputs["accountId"], project)):
            raise ProviderError(f"{doing}Error 409: Service account {inputs['accountId']} already exists")
        computed = {"project": project, "name": account, "email": account_email(inputs["accountId"], project)}
        self.cloud.put(account, {"inputs": inputs, "computed": computed})
        conditions.require_in_time(self.cloud, "serviceAccounts")
        return account, inputs | computed

    def read(self, resource: Resource, inputs: Properties, project: str) -> tuple[Properties, Properties] | None:
        conditions = Conditions.of(self.cloud)
        if resource.type == ACCOUNT and (refusal := conditions.iam_refusal(project, "get")):
            raise ProviderError(f'Error when reading or editing Service Account "{resource.id}": googleapi: {refusal}')
        if resource.type == BUCKET_MEMBER:
            # The provider reads a bucket that is gone, or a member whose account is, as no member.
            email = inputs["member"].removeprefix("serviceAccount:")
            if conditions.buckets.get(inputs["bucket"]) == "missing" or not self._account(email):
                return None
            self._require(inputs["bucket"], "buckets.getIamPolicy")
        record = self.cloud.get(_stored_as(resource, project))
        return (record["inputs"], record["inputs"] | record["computed"]) if record else None

    def delete(self, resource: Resource, project: str) -> None:
        """Deletes an account but not its entries in buckets' policies, where Google only marks it as deleted."""
        self.cloud.remove(_stored_as(resource, project))

    def answer(self, function: str, arguments: Properties) -> Properties:
        if function == "getAccount":
            refusal = Conditions.of(self.cloud).iam_refusal(arguments["project"], "get")
            if refusal or not self._account(arguments["accountId"]):
                raise ProviderError(refusal or f"{arguments['accountId']} not found")
            return {"email": arguments["accountId"]}
        bucket = arguments.get("bucket") or arguments["name"]
        sort = Conditions.of(self.cloud).buckets.get(bucket)
        if function == "getBucket":
            self._require(bucket, "buckets.get")
            return {"name": bucket, "uniformBucketLevelAccess": sort != "fine-grained"}
        if function == "getBucketObjects":
            self._require(bucket, "objects.list")
            return {"bucketObjects": []}
        self._require(bucket, "buckets.getIamPolicy")
        bindings = [{"role": VIEWER, "members": ["allUsers"]}] if sort == "public" else []
        return {"policyData": json.dumps({"bindings": bindings})}

    def _account(self, email: str) -> bool:
        return bool(self.cloud.ids(f"serviceAccounts/{email}"))

    def _require(self, bucket: str, permission: str, doing: str = "") -> None:
        sort = Conditions.of(self.cloud).buckets.get(bucket, "")
        if sort == "missing":
            raise ProviderError(f"{doing}googleapi: Error 404: The specified bucket does not exist., notFound")
        if permission in _LACKING.get(sort, ()):
            lacks = f"does not have storage.{permission} access to the Google Cloud Storage bucket."
            raise ProviderError(f"{doing}googleapi: Error 403: rehearsal@example.com {lacks}, forbidden")


def _stored_as(resource: Resource, project: str) -> str:
    return resource.id if resource.type == ACCOUNT else _entry(project, resource.id)


def _entry(project: str, member_id: str) -> str:
    """Returns where a member is stored. Its own id can be too long for a file's name."""
    return f"projects/{project}/grants/{hashlib.sha256(member_id.encode()).hexdigest()}"
