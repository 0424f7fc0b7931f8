"""Adopts what a cloud created although the create failed, as when the wait timed out or the network was lost.

The program records its intents in the state. An intent that has no resource there is read from the cloud, and adopted
only with proof that this deployment made it. A name proves nothing, since another state may use the same stack name.
"""

from typing import Any, NamedTuple

from pulumi import automation

from gpurig.base.problems import Refused
from gpurig.base.secret import reveal_secrets
from gpurig.clouds import provider_of_type, providers
from gpurig.clouds.aws import resources as aws
from gpurig.clouds.gcp.resources import marks_in
from gpurig.engine import recovery
from gpurig.engine.calls import Say
from gpurig.engine.throwaway import throwaway_stack
from gpurig.engine.workspace import config_values
from gpurig.plan.program_inputs import INTENTS_OUTPUT
from gpurig.state import State
from gpurig.state.target import Target

Resource = dict[str, Any]
# A placeholder secret, in the state's format. The value that a refresh puts in its place stays secret.
_A_SECRET = {"4dabf18193072939515e22adb298388d": "1b47061264138c4ac30d75fd1eb44270", "plaintext": '"AA=="'}


class Read(NamedTuple):
    existing: list[Resource]
    # The candidates about which the cloud gave no answer.
    unknown: list[Resource]


def missing(state: State) -> list[Resource]:
    """Returns the intents that the state has no resource for."""
    intents = [one for holder in state.resources for one in _intents_of(holder)]
    every = state.deployment.get("resources") or []
    ids = {one.get("id") for one in every}
    placed = {(one["urn"], (one.get("inputs") or {}).get("region")) for one in every}
    return [
        one
        for one in intents
        if (one["id"] not in ids if "id" in one else (one["urn"], one["inputs"]["region"]) not in placed)
    ]


def _intents_of(holder: Resource) -> list[Resource]:
    intents = [] if holder.get("custom") else reveal_secrets(holder.get("outputs") or {}).get(INTENTS_OUTPUT) or []
    return list(intents) if holder["type"].startswith("gpurig:") else []


def adopt(stack: automation.Stack, target: Target, state: State, say: Say) -> State:
    """Adopts strays into a freshly refreshed state. Only names those it cannot check, so that `down` is not blocked."""
    if not (intents := [one for one in missing(state) if _provider_for(one["type"], state)]):
        return state
    config = stack.get_all_config()
    try:
        found = read(target, config, state, _candidates(intents, state, target, config))
    except (automation.CommandError, Refused):
        found = Read([], intents)
    if found.unknown:
        names = ", ".join(one.get("id") or one["urn"].rpartition("::")[2] for one in found.unknown)
        say(f"Could not check whether a failed run has left these, which would be billed: {names}.")
    own = [one for one in found.existing if is_own(one, state)]
    # If several resources share a tag, all but one are somebody's copies, so none is adopted.
    if not (own := [one for one in own if sum(other["urn"] == one["urn"] for other in own) == 1]):
        return state
    for one in own:
        kept = " It is kept, and billed." if one["retainOnDelete"] else ""
        say(f"Taking over {one['id']}, which exists although its create had failed.{kept}")
    recovery.write_state(stack, recovery.with_adopted(state, [_as_listed(one, state) for one in own]))
    return State.of(stack)


def is_own(found: Resource, state: State) -> bool:
    provider = provider_of_type(found["type"])
    marks = [one.get("mark") for holder in state.resources for one in _intents_of(holder)]
    return bool(provider and provider.was_made_by(found, state.resources, marks))


def _candidates(intents: list[Resource], state: State, target: Target, config: automation.ConfigMap) -> list[Resource]:
    """Returns the resources to read. A VPC is left out, since it cannot prove its owner and costs nothing."""
    named: list[Resource] = [one | {"inputs": {}} for one in intents if "id" in one]
    tagged = [one for one in intents if "id" not in one and one["type"] != aws.VPC]
    return named + [
        one | {"id": found, "inputs": _to_be_read(one)}
        for one, ids in zip(tagged, recovery.unlisted_by_tag(tagged, state, target, config), strict=True)
        for found in ids
    ]


