"""What Cloud Storage and IAM do with a request that has passed their discovery documents. Loaded by compute_api.py.

A test puts each bucket in the record, under b/NAME, with its `policy` and the permissions that the caller `lacks`.
"""

_PERMISSIONS = {
    "storage.buckets.get",
    "storage.buckets.getIamPolicy",
    "storage.buckets.setIamPolicy",
    "storage.objects.list",
}


def storage(stored, described, path, body):
    method = described["id"]
    if method not in _PERMISSIONS:
        return 400, f"gpurig has no reason to call {method}"
    if not (bucket := stored.get("/".join(path.split("/")[:2]))):
        return 404, "The specified bucket does not exist."
    if method in bucket["lacks"]:
        return 403, f"ada@example.com does not have {method} access to the Google Cloud Storage bucket."
    if method == "storage.buckets.setIamPolicy":
        if fault := next(_policy_faults(stored, bucket["settings"], body), None):
            return 400, fault
        bucket["policy"] = body
    return 200, {"storage.buckets.get": bucket["settings"], "storage.objects.list": {}}.get(method, bucket["policy"])


def _policy_faults(stored, settings, policy):
    accounts = {f"serviceAccount:{one['email']}" for one in stored.values() if "email" in one}
    for binding in policy.get("bindings", []):
        is_uniform = settings["iamConfiguration"]["uniformBucketLevelAccess"]["enabled"]
        if "condition" in binding and not (is_uniform and policy["version"] == 3):
            yield "A condition needs uniform access, and version 3 of the policy."
        for member in binding["members"]:
            if member.startswith("serviceAccount:") and member not in accounts:
                yield f"Service account {member.partition(':')[2]} does not exist."


def iam(stored, described, path, body):
    method, (_, _, project, _, *email) = described["id"], path.split("/")
    if method == "iam.projects.serviceAccounts.create":
        email = f"{body['accountId']}@{project}.iam.gserviceaccount.com"
        if (name := f"projects/{project}/serviceAccounts/{email}") in stored:
            return 409, f"Service account {body['accountId']} already exists"
        stored[name] = body["serviceAccount"] | {"name": name, "email": email, "projectId": project, "uniqueId": "1"}
        return 200, stored[name]
    if method not in ("iam.projects.serviceAccounts.get", "iam.projects.serviceAccounts.delete"):
        return 400, f"gpurig has no reason to call {method}"
    if not (name := next((name for name, one in stored.items() if [one.get("email")] == email), None)):
        # The discovery document warns of this.
        return (403, "Permission 'iam.serviceAccounts.get' denied") if project == "-" else (404, "Unknown account")
    if method.endswith(".delete"):
        del stored[name]
    return 200, stored.get(name, {})
