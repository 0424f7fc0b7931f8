"""Prices a finished plan again with fetched prices. Since every choice is made by then, they can change none."""

from gpurig.clouds.prices import LOCAL_SSD_GB, PRICE_READERS
from gpurig.plan import Cost, Plan
from gpurig.plan.findings import Findings
from gpurig.plan.prices import LivePrices
from gpurig.planner.cost import BUDGET_KEY, check_budget, estimate
from gpurig.spec.disks import Disks
from gpurig.spec.limits import Limits


def repriced(plan: Plan, limits: Limits, live: LivePrices) -> Plan:
    """Returns the plan with the cost at these prices, and with the budget checked against that cost."""
    if plan.machine.cloud not in PRICE_READERS:
        return plan
    region = str(plan.machine.region)
    cost = _cost(plan, live) if region in live else plan.cost
    findings = Findings([problem for problem in plan.problems if problem.path != BUDGET_KEY])
    if region in live and (problem := live[region].problem):
        findings.add_problem(problem)
    how_to_fetch = f"`gpurig offers --live --region {region}` fetches the current price." if cost.hourly is None else ""
    check_budget(cost, limits, findings, how_to_fetch)
    workers = tuple(worker._replace(cost=cost) for worker in plan.workers)
    return plan._replace(cost=cost, catalog_cost=plan.cost, workers=workers, problems=tuple(findings.problems))


def _cost(plan: Plan, live: LivePrices) -> Cost:
    data_gb = sum(node.data_disk.size_gb for node in plan.nodes if node.data_disk) / plan.node_count
    disks = Disks.model_construct(boot=plan.boot_disk_gb).model_copy(update={"data": data_gb})
    data_type, scratch_gb = plan.data_disk.type if plan.data_disk else None, plan.vm.local_ssds * LOCAL_SSD_GB
    return estimate(plan.machine, disks, data_type, scratch_gb, plan.network.public_address, plan.node_count, live)
