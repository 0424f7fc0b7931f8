"""How a cluster's VMs are wired. Each cloud's module has `plan_fabric`, for the fast wiring, and `steps`."""

from importlib import import_module

from gpurig.catalog import catalog
from gpurig.found import FABRIC_SETTING, Facts
from gpurig.plan import LINK_MTU, FabricPlan, Plan, Step
from gpurig.planner.changes import replaces_vm
from gpurig.planner.findings import Findings
from gpurig.planner.parts.common import Site
from gpurig.spec import Spec


def with_fabric(spec: Spec, plan: Plan, facts: Facts, findings: Findings) -> Plan:
    cloud = plan.machine.cloud
    if cloud == "sandbox" and plan.node_count > 1:
        return plan._replace(fabric=FabricPlan(mtu=LINK_MTU))
    if cloud not in catalog().clouds:
        return plan
    if not _is_fast(spec, plan, facts, findings):
        return plan._replace(fabric=FabricPlan(mtu=plan.network.mtu)) if plan.node_count > 1 else plan
    fabric: FabricPlan = import_module(f"{__name__}.{cloud}").plan_fabric(spec, plan.machine, findings)
    if plan.network.mtu is None or "mtu" in spec.network.model_fields_set or fabric.mtu is None:
        return plan._replace(fabric=fabric._replace(mtu=plan.network.mtu))
    return plan._replace(fabric=fabric, network=plan.network._replace(mtu=fabric.mtu))


def _is_fast(spec: Spec, plan: Plan, facts: Facts, findings: Findings) -> bool:
    """Left to itself, a VM keeps the wiring that it was made with, so that growing and shrinking replace nothing."""
    if spec.network.fabric != "auto":
        return spec.network.fabric == "fast"
    if facts.vm and FABRIC_SETTING in facts.vm.settings:
        return True
    if plan.node_count == 1:
        return False
    if facts.vm is None or replaces_vm(plan, facts):
        return True
    message = "The first VM was made alone, so the cluster has no compact placement, extra NICs or jumbo frames."
    fix = "Write fast to get them, which replaces the VMs and keeps their data disks; or plain, to do without."
    findings.add("warning", "network.fabric", message, fix)
    return False


def fabric_steps(site: Site) -> list[Step]:
    if site.plan.fabric.kind is None:
        return []
    return list(import_module(f"{__name__}.{site.plan.machine.cloud}").steps(site))
