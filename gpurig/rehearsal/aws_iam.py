"""Stands in for IAM, whose names are unique across regions, and for S3. Any bucket exists unless a test says not."""

from gpurig.clouds.aws import resources as aws
from gpurig.rehearsal.aws_account import GLOBAL, Account, Key
from gpurig.rehearsal.server import Properties, ProviderError, Resource, changed_keys

# For each type, the stand-in's word for it and IAM's.
KINDS = {
    aws.ROLE: ("roles", "Role"),
    aws.ROLE_POLICY: ("policies", "Role Policy"),
    aws.PROFILE: ("profiles", "Instance Profile"),
}
FUNCTIONS = ("getRole", "getBucket")


def diff(resource: Resource, old_inputs: Properties, inputs: Properties) -> tuple[list[str], list[str]]:
    changed = changed_keys(old_inputs, inputs)
    return changed, [key for key in changed if key == "name" or (key, resource.type) == ("role", aws.ROLE_POLICY)]


def create(account: Account, resource: Resource, inputs: Properties) -> tuple[str, Properties]:
    (kind, title), name = KINDS[resource.type], inputs["name"]
    key = Key(GLOBAL, kind, f"{inputs['role']}:{name}" if kind == "policies" else name)
    doing, operation = f"creating IAM {title} ({name})", f"Create{title.replace(' ', '')}"
    if account.conditions.denies_iam:
        arn = f"arn:aws:iam::0:{title.lower().replace(' ', '-')}/{name}"
        text = f"AccessDenied: User: rehearsal is not authorized to perform: iam:{operation} on resource: {arn}"
        raise _error(doing, operation, text)
    # A policy of the same name is overwritten.
    if kind != "policies" and account.outputs(key):
        raise _error(doing, operation, f"EntityAlreadyExists: {title} with name {name} already exists.")
    if kind != "roles" and not account.outputs(Key(GLOBAL, "roles", inputs["role"])):
        raise _error(doing, operation, f"NoSuchEntity: The role with name {inputs['role']} cannot be found.")
    account.cloud.put(str(key), {"inputs": inputs, "computed": {}})
    if kind in account.conditions.outlasting:
        raise ProviderError(f"reading IAM {title} ({name}): context deadline exceeded")
    return key.id, inputs


def read(account: Account, resource: Resource) -> tuple[Properties, Properties] | None:
    return (found, found) if (found := account.outputs(_key(resource))) else None


def update(account: Account, resource: Resource, inputs: Properties) -> Properties:
    account.cloud.put(str(_key(resource)), {"inputs": inputs, "computed": {}})
    return inputs


def delete(account: Account, resource: Resource, outputs: Properties) -> None:
    """Deletes a profile even while an instance has it, as IAM does."""
    if resource.type == aws.ROLE:
        policies = account.all_of(GLOBAL, "policies", role=resource.id)
        if policies and not outputs.get("forceDetachPolicies"):
            text = "DeleteConflict: Cannot delete entity, must delete policies first."
            raise _error(f"deleting IAM Role ({resource.id})", "DeleteRole", text)
        for policy in policies:
            account.cloud.remove(str(policy))
    account.cloud.remove(str(_key(resource)))


def answer(account: Account, function: str, arguments: Properties) -> Properties:
    if function == "getRole":
        if account.conditions.denies_iam or not account.outputs(Key(GLOBAL, "roles", arguments["name"])):
            raise ProviderError(f"reading IAM Role ({arguments['name']}): couldn't find resource")
        return {"name": arguments["name"]}
    doing, sort = f"reading S3 Bucket ({arguments['bucket']})", account.conditions.buckets.get(arguments["bucket"])
    if sort == "missing":
        raise ProviderError(f"{doing}: couldn't find resource")
    if sort == "denied":
        raise ProviderError(f"{doing}: operation error S3: HeadBucket, https response error StatusCode: 403")
    return {"bucket": arguments["bucket"]}


def _key(resource: Resource) -> Key:
    return Key(GLOBAL, KINDS[resource.type][0], resource.id)


def _error(doing: str, operation: str, text: str) -> ProviderError:
    return ProviderError(f"{doing}: operation error IAM: {operation}, api error {text}")
