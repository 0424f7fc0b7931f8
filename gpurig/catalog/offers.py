"""Machine types, where they are offered, and their list prices in USD. An unknown price is None.

`python -m gpurig.catalog.rebuild` writes and checks the tables, so reading them validates nothing.
"""

import json
from dataclasses import dataclass
from functools import cache
from typing import Any

from gpurig.catalog import TABLES


@dataclass(frozen=True)
class Price:
    hourly: float
    # 730 hours, less GCP's sustained-use discount for an on-demand n1 and its GPUs.
    monthly: float


@dataclass(frozen=True)
class MachineType:
    name: str
    family: str
    cpus: int
    memory: float
    gpu: str | None
    gpu_count: int


class Offers:
    def __init__(self, table: dict[str, Any]) -> None:
        self._table = table
        self.as_of: str = table["as_of"]
        self.machine_types: dict[str, MachineType] = {
            name: MachineType(name, **row) for name, row in table["machine_types"].items()
        }

    def zones(self, machine_type: str, gpu: str) -> frozenset[str]:
        """Returns the zones that offer the type. On AWS they are regions, since zone names differ by account."""
        listed_in = self._table["offered"].get(machine_type, {}).get(gpu)
        return frozenset(self._table["zone_lists"].get(listed_in, ()))

    def every_zone(self) -> frozenset[str]:
        return frozenset(zone for zones in self._table["zone_lists"].values() for zone in zones)

    def machine_price(self, machine_type: str, region: str, spot: bool = False) -> Price | None:
        """Returns the type's price. It includes the GPUs and bundled local disks, except for an n1."""
        return self._price("machine_prices", machine_type, region, spot)

    def gpu_price(self, gpu: str, region: str, spot: bool = False) -> Price | None:
        """Returns the price of one GPU attached to an n1."""
        return self._price("gpu_prices", gpu, region, spot)

    def disk_price(self, disk_type: str, region: str) -> float | None:
        """Returns the price per GB and month."""
        price: float | None = self._table["disk_prices"].get(disk_type, {}).get(region)
        return price

    def priced_regions(self, machine_type: str) -> list[str]:
        return list(self._table["machine_prices"].get(machine_type, ()))

    def disk_prices(self, disk_type: str) -> list[float]:
        """Returns the disk type's price in every region that lists one."""
        return list(self._table["disk_prices"].get(disk_type, {}).values())

    def address_price(self, region: str, running: bool) -> float | None:
        """Returns the hourly price of a static external IPv4 address that a VM holds."""
        price: float | None = self._table["address_prices"]["running" if running else "stopped"].get(region)
        return price

    def _price(self, section: str, name: str, region: str, spot: bool) -> Price | None:
        pair = self._table[section].get(f"{name} spot" if spot else name, {}).get(region)
        return Price(*pair) if pair else None


@cache
def offers(cloud: str) -> Offers:
    return Offers(json.loads((TABLES / f"{cloud}.json").read_bytes()))
