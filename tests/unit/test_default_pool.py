"""A GKE cluster whose create failed after Google had accepted it."""

import pytest

from gpurig.engine.default_pool import with_removal_due
from gpurig.plan.gke import CLUSTER, NODE_POOL
from gpurig.state import State


def state_with(pools):
    inputs = {"name": "gpurig-gke-l4", "removeDefaultNodePool": True}
    outputs = inputs | {"nodePools": pools and [{"name": name} for name in pools]}
    cluster = {"urn": "cluster", "type": CLUSTER, "inputs": inputs, "outputs": outputs}
    return State({"resources": [cluster, {"urn": "pool", "type": NODE_POOL, "inputs": {}, "outputs": {}}]})


@pytest.mark.parametrize("pools", [["default-pool"], ["system", "default-pool", "gpu"]])
def test_the_state_stops_claiming_a_removal_that_did_not_happen(pools):
    state = state_with(pools)
    cluster, pool = with_removal_due(state)["resources"]
    assert cluster["inputs"] == {"name": "gpurig-gke-l4", "removeDefaultNodePool": False}
    assert cluster["outputs"] == state.resources[0]["outputs"] | {"removeDefaultNodePool": False}
    assert pool == state.resources[1]


@pytest.mark.parametrize("state", [state_with(["system", "gpu", "mine"]), state_with(None), State({})])
def test_any_other_state_stays_as_it_is(state):
    assert with_removal_due(state) == state.deployment
