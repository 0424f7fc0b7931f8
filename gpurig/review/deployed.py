"""Reviews an update against the deployed machine, rather than against another revision's stack file.

The base is a copy of the new plan, overlaid with every value that differs in the state or the cloud.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from gpurig.base.secret import RAY_TOKEN, Secret, holds_secret, reveal_secrets
from gpurig.clouds import cloud_named, providers
from gpurig.clouds.aws import resources as aws
from gpurig.config.stackfile import StackFile
from gpurig.engine.allow import allowed_ranges, has_secret_ranges
from gpurig.plan import SETTING_PREFIX, LateParameter, Plan, Step
from gpurig.plan.facts import Facts
from gpurig.plan.payload import COMMAND, Payload, build_payloads
from gpurig.planner.changes import settings_of
from gpurig.planner.targets.changes import with_change_since
from gpurig.review import compare
from gpurig.review.compare import Review
from gpurig.review.plan_export import export_plan, export_step, worker_title
from gpurig.review.sides import Planned, PlannedStep
from gpurig.review.values import changed_rows
from gpurig.spec import Spec
from gpurig.state import Node, State
from gpurig.state.consent import deployed_gke_settings, guest_settings
from gpurig.state.holdings import recorded_vm


def review_update(file: StackFile, spec: Spec, plan: Plan, facts: Facts, state: State, redo: Collection[str]) -> Review:
    """Returns the review. `plan` was made with `facts`; `redo` has the URNs of steps that only the state calls done."""
    sent = {job["step"]: job for job in state.jobs.values()}
    steps = tuple(_with_late_values(step, sent.get(step.name, {})) for step in plan.steps)
    head = export_plan(plan._replace(steps=steps), spec, file)
    known = {} if plan.gke else _common_overlay(head, facts, state, sent)
    # The state has a step's seal only within a secret input, so the seal is computed again.
    seals = build_payloads(replace(step, secrets=_secrets_in(sent.get(step.name, {}))) for step in steps)
    known["steps"] = {job["step"]: _step(urn, job, state, urn in redo, seals) for urn, job in state.jobs.items()}
    if plan.gke:
        before, now = deployed_gke_settings(state), dict(plan.vm.settings)
        is_alike = all(before.get(key, value) == value for key, value in now.items())
        known["steps"] = head.steps if is_alike and state.named(f"{plan.name}-verify") else {}
    elif facts.vm and not plan.host:
        before, now = {**facts.vm.settings, "zone": str(facts.vm_zone)}, settings_of(plan)
        now["zone"] = str(plan.machine.zone)
        known |= _vm_overlay(head, state, spec) | {"boot_disk_gb": facts.vm.boot_gb or head.boot_disk_gb}
    else:
        before, now = {}, {}
        values, settings = _host_overlay(head, plan, state) if plan.host else _guest_overlay(head, plan, facts, state)
        known |= values
        changed = with_change_since(settings, plan)
        head.change, head.changes = changed.vm.change, list(changed.changes)
    if ranges := allowed_ranges(state):
        access = _access_overlay(head, ranges, plan.name, state)
        if has_secret_ranges(state):
            access["ssh_from"] = [_concealed(one, head.network["ssh_from"], spec) for one in access["ssh_from"]]
        known["network"] = known.get("network", head.network) | access
    review = compare.changed(file.name, head.model_copy(update=known), head)
    review.rows[:0] = changed_rows({key: before.get(key, value) for key, value in now.items()}, now)
    return review


def _with_late_values(step: Step, job: Mapping[str, Any]) -> Step:
    """Returns the step with the late parameters that were last sent, and Ray's token, which no stack file has."""
    late = {key: value for key, value in job.get("parameters", {}).items() if key in LateParameter.__members__}
    if not (late.get(LateParameter.DATA_DEVICE) and step.parameters.get(LateParameter.DATA_DEVICE)):
        late.pop(LateParameter.DATA_DEVICE, None)
    return step.filled_in(late | {key: text for key, text in job.get("secrets", {}).items() if key == RAY_TOKEN})


def _secrets_in(job: Mapping[str, Any]) -> dict[str, Secret]:
    return {marker: Secret(text) for marker, text in job.get("secrets", {}).items()}


def _concealed(value: str, wanted: Collection[str], spec: Spec) -> str:
    """Returns the value, masked unless the stack shows it in plain text. The state does not say which are secret."""
    markers = (
        marker for marker in wanted if marker in spec.marked_secrets and spec.marked_secrets[marker].text == value
    )
    return next(markers, value if value in wanted else "[secret]")


