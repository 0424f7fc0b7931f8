"""Builds GCP's table from Cyclenerd's price and machine type exports and Google's zones."""

import csv
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import yaml

from gpurig.catalog.offers import MachineType
from gpurig.catalog.rebuild.gcp_zones import Locations
from gpurig.catalog.rebuild.sources import Credit, expect, expect_licence, parsing
from gpurig.catalog.rebuild.table import Table, amount, price

REPOSITORY = "Cyclenerd/google-cloud-pricing-cost-calculator"
PRICES = "pricing.yml"
TYPES = "tools/machinetyperegion.csv"

# For each pattern of type names: its series as Google's page names them, and their GPUs. A4X is absent, being Arm.
_SERIES = {
    r"n1-(standard|highmem|highcpu)-\d+": {"N1+T4": "T4", "N1+P4": "P4", "N1+V100": "V100"},
    r"g2-standard-\d+": {"G2": "L4"},
    r"g4-standard-\d+": {"G4": "RTX-PRO-6000"},
    r"a2-(high|mega)gpu-\d+g": {"A2 Standard": "A100"},
    r"a2-ultragpu-\d+g": {"A2 Ultra": "A100-80GB"},
    r"a3-edgegpu-\d+g": {"A3 Edge": "H100"},
    r"a3-highgpu-\d+g": {"A3 High": "H100"},
    r"a3-megagpu-\d+g": {"A3 Mega": "H100"},
    r"a3-ultragpu-\d+g": {"A3 Ultra": "H200"},
    r"a4-highgpu-\d+g": {"A4": "B200"},
    # This type takes no GPU. It is used with a Hyperdisk data disk, which an n1 cannot attach.
    r"n4-standard-\d+": {},
}
_UNWANTED_SERIES = {"A4X", "A4X Max", "G4 (Fractional GPU)"}
# These families' names do not hold the GPU count, so it comes from this key of the price list.
_COUNT_KEYS = {"g2": "l4", "g4": "rtx6000"}
_DISK_KEYS = {"pd-standard": "hdd", "pd-balanced": "balanced", "pd-ssd": "ssd", "local-ssd": "local"}


@dataclass
class _Listed:
    series: dict[str, str]
    cpus: int
    memory: float
    regions: set[str] = field(default_factory=set)


