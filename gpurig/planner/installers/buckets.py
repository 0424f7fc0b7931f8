"""The stack's buckets: how the machine gets access to each, and the step that mounts them."""

import json
from typing import Literal

from gpurig.clouds import cloud_named
from gpurig.plan import PREFIXES, Recipe, Step
from gpurig.plan.findings import Findings
from gpurig.planner.installers.common import PACKAGE_FILES, SoftwareRequest, StepContext, install_parameters
from gpurig.spec import Spec
from gpurig.spec.buckets import Bucket

STEP = "buckets"
COMMAND = "/usr/local/bin/gpurig-buckets"
RCLONE = "rclone>=1.73,<2"
_MODULES = ("__main__", "access", "apparmor", "cache", "mount", "rclone", "sandbox", "units", "uploads", "verify")
# By scheme, the variables that make up a key, and those that may go with one.
_KEYS = {"gs": ("GOOGLE_CREDENTIALS",), "s3": ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
_ENDPOINTS = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3")
_SETTINGS = {"gs": (), "s3": (*_ENDPOINTS, "AWS_SESSION_TOKEN", "AWS_REGION", "AWS_DEFAULT_REGION")}

Access = Literal["sandbox", "identity", "key", "anonymous"]


def _variables(spec: Spec, *names: str) -> dict[str, str]:
    return {name: value for name, value in (spec.env | spec.secrets).items() if name in names and value}


def access_to(bucket: Bucket, spec: Spec) -> Access:
    """Returns how the real machine reaches the bucket. In a rehearsal, the sandbox's server stands in for that."""
    cloud, scheme = cloud_named(spec.machine.cloud), bucket.url.scheme
    if cloud.runs_local_guests:
        return "sandbox"
    if scheme == cloud.bucket_scheme and not (scheme == "s3" and _variables(spec, *_ENDPOINTS)):
        return "identity"
    return "key" if _variables(spec, *_KEYS[scheme]) else "anonymous"


def recipes(request: SoftwareRequest) -> dict[str, Recipe]:
    return {STEP: Recipe({"PREFIX": f"{PREFIXES}/rclone"}, conda=(RCLONE,))} if request.spec.buckets else {}


def check(request: SoftwareRequest, findings: Findings) -> None:
    spec = request.spec
    if spec.buckets and cloud_named(spec.machine.cloud).uses_existing_machines:
        fix = "Mount them there yourself, or add rclone to software.tools and copy the files in your job."
        findings.cannot_build("buckets", "buckets on an existing host", fix)
        return
    for folder, bucket in spec.buckets.items():
        access, path, names = access_to(bucket, spec), f"buckets.{folder}", _KEYS[bucket.url.scheme]
        lacking = [name for name in names if not _variables(spec, name)]
        what = ", with the JSON of a service account's key" * (bucket.url.scheme == "gs")
        fix = f"Add {' and '.join(lacking)} to gpurig:secrets{what}."
        if access == "key" and lacking:
            findings.cannot_build(path, f"{bucket.url} with half of a key", fix)
        elif access == "anonymous" and bucket.writable:
            findings.cannot_build(path, f"writing to {bucket.url}, since the machine has no identity there", fix)
        elif access == "anonymous":
            message = f"The machine has no identity where {bucket.url} is, so it can read it only if it is public."
            findings.info("limitation", path, message, fix.replace("Add", "Otherwise add", 1))
        if bucket.writable and spec.disks.data is None and not spec.disks.data_is_left_out:
            message = "Without a data disk, files that wait for their upload are lost if the VM is replaced."
            findings.info("limitation", "disks.data", message)


def steps(context: StepContext) -> list[Step]:
    spec, plan = context.spec, context.plan
    if not spec.buckets:
        return []
    mounts = []
    variables: dict[str, str] = {}
    for folder, bucket in spec.buckets.items():
        access, scheme = "sandbox" if spec.rehearsal else access_to(bucket, spec), bucket.url.scheme
        mounts.append({"folder": folder, **bucket.url._asdict(), "writable": bucket.writable, "access": access})
        if access in ("key", "anonymous"):
            variables |= _variables(spec, *_KEYS[scheme], *_SETTINGS[scheme])
    parameters = install_parameters(context.recipes[STEP], spec.mirrors) | {
        "LOGIN_USER": plan.login_user,
        "HAS_DATA_DISK": "yes" * bool(plan.data_disk),
        "REGION": plan.machine.region or "",
        # A prefix that looks like a secret's marker must not be replaced by the secret.
        "MOUNTS": json.dumps(mounts).replace("[secret:", r"\u005bsecret:"),
    }
    files = (*PACKAGE_FILES, "lib/apt.sh", *(f"buckets/{name}.py" for name in _MODULES))
    texts = {f"keys/{name}": value for name, value in variables.items()}
    return [Step(STEP, 60, parameters, files, after=("prepare",), texts=texts, probe=(COMMAND, "check"))]
