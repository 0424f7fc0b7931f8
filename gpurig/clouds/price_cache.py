"""Keeps the prices that were fetched from a cloud in gpurig's home folder, in one dated file for each region."""

import json
import math
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from gpurig.base import paths
from gpurig.base.files import replace_file
from gpurig.base.problems import Problem
from gpurig.clouds import vm_cloud
from gpurig.clouds.prices import PRICE_READERS
from gpurig.plan.prices import LivePrices, RegionPrices

FORMAT = 1
SPOT_LIFETIME = timedelta(days=3)
_TABLES = ("on_demand", "spot", "disks")
_CLOCK_ERROR = timedelta(days=1)


def cached_prices(cloud: str, region: str | None = None) -> LivePrices:
    """Returns the stored prices of one region or of all, without those that are out of date."""
    if cloud not in PRICE_READERS:
        return {}
    files = (file for file in _folder(cloud).glob("*.json") if region in (None, file.stem))
    return {file.stem: _read(cloud, file) for file in sorted(files)}


def store_prices(cloud: str, region: str, prices: RegionPrices) -> None:
    """Replaces one region's prices, dated now."""
    _folder(cloud).mkdir(parents=True, exist_ok=True)
    stored = {"format": FORMAT, "fetched": datetime.now(UTC).isoformat(timespec="seconds")}
    stored |= {name: getattr(prices, name) for name in _TABLES}
    replace_file(_folder(cloud) / f"{region}.json", json.dumps(stored, indent=1, sort_keys=True).encode())


def _folder(cloud: str) -> Path:
    return paths.home() / "prices" / cloud


def _read(cloud: str, file: Path) -> RegionPrices:
    try:
        stored = json.loads(file.read_bytes())
        if stored["format"] > FORMAT:
            return _unused(file, "were stored by a newer gpurig")
        fetched = datetime.fromisoformat(stored["fetched"])
        age = datetime.now(UTC) - fetched
        on_demand, spot, disks = (_amounts(stored[name]) for name in _TABLES)
    except OSError as error:
        return _unused(file, f"cannot be read ({error.strerror})")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError):
        return _unused(file, "are damaged")
    if age < -_CLOCK_ERROR:
        return _unused(file, "are dated in the future")
    as_of = fetched.date().isoformat()
    if as_of < vm_cloud(cloud).offers.as_of:
        return RegionPrices()
    return RegionPrices(as_of, on_demand, spot if age <= SPOT_LIFETIME else {}, disks)


def _amounts(table: Any) -> dict[str, float]:
    amounts = {name: float(amount) for name, amount in table.items()}
    if not all(0 < amount < math.inf for amount in amounts.values()):
        raise ValueError
    return amounts


def _unused(file: Path, why: str) -> RegionPrices:
    message = f"The prices of {file.stem} {why}, so they are not used."
    fix = f"Delete the file, or run `gpurig offers --live --region {file.stem}`."
    return RegionPrices(problem=Problem("warning", "stored-data", str(file), message, fix))