def build_gcp(prices: bytes, types: bytes, revision: str, locations: Locations, note: Callable[[str], None]) -> Table:
    listed = _read_types(types)
    with parsing(PRICES, prices):
        document = yaml.load(prices, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        # Truncated YAML still parses. The keys are sorted, and "region" comes after every key that is read here.
        expect("region" in document, 'it has no "region" section')
        credit = _credit(document["about"], revision)
        table = Table(credit.date, [credit, locations.credit])
        instances = document["compute"]["instance"]
        _add_types(table, listed, instances, note)
        _add_zones(table, listed, locations)
        _add_machine_prices(table, listed, instances)
        _add_other_prices(table, document["compute"])
    known = {series for group in _SERIES.values() for series in group}
    for series in sorted(locations.by_series.keys() - known - _UNWANTED_SERIES):
        note(f"Left out {series}: the series is unknown.")
    for series in sorted(known - locations.by_series.keys()):
        note(f"Google lists no zone for {series}.")
    return table


def _region(zone: str) -> str:
    return zone.rpartition("-")[0]


def _credit(about: dict[str, Any], revision: str) -> Credit:
    expect_licence(about["copyright"], "Apache License, Version 2.0")
    date = datetime.fromtimestamp(about["timestamp"], UTC).date().isoformat()
    holder = about["copyright"].strip().splitlines()[0]
    return Credit(REPOSITORY, f"https://github.com/{REPOSITORY}", revision, date, "Apache-2.0", holder)


def _read_types(data: bytes) -> dict[str, _Listed]:
    listed: dict[str, _Listed] = {}
    with parsing(TYPES, data):
        rows = list(csv.DictReader(data.decode().splitlines(), delimiter=";"))
        # The rows are sorted, and n4 is the last family that is read here.
        expect(rows and data.endswith(b"\n") and rows[-1]["NAME"] > "n5", "it ends early")
        for row in rows:
            for pattern, series in _SERIES.items():
                if re.fullmatch(pattern, row["NAME"]) and not row["DEPRECATED"]:
                    first = _Listed(series, int(row["CPUS"]), float(row["MEMORY_GB"]))
                    # Despite its name, this column holds a region.
                    listed.setdefault(row["NAME"], first).regions.add(row["ZONE"])
        expect(any(entry.series for entry in listed.values()), "it has no type that takes a GPU")
        expect(not all(entry.series for entry in listed.values()), "it has no n4-standard type")
    return listed


def _add_types(table: Table, listed: dict[str, _Listed], instances: Any, note: Callable[[str], None]) -> None:
    for name, entry in listed.items():
        family = name.partition("-")[0]
        if family == "n1" or not entry.series:
            table.machine_types[name] = MachineType(name, family, entry.cpus, entry.memory, None, 0)
        elif family in _COUNT_KEYS and name not in instances:
            note(f"Left out {name}: the price list does not give its GPU count.")
        else:
            count = instances[name][_COUNT_KEYS[family]] if family in _COUNT_KEYS else int(name.split("-")[-1][:-1])
            if count >= 1:
                (gpu,) = entry.series.values()
                table.machine_types[name] = MachineType(name, family, entry.cpus, entry.memory, gpu, int(count))


def _add_zones(table: Table, listed: dict[str, _Listed], locations: Locations) -> None:
    exported: dict[str, set[str]] = defaultdict(set)
    for entry in listed.values():
        for series in entry.series:
            exported[series] |= entry.regions
    for name in table.machine_types:
        for series, gpu in listed[name].series.items():
            everywhere = locations.by_series.get(series, set())
            # The page lists series, not sizes. The export rules a size out only where it knows the series at all,
            # since it can be older than the page.
            lacking = exported[series] - listed[name].regions
            zones = locations.by_type.get(name) or {zone for zone in everywhere if _region(zone) not in lacking}
            if zones:
                key = series if zones == everywhere else f"{series}, {name}"
                table.zone_lists[key] = sorted(zones)
                table.offered.setdefault(name, {})[gpu] = key
    # Google's page covers GPUs only, and the calculator's export by zone predates n4, so these are regions.
    table.offer_without_gpu({name: entry.regions for name, entry in listed.items() if not entry.series})


def _regions_to_price(table: Table, listed: dict[str, _Listed]) -> dict[str, set[str]]:
    regions = {}
    for name, machine in table.machine_types.items():
        if listed[name].series:
            zones = {zone for key in table.offered.get(name, {}).values() for zone in table.zone_lists[key]}
            regions[name] = set(map(_region, zones)) | (listed[name].regions if machine.gpu else set())
    # Price CPU-only types only in GPU regions: they share a GPU machine's disk, and every plan reads the whole table.
    with_gpus = set().union(*regions.values())
    return regions | {name: entry.regions & with_gpus for name, entry in listed.items() if not entry.series}


def _add_machine_prices(table: Table, listed: dict[str, _Listed], instances: Any) -> None:
    for name, regions in _regions_to_price(table, listed).items():
        costs = instances[name]["cost"] if name in instances else {}
        for region in regions & costs.keys():
            for key, suffix in ((name, ""), (f"{name} spot", "_spot")):
                # The source omits a price that it does not know. A zero is treated as unknown too.
                if hourly := costs[region].get(f"hour{suffix}"):
                    table.machine_prices.setdefault(key, {})[region] = price(hourly, costs[region][f"month{suffix}"])
    expect(table.machine_prices.keys() & table.machine_types.keys(), "it prices none of the machine types")


def _add_other_prices(table: Table, compute: Any) -> None:
    for disk_type, key in (_DISK_KEYS | {"snapshot": "snapshot"}).items():
        costs = compute["storage"][key]["cost"]
        table.disk_prices[disk_type] = {region: amount(cost["month"]) for region, cost in costs.items()}
    local = compute["storage"][_DISK_KEYS["local-ssd"]]["cost"]
    table.disk_prices["local-ssd spot"] = {
        region: amount(cost["month_spot"]) for region, cost in local.items() if cost.get("month_spot")
    }
    held = {region: amount(cost["hour"]) for region, cost in compute["network"]["ip"]["vm"]["cost"].items()}
    # Google counts an address as in use while a stopped VM holds it, so the dearer "unused" price does not apply.
    table.address_prices = {"running": held, "stopped": held}
