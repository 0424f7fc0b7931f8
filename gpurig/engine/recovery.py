"""Repairs what a killed or failed run leaves: a lock, half-created resources, half-run steps."""

import json
import posixpath
import re
import shlex
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import reduce
from typing import Any, TypeVar

from pulumi import automation

from gpurig.base.problems import Refused, refuse
from gpurig.base.secret import reveal_secrets
from gpurig.clouds import provider_of_type, providers
from gpurig.engine.orphan_processes import RUN_VARIABLE, end_orphans, is_alive
from gpurig.engine.throwaway import throwaway_stack
from gpurig.engine.workspace import config_values
from gpurig.plan import RECORDS
from gpurig.remote.ssh import Access, Connection
from gpurig.state import State, aside, pulumi_errors
from gpurig.state.target import Target

T = TypeVar("T")
_BOOT_ID = "/proc/sys/kernel/random/boot_id"


def holders_are_dead(error: str) -> bool:
    """Returns whether every lock in a self-managed backend's error belongs to a dead process of this computer."""
    holders = re.findall(r"created by \S*@(\S+) \(pid (\d+)\)", error)
    return bool(holders) and all(host == socket.gethostname() and not is_alive(int(pid)) for host, pid in holders)


def _run_ending_orphans(stack: automation.Stack, operation: Callable[[], T]) -> T:
    try:
        return operation()
    except automation.CommandError as error:
        # The lock's holder may be an engine that outlived its gpurig.
        if pulumi_errors.is_locked(str(error)) or pulumi_errors.was_killed(str(error)):
            end_orphans(stack.workspace.env_vars.get(RUN_VARIABLE, "none"))
        raise


def retry_after_stale_lock(stack: automation.Stack, operation: Callable[[], T]) -> T:
    try:
        return _run_ending_orphans(stack, operation)
    except automation.CommandError as error:
        if not pulumi_errors.is_locked(str(error)):
            raise
        # `pulumi cancel` would remove a live lock just as readily.
        if not holders_are_dead(str(error)):
            holder = "; ".join(re.findall(r"created by (.*)", str(error)))
            fix = "Wait, or run `pulumi cancel` if that run is dead."
            raise refuse("busy", stack.name, f"The stack is in use by {holder}.", fix) from None
    stack.cancel()
    return _run_ending_orphans(stack, operation)


def write_state(stack: automation.Stack, deployment: dict[str, Any]) -> None:
    """Replaces the stack's state. Every edit that is not Pulumi's own goes through here."""
    retry_after_stale_lock(stack, lambda: stack.import_stack(automation.Deployment(3, deployment)))


def pending_ids(state: State, target: Target, config: automation.ConfigMap) -> dict[str, str]:
    """Returns by URN the id that each resource has if the cloud went on to create it after the run was killed."""
    settings, pending, ids = config_values(config), being_created(state), {}
    for one in pending:
        provider = provider_of_type(one["type"])
        if provider and (known := provider.id_of(one["type"], reveal_secrets(one["inputs"]), settings)):
            ids[one["urn"]] = known
    tagged = [one for one in pending if _tag_search(one)]
    for resource, new in zip(tagged, unlisted_by_tag(tagged, state, target, config), strict=True):
        if len(new) > 1:
            message = f"A killed run made at most one of these, which all carry this stack's tag: {', '.join(new)}."
            raise refuse("conflict", target.name, message, "Remove the tag gpurig from the others.")
        ids |= {resource["urn"]: new[0]} if new else {}
    return ids


def unlisted_by_tag(
    tagged: list[dict[str, Any]], state: State, target: Target, config: automation.ConfigMap
) -> list[list[str]]:
    """Returns for each of these resources the ids that carry its tags and that the state does not list."""
    if not tagged:
        return []
    cloud, question = tagged[0]["type"].partition(":")[0], {"gpurig:wanted": list(map(_tag_search, tagged))}
    with throwaway_stack(target, cloud, "find", question, config) as stack:
        found = stack.up(show_secrets=False).outputs["ids"].value
    # What is being replaced has the same tags.
    known = {resource.get("id") for resource in state.deployment.get("resources") or []}
    return [[candidate for candidate in candidates if candidate not in known] for candidates in found]


def _tag_search(resource: dict[str, Any]) -> dict[str, Any] | None:
    provider = provider_of_type(resource["type"])
    return provider.tag_search(resource["type"], reveal_secrets(resource["inputs"])) if provider else None


def being_created(state: State) -> list[dict[str, Any]]:
    return [one["resource"] for one in state.deployment.get("pending_operations") or [] if one["type"] == "creating"]


def adopt_pending(state: State, ids: Mapping[str, str]) -> dict[str, Any]:
    """Returns the deployment with each pending cloud resource listed as existing. A refresh drops any that is not."""
    resources = list(state.deployment.get("resources") or [])
    for resource in being_created(state):
        if resource_id := ids.get(resource["urn"]):
            resources = _with_adopted(resources, resource | {"id": resource_id, "outputs": resource["inputs"]})
    return state.deployment | {"resources": resources, "pending_operations": []}


