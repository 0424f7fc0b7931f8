"""Pulumi forgets what a provider was creating when it died, though the cloud may go on and bill for it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pulumi import automation

from gpurig.engine import failures, present
from gpurig.engine.clouds import CLOUDS
from gpurig.engine.state import State
from gpurig.engine.target import Target

_CREATES = (automation.OpType.CREATE, automation.OpType.CREATE_REPLACEMENT)


@dataclass
class FailedCreates:
    """Listens to the events of one update."""

    also: Callable[[automation.EngineEvent], None] | None = None
    resources: list[dict[str, Any]] = field(default_factory=list)

    def __call__(self, event: automation.EngineEvent) -> None:
        failed = event.res_op_failed_event
        if failed and failed.metadata.op in _CREATES and (new := failed.metadata.new) and _must_be_found(new.type):
            known = {key: getattr(new, key) for key in ("urn", "type", "parent", "provider")}
            self.resources.append(known | {"custom": True, "inputs": _without_secrets(new.inputs or {})})
        if self.also:
            self.also(event)

    def adopt(self, stack: automation.Stack, target: Target, error: automation.CommandError) -> None:
        """At once, since they cannot be left pending as a killed engine's are: an import drops those."""
        if self.resources and failures.has_lost_provider(str(error)):
            present.adopt(stack, target, State(with_pending(State.of(stack), self.resources)))
            stack.refresh(show_secrets=False)


def _must_be_found(resource_type: str) -> bool:
    """The program itself finds a data disk, and only it knows that the disk is to be retained."""
    cloud = CLOUDS.get(resource_type.partition(":")[0])
    return cloud is not None and resource_type != cloud.disk


def _without_secrets(value: Any) -> Any:
    """Events hide them. The place stays secret, for the refresh to fill."""
    if isinstance(value, list):
        return list(map(_without_secrets, value))
    if not isinstance(value, dict):
        return value
    if "ciphertext" in value:
        return {key: item for key, item in value.items() if key != "ciphertext"} | {"plaintext": "null"}
    return {key: _without_secrets(item) for key, item in value.items()}


def with_pending(state: State, resources: list[dict[str, Any]]) -> dict[str, Any]:
    def dependencies(resource: dict[str, Any]) -> list[str]:
        """Events do not tell. Too many cost nothing, and too few would have a VM's network deleted before it."""
        for old in state.resources:
            if old["urn"] == resource["urn"]:
                return list(old.get("dependencies") or [])
        return [other["urn"] for other in state.resources if other.get("provider") == resource["provider"]]

    pending = [{"type": "creating", "resource": one | {"dependencies": dependencies(one)}} for one in resources]
    return state.deployment | {"pending_operations": [*(state.deployment.get("pending_operations") or []), *pending]}
