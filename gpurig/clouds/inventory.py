"""A billed resource on any cloud, and helpers that describe and price one."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from gpurig.base.names import NODE_MARK
from gpurig.clouds import vm_cloud
from gpurig.clouds.price_cache import cached_prices
from gpurig.clouds.prices import HOURS_A_MONTH, disk_price, running_price

PREFIX = "gpurig-"
MACHINE, STOPPED_MACHINE, BOOT_DISK, CLUSTER = "machine", "stopped machine", "boot disk", "GKE cluster"
# What a cloud's API lists, with that API's own field names. `Records` groups them by kind.
Record = dict[str, Any]
Records = dict[str, list[Record]]


class Item(NamedTuple):
    what: str
    # GCP's path, or EC2's id.
    id: str
    name: str
    place: str
    detail: str
    # US dollars at list prices; None where the catalog has none.
    hourly: float | None
    # Seconds since the epoch.
    since: float | None
    # The resource name of the stack or the worker that it was made for.
    made_for: str | None
    owner: str | None
    delete_command: str
    size_gb: float | None = None
    # For a VM and its boot disk, the VM's id that is never reused. For a GKE node and its disk, the cluster's id.
    part_of: str | None = None
    # A running VM's price for a month, which GCP's sustained-use discount can put below that of its hours.
    month_price: float | None = None

    @property
    def stack(self) -> str | None:
        """Returns the resource name of the stack, without a worker's suffix."""
        return self.made_for and re.sub(rf"{NODE_MARK}[0-9]+$", "", self.made_for)

    def as_boot_disk_of(self, vm: "Item") -> "Item":
        """Returns the disk with the stack, owner and delete command of its VM, since the two are deleted together."""
        shared = {name: getattr(vm, name) for name in ("made_for", "owner", "delete_command", "part_of")}
        return self._replace(what=BOOT_DISK, **shared)


class Listing(NamedTuple):
    items: list[Item]
    # What could not be listed, each with the reason.
    gaps: list[str]


def describe_vm(
    cloud: str, settings: Mapping[str, str], zone: str, is_stopped: bool
) -> tuple[str, str, float | None, float | None]:
    """Returns a VM's `what`, `detail`, `hourly` and `month_price`. `settings` are as gpurig records them on a VM."""
    detail, price = running_price(cloud, settings, zone, cached_prices(cloud, vm_cloud(cloud).region_of(zone)))
    if is_stopped:
        return STOPPED_MACHINE, detail, 0.0, None
    return (MACHINE, detail, price.hourly, price.monthly) if price else (MACHINE, detail, None, None)


def storage_price(cloud: str, kind: str, region: str, size_gb: float | None) -> float | None:
    """Returns the price for an hour."""
    monthly = None if size_gb is None else disk_price(cloud, kind, region, size_gb, cached_prices(cloud, region))
    return None if monthly is None else monthly / HOURS_A_MONTH


def gigabytes(size: int | str | None) -> float | None:
    """Converts bytes to GiB, the unit in which both clouds charge."""
    return None if size is None else round(int(size) / 2**30, 2)


def stack_of_image(name: str) -> str | None:
    """Returns the stack in a name that `bake` proposed. Early images have no label that names their stack."""
    found = re.fullmatch(rf"({PREFIX}.+)-[0-9]{{8}}-[0-9]{{6}}", name)
    return found[1] if found else None