def _step(urn: str, job: Mapping[str, Any], state: State, redo: bool, seals: Mapping[str, Payload]) -> PlannedStep:
    command = next(reveal_secrets(one["inputs"]).get("create", COMMAND) for one in state.resources if one["urn"] == urn)
    step = Step(job["step"], 0, reuse_result=job["reuse_result"])
    payload = Payload(job["hash"], json.dumps(job), command, seals[step.name].seal if step.name in seals else "")
    return export_step(step, payload).model_copy(update={"is_done": not redo})


def _common_overlay(head: Planned, facts: Facts, state: State, sent: Mapping[str, Any]) -> dict[str, Any]:
    disk = next((disk for disk in facts.data_disks if disk.attached), None)
    known: dict[str, Any] = {
        "data_disk": disk and {"size_gb": disk.size_gb},
        "is_stopped": facts.vm_stopped,
        "has_scratch": "scratch" in state.steps and not facts.vm_stopped,
        "workers": [str(node.rank) for node in state.nodes[1:] if node.state.machine],
    }
    if driver := sent.get("driver", {}).get("parameters"):
        installed = {key: driver.get(key.upper()) or None for key in ("source", "version", "module")}
        known["software"] = head.software | {"driver": head.software["driver"] | installed}
    if ready := sent.get("ready", {}).get("parameters"):
        known["asked"] = head.asked | {"ssh_keys": ready.get("SSH_KEYS", "").splitlines()}
    return known


def _vm_overlay(head: Planned, state: State, spec: Spec) -> dict[str, Any]:
    """Returns the deployed values that are not among the VM's recorded settings."""
    if (vm := recorded_vm(state)) is None:
        return {}
    recorded = vm.outputs.get(providers()[vm.cloud].labels_output) or {}
    own = {"Name", aws.STACK_TAG} - head.vm["labels"].keys()
    labels = {key: value for key, value in recorded.items() if key not in own and not key.startswith(SETTING_PREFIX)}
    declared = (one.get("inputs", {}) for one in state.resources if one["type"].endswith(":Instance"))
    if any(holds_secret([inputs.get("labels"), inputs.get("tags")]) for inputs in declared):
        labels = {key: _concealed(value, head.vm["labels"].values(), spec) for key, value in labels.items()}
    has_tags = "machine.tags" in cloud_named(vm.cloud).keys
    tags = [tag for tag in vm.outputs.get("tags") or [] if has_tags and not tag.startswith(SETTING_PREFIX)]
    profile = vm.outputs.get("iamInstanceProfile") or None
    return {"vm": head.vm | {"labels": labels, "network_tags": tags, "instance_profile": profile}}


def _guest_overlay(head: Planned, plan: Plan, facts: Facts, state: State) -> tuple[dict[str, Any], dict[str, str]]:
    """Returns the guest's deployed values, and its settings."""
    settings = guest_settings(plan.name, state)
    known = {"machine": head.machine | {key.removeprefix("machine."): value for key, value in settings.items()}}
    settings["disks.data"] = next((str(disk.size_gb) for disk in facts.data_disks if disk.attached), "")
    guest = state.named(f"{plan.name}-guest")
    if guest and (mtu := json.loads(reveal_secrets(guest["inputs"])["stdin"])["mtu"]) != (plan.network.mtu or 1500):
        known["network"], settings["network.mtu"] = head.network | {"mtu": mtu}, str(mtu)
    return known, settings


def _host_overlay(head: Planned, plan: Plan, state: State) -> tuple[dict[str, Any], dict[str, str]]:
    """Returns the host's deployed values and settings. Its machine id shows whether a new address is the same host."""
    assert plan.host and head.host
    wanted = {node.name: worker_title(node) for node in plan.workers}
    known: dict[str, Any] = {"workers": [wanted.get(node.name) or host_title(node) for node in state.nodes[1:]]}
    machine_id, _, folder = str((state.machine or {}).get("identity")).partition(":")
    if machine_id != plan.host.machine_id:
        known["host"] = head.host | {"login": head.host["login"] | {"address": "another host"}}
        return known, {"machine.address": "another host"}
    if folder != plan.host.folder:
        known["asked"] = head.asked | {"on_host": head.asked["on_host"] | {"folder": folder}}
        return known, {"machine.folder": folder}
    return known, {}


def host_title(node: Node) -> str:
    return str(node.state.machine["access"]["address"]) if node.state.machine else node.name


def _access_overlay(head: Planned, ranges: list[str], name: str, state: State) -> dict[str, Any]:
    lookup = state.named(f"{name}-deployer-address")
    own = reveal_secrets(lookup["outputs"]).get("stdout", "").strip() if lookup else None
    service = lookup and (head.network["address_service"] or reveal_secrets(lookup["inputs"]).get("create"))
    listed = [one for one in ranges if one != own or one in head.network["ssh_from"]]
    return {"ssh_from": listed, "address_service": service}
