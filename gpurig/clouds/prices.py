"""List prices in US dollars: those that were fetched, or else the catalog's. An unknown price is None."""

from collections.abc import Mapping
from typing import Protocol

from gpurig.catalog.offers import MachineType, Price
from gpurig.clouds import vm_cloud
from gpurig.clouds.api_calls import CloudApiError
from gpurig.plan.prices import CATALOG_ONLY, LivePrices, RegionPrices

HOURS_A_MONTH = 730
LOCAL_SSD_GB = 375
# The clouds whose current prices can be fetched. Each class is a PriceReader that takes the provider's settings.
PRICE_READERS = {"aws": "gpurig.clouds.aws.price_reader:AmazonPrices"}
_NONE_FETCHED = RegionPrices()


class RegionClosed(CloudApiError):
    """One region gave no prices. Another still may."""


class PriceReader(Protocol):
    # A sentence that says what the account needs.
    needs: str

    def usual_region(self) -> str:
        """Returns the region that the user's settings name, or else the cloud's default. Raises CloudApiError."""

    def prices_in(self, region: str) -> RegionPrices:
        """Returns the region's current prices. Raises CloudApiError."""


def machine_price(
    cloud: str, machine: MachineType, region: str, provisioning: str, live: LivePrices = CATALOG_ONLY
) -> Price | None:
    """Returns the price with GPUs. A reservation costs the on-demand rate; the tables lack flex-start's rates.

    Whatever chooses a machine or a zone must leave `live` out, so that everybody gets the same one.
    """
    if provisioning == "flex-start":
        return None
    if hourly := live.get(region, _NONE_FETCHED).hourly(machine.name, provisioning):
        return Price(hourly, hourly * HOURS_A_MONTH)
    table, spot = vm_cloud(cloud).offers, provisioning == "spot"
    host = table.machine_price(machine.name, region, spot)
    if host is None or machine.family != "n1" or not machine.gpu:
        return host
    gpu = table.gpu_price(str(machine.gpu), region, spot)
    return gpu and Price(host.hourly + machine.gpu_count * gpu.hourly, host.monthly + machine.gpu_count * gpu.monthly)


def price_date(cloud: str, machine_type: str, region: str, provisioning: str, live: LivePrices) -> str:
    """Returns the date of the price list from which `machine_price` answers."""
    fetched = live.get(region, _NONE_FETCHED)
    return fetched.as_of if fetched.hourly(machine_type, provisioning) else vm_cloud(cloud).offers.as_of


def disk_price(
    cloud: str, disk_type: str | None, region: str, size_gb: float, live: LivePrices = CATALOG_ONLY
) -> float | None:
    """Returns the price for a month."""
    fetched = live.get(region, _NONE_FETCHED).disks.get(str(disk_type))
    each = fetched or vm_cloud(cloud).offers.disk_price(str(disk_type), region)
    return None if each is None else each * size_gb


def local_ssd_type(provisioning: str) -> str:
    return "local-ssd spot" if provisioning == "spot" else "local-ssd"


def running_price(cloud: str, settings: Mapping[str, str], zone: str, live: LivePrices) -> tuple[str, Price | None]:
    """Returns a description of the VM that records these settings, and its price with GPUs and Local SSDs."""
    region, name = vm_cloud(cloud).region_of(zone), settings.get("type", "")
    provisioning = settings.get("provisioning", "standard")
    gpu, _, count = settings.get("gpu", "").partition(":")
    kind = MachineType(name, name.partition("-")[0], 0, 0, gpu if count else None, int(count or 0))
    price = machine_price(cloud, kind, region, provisioning, live)
    if price and (ssds := settings.get("local-ssds", "")).isdigit():
        monthly = disk_price(cloud, local_ssd_type(provisioning), region, int(ssds) * LOCAL_SSD_GB) or 0
        price = Price(price.hourly + monthly / HOURS_A_MONTH, price.monthly + monthly)
    details = (name, count and f"{count} x {gpu}", provisioning.replace("standard", ""))
    return ", ".join(filter(None, details)), price
