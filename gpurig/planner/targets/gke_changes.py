"""What an edit does to a GKE cluster that exists."""

from collections.abc import Mapping

from gpurig.plan import Change, Plan

# A network's MTU cannot change under running VMs, and a cluster's VMs cannot be stopped.
_CLUSTER_KEYS = ("machine.zones", "network.mtu")
_SYSTEM_POOL_KEYS = ("gke.systemType",)
# Not a stack key. Clusters of earlier releases lack this feature, and GKE recreates their nodes to enable it.
WORKLOAD_IDENTITY = "Workload Identity"


def settings_of(plan: Plan) -> dict[str, str]:
    """Returns the values that cannot be changed on running nodes, by stack key."""
    assert plan.gke
    machine, pool = plan.machine, plan.gke.gpu
    values = {
        "machine.zones": machine.zone,
        "network.mtu": plan.network.mtu,
        "machine.gpu": f"{machine.gpu}:{machine.gpu_count}",
        "machine.type": pool.machine_type,
        "machine.provisioning": machine.provisioning,
        "machine.reservation": plan.vm.reservation,
        "machine.serviceAccount": plan.vm.service_account,
        "software.driver": plan.gke.driver_mode,
        "disks.boot": pool.disk_gb,
        "disks.type": pool.disk_type,
        "network.nic": pool.gvnic and "gvnic",
        "gke.systemType": plan.gke.system.machine_type,
        WORKLOAD_IDENTITY: "on",
    }
    return {key: str(value or "") for key, value in values.items()}


def of_gpu_nodes(settings: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in settings.items() if key not in _SYSTEM_POOL_KEYS}


def change_since(before: Mapping[str, str], now: Mapping[str, str]) -> Change | None:
    changed = [key for key, value in now.items() if before.get(key, value) != value]
    if keys := [key for key in changed if key in _CLUSTER_KEYS]:
        message = f"This replaces the cluster, because of: {', '.join(keys)}. Everything in it is lost."
        return Change(keys[0], "replace", message, "Keep your manifests, or undo the edit.")
    if changed:
        message = f"This replaces nodes, because of: {', '.join(changed)}. The Pods on them are evicted."
        return Change(changed[0], "new nodes", message)
    return None
