"""Adopts what a provider was creating when it died or gave up. Pulumi forgets that, but it may exist and be billed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pulumi import automation

from gpurig.clouds import provider_of_type
from gpurig.engine import present, recovery, strays
from gpurig.engine.calls import Say
from gpurig.state import State, pulumi_errors
from gpurig.state.target import Target

_CREATES = (automation.OpType.CREATE, automation.OpType.CREATE_REPLACEMENT)


@dataclass
class FailedCreates:
    """Collects the failed creates from the events of one update."""

    also: Callable[[automation.EngineEvent], None] | None = None
    resources: list[dict[str, Any]] = field(default_factory=list)

    def __call__(self, event: automation.EngineEvent) -> None:
        failed = event.res_op_failed_event
        if failed and failed.metadata.op in _CREATES and (new := failed.metadata.new) and _must_be_found(new.type):
            known = {key: getattr(new, key) for key in ("urn", "type", "parent", "provider")}
            self.resources.append(known | {"custom": True, "inputs": _without_secrets(new.inputs or {})})
        if self.also:
            self.also(event)

    def adopt(self, stack: automation.Stack, target: Target, error: automation.CommandError, say: Say) -> None:
        """Adopts the failed creates now. They cannot be left pending for later, since an import drops those."""
        if self.resources and pulumi_errors.has_lost_provider(str(error)):
            present.adopt(stack, target, State(with_pending(State.of(stack), self.resources)))
            stack.refresh(show_secrets=False)
        elif len(self.resources) > (1 if pulumi_errors.was_denied(str(error)) else 0):
            try:
                strays.adopt(stack, target, present.refreshed_state(stack, target, say), say)
            except automation.CommandError:
                names = ", ".join(one["urn"].rpartition("::")[2] for one in self.resources)
                ways = f"`{target.up_command}` or `gpurig down {target.arguments}`"
                say(f"The cloud cannot be asked now. These may have been made, and be billed: {names}. Run {ways}.")


def _must_be_found(resource_type: str) -> bool:
    """Returns whether to adopt this type. The program finds a data disk itself, and alone knows to retain it."""
    cloud = provider_of_type(resource_type)
    return cloud is not None and resource_type != cloud.disk


def _without_secrets(value: Any) -> Any:
    """Replaces each secret, which events hide, with a secret null for the refresh to fill in."""
    if isinstance(value, list):
        return list(map(_without_secrets, value))
    if not isinstance(value, dict):
        return value
    if "ciphertext" in value:
        return {key: item for key, item in value.items() if key != "ciphertext"} | {"plaintext": "null"}
    return {key: _without_secrets(item) for key, item in value.items()}


def with_pending(state: State, resources: list[dict[str, Any]]) -> dict[str, Any]:
    # Events do not include the dependencies.
    whole = (one | {"dependencies": recovery.dependencies_of(one, state)} for one in resources)
    pending = [{"type": "creating", "resource": one} for one in whole]
    return state.deployment | {"pending_operations": [*(state.deployment.get("pending_operations") or []), *pending]}
