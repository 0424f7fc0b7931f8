"""List prices in US dollars. A price that the catalog lacks is None."""

from collections.abc import Mapping

from gpurig.catalog.offers import MachineType, Price
from gpurig.clouds import vm_cloud

HOURS_A_MONTH = 730
LOCAL_SSD_GB = 375


def machine_price(cloud: str, machine: MachineType, region: str, provisioning: str) -> Price | None:
    """Returns the price with GPUs. A reservation costs the on-demand rate; the tables lack flex-start's rates."""
    if provisioning == "flex-start":
        return None
    table, spot = vm_cloud(cloud).offers, provisioning == "spot"
    host = table.machine_price(machine.name, region, spot)
    if host is None or machine.family != "n1" or not machine.gpu:
        return host
    gpu = table.gpu_price(str(machine.gpu), region, spot)
    return gpu and Price(host.hourly + machine.gpu_count * gpu.hourly, host.monthly + machine.gpu_count * gpu.monthly)


def disk_price(cloud: str, disk_type: str | None, region: str, size_gb: float) -> float | None:
    """Returns the price for a month."""
    each = vm_cloud(cloud).offers.disk_price(str(disk_type), region)
    return None if each is None else each * size_gb


def local_ssd_type(provisioning: str) -> str:
    return "local-ssd spot" if provisioning == "spot" else "local-ssd"


def running_price(cloud: str, settings: Mapping[str, str], zone: str) -> tuple[str, float | None]:
    """Returns a description of the VM that records these settings, and its hourly price with GPUs and Local SSDs."""
    region, name = vm_cloud(cloud).region_of(zone), settings.get("type", "")
    provisioning = settings.get("provisioning", "standard")
    gpu, _, count = settings.get("gpu", "").partition(":")
    kind = MachineType(name, name.partition("-")[0], 0, 0, gpu if count else None, int(count or 0))
    price = machine_price(cloud, kind, region, provisioning)
    hourly = price.hourly if price else None
    if hourly and (ssds := settings.get("local-ssds", "")).isdigit():
        monthly = disk_price(cloud, local_ssd_type(provisioning), region, int(ssds) * LOCAL_SSD_GB)
        hourly += (monthly or 0) / HOURS_A_MONTH
    details = (name, count and f"{count} x {gpu}", provisioning.replace("standard", ""))
    return ", ".join(filter(None, details)), hourly
