"""Describes what a change does to the machine and its data. The planner has already classified the change."""

from typing import Literal, NamedTuple

from gpurig.base.names import ACROSS_NODES
from gpurig.clouds import cloud_named
from gpurig.review.sections import VARIABLES, ports_in, service_of
from gpurig.review.sides import Planned
from gpurig.review.steps import StepChange

Effect = Literal["keep", "restart", "stop first", "new nodes", "replace", "create", "start"]


class MachineChange(NamedTuple):
    effect: Effect
    why: str = ""


class DataChange(NamedTuple):
    at_risk: bool
    # A sentence for the verdict, or empty if there is nothing worth saying.
    brief: str
    detail: str


def machine_change(base: Planned, head: Planned) -> MachineChange:
    if head.moves_away_from(base):
        if base.gke:
            return MachineChange("replace", "The cloud or the project changes, so the cluster is deleted.")
        what = "cloud" if base.cloud != head.cloud else "project"
        old = "gpurig is removed from the old host" if base.host else "the old one is deleted"
        return MachineChange("replace", f"The {what} changes, so this is another machine, and {old}.")
    own, announced = head.change, [change for change in head.changes if change.effect != "stop first"]
    if own and own.effect == "stop first":
        return MachineChange("stop first", f"`{own.key}`: {own.message} {own.fix}")
    if own and (own.effect == "replace" or not cloud_named(head.cloud).has_vms):
        return MachineChange(own.effect, " ".join(change.message for change in announced))
    why = " ".join(f"`{change.key}`: {change.message}" for change in announced)
    return MachineChange("restart" if announced else "keep", why)


def rebooting(head: Planned, steps: list[StepChange]) -> list[str]:
    """Returns the steps that run and may reboot the machine. Only the machine knows whether they will need to."""
    return [step.name for step in steps if step.action == "runs" and head.steps[step.name].may_reboot]


def reboot_notes(head: Planned, steps: list[StepChange], machine: MachineChange) -> list[str]:
    """Returns what to say about reboots, for a machine that is not replaced."""
    notes = [f"`{name}` reboots it only if a new kernel or driver is waiting." for name in rebooting(head, steps)]
    runs_any = any(step.action == "runs" for step in steps)
    return notes or (["No reboot."] if runs_any and machine.effect == "keep" else [])


def pause_note(head: Planned, steps: list[StepChange]) -> list[str]:
    """Returns a sentence if a check runs that stops the services, since one may hold all of a GPU's memory."""
    pauses = any(step.action == "runs" and head.steps[step.name].parameters.get("PAUSES") for step in steps)
    return ["Its services are stopped while `verify` uses the GPU."] if pauses else []


def service_change(base: Planned, head: Planned, steps: list[StepChange]) -> str:
    """Returns sentences on the services that the steps start, restart or stop."""
    old, new = ports_in(base.parameters), ports_in(head.parameters)
    running = {step.name: head.steps[step.name].parameters for step in steps if step.action == "runs"}
    touched = new if pause_note(head, steps) else ports_in(running)
    names = {
        "Starts": [name for name in new if name not in old],
        "Restarts": [name for name in touched if name in old],
        "Stops": [name for name in old if name not in new],
    }
    return " ".join(f"{verb} service{'s' * (len(some) > 1)} {', '.join(some)}." for verb, some in names.items() if some)


def installs_nothing(head: Planned, steps: list[StepChange]) -> bool:
    running = {step.name for step in steps if step.action == "runs"} - {"verify", ACROSS_NODES}
    return bool(running) and all(name == VARIABLES or service_of(name, head.steps[name].parameters) for name in running)


def driver_note(base: Planned, head: Planned) -> list[str]:
    old, new = base.software["driver"], head.software["driver"]
    is_swapped = any(old[key] != new[key] for key in ("source", "version", "module"))
    if is_swapped and new["source"] != "preinstalled" and head.machine["gpu"]:
        return ["The old driver is unloaded, which fails while anything uses the GPU."]
    return []


def data_change(base: Planned, head: Planned, machine: MachineChange) -> DataChange:
    old, new, replaced = base.data_gb, head.data_gb, machine.effect == "replace"
    scratch = " `/scratch` is wiped." if base.has_scratch and machine.effect != "keep" else ""
    if base.gke:
        left = "The disks of its PersistentVolumes stay behind, are still billed, and are unknown to what replaces it."
        return DataChange(True, "Its workloads are lost.", left) if replaced else DataChange(False, "", "")
    if base.host:
        if replaced:
            return DataChange(False, "", "Only the folder that gpurig made on the old host is deleted.")
        return DataChange(False, "", "Not touched.")
    if old and head.moves_away_from(base):
        detail = f"The {old} GB data disk stays behind, and is still billed. The new machine lacks its files."
        return DataChange(True, "The data is left behind.", detail)
    if not old and replaced:
        detail = "There is no data disk, so `/data` is lost with the boot disk. Copy it off first."
        return DataChange(True, "All data on it is lost.", detail)
    if not old:
        added = new and f"A data disk of {new} GB is added; `/data` must be empty before it is mounted."
        return DataChange(False, "", f"{added or 'There is no data disk; the boot disk is kept.'}{scratch}")
    grows = f" and grows to {new} GB" if new and new != old else ""
    if replaced:
        detail = f"The {old} GB data disk moves to the new machine{grows}.{scratch}"
        if base.asked.get("assumes_disk"):
            doubt = "The file names no data disk, and a machine that was made without one loses `/data` and its home."
            return DataChange(
                True, "Its data is lost if it has no data disk.", f"{detail} {doubt} Run a preview to check."
            )
        return DataChange(False, "The data disk is kept.", detail)
    return DataChange(False, "The data disk grows." if grows else "", f"The data disk is kept{grows}.{scratch}")
