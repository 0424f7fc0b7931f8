"""Removes a GKE cluster's initial pool. The provider removes it last, so after a failed create it is still billed."""

from typing import Any

from pulumi import automation

from gpurig.base.secret import reveal_secrets
from gpurig.engine import recovery
from gpurig.engine.calls import Say
from gpurig.plan.gke import CLUSTER
from gpurig.state import State

_NAME = "default-pool"
# The provider acts only on a change of this setting, and the state already claims the removal.
_NOT_REMOVED = {"removeDefaultNodePool": False}


def schedule_removal(stack: automation.Stack, state: State, say: Say) -> None:
    """Edits the state so that the next update deletes the pool. `state` must be freshly refreshed."""
    if (deployment := with_removal_due(state)) != state.deployment:
        say(f"A failed run left the cluster's {_NAME}, which is billed. The update deletes it.")
        recovery.write_state(stack, deployment)


def with_removal_due(state: State) -> dict[str, Any]:
    if not (urns := [one["urn"] for one in state.of_type(CLUSTER) if _has_default_pool(one)]):
        return state.deployment
    resources = [
        one | {key: one[key] | _NOT_REMOVED for key in ("inputs", "outputs")} if one["urn"] in urns else one
        for one in state.deployment["resources"]
    ]
    return state.deployment | {"resources": resources}


def _has_default_pool(cluster: dict[str, Any]) -> bool:
    return any(pool["name"] == _NAME for pool in reveal_secrets(cluster["outputs"]).get("nodePools") or [])
