"""Whether a project has room for a GKE stack's nodes."""

from dataclasses import replace

from gpurig.cloud_apis.calls import Settings
from gpurig.cloud_apis.gcp import Google
from gpurig.cloud_apis.gcp_quota import GcpQuota
from gpurig.cloud_apis.needs import Need, Vm, gcp_needs
from gpurig.cloud_apis.verdict import Verdict
from gpurig.gcp_provider import gcp_setting
from gpurig.plan import Plan
from gpurig.problems import Problem


def check_pool_quota(plan: Plan, settings: Settings, exists: bool) -> list[Problem]:
    """No room for one GPU node is an error, unless the cluster exists, whose own nodes may be what is in use."""
    assert plan.gke
    reader = GcpQuota(Google(settings, gcp_setting("project", settings.get("gcp:project")) or ""))
    for_one = [] if exists else Verdict(reader, ()).on(_needs(plan, 1))
    if any(problem.severity == "error" for problem in for_one):
        return [replace(one, message=one.message.replace("The machine", "With one GPU node, it")) for one in for_one]
    full = f"At its largest, with {plan.gke.max_nodes}, the pool"
    return [
        replace(one, severity="warning", message=one.message.replace("The machine", full))
        for one in Verdict(reader, ()).on(_needs(plan, plan.gke.max_nodes))
    ]


def _needs(plan: Plan, nodes: int) -> list[Need]:
    """GPUs and vCPUs, with what both pools draw from the same quota added up."""
    assert plan.gke
    machine, region = plan.machine, str(plan.machine.region)
    gpu_node = Vm(plan.gke.gpu.machine_type, region, machine.provisioning, machine.gpu, machine.gpu_count)
    total: dict[Need, int] = {}
    for vm, count in ((gpu_node, nodes), (Vm(plan.gke.system.machine_type, region), 1)):
        for need in gcp_needs(vm):
            kind = need._replace(amount=0)
            total[kind] = total.get(kind, 0) + need.amount * count
    return [kind._replace(amount=amount) for kind, amount in total.items()]