def _to_be_read(intent: Resource) -> Resource:
    """Returns the inputs, with placeholders for those that the program keeps. A refresh fills in only existing ones."""
    kept = {"ami": "ami-", "userDataBase64": _A_SECRET} if intent["type"] == aws.INSTANCE else {}
    return dict(intent["inputs"]) | kept


def read(target: Target, config: automation.ConfigMap, state: State, candidates: list[Resource]) -> Read:
    """Reads the candidates by refreshing a throwaway state, so the real one never lists what may be another's."""
    if not candidates:
        return Read([], [])
    used = {str(_provider_for(one["type"], state)) for one in candidates}
    providers = [
        {key: one[key] for key in ("urn", "type", "custom", "id", "inputs", "outputs") if key in one}
        for one in state.resources
        if f"{one['urn']}::{one.get('id')}" in used
    ]
    asked = {f"{one['urn']}-{number}": one for number, one in enumerate(candidates)}
    listed = [
        {"urn": urn, "type": one["type"], "custom": True, "id": one["id"], "external": True}
        | {"provider": _provider_for(one["type"], state), "inputs": one["inputs"], "outputs": one["inputs"]}
        for urn, one in asked.items()
    ]
    with throwaway_stack(target, candidates[0]["type"].partition(":")[0], "export_facts", {}, config) as side:
        salt = side.workspace.stack_settings(side.name).encryption_salt
        encryption = {"type": "passphrase", "state": {"salt": salt}}
        recovery.write_state(side, {"secrets_providers": encryption, "resources": providers + listed})
        has_failed = False
        try:
            side.refresh(show_secrets=False)
        except automation.CommandError:
            # The other answers are stored all the same.
            has_failed = True
        after = [one for one in State.of(side).resources if one["urn"] in asked]
    found = Read([], [])
    for one in after:
        candidate = asked[one["urn"]]
        if has_failed and (one.get("outputs") or {}) == candidate["inputs"]:
            found.unknown.append(candidate)
        else:
            now = {key: one.get(key) or {} for key in ("id", "provider", "inputs", "outputs")}
            found.existing.append(candidate | now | {"retainOnDelete": bool(candidate.get("retained"))})
    return found


def _provider_for(resource_type: str, state: State) -> str | None:
    """Returns the provider for this type, preferring the one that the stack's resources use."""
    cloud = resource_type.partition(":")[0]
    users = [one["provider"] for one in state.resources if one["type"].startswith(f"{cloud}:") and one.get("provider")]
    listed = [f"{one['urn']}::{one['id']}" for one in state.of_type(f"pulumi:providers:{cloud}")]
    return next(reversed(users or listed), None)


def _as_listed(found: Resource, state: State) -> Resource:
    keys = ("urn", "type", "id", "provider", "inputs", "outputs", "retainOnDelete")
    listed: Resource = {key: found[key] for key in keys} | {"custom": True}
    # A `destroy` that failed half way may have deleted the resource's parent.
    urns = [one["urn"] for one in state.resources]
    listed["parent"] = found["parent"] if found.get("parent") in urns else urns[0]
    overrides = providers()[found["type"].partition(":")[0]].adopted_inputs.get(found["type"], {})
    listed |= {key: {**listed[key], **overrides} for key in ("inputs", "outputs")}
    return listed | {"dependencies": recovery.dependencies_of(listed, state)}


def without_foreign_creates(state: State, target: Target, config: automation.ConfigMap) -> State:
    """Returns the state without the pending creates whose name is taken by a resource that lacks their mark."""
    settings, marked = config_values(config), dict[str, Resource]()
    for one in recovery.being_created(state):
        provider, inputs = provider_of_type(one["type"]), reveal_secrets(one["inputs"])
        is_marked = marks_in([inputs.get("description")])
        if provider and is_marked and (known := provider.id_of(one["type"], inputs, settings)):
            marked[one["urn"]] = one | {"id": known, "mark": inputs["description"], "inputs": {}}
    found = read(target, config, state, list(marked.values()))
    foreign = [one for one in found.existing if one["outputs"].get("description") != one["mark"]]
    others = {one["urn"] for one in (*found.unknown, *foreign)}
    pending = state.deployment.get("pending_operations") or []
    own = [one for one in pending if one["resource"]["urn"] not in others]
    return State(state.deployment | {"pending_operations": own})
