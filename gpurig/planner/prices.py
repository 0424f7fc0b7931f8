"""A machine's list price; and where the catalog lacks a price, the nearest that it has, with words that say which."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from gpurig.catalog.offers import MachineType
from gpurig.clouds import providers, vm_cloud
from gpurig.clouds.prices import machine_price
from gpurig.planner.machine_types import all_types


class StandIn(NamedTuple):
    hourly: float
    basis: str


def machine_stand_in(cloud: str, machine: MachineType, region: str, provisioning: str) -> StandIn:
    """The same type if it has any price, else types with the same GPU, else the dearest that it could be."""
    if same := _same_type(cloud, machine, region, provisioning) or _same_type(cloud, machine, region, "standard"):
        return same
    if not machine.gpu:
        plain = [one for one in vm_cloud(cloud).offers.machine_types.values() if not one.gpu]
        sized = _on_demand(cloud, (one for one in plain if _size(one) == _size(machine)), region, 1)
        return max(sized or _on_demand(cloud, plain, region, 1))
    for where in dict.fromkeys((cloud, *providers())):
        alike = (one for one in all_types(where) if one.gpu == machine.gpu)
        if prices := sorted(_on_demand(where, alike, region, machine.gpu_count)):
            # The dearest for each GPU is one with a single GPU and very many CPUs.
            return prices[len(prices) // 2]
    return max(_on_demand(cloud, (one for one in all_types(cloud) if one.gpu), region, machine.gpu_count))


def disk_stand_in(cloud: str, disk_type: str | None) -> float:
    """For a GB and a month: the type's dearest region, or that of the cloud's usual type."""
    table = vm_cloud(cloud).offers
    return max(table.disk_prices(str(disk_type)) or table.disk_prices(vm_cloud(cloud).catalog.disk_type))


def _same_type(cloud: str, machine: MachineType, region: str, provisioning: str) -> StandIn | None:
    """In this region, or else in the dearest."""
    kind = "spot" if provisioning == "spot" else "on-demand"
    for regions in ([region], vm_cloud(cloud).offers.priced_regions(machine.name)):
        prices = {one: machine_price(cloud, machine, one, provisioning) for one in regions}
        basis = f"the {kind} price of {vm_cloud(cloud).catalog.title}'s {machine.name} in"
        if known := [StandIn(price.hourly, f"{basis} {one}") for one, price in prices.items() if price]:
            return max(known)
    return None


def _on_demand(cloud: str, types: Iterable[MachineType], region: str, gpus: int) -> list[StandIn]:
    """Scaled to this many GPUs."""
    prices = []
    for one in types:
        if found := _same_type(cloud, one, region, "standard"):
            scale = gpus / (one.gpu_count or 1)
            prices.append(StandIn(found.hourly * scale, found.basis + f", times {scale:g}" * (scale != 1)))
    return prices


def _size(machine: MachineType) -> str:
    """4 of n4-standard-4, or xlarge of m6i.xlarge."""
    return re.split(r"[-.]", machine.name)[-1]
