"""Formats billed resources as text and JSON."""

from collections.abc import Sequence
from typing import Any

from gpurig.clouds import vm_cloud
from gpurig.clouds.inventory import MACHINE
from gpurig.clouds.prices import HOURS_A_MONTH
from gpurig.plan.prices import dollars
from gpurig.state.holdings import Billed


def hourly_total(items: Sequence[Billed]) -> float | None:
    """Returns the total hourly price, or None if a machine's price is unknown."""
    if any(item.what == MACHINE and item.hourly is None for item in items):
        return None
    return sum(item.hourly or 0 for item in items)


def rate(hourly: float | None, by_the_hour: bool) -> str:
    if hourly is None:
        return "price unknown"
    return f"{dollars(hourly)} an hour" if by_the_hour else f"{dollars(hourly * HOURS_A_MONTH)} a month"


def total_rate(items: Sequence[Billed]) -> str:
    hourly = hourly_total(items)
    more = "at least " if hourly is not None and any(item.hourly is None for item in items) else ""
    return more + rate(hourly, by_the_hour=any(item.what == MACHINE for item in items))


def billing_rows(items: Sequence[Billed]) -> list[list[str]]:
    def label(item: Billed) -> str:
        return item.what if item.node is None else f"node {item.node}: {item.what}"

    return [[f"  {label(item)}", rate(item.hourly, item.what == MACHINE), item.detail] for item in items]


def rates(hourly: float | None, monthly: float | None = None) -> dict[str, float | None]:
    return {"hourly": hourly and round(hourly, 4), "monthly": hourly and round(monthly or hourly * HOURS_A_MONTH, 2)}


def total_rates(items: Sequence[Billed]) -> dict[str, float | None]:
    return rates(hourly_total(items), sum(item.monthly or 0 for item in items))


def date_of_prices(cloud: str, items: Sequence[Billed]) -> str:
    """Returns the date of the running machine's price, or else of the catalog."""
    return next((item.as_of for item in items if item.as_of), vm_cloud(cloud).offers.as_of)


def billing_fields(items: Sequence[Billed]) -> list[dict[str, Any]]:
    return [
        {"name": item.what, "id": item.id, "detail": item.detail, "node": item.node or 0}
        | rates(item.hourly, item.monthly)
        for item in items
    ]
