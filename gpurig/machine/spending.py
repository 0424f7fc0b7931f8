"""Maintains a stack's ledger, so that its cost is known while the machine is stopped and after it is replaced."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gpurig.base import paths
from gpurig.base.problems import Refused
from gpurig.clouds.inventory import MACHINE
from gpurig.machine.usage import read_usage
from gpurig.state import State
from gpurig.state.holdings import Holding, billed, holdings, recorded_cloud, recorded_vm, running_machine
from gpurig.state.ledger import Ledger
from gpurig.state.nodes import in_parallel
from gpurig.state.target import Kind, Target

Runs = list[tuple[float, float]]


def ledger_path(target: Target) -> Path:
    if target.component:
        return paths.home() / "ledgers" / f"{target.key}.json"
    if target.kind != Kind.BACKEND:
        return target.folder / "ledger.json"
    # Two projects may each have a stack of this name.
    project = hashlib.sha256(bytes(target.file.folder)).hexdigest()[:8]
    return paths.home() / "ledgers" / f"{target.name}-{project}.json"


def update_ledger(target: Target, state: State) -> None:
    """Brings the ledger up to date. The ledger is only an estimate, so errors are ignored."""
    if (cloud := recorded_cloud(state)) is None:
        return

    def runs_of(one: Holding) -> Runs:
        with suppress(OSError, Refused):
            if one.facts.vm and not one.facts.vm_stopped and one.state.access:
                return read_usage(one.state.access).boots
        return []

    held = holdings(state)
    with suppress(OSError, Refused):
        record_nodes(target, cloud, list(zip(held, in_parallel(runs_of, held), strict=True)))


def record_nodes(target: Target, cloud: str, nodes: Sequence[tuple[Holding, Runs]]) -> Ledger:
    """Adds the nodes' costs to the ledger, and returns it. A stopped VM's runs must be empty or end at its stop."""
    path, now = ledger_path(target), time.time()
    ledger = Ledger.read(path)
    for (rank, state, facts), runs in nodes:
        for item in billed(cloud, state, facts):
            if item.what != MACHINE:
                ledger.add(item, item.since or _first_noted(ledger, item.id, now - 1), now)
        if facts.vm and runs:
            machine = running_machine(cloud, recorded_vm(state), facts.vm, str(facts.vm_zone))
            for start, end in runs:
                ledger.add(machine, start, end)
            ledger.note_stopped_vm(rank, machine.id if facts.vm_stopped else None)
        elif facts.vm and not facts.vm_stopped:
            ledger.note_stopped_vm(rank, None)
    if ledger.spans:
        ledger.write(path)
    return ledger


def delete_ledger(target: Target) -> None:
    ledger_path(target).unlink(missing_ok=True)


def _first_noted(ledger: Ledger, resource_id: str, default: float) -> float:
    return min((span.start for span in ledger.spans if span.id == resource_id), default=default)
