"""Reads what gpurig needs from an exported Pulumi state."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from gpurig.base.names import ASIDE_MARK, MAX_NODES, NODE_MARK, NODE_TYPE
from gpurig.base.secret import reveal_secrets
from gpurig.clouds import provider_of_type, providers
from gpurig.clouds.aws.resources import ORIGINAL_TAG
from gpurig.clouds.gcp.resources import original_in
from gpurig.plan.payload import result_of
from gpurig.remote.ssh import Access

if TYPE_CHECKING:
    # The doctor reads a state without Pulumi, whose import would be a third of its time.
    from pulumi import automation

_INSTALLATION = re.compile(r"gpurig:host:Machine\$command:local:Command::.*-installation$")


@dataclass(frozen=True)
class State:
    deployment: dict[str, Any]

    @classmethod
    def of(cls, stack: "automation.Stack | None") -> "State":
        return cls(dict(stack.export_stack().deployment or {}) if stack else {})

    @property
    def resources(self) -> list[dict[str, Any]]:
        # Skips what only waits to be removed: a replaced resource, marked `delete`, and what a move has set aside.
        listed = (resource for resource in self.deployment.get("resources") or [] if not resource.get("delete"))
        return [resource for resource in listed if not resource.get("urn", "").endswith(ASIDE_MARK)]

    def of_type(self, resource_type: str) -> list[dict[str, Any]]:
        return [resource for resource in self.resources if resource["type"] == resource_type]

    @cached_property
    def ids(self) -> set[str]:
        """Returns the ids of the cloud resources, and of the installations on existing hosts."""
        every = self.deployment.get("resources") or []
        installed = [one["inputs"]["triggers"][0] for one in every if _INSTALLATION.search(one["urn"])]
        in_cloud = [one["id"] for one in every if one.get("id") and provider_of_type(one["type"])]
        return {*in_cloud, *installed}

    def urn_ending(self, suffix: str) -> str | None:
        return next((resource["urn"] for resource in self.resources if resource["urn"].endswith(suffix)), None)

    def named(self, name: str) -> dict[str, Any] | None:
        """Returns the resource of this name, unless a failed replacement has deleted it and left it listed."""
        found = (one for one in self.resources if one.get("custom") and not one.get("pendingReplacement"))
        return next((one for one in found if _name_in(one["urn"]) == name), None)

    def job_of(self, name: str) -> dict[str, Any] | None:
        """Returns the job sent to the step of this resource name. None if the job is a secret that was not read."""
        return _as_job(reveal_secrets((self.named(name) or {}).get("inputs", {}).get("stdin")))

    def parameters_of(self, name: str) -> dict[str, Any] | None:
        """Returns a step's parameters. If the state was read without secrets, these are the ones in its summary."""
        if job := self.job_of(name):
            return dict(job["parameters"])
        triggers = (self.named(name) or {}).get("inputs", {}).get("triggers")
        return next((one for one in triggers or () if isinstance(one, dict) and "scripts" in one), None)

    def has_home_on_boot_disk(self, name: str = "") -> bool:
        """Returns whether gpurig 0.1 prepared the node (default: the head), or `verify` found work on its boot disk."""
        name = name or self.nodes[0].name
        prepare, verify = self.job_of(f"{name}-prepare"), self.named(f"{name}-verify") or {}
        checks = result_of(reveal_secrets(verify.get("outputs", {}).get("stdout")) or "").get("checks", [])
        is_left_there = any(check["name"] == "data-disk" for check in checks)
        # After an `up` that failed half way, the last `verify` is still that of 0.1, which lacked this check.
        job = self.job_of(f"{name}-verify")
        is_unchecked = job is not None and "GPU_MODEL" not in job["parameters"]
        return is_left_there or is_unchecked or (prepare is not None and "lib/keep.sh" not in prepare["files"])

    @property
    def moves(self) -> int:
        """Returns how often the machine has moved. Its network's names depend on that, even while it has no VM."""
        return max((int(rig.get("outputs", {}).get("moves", 0)) for rig in self.of_type("gpurig:index:Rig")), default=0)

    @cached_property
    def nodes(self) -> list["Node"]:
        """Returns the nodes, the head first. A single machine is a cluster of one."""
        by_urn = {resource["urn"]: resource for resource in self.resources}
        owned: dict[str | None, list[dict[str, Any]]] = {None: []}
        for resource in self.resources:
            owned.setdefault(_owning_worker(resource, by_urn), []).append(resource)
        # Without its parent, a worker's resources read as those of a single machine.
        parts = {urn: State({"resources": [one for one in own if one["urn"] != urn]}) for urn, own in owned.items()}
        rigs = self.of_type("gpurig:index:Rig")
        head = Node(0, _name_in(rigs[0]["urn"]) if rigs else "", parts.pop(None))
        return [head, *sorted((_worker(_name_in(str(urn)), part) for urn, part in parts.items()), key=lambda n: n[:2])]

    @property
    def _head(self) -> "State":
        return self.nodes[0].state if self.of_type(NODE_TYPE) else self

    @property
    def machine(self) -> dict[str, Any] | None:
        """Returns the `identity` and `access` of the machine or the head, once it has been reachable."""
        machines = (one for one in self._head.resources if one["type"].endswith(":Machine"))
        found = (reveal_secrets(one.get("outputs", {})) for one in machines)
        return next((outputs for outputs in found if "access" in outputs), None)

    @property
    def access(self) -> Access | None:
        # There is no address where `--target` left it out.
        return Access.read(machine["access"]) if (machine := self.machine) and machine["access"]["address"] else None

    @property
    def zone(self) -> str | None:
        zones = (vm["outputs"].get(one.zone_output) for one in providers().values() for vm in self.of_type(one.vm))
        return next(zones, None)

    @property
    def has_moved_disk(self) -> bool:
        disks = [disk.get("outputs", {}) for cloud in providers().values() for disk in self.of_type(cloud.disk)]
        return any(original_in(one.get("snapshot") or "") or ORIGINAL_TAG in (one.get("tags") or {}) for one in disks)

    @property
    def jobs(self) -> dict[str, dict[str, Any]]:
        """Returns the job that each step was sent, by the step's URN. For a cluster, returns the head's jobs."""
        commands = (*self._head.of_type("command:remote:Command"), *self._head.of_type("command:local:Command"))
        sent = {command["urn"]: _as_job(reveal_secrets(command.get("inputs", {}).get("stdin"))) for command in commands}
        return {urn: job for urn, job in sent.items() if job}

    @property
    def commands(self) -> dict[str, "SentStep"]:
        """Returns each step as Pulumi last ran it, by name."""
        created = {resource["urn"]: resource.get("inputs", {}).get("create") for resource in self.resources}
        return {job["step"]: SentStep(reveal_secrets(created[urn]), job) for urn, job in self.jobs.items()}

    @property
    def mounts_data_disk(self) -> bool:
        """Returns whether the machine or the head mounts a data disk, which the stack file need not name."""
        return any(job.get("parameters", {}).get("DATA_DEVICE") for job in self.jobs.values())

    @property
    def steps(self) -> dict[str, tuple[str, str]]:
        """Returns each step's URN and the hash of its inputs, by the step's name."""
        return {job["step"]: (urn, job["hash"]) for urn, job in self.jobs.items()}


class SentStep(NamedTuple):
    command: str
    job: dict[str, Any]


class Node(NamedTuple):
    rank: int
    name: str
    # Holds only this node's resources.
    state: State


def _name_in(urn: str) -> str:
    return urn.rpartition("::")[2]


def _owning_worker(resource: dict[str, Any] | None, by_urn: dict[str, dict[str, Any]]) -> str | None:
    while resource and resource["type"] != NODE_TYPE:
        resource = by_urn.get(resource.get("parent", ""))
    return resource["urn"] if resource else None


def _worker(name: str, state: State) -> Node:
    """Returns a worker. A host's name does not tell its rank, so a host that was never reached comes last."""
    suffix = name.rpartition(NODE_MARK)[2]
    return Node(int(suffix if suffix.isdigit() else (state.machine or {}).get("rank", MAX_NODES)), name, state)


def _as_job(stdin: str | None) -> dict[str, Any] | None:
    try:
        job = json.loads(stdin or "")
    except ValueError:
        return None
    return job if isinstance(job, dict) and {"step", "hash"} <= job.keys() else None
