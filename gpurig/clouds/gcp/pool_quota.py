"""Whether a project has room for a GKE stack's nodes."""

from collections.abc import Sequence
from dataclasses import replace

from gpurig.base.problems import Problem
from gpurig.clouds.api_calls import Settings
from gpurig.clouds.gcp.client import Google
from gpurig.clouds.gcp.quota import address_need, disk_needs, network_need, vm_needs
from gpurig.clouds.gcp.quota_reader import GcpQuota
from gpurig.clouds.gcp.resources import gcp_setting
from gpurig.clouds.quota import Need, Vm, sum_needs
from gpurig.clouds.quota_check import QuotaCheck
from gpurig.plan import Plan
from gpurig.plan.gke import PoolPlan


def check_pool_quota(plan: Plan, settings: Settings, exists: bool, made: Sequence[Need]) -> list[Problem]:
    """Returns quota problems. No room for one GPU node is an error, unless the cluster exists and may be using it."""
    assert plan.gke
    reader = GcpQuota(Google(settings, gcp_setting("project", settings.get("gcp:project")) or ""))
    for_one = [] if exists else QuotaCheck(reader, made, "With one GPU node, it").on(_needs(plan, 1))
    if any(problem.severity == "error" for problem in for_one):
        return for_one
    held = _needs(plan, 0) if exists else made
    full = QuotaCheck(reader, held, f"At its largest, with {plan.gke.max_nodes}, the pool")
    return [replace(one, severity="warning") for one in full.on(_needs(plan, plan.gke.max_nodes))]


def _needs(plan: Plan, gpu_nodes: int) -> list[Need]:
    """Returns the needs of this many GPU nodes, the system node and the network."""
    assert plan.gke
    machine, region = plan.machine, str(plan.machine.region)

    def of_node(vm: Vm, pool: PoolPlan) -> list[Need]:
        disk = disk_needs([(pool.disk_type, pool.disk_gb)], region)
        return [*vm_needs(vm), *disk, address_need(region, "addresses_in_use")]

    gpu_node = Vm(plan.gke.gpu.machine_type, region, machine.provisioning, machine.gpu, machine.gpu_count)
    system = of_node(Vm(plan.gke.system.machine_type, region), plan.gke.system)
    return sum_needs([*of_node(gpu_node, plan.gke.gpu) * gpu_nodes, *system, network_need(region)])