def with_adopted(state: State, adopted: list[dict[str, Any]]) -> dict[str, Any]:
    return state.deployment | {"resources": reduce(_with_adopted, adopted, list(state.deployment["resources"]))}


def dependencies_of(resource: dict[str, Any], state: State) -> list[str]:
    """Guesses the dependencies. Too many cost nothing, but too few could delete a network before its VM."""
    for old in state.resources:
        if old["urn"] == resource["urn"]:
            return list(old.get("dependencies") or [])
    return [other["urn"] for other in state.resources if other.get("provider") == resource["provider"]]


def _with_adopted(resources: list[dict[str, Any]], adopted: dict[str, Any]) -> list[dict[str, Any]]:
    for place, old in enumerate(resources):
        if old["urn"] == adopted["urn"] and not old.get("delete"):
            # A delete-first replacement leaves its predecessor listed, though gone. Any other predecessor is billed.
            is_gone = old.get("pendingReplacement") or old["id"] == adopted["id"]
            replaced = [] if is_gone else [old | {"delete": True}]
            return [*resources[:place], adopted, *replaced, *resources[place + 1 :]]
    return [*resources, adopted]


def without_half_replaced(deployment: dict[str, Any]) -> dict[str, Any]:
    """Returns the deployment without any mention of what a failed replacement deleted and did not recreate.

    Pulumi keeps such resources listed. CLI 3.125 drops one while others still depend on it, and then refuses the state.
    """
    resources = [resource for resource in deployment.get("resources") or [] if not resource.get("pendingReplacement")]
    listed = {resource["urn"] for resource in resources}
    pruned = [aside.with_dependencies(one, lambda urns: [urn for urn in urns if urn in listed]) for one in resources]
    return deployment | {"resources": pruned} if resources else deployment


def unproved_host_key(state: State) -> str | None:
    """Returns the URN of a GCP node's pinned key if no step has run on its VM: the first boot may replace the key."""
    vms = state.of_type(providers()["gcp"].vm)
    steps = [reveal_secrets(one["inputs"]) for one in state.resources if one["urn"] in state.jobs]
    if not vms or any(vms[0]["outputs"].get("instanceId") in (step.get("triggers") or []) for step in steps):
        return None
    return state.urn_ending(vms[0]["urn"].rpartition("::")[2].removesuffix("-vm") + "-host-key")


def stale_steps(state: State) -> list[str]:
    """Returns the URNs of steps that are done in the state but not on the machine, as after a reverted failed edit."""
    access, jobs = state.access, state.jobs
    if not (access and jobs):
        return []
    # Named one by one, since a host's shell may treat a pattern that matches nothing as an error.
    records = [_record_of(job) for job in jobs.values()]
    read = shlex.join(["grep", "-sH", "", _BOOT_ID, *records])
    marks = shlex.join(["find", *map(posixpath.dirname, records), "-maxdepth", "1", "-name", "unflushed.*"])
    # A start-up file may have left a line open.
    reply = Connection(access).run(f"echo; {read}; {marks}; true")
    if "IDENTIFICATION HAS CHANGED" in reply.stderr and _expects_stored_host_key(state, access):
        raise Refused([pulumi_errors.changed_host_key(state.mounts_data_disk)])
    if reply.returncode != 0:
        raise ConnectionError(reply.stderr.strip())
    done = finished_steps(reply.stdout)
    stale = {urn for urn, job in jobs.items() if done.get(_record_of(job)) != job["hash"]}
    return [urn for urn, job in jobs.items() if urn in stale or (stale and job["step"] == "verify")]


def finished_steps(listing: str) -> dict[str, str]:
    """Returns the hash of each step that is done and whose files survived any power cut, by its record's path."""
    done = {}
    for path, text in re.findall(r"^(/.*?/record\.json):(\{.*\})", listing, re.MULTILINE):
        with suppress(ValueError, KeyError):
            if (record := json.loads(text))["status"] == "done":
                done[path] = record["hash"]
    for folder, boot in re.findall(r"^(/.*)/unflushed\.([-\w]+)\.\d+$", listing, re.MULTILINE):
        if f"{_BOOT_ID}:{boot}" not in listing:
            done.pop(f"{folder}/record.json", None)
    return done


def _expects_stored_host_key(state: State, access: Access) -> bool:
    """Returns False if the stack file may name a newer key, or if the VM or its address has since been replaced."""
    if not (state.machine and access.private_key) or access.jump_host:
        return False
    resources = (one for one in state.resources if provider_of_type(one["type"]))
    in_cloud = json.dumps([[one.get("id"), one.get("outputs")] for one in resources])
    return in_cloud == "[]" or all(json.dumps(one) in in_cloud for one in (state.machine["identity"], access.address))


def _record_of(job: dict[str, Any]) -> str:
    records = f"{job['folder']}/state" if job.get("folder") else RECORDS
    return f"{records}/steps/{job['step']}/record.json"
