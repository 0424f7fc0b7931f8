"""The node that always runs, and the GPU nodes that come and go."""

from typing import Any

import pulumi
from pulumi_gcp import container

from gpurig.plan import Plan
from gpurig.plan.gke import GPU_POOL, POOL_LABEL, SYSTEM_POOL, GkePlan, PoolPlan

_SCOPE = "https://www.googleapis.com/auth/"
# The provider's defaults. If omitted, it would keep a former account's wider scope. The driver comes from a bucket.
_DEFAULT_SCOPES = (
    *("devstorage.read_only", "logging.write", "monitoring"),
    *("service.management.readonly", "servicecontrol", "trace.append"),
)


def labels(plan: Plan) -> dict[str, str]:
    return {**plan.vm.labels, "gpurig": plan.name}


def node_basics(plan: Plan, pool: PoolPlan) -> dict[str, Any]:
    return {
        "machine_type": pool.machine_type,
        "image_type": "COS_CONTAINERD",
        "disk_size_gb": pool.disk_gb,
        "disk_type": pool.disk_type,
        "service_account": plan.vm.service_account or "default",
        "oauth_scopes": [_SCOPE + scope for scope in plan.vm.scopes or _DEFAULT_SCOPES],
    }


def _nodes(plan: Plan, name: str, pool: PoolPlan, **more: Any) -> container.NodePoolNodeConfigArgs:
    return container.NodePoolNodeConfigArgs(
        **node_basics(plan, pool),
        gvnic=container.NodePoolNodeConfigGvnicArgs(enabled=True) if pool.gvnic else None,
        resource_labels=labels(plan) | {POOL_LABEL: name},
        # Pods get no token of the node's account.
        workload_metadata_config=container.NodePoolNodeConfigWorkloadMetadataConfigArgs(mode="GKE_METADATA"),
        tags=list(plan.vm.network_tags) or None,
        **more,
    )


def system_pool(plan: Plan, gke: GkePlan, cluster: container.Cluster, parent: pulumi.Resource) -> container.NodePool:
    return container.NodePool(
        f"{plan.name}-system-pool",
        name=SYSTEM_POOL,
        cluster=cluster.name,
        location=cluster.location,
        node_count=1,
        node_config=_nodes(plan, SYSTEM_POOL, gke.system),
        opts=pulumi.ResourceOptions(parent=parent, delete_before_replace=True),
    )


def gpu_pool(
    plan: Plan, gke: GkePlan, cluster: container.Cluster, parent: pulumi.Resource, after: pulumi.Resource
) -> container.NodePool:
    """Declares the GPU pool `after` the system pool: GKE taints GPU nodes against other Pods only if that exists."""
    machine, reservation = plan.machine, plan.vm.reservation
    accelerator = {
        "type": machine.accelerator_type,
        "count": machine.gpu_count,
        "gpu_driver_installation_config": {"gpu_driver_version": gke.driver_mode},
    }
    affinity = {
        "consume_reservation_type": "SPECIFIC_RESERVATION",
        "key": "compute.googleapis.com/reservation-name",
        "values": [reservation],
    }
    return container.NodePool(
        f"{plan.name}-gpu-pool",
        name=GPU_POOL,
        cluster=cluster.name,
        location=cluster.location,
        initial_node_count=0,
        autoscaling={"min_node_count": 0, "max_node_count": gke.max_nodes},
        # An upgrade's spare node would need quota and stock beyond `nodes`, and be billed beyond the budget.
        upgrade_settings={"max_surge": 0, "max_unavailable": 1},
        node_config=_nodes(
            plan,
            GPU_POOL,
            gke.gpu,
            guest_accelerators=[accelerator],
            spot=machine.provisioning == "spot",
            reservation_affinity=affinity if reservation else None,
        ),
        opts=pulumi.ResourceOptions(
            parent=parent,
            depends_on=[after],
            delete_before_replace=True,
            # A resize sets the count, and GKE sets the Local SSD fields for some types. Each would replace the pool.
            ignore_changes=[
                "initialNodeCount",
                "nodeConfig.ephemeralStorageLocalSsdConfig",
                "nodeConfig.localNvmeSsdBlockConfig",
            ],
        ),
    )
