"""Decides whether a cluster's VMs get their cloud's fast network."""

from gpurig.clouds import cloud_named
from gpurig.clouds.interface import VmCloud
from gpurig.plan import LINK_MTU, FabricPlan, Plan
from gpurig.plan.facts import FABRIC_SETTING, Facts
from gpurig.plan.findings import Findings
from gpurig.planner.changes import with_changes
from gpurig.spec import Spec


def with_fabric(spec: Spec, plan: Plan, facts: Facts, findings: Findings) -> Plan:
    cloud = cloud_named(plan.machine.cloud)
    if cloud.runs_local_guests and plan.node_count > 1:
        return plan._replace(fabric=FabricPlan(mtu=LINK_MTU))
    if not isinstance(cloud, VmCloud):
        return plan
    if not _is_fast(spec, plan, facts, findings):
        return plan._replace(fabric=FabricPlan(mtu=plan.network.mtu)) if plan.node_count > 1 else plan
    fabric = cloud.plan_fabric(spec, plan.machine, findings)
    if plan.network.mtu is None or "mtu" in spec.network.model_fields_set or fabric.mtu is None:
        return plan._replace(fabric=fabric._replace(mtu=plan.network.mtu))
    return plan._replace(fabric=fabric, network=plan.network._replace(mtu=fabric.mtu))


def _is_fast(spec: Spec, plan: Plan, facts: Facts, findings: Findings) -> bool:
    """Returns whether to use the fast network. On auto a VM keeps its network, so resizing a cluster replaces none."""
    if spec.network.fabric != "auto":
        return spec.network.fabric == "fast"
    if facts.vm and FABRIC_SETTING in facts.vm.settings:
        return True
    if plan.node_count == 1:
        return False
    if facts.vm is None or with_changes("", plan, facts, Findings()).must_replace:
        return True
    message = "The first VM was made alone, so the cluster has no compact placement, extra NICs or jumbo frames."
    fix = "Write fast to get them, which replaces the VMs and keeps their data disks; or plain, to do without."
    findings.warn("limitation", "network.fabric", message, fix)
    return False
