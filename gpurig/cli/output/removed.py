"""Says what a `down` has deleted, and what became of the data disks."""

import time
from datetime import datetime
from typing import Any

from gpurig.cli.output.billing import rate, rates
from gpurig.cli.output.report import age
from gpurig.engine.down import Removal
from gpurig.plan.facts import DiskFacts, Facts
from gpurig.state import State
from gpurig.state.holdings import billed
from gpurig.state.target import Kind, Target


def describe(disk: DiskFacts) -> str:
    old = disk.created and age(time.time() - datetime.fromisoformat(disk.created).timestamp())
    where = f" in {disk.zone}" if disk.zone and disk.zone not in disk.id else ""
    return f"{disk.id}{where}, {disk.size_gb} GB" + (f", made {old} ago" if old else "")


def resources(count: int) -> str:
    return f"{count} resource{'s' * (count != 1)}"


def fields_of(removal: Removal) -> dict[str, Any]:
    disks = [
        {"id": disk.id, "zone": disk.zone, "size_gb": disk.size_gb, "state": "kept" if is_kept else "deleted"}
        | rates(_hourly(removal.target, disk) if is_kept else 0)
        for disk in removal.disks.values()
        if (is_kept := disk.id in removal.kept) or disk.id in removal.deleted
    ]
    return {"changes": removal.changes, "kept": removal.kept, "data_disks": disks}


def closing_lines(removal: Removal, delete_data: bool) -> list[str]:
    target = removal.target
    if removal.is_unknown:
        where = "in this Pulumi backend" if target.kind == Kind.BACKEND else "on this computer"
        lines = [f"{target.name} was never deployed {where}."]
    else:
        lines = [] if removal.changes else [f"{target.name} has no machine, so nothing was deleted."]
    if removal.changes:
        lines.append(f"{resources(removal.changes)} deleted.")
    lines += [f"The data disk was deleted: {describe(removal.disks[one])}." for one in removal.deleted]
    lines += [_kept(target, removal.disks[one]) for one in removal.kept]
    if removal.kept and not delete_data:
        them = "it" if len(removal.kept) == 1 else "them"
        lines.append(f"Delete {them} with `gpurig down {target.arguments} --delete-data`.")
    elif not (removal.kept or removal.deleted or removal.is_unknown):
        lines.append(
            "An existing host has no data disk to delete." if target.is_host else "The stack has no data disk."
        )
    return lines


def _kept(target: Target, disk: DiskFacts) -> str:
    hourly = _hourly(target, disk)
    cost = "at no cost" if hourly == 0 else "and billed" if hourly is None else f"and billed {rate(hourly, False)}"
    return f"The data disk is kept, {cost}: {describe(disk)}."


def _hourly(target: Target, disk: DiskFacts) -> float | None:
    if target.kind != Kind.BACKEND:
        return 0
    return billed(target.cloud.name, State({}), Facts(data_disks=(disk,)))[0].hourly
