"""Checks a GKE cluster before `up`, and describes it for `status` and `down`."""

from collections import Counter
from typing import Any

from pulumi import automation

from gpurig.base.problems import Problem, raise_on_errors
from gpurig.base.secret import reveal_secrets
from gpurig.catalog import catalog
from gpurig.clouds import vm_cloud
from gpurig.clouds.api_calls import CloudApiError
from gpurig.clouds.inventory import MACHINE
from gpurig.engine import gke_contents
from gpurig.engine.capacity import networking_in
from gpurig.engine.facts import plan_with
from gpurig.engine.stack_status import Status
from gpurig.engine.workspace import config_values, open_stack
from gpurig.gke.job import Failed
from gpurig.plan import MachinePlan
from gpurig.plan.facts import Facts
from gpurig.plan.gke import CLUSTER, GPU_POOL, NODE_POOL, POOL_LABEL
from gpurig.planner.cost import estimate
from gpurig.planner.targets.gke_changes import change_since
from gpurig.spec.disks import Disks
from gpurig.state import State
from gpurig.state.consent import deployed_gke_settings
from gpurig.state.holdings import Billed
from gpurig.state.target import Target


def before_update(target: Target, state: State, config: automation.ConfigMap, check_quota: bool) -> list[Problem]:
    """Raises Refused if a new cluster could not have even one GPU node, and otherwise returns warnings."""
    plan = plan_with(target, Facts(default_zone=target.file.default_zone("gke")))
    exists = bool(state.of_type(CLUSTER))
    change = change_since(deployed_gke_settings(state), plan.vm.settings)
    problems = [change.problem] if change else []
    assert plan.gke
    scaling = (_inputs(pool).get("autoscaling", {}) for pool in state.of_type(NODE_POOL))
    most = max((one.get("maxNodeCount", 0) for one in scaling), default=0)
    if check_quota and not plan.rehearsal and (change or plan.gke.max_nodes > most):
        from gpurig.clouds.gcp.pool_quota import check_pool_quota

        problems += check_pool_quota(plan, config_values(config, "gcp"), exists, networking_in(state))
    return raise_on_errors(problems)


def outliving_resources(target: Target, state: State) -> list[str]:
    """Describes the load balancers and volumes that may still be billed after the cluster is deleted."""
    if not state.of_type(CLUSTER):
        return []
    with open_stack(target) as stack:
        try:
            return gke_contents.left_billing(state, stack.get_all_config() if stack else {})
        except Failed as failed:
            return [f"any load balancer or volume (none could be listed: {failed})"]


def fill_status(status: Status, state: State, config: automation.ConfigMap) -> None:
    """Fills in the status. Asks Google, not Kubernetes, so it works from an address that the control plane blocks."""
    from gpurig.clouds.gcp.client import Google

    status.cloud = "gke"
    if not (clusters := state.of_type(CLUSTER)):
        if state.deployment.get("pending_operations"):
            status.state, name = "unknown", status.target.name
            message = "The cluster is being made, or was when a run was killed."
            status.warn("unfinished", message, f"Run `gpurig up {name}` or `down`.")
        return
    cluster_id, pools = clusters[0]["id"], {_inputs(pool)["name"]: _inputs(pool) for pool in state.of_type(NODE_POOL)}
    _, project, _, zone, *_ = cluster_id.split("/")
    status.zone, status.type = zone, pools.get(GPU_POOL, {}).get("nodeConfig", {}).get("machineType")
    google = Google(config_values(config, "gcp"), project)
    try:
        found = google.cluster(cluster_id)
        nodes = google.labels_of_vms(zone, "gpurig", _inputs(clusters[0])["resourceLabels"]["gpurig"]) if found else []
    except CloudApiError as unanswered:
        status.state = "unknown"
        message = f"The cloud could not be asked, so more GPU nodes than these may be billed: {unanswered}."
        status.warn("not-checked", message)
        counts = Counter({name: int(pool.get("nodeCount", 0)) for name, pool in pools.items()})
    else:
        if found is None:
            fix = f"Run `gpurig up {status.target.name}` or `down`."
            status.warn("not-as-deployed", "The state's cluster no longer exists.", fix)
            return
        status.state = "running" if found.get("status") in ("RUNNING", "RECONCILING") else "unknown"
        if status.state != "running":
            status.warn("cloud-error", f"GKE calls the cluster {found.get('status')}.", found.get("statusMessage", ""))
        counts = Counter(labels.get(POOL_LABEL, "other") for labels in nodes)
    status.billed = [Billed("management fee", cluster_id, "before the free tier's credit", catalog().gke.hourly_fee)]
    status.billed += [
        _billed(f"{cluster_id}/nodePools/{name}", pools.get(name), counts[name], zone)
        for name in dict.fromkeys([*pools, *counts])
        if counts[name] or status.state == "running"
    ]


def _inputs(resource: dict[str, Any]) -> dict[str, Any]:
    return dict(reveal_secrets(resource["inputs"]))


def _billed(pool_id: str, pool: dict[str, Any] | None, count: int, zone: str) -> Billed:
    if pool is None:
        return Billed(MACHINE, pool_id, f"{count} nodes of a pool that the state does not know", None)
    nodes = pool["nodeConfig"]
    accelerator: dict[str, Any] = next(iter(nodes.get("guestAccelerators") or []), {})
    machine = MachinePlan(
        cloud="gcp",
        os="",
        gpu=vm_cloud("gcp").catalog.attachable_by_accelerator.get(accelerator.get("type", "")),
        gpu_count=int(accelerator.get("count", 0)),
        type=nodes["machineType"],
        region=vm_cloud("gcp").region_of(zone),
        disk_type=nodes["diskType"],
        provisioning="spot" if nodes.get("spot") else "standard",
    )
    cost = estimate(machine, Disks.model_construct(boot=nodes["diskSizeGb"]), nodes=count)
    most = f" of at most {pool['autoscaling']['maxNodeCount']:g}" if pool.get("autoscaling") else ""
    detail = f"pool {pool['name']}: {count}{most} x {machine.type}"
    return Billed(MACHINE, pool_id, detail, cost.hourly if count else 0, month_price=cost.monthly)
