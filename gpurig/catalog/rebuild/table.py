"""Defines the tables' format, and checks and writes them."""

import json
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from gpurig.base.problems import refuse
from gpurig.catalog.offers import MachineType
from gpurig.catalog.rebuild.sources import Credit

FORMAT = 1
HOURS_A_MONTH = 730
# Clouds retire types a few at a time, so a larger loss suggests a source that parses but is incomplete.
MAX_LOSS = 0.1
# What stands for the GPU in `offered` when a type has none.
NO_GPU = "None"

# By name, or by name and " spot", then by region: the hourly and the monthly price.
Prices = dict[str, dict[str, tuple[float, float]]]


@dataclass
class Table:
    as_of: str
    sources: list[Credit]
    machine_types: dict[str, MachineType] = field(default_factory=dict)
    # By machine type, then by GPU: a key of zone_lists. Types share lists so that a new zone changes one line.
    offered: dict[str, dict[str, str]] = field(default_factory=dict)
    zone_lists: dict[str, list[str]] = field(default_factory=dict)
    machine_prices: Prices = field(default_factory=dict)
    gpu_prices: Prices = field(default_factory=dict)
    disk_prices: dict[str, dict[str, float]] = field(default_factory=dict)
    address_prices: dict[str, dict[str, float]] = field(default_factory=lambda: {"running": {}, "stopped": {}})

    def offer_without_gpu(self, regions: dict[str, set[str]]) -> None:
        """Lists the regions of types without a GPU. Sizes that exist in all of their family's regions share a list."""
        everywhere: dict[str, set[str]] = {}
        for name, places in regions.items():
            everywhere.setdefault(self.machine_types[name].family, set()).update(places)
        for name, places in regions.items():
            family = self.machine_types[name].family
            key = family if places == everywhere[family] else name
            self.zone_lists[key] = sorted(places)
            self.offered[name] = {NO_GPU: key}


def amount(value: object, digits: int = 6) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise ValueError(f"{value!r} is not a price")
    return round(float(value), digits)


def price(hourly: float, monthly: float) -> tuple[float, float]:
    return amount(hourly), amount(monthly, 2)


def render(table: Table) -> str:
    """Returns the table as JSON, with one line for each source, machine type, zone list and priced item."""
    fields = asdict(table)
    for row in fields["machine_types"].values():
        del row["name"]
    parts = [f'"format": {FORMAT}', f'"as_of": {json.dumps(fields.pop("as_of"))}']
    parts.append('"sources": [\n' + ",\n".join(f"  {json.dumps(row)}" for row in fields.pop("sources")) + "\n]")
    for section, rows in fields.items():
        lines = [
            f"  {json.dumps(name)}:{json.dumps(row, sort_keys=True, separators=(',', ':'))}"
            for name, row in sorted(rows.items())
        ]
        parts.append(f'"{section}": {{\n' + ",\n".join(lines) + "\n}" if lines else f'"{section}": {{}}')
    return "{\n" + ",\n".join(parts) + "\n}\n"


def load(path: Path) -> dict[str, Any]:
    """Returns the existing table, or an empty one if the file is missing."""
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (OSError, ValueError, TypeError) as error:
        raise refuse("bad-file", str(path), f"Cannot read the old table: {error}.", "Restore or delete it.") from error


def sizes(table: dict[str, Any]) -> dict[str, int]:
    lists = table.get("zone_lists", {})
    priced = ("machine", "gpu", "disk", "address")
    return {
        "machine types": len(table.get("machine_types", {})),
        "zone listings": sum(len(lists[key]) for gpus in table.get("offered", {}).values() for key in gpus.values()),
        **{f"{kind} prices": sum(map(len, table.get(f"{kind}_prices", {}).values())) for kind in priced},
    }


def losses(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    now = sizes(new)
    for what, before in sizes(old).items():
        if now[what] < before * (1 - MAX_LOSS):
            yield f"The number of {what} would fall from {before} to {now[what]}."


def write(texts: dict[Path, str]) -> None:
    """Writes every table in full before replacing any, so that a full disk leaves the old tables intact."""
    drafts = {path: path.with_suffix(".draft") for path in texts}
    try:
        for path, draft in drafts.items():
            draft.write_text(texts[path], encoding="utf-8", newline="\n")
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        message = f"Cannot write the tables: {error}."
        raise refuse("local-error", "--tables", message, "Name a folder you can write to.") from error
    finally:
        for draft in drafts.values():
            if draft.is_file():
                draft.unlink()
