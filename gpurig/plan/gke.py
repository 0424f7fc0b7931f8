"""The part of a Plan that only GKE has, and the names by which its pieces are found again."""

import hashlib
from typing import NamedTuple

COMPONENT_TYPE = "gpurig:gke:Cluster"
VERIFY_TYPE = "gpurig:gke:Verify"
CLUSTER = "gcp:container/cluster:Cluster"
NODE_POOL = "gcp:container/nodePool:NodePool"
SYSTEM_POOL, GPU_POOL = "system", "gpu"
# A label on each node's VM, whose value is the name of its pool.
POOL_LABEL = "gpurig-pool"
_MAX_CLUSTER_CHARACTERS = 40


class PoolPlan(NamedTuple):
    machine_type: str
    disk_gb: int
    disk_type: str
    gvnic: bool


class GkePlan(NamedTuple):
    cluster: str
    channel: str
    # The GPU pool scales from zero to this many nodes.
    max_nodes: int
    # GKE's word for the driver: DEFAULT or LATEST.
    driver_mode: str
    system: PoolPlan
    gpu: PoolPlan

    def summary(self) -> dict[str, str | int]:
        named = {key: getattr(self, key) for key in ("cluster", "channel", "max_nodes", "driver_mode")}
        return named | {"system_type": self.system.machine_type}


def cluster_name(name: str) -> str:
    """Returns the name, shortened if necessary: GKE allows fewer characters than Compute Engine does."""
    if len(name) <= _MAX_CLUSTER_CHARACTERS:
        return name
    return f"{name[: _MAX_CLUSTER_CHARACTERS - 8]}--{hashlib.sha256(name.encode()).hexdigest()[:6]}"
