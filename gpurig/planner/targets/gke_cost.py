"""What a GKE cluster costs with no GPU node, and with all that it may have."""

from gpurig.catalog import catalog
from gpurig.clouds.prices import HOURS_A_MONTH
from gpurig.plan import CostItem, Estimate, MachinePlan, PoolCost
from gpurig.planner.cost import estimate
from gpurig.spec.disks import Disks


def cluster_cost(system: MachinePlan, system_gb: int, gpu: MachinePlan, gpu_gb: int, most: int) -> PoolCost:
    """Returns the cluster's cost. Each node's cost includes its boot disk and its address."""
    fee = catalog().gke.hourly_fee
    monthly_fee = round(fee * HOURS_A_MONTH, 2)
    one = estimate(system, Disks.model_construct(boot=system_gb))
    pool = estimate(gpu, Disks.model_construct(boot=gpu_gb), nodes=most)
    always = [
        CostItem("management fee", fee, monthly_fee, monthly_fee),
        CostItem("system node", one.hourly, one.monthly, one.monthly),
    ]
    items = (*always, CostItem(f"{most} GPU node{'s' * (most > 1)}", pool.hourly, pool.monthly))
    least_hourly = round(sum(item.hourly or 0 for item in always), 4)
    least_monthly = round(sum(item.monthly or 0 for item in always), 2)
    left_out = [f"the system node's {name}" for name in one.left_out] if one.hourly else ["the system node"]
    left_out += [f"the GPU nodes' {name}" for name in pool.left_out] if pool.hourly else ["the GPU nodes"]
    bases = dict.fromkeys(part.estimate.basis for part in (pool, one) if part.estimate)
    estimated = round(fee + one.judged_hourly + pool.judged_hourly, 4)
    return PoolCost(
        hourly=pool.hourly and round(least_hourly + pool.hourly, 4),
        monthly=pool.monthly and round(least_monthly + pool.monthly, 2),
        stopped_monthly=least_monthly,
        as_of=pool.as_of,
        items=items,
        left_out=tuple(left_out),
        estimate=Estimate(estimated, " and ".join(bases)) if bases else None,
        least_hourly=least_hourly,
    )
