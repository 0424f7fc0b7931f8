"""Prices a machine at list prices. An unknown price stays unknown, and an estimate is compared with the limit."""

import math
from collections.abc import Iterable

from gpurig.catalog.offers import MachineType
from gpurig.clouds import vm_cloud
from gpurig.clouds.prices import HOURS_A_MONTH, disk_price, local_ssd_type, machine_price, price_date
from gpurig.plan import Cost, CostItem, Estimate, MachinePlan, PoolCost
from gpurig.plan.findings import Findings
from gpurig.plan.prices import CATALOG_ONLY, LivePrices, dollars
from gpurig.planner.prices import disk_stand_in, machine_stand_in
from gpurig.spec.disks import Disks
from gpurig.spec.limits import Limits

# Above this many dollars an hour, a stack must name its own limit.
UNASKED_LIMIT = 20
BUDGET_KEY = "limits.hourlyCost"


def estimate(
    machine: MachinePlan,
    disks: Disks,
    data_type: str | None = None,
    scratch_gb: int = 0,
    public_address: bool = True,
    nodes: int = 1,
    live: LivePrices = CATALOG_ONLY,
) -> Cost:
    if machine.type is None or machine.region is None:
        return Cost(0, 0, 0, None)
    table, region = vm_cloud(machine.cloud).offers, machine.region
    family = machine.type.partition("-")[0]
    priced = MachineType(machine.type, family, 0, 0, machine.gpu, machine.gpu_count)
    price = machine_price(machine.cloud, priced, region, machine.provisioning, live)
    items = [CostItem("machine", price.hourly if price else None, price.monthly if price else None)]
    stand_in = None if price else machine_stand_in(machine.cloud, priced, region, machine.provisioning, live)
    unknown_hourly = stand_in.hourly if stand_in else 0
    for name, size, disk_type in (
        ("boot disk", disks.boot, machine.disk_type),
        ("data disk", disks.data, data_type or machine.disk_type),
        ("scratch disk", scratch_gb, local_ssd_type(machine.provisioning)),
    ):
        if size:
            monthly = disk_price(machine.cloud, disk_type, region, size, live)
            if monthly is None:
                unknown_hourly += disk_stand_in(machine.cloud, disk_type) * size / HOURS_A_MONTH
            stopped = 0.0 if name == "scratch disk" else monthly
            items.append(CostItem(name, _times(monthly, 1 / HOURS_A_MONTH), monthly, stopped))
    if public_address:
        running, stopped = (table.address_price(region, is_running) for is_running in (True, False))
        items.append(CostItem("address", running, _times(running, HOURS_A_MONTH), _times(stopped, HOURS_A_MONTH)))
    items = [CostItem(i.name, *(_times(part, nodes) for part in (i.hourly, i.monthly, i.while_stopped))) for i in items]

    def total(amounts: Iterable[float | None], digits: int) -> float | None:
        return round(sum(filter(None, amounts)), digits) if price else None

    left_out = tuple(item.name for item in items if item.hourly is None)
    estimated = round(sum(item.hourly or 0 for item in items) + unknown_hourly * nodes, 4)
    basis = stand_in.basis if stand_in else "the highest known price of a similar disk"
    return Cost(
        hourly=total((item.hourly for item in items), 4),
        monthly=total((item.monthly for item in items), 2),
        stopped_monthly=total((item.while_stopped for item in items), 2),
        as_of=price_date(machine.cloud, machine.type, region, machine.provisioning, live),
        items=tuple(
            CostItem(i.name, _rounded(i.hourly, 4), _rounded(i.monthly, 2), _rounded(i.while_stopped, 2)) for i in items
        ),
        left_out=left_out,
        estimate=Estimate(estimated, basis) if left_out else None,
    )


def _times(price: float | None, factor: float) -> float | None:
    return None if price is None else price * factor


def _rounded(amount: float | None, digits: int) -> float | None:
    return None if amount is None else round(amount, digits)


def check_budget(cost: Cost, limits: Limits, findings: Findings, how_to_fetch: str = "") -> None:
    path, limit = BUDGET_KEY, limits.hourly_cost
    most = UNASKED_LIMIT if limit is None else limit
    if cost.judged_hourly > most:
        over = f"above ${UNASKED_LIMIT} a limit must be set" if limit is None else f"the limit is ${limit:,.2f}"
        basis = f" The estimate is based on {cost.estimate.basis}." if cost.estimate else ""
        fix = f"Set it to {math.ceil(cost.judged_hourly * 100) / 100:.2f} or more, or ask for a smaller machine."
        fix = f"{fix} {how_to_fetch}".strip()
        findings.error("over-budget", path, f"This stack costs {describe_hourly_cost(cost)}, and {over}.{basis}", fix)
    elif cost.hourly is None:
        guess = describe_hourly_cost(cost)
        message = f"The machine's price is not known, so the limit of ${most:,.2f} was compared with {guess}."
        fix = f"The real price may be higher: {how_to_fetch or 'look it up before `up`.'}"
        findings.warn("unknown-price", path, message, fix)


def describe_hourly_cost(cost: Cost) -> str:
    return f"{'an estimated ' if cost.estimate else ''}{dollars(cost.judged_hourly)} an hour"


def describe_cost(cost: Cost) -> str:
    estimated = f"{describe_hourly_cost(cost)}, based on {cost.estimate.basis}" if cost.estimate else ""
    if cost.hourly is None:
        return f"Cost: {estimated}. The list prices of {cost.as_of} lack this machine."
    without = f" Not known, and left out: {', '.join(cost.left_out)}. In all, {estimated}." if cost.left_out else ""
    if isinstance(cost, PoolCost):
        return (
            f"Cost: {dollars(cost.least_hourly)} an hour, {dollars(cost.stopped_monthly)} a month with no GPU node; "
            f"{dollars(cost.hourly)} an hour, {dollars(cost.monthly)} a month with all. "
            f"List prices of {cost.as_of}.{without}"
        )
    return (
        f"Cost: {dollars(cost.hourly)} an hour, {dollars(cost.monthly)} a month; "
        f"{dollars(cost.stopped_monthly)} a month while stopped. List prices of {cost.as_of}.{without}"
    )
