"""Decides what may be baked, under which name, and which steps the image then holds. It has no side effects."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from gpurig.base.names import ACROSS_NODES, StackName, project_of, resource_name
from gpurig.base.problems import refuse
from gpurig.base.secret import with_markers
from gpurig.config.defaults import brings_driver, driver_in, is_baked_name, system_in
from gpurig.plan import Step

# The timeout of a whole bake. After it, the machine may idle-stop again and the helper VM powers off.
LIMIT_HOURS = 6
AMI = "aws:ec2/ami:Ami"
# The name suffix of the resource that must be kept for as long as the image is.
PART_OF_IMAGE = "-clean-snapshot"
# The scripts whose whole result is on the boot disk and outside the homes. Any other step runs on each new machine:
# those that set up its user, disks and network or put work on /data, and the user's own, which may write anywhere.
_BAKEABLE_SCRIPTS = (
    *("packages", "driver", "cuda", "cuda-installer", "cuda-libraries", "cudnn", "environment", "nlp", "theano"),
    *("programs", "elixir", "livebook", "containers", "images", "image"),
)


class Contents(NamedTuple):
    # Each step's hash when the machine was verified.
    verified: dict[str, str]
    held: list[str]
    builds: list[str]
    # Patterns of the paths whose keys and tokens may go into the image.
    allowed: tuple[str, ...] = ()
    # Docker images that were built with a secret argument.
    secret_images: tuple[str, ...] = ()
    has_signed_driver: bool = False

    @classmethod
    def of(cls, jobs: Mapping[str, Mapping[str, Any]]) -> "Contents":
        """Returns the contents of an image, from the jobs that the state says were sent to each step."""
        scripts = {job["step"]: job["script"].removeprefix("steps/").removesuffix(".sh") for job in jobs.values()}
        # An image keeps nothing by which a machine could tell that a step was done with the same secrets.
        sealed = {job["step"] for job in jobs.values() if job.get("seal")}
        given = (job["step"] for job in jobs.values() if job.get("secrets"))
        return cls(
            {job["step"]: job["hash"] for job in jobs.values()},
            [step for step, script in scripts.items() if script in _BAKEABLE_SCRIPTS and step not in sealed],
            [step.removeprefix("build-") for step, script in scripts.items() if script == "build"],
            secret_images=tuple(step.removeprefix("image-") for step in given if scripts[step] == "image"),
            has_signed_driver=any(_installs_signed_driver(job) for job in jobs.values()),
        )

    @property
    def for_scrub(self) -> str:
        return json.dumps({"verified": self.verified, "held": self.held, "allowed": self.allowed})


def _installs_signed_driver(job: Mapping[str, Any]) -> bool:
    return bool(job["step"] == "driver" and job.get("parameters", {}).get("SOURCE") == "signed")


class Image(NamedTuple):
    # What `machine.image` takes.
    reference: str
    delete_command: str


class BakeRequest(NamedTuple):
    """The request that is passed to a cloud's bake program."""

    name: str
    # How that cloud names the machine's boot disk.
    disk: dict[str, str]
    zone: str
    steps: str
    helper: dict[str, Any]


def helper_stack(stack: str) -> str:
    """Returns the name of the helper VM's stack. It contains a slash, which no real stack's name can."""
    return StackName(f"{stack}/bake", project_of(stack))


def image_name(stack: str, asked: str | None, system: str, now: datetime) -> str:
    name = f"{resource_name(stack)[:47].rstrip('-')}-{now:%Y%m%d-%H%M%S}" if asked is None else asked.strip()
    if not is_baked_name(name):
        fix = "Use 3 to 63 lower-case letters, digits and -, starting with a letter, and no kind such as plain."
        raise refuse("usage", "--name", f"{name!r} cannot be an image's name.", fix)
    # Offline, the planner can tell an image's system and driver only from its name.
    if brings_driver(name) or driver_in(name) or system_in(name) not in (None, system):
        message = f"{name} would be taken for a public image, or another system's."
        raise refuse("usage", "--name", message, "Choose another.")
    return name


def require_bakeable(stack: str, contents: Contents, found: Mapping[str, Any]) -> None:
    """Raises Refused unless the machine can be baked. `found` is the report of bootstrap/bake/hold.py."""
    records, again = found["records"], f"Run `gpurig up {stack}` to completion first."
    verify = records.get("verify", {})
    if verify.get("status") != "done" or "verify" not in contents.verified:
        raise refuse("not-verified", stack, "The machine's last verify did not pass.", again)
    done = {step: record["hash"] for step, record in records.items() if record["status"] == "done"}
    stale = {*found["running"], *(step for step, wanted in contents.verified.items() if done.get(step) != wanted)}
    if stale:
        message = f"The machine has changed since it was verified, in: {', '.join(sorted(stale))}."
        raise refuse("not-verified", stack, message, again)
    for image in contents.secret_images:
        message = "Docker keeps build arguments in an image's history, and one of these is a secret."
        fix = f"Bake a stack without this image, after `docker rmi {image}` and `docker builder prune`."
        raise refuse("insecure", f"software.docker.build.{image}.args", message, fix)
    if found["jobs"]:
        fix = f"Wait for them, or cancel them; `gpurig jobs {stack}` lists them."
        raise refuse("busy", stack, "Jobs are running, and their files would be caught half written.", fix)
    if found["containers"]:
        message = f"The files of these containers would go into the image: {', '.join(found['containers'])}."
        raise refuse("conflict", stack, message, "Remove them with `docker rm`. Docker's images may stay.")


def ran_since_verify(found: Mapping[str, Any]) -> list[str]:
    """Returns the steps that ran after verify, such as a failed step since removed, for which `up` verifies nothing."""
    # The cross-node check follows verify by design, and installs nothing.
    records = {step: record for step, record in found["records"].items() if step != ACROSS_NODES}
    return [step for step, record in records.items() if record["time"] > records["verify"]["time"]]


def clean_step(device: str, steps: str, fresh: str = "") -> Step:
    """Returns the helper VM's step. `steps` is `Contents.for_scrub`, and `fresh` a disk to copy the result to."""
    files = ("bake/scrub.py", "bake/search.py", "bake/wipe.py")
    parameters = {"DEVICE": device, "STEPS": steps, "FRESH": fresh}
    return Step("clean", (LIMIT_HOURS - 1) * 60, parameters, files, script="bake/clean.sh")


def helper_config(config: Mapping[str, Any], zone: str) -> dict[str, Any]:
    """Returns the stack config of a small VM that is reached as the machine is, within the same policies."""
    config = with_markers(config)

    def picked(section: str, *keys: str) -> dict[str, Any]:
        return {key: value for key, value in (config.get(section) or {}).items() if key in keys}

    machine = picked("gpurig:machine", "cloud", "labels", "tags", "osLogin", "shielded")
    own: dict[str, Any] = {
        "gpurig:machine": machine | {"gpu": "none", "cpus": 2, "memory": "4GB", "zones": [zone]},
        "gpurig:disks": {"data": "none"},
        "gpurig:network": picked("gpurig:network", "sshFrom", "addressService", "subnet", "publicAddress", "jumpHost"),
    }
    if "gpurig:rehearsal" in config:
        own["gpurig:rehearsal"] = picked("gpurig:rehearsal", "sshPort", "asGuest")
    return own
