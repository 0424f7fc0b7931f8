"""Merges in the prices from manual.toml, which have no machine-readable source."""

from typing import Annotated, Literal

import tomli
from pydantic import Field, ValidationError

from gpurig.base.problems import refuse
from gpurig.catalog.models.base import Entry
from gpurig.catalog.rebuild.sources import Credit
from gpurig.catalog.rebuild.table import HOURS_A_MONTH, Table, price

# The share of the list price that a whole month on demand costs after the sustained-use discount. Spot has no discount.
_SUSTAINED_USE = 0.7

Amount = Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True)]


class GpuHour(Entry):
    hourly: Amount
    spot: Amount | None = None


class Kept(Entry):
    cloud: Literal["gcp", "aws"]
    source: Credit
    gpus: dict[Literal["T4", "P4", "V100"], dict[str, GpuHour]] = Field(default_factory=dict)
    disks: dict[str, dict[str, Amount]] = Field(default_factory=dict)
    # AWS only: the same in every region, and whether the VM runs or not.
    address: Amount | None = None


class Manual(Entry):
    prices: list[Kept]


def merge_manual(tables: dict[str, Table], data: bytes) -> None:
    try:
        manual = Manual.model_validate(tomli.loads(data.decode()))
    except ValidationError as error:
        detail = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        raise refuse("bad-file", "manual.toml", f"{detail}.", "Correct it.") from error
    except ValueError as error:
        raise refuse("bad-file", "manual.toml", f"This is not TOML: {error}.", "Correct it.") from error
    priced = [cloud for cloud, table in tables.items() if any(table.address_prices.values())]
    for kept in manual.prices:
        if kept.address and kept.cloud in priced:
            message = f"{kept.cloud.upper()}'s address prices come from its price list."
            raise refuse("conflict", "manual.toml", message, "Remove this one.")
        _merge(tables[kept.cloud], kept)


def _merge(table: Table, kept: Kept) -> None:
    table.sources.append(kept.source)
    for gpu, regions in kept.gpus.items():
        for region, hour in regions.items():
            monthly = hour.hourly * HOURS_A_MONTH * _SUSTAINED_USE
            table.gpu_prices.setdefault(gpu, {})[region] = price(hour.hourly, monthly)
            if hour.spot:
                table.gpu_prices.setdefault(f"{gpu} spot", {})[region] = price(hour.spot, hour.spot * HOURS_A_MONTH)
    for disk_type, costs in kept.disks.items():
        table.disk_prices.setdefault(disk_type, {}).update(costs)
    if kept.address:
        held = {region: kept.address for regions in table.zone_lists.values() for region in regions}
        table.address_prices = {"running": held, "stopped": held}
