"""What an edit does to a GKE cluster that exists."""

from collections.abc import Mapping

from gpurig.plan import Change, Plan

# A network's MTU cannot change under running VMs, and a cluster's cannot be stopped.
_OF_THE_CLUSTER = ("machine.zones", "network.mtu")
_OF_THE_SYSTEM_POOL = ("gke.systemType",)
# No key of the stack: clusters of earlier releases lack it, and GKE makes their nodes anew to switch it on.
WORKLOAD_IDENTITY = "Workload Identity"


def settings_of(plan: Plan) -> dict[str, str]:
    """By the stack's key, each value that running nodes cannot take on."""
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
    return {key: value for key, value in settings.items() if key not in _OF_THE_SYSTEM_POOL}


def change_since(before: Mapping[str, str], now: Mapping[str, str]) -> Change | None:
    changed = [key for key, value in now.items() if before.get(key, value) != value]
    if keys := [key for key in changed if key in _OF_THE_CLUSTER]:
        message = f"This replaces the cluster, because of: {', '.join(keys)}. Everything in it is lost."
        return Change(keys[0], "replace", message, "Keep your manifests, or undo the edit.")
    if changed:
        message = f"This replaces nodes, because of: {', '.join(changed)}. The Pods on them are evicted."
        return Change(changed[0], "new nodes", message)
    return None
