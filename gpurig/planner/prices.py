"""Finds the nearest known price for a machine or disk that the catalog has no price for, and says which it used."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from gpurig.catalog.offers import MachineType
from gpurig.clouds import providers, vm_cloud
from gpurig.clouds.prices import machine_price
from gpurig.plan.prices import CATALOG_ONLY, LivePrices
from gpurig.planner.machine_types import all_types


class StandIn(NamedTuple):
    hourly: float
    basis: str


def machine_stand_in(cloud: str, machine: MachineType, region: str, provisioning: str, live: LivePrices) -> StandIn:
    """Returns a price of the same type, or else of types with the same GPU, or else the highest that it could be."""
    for kind in (provisioning, "standard"):
        if same := _same_type(cloud, machine, region, kind, live):
            return same
    if not machine.gpu:
        plain = [one for one in vm_cloud(cloud).offers.machine_types.values() if not one.gpu]
        sized = _on_demand(cloud, (one for one in plain if _size(one) == _size(machine)), region, 1)
        return max(sized or _on_demand(cloud, plain, region, 1))
    for where in dict.fromkeys((cloud, *providers())):
        alike = (one for one in all_types(where) if one.gpu == machine.gpu)
        if prices := sorted(_on_demand(where, alike, region, machine.gpu_count)):
            # The median, because the highest price per GPU is that of a type with one GPU and very many CPUs.
            return prices[len(prices) // 2]
    return max(_on_demand(cloud, (one for one in all_types(cloud) if one.gpu), region, machine.gpu_count))


def disk_stand_in(cloud: str, disk_type: str | None) -> float:
    """Returns the highest regional price per GB-month of this disk type, or else of the cloud's default type."""
    table = vm_cloud(cloud).offers
    return max(table.disk_prices(str(disk_type)) or table.disk_prices(vm_cloud(cloud).catalog.disk_type))


def _same_type(
    cloud: str, machine: MachineType, region: str, provisioning: str, live: LivePrices = CATALOG_ONLY
) -> StandIn | None:
    """Returns the type's price in this region, or else in the most expensive region."""
    kind = "spot" if provisioning == "spot" else "on-demand"
    # What was fetched for another region plays no part, since its spot price says little about this one's.
    for regions, fetched in (([region], live), (vm_cloud(cloud).offers.priced_regions(machine.name), CATALOG_ONLY)):
        prices = {one: machine_price(cloud, machine, one, provisioning, fetched) for one in regions}
        basis = f"the {kind} price of {vm_cloud(cloud).catalog.title}'s {machine.name} in"
        if known := [StandIn(price.hourly, f"{basis} {one}") for one, price in prices.items() if price]:
            return max(known)
    return None


def _on_demand(cloud: str, types: Iterable[MachineType], region: str, gpus: int) -> list[StandIn]:
    """Returns the types' on-demand prices, scaled to this many GPUs."""
    prices = []
    for one in types:
        if found := _same_type(cloud, one, region, "standard"):
            scale = gpus / (one.gpu_count or 1)
            prices.append(StandIn(found.hourly * scale, found.basis + f", times {scale:g}" * (scale != 1)))
    return prices


def _size(machine: MachineType) -> str:
    """Returns the size in a type's name: the 4 of n4-standard-4, or the xlarge of m6i.xlarge."""
    return re.split(r"[-.]", machine.name)[-1]
