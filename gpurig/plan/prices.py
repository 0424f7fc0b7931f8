"""The prices that `gpurig offers --live` fetched. They change what a plan costs, and never what it chooses."""

from collections.abc import Mapping
from typing import NamedTuple

from gpurig.base.problems import Problem


class RegionPrices(NamedTuple):
    """One region's prices in US dollars."""

    # The day on which they were fetched, in UTC.
    as_of: str = ""
    # For an hour, by machine type. A spot price is that of the region's most expensive zone.
    on_demand: Mapping[str, float] = {}
    spot: Mapping[str, float] = {}
    # For a GB and a month, by disk type.
    disks: Mapping[str, float] = {}
    # Why the region's stored prices are not used.
    problem: Problem | None = None

    def hourly(self, machine_type: str, provisioning: str) -> float | None:
        return (self.spot if provisioning == "spot" else self.on_demand).get(machine_type)


# One cloud's prices, by region.
LivePrices = Mapping[str, RegionPrices]
CATALOG_ONLY: LivePrices = {}


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    # Plans and JSON keep four decimals. An exact sum gets the same rounding first, or its last digit could differ.
    amount = round(amount, 4)
    return f"${amount:,.3f}" if 0 < amount < 1 else f"${amount:,.2f}"
