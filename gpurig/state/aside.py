"""Edits a state so that it holds two machines during a move. All functions are pure.

The old machine's resources get other URNs, so the program creates a whole new machine beside the old one. Pulumi
deletes undeclared resources only after all else has succeeded, which is when the new machine has been verified.
"""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from gpurig.base.names import ASIDE_MARK, NODE_TYPE
from gpurig.clouds import provider_of_type
from gpurig.plan.program_inputs import INTENTS_OUTPUT
from gpurig.state import State

Resource = dict[str, Any]
MOVE_TYPE, MOVE_NAME = "gpurig:index:Move", "move"
RIG_TYPE = "gpurig:index:Rig"
# Holds the stack's outputs from before the move.
_OUTPUTS_TYPE = "gpurig:index:Outputs"


class Move(BaseModel):
    """The outputs of the component that is in the state for the whole of a move. This is a stored format."""

    format: int = 1
    # Seconds since the epoch. The snapshots have this in their names or tags.
    began: int
    # How often the machine has moved, including this move.
    count: int
    origin: str
    zones: list[str]
    had_vm: bool
    # The ids of the disks from before the move, and the serials of the disks that are copied.
    disks: list[str]
    originals: list[str]
    is_final: bool = False


def move_in(state: State) -> Move | None:
    """Returns the move, if any. It is final once the new machine is verified, or begins its steps as the only one."""
    if not (records := state.of_type(MOVE_TYPE)):
        return None
    move = Move.model_validate(records[0]["outputs"])
    done = [state.named(f"{node.name}-{'verify' if move.had_vm else 'ready'}") for node in state.nodes]
    return move.model_copy(update={"is_final": move.is_final or (all if move.had_vm else any)(done)})


def open_move(state: State) -> Move | None:
    """Returns the move, if it can still be rolled back to the old machine and the original disks."""
    return move if (move := move_in(state)) and not move.is_final else None


def zones_of(state: State) -> list[str]:
    """Returns the zones in which a move may have resources."""
    return [move.origin, *move.zones] if (move := move_in(state)) else []


def has_former(state: State) -> bool:
    return any(map(_is_aside, state.deployment.get("resources") or []))


def own_in_cloud(state: State) -> list[Resource]:
    """Returns the new machine's cloud resources, except those that it shares with the old machine."""
    old = {(one["type"], one.get("id")) for one in state.deployment["resources"] if _is_aside(one) and _is_shared(one)}
    in_cloud = (one for one in _under(RIG_TYPE, state.resources) if provider_of_type(one["type"]))
    return [one for one in in_cloud if (one["type"], one.get("id")) not in old]


def set_aside(state: State, move: Move) -> dict[str, Any]:
    """Returns the deployment with the old machine set aside. Both machines get stored values, such as the SSH key."""
    stack, *others = state.deployment["resources"]
    rig = {one["urn"] for one in _under(RIG_TYPE, others)}
    left = {one["urn"] for one in _under(NODE_TYPE, others)}
    record = _component(stack, MOVE_TYPE, MOVE_NAME, move.model_dump())
    outputs = _component(stack, _OUTPUTS_TYPE, f"outputs{ASIDE_MARK}", stack.get("outputs") or {})
    listed = [stack, record, outputs]
    for one in others:
        if one["urn"] not in rig:
            listed.append(one)
            continue
        if _is_own_in_cloud(one) or not left.isdisjoint([one.get("parent"), *(one.get("dependencies") or [])]):
            left.add(one["urn"])
        if one["urn"] not in left and not one.get("delete"):
            listed.append(one if one.get("custom") else _before_its_machine(one))
        former = _renamed(one, lambda urn: urn + ASIDE_MARK if urn in rig else urn)
        # With this dependency, an interrupted `destroy` keeps the move's record while any old resource remains.
        former["dependencies"] = [*(former.get("dependencies") or []), record["urn"]]
        listed.append(former | ({"retainOnDelete": True} if _is_shared(one) else {}))
    return state.deployment | {"resources": _consistent(listed)}


def former(state: State) -> State:
    """Returns the state as it was before the move, without the new machine's resources."""
    stack, *others = without_record(state)["resources"]
    new = {one["urn"] for one in _under(RIG_TYPE, [one for one in others if not _is_aside(one)])}
    listed = [stack | {"outputs": one.get("outputs") or {}} for one in others if one["type"] == _OUTPUTS_TYPE]
    listed = listed or [stack]
    for one in others:
        if one["urn"] not in new and one["type"] != _OUTPUTS_TYPE:
            own = {"retainOnDelete": False} if _is_shared(one) and _is_aside(one) else {}
            listed.append(_renamed(one, lambda urn: urn.removesuffix(ASIDE_MARK)) | own)
    return State(state.deployment | {"resources": _consistent(listed)})


def without_record(state: State) -> dict[str, Any]:
    listed = [one for one in state.deployment["resources"] if one["type"] != MOVE_TYPE]
    return state.deployment | {"resources": _consistent(listed)}


def _is_aside(resource: Resource) -> bool:
    return str(resource["urn"]).endswith(ASIDE_MARK)


def _is_shared(resource: Resource) -> bool:
    provider = provider_of_type(resource["type"])
    return provider is not None and resource["type"] in provider.shared_in_move


def _is_own_in_cloud(resource: Resource) -> bool:
    return provider_of_type(resource["type"]) is not None and not _is_shared(resource)


def _under(kind: str, resources: list[Resource]) -> list[Resource]:
    """Returns the components of this type, and all resources within them."""
    return [one for one in resources if kind in one["urn"].split("::")[2].split("$")]


def _before_its_machine(component: Resource) -> Resource:
    outputs = (component.get("outputs") or {}) if component["type"] == RIG_TYPE else {}
    return component | {"outputs": {key: value for key, value in outputs.items() if key != INTENTS_OUTPUT}}


def _component(stack: Resource, kind: str, name: str, outputs: dict[str, Any]) -> Resource:
    urn = "::".join([*stack["urn"].split("::")[:2], kind, name])
    return {"urn": urn, "type": kind, "custom": False, "parent": stack["urn"], "outputs": outputs}


def _renamed(resource: Resource, rename: Callable[[str], str]) -> Resource:
    renamed = with_dependencies(resource, lambda urns: list(map(rename, urns)))
    renamed |= {key: rename(resource[key]) for key in ("urn", "parent") if resource.get(key)}
    if provider := resource.get("provider"):
        urn, _, own_id = provider.rpartition("::")
        renamed["provider"] = f"{rename(urn)}::{own_id}"
    return renamed


def _consistent(resources: list[Resource]) -> list[Resource]:
    """Drops each dependency on a resource that is not listed earlier, since Pulumi refuses such a state."""
    seen, listed = set[str](), []
    for one in resources:
        listed.append(with_dependencies(one, lambda urns: [urn for urn in urns if urn in seen]))
        seen.add(one["urn"])
    return listed


def with_dependencies(resource: Resource, change: Callable[[list[str]], list[str]]) -> Resource:
    changed = dict(resource)
    if urns := resource.get("dependencies"):
        changed["dependencies"] = change(urns)
    if by_input := resource.get("propertyDependencies"):
        changed["propertyDependencies"] = {name: urns and change(urns) for name, urns in by_input.items()}
    return changed
