"""What a change does to the machine and to the data. For a cloud's VM the planner has said so already."""

from typing import Literal, NamedTuple

from gpurig.base.problems import Problem
from gpurig.clouds import cloud_named
from gpurig.plan.loss import what_is_lost
from gpurig.planner.changes import GUEST_KEYS, announces_vm_change
from gpurig.planner.targets.gke_changes import REPLACES_CLUSTER, REPLACES_NODES
from gpurig.review.portrait import moves_away
from gpurig.review.sides import Planned
from gpurig.review.steps import StepChange

Effect = Literal["keep", "restart", "stop first", "new nodes", "replace", "create", "start"]


class MachineChange(NamedTuple):
    effect: Effect
    why: str = ""


class DataChange(NamedTuple):
    at_risk: bool
    # For the verdict; empty where it goes without saying.
    brief: str
    detail: str


def is_announcement(problem: Problem) -> bool:
    return announces_vm_change(problem) or problem.message.startswith((REPLACES_CLUSTER, REPLACES_NODES))


def machine_change(base: Planned, head: Planned, problems: list[Problem]) -> MachineChange:
    if _moves(base, head):
        what = "cloud" if base.cloud != head.cloud else "project"
        old = "gpurig is removed from the old host" if base.host else "the old one is deleted"
        return MachineChange("replace", f"The {what} changes, so this is another machine, and {old}.")
    if base.host and head.host:
        return _host_change(base, head)
    if cloud_named(head.cloud).runs_local_guests:
        return _sandbox_change(base, head)
    announced = " ".join(
        problem.message if head.vm["must_replace"] else f"`{problem.path}`: {problem.message}"
        for problem in filter(is_announcement, problems)
    )
    if head.vm["must_replace"]:
        return MachineChange("replace", announced)
    if stop := head.vm["stop_first"]:
        return MachineChange("stop first", f"`{stop['path']}`: {stop['message']} {stop['fix']}")
    return MachineChange("restart" if announced else "keep", announced)


def _moves(base: Planned, head: Planned) -> bool:
    return moves_away(base.model_dump(), head.model_dump())


def _host_change(base: Planned, head: Planned) -> MachineChange:
    """The identity is the host's machine id and the folder, and only the host can tell either."""
    assert base.host and head.host
    again = "gpurig is removed from the old place and installed anew."
    if base.asked["on_host"]["folder"] != head.asked["on_host"]["folder"]:
        return MachineChange("replace", f"`machine.folder` changes, so {again}")
    for key in ("address", "user"):
        if base.host["login"][key] != head.host["login"][key]:
            unless = "Unless that leads to the same host and folder"
            return MachineChange("replace", f"`machine.{key}` changes. {unless}, {again}")
    return MachineChange("keep")


def _sandbox_change(base: Planned, head: Planned) -> MachineChange:
    if keys := [f"`machine.{key}`" for key in GUEST_KEYS if base.machine[key] != head.machine[key]]:
        lost = f"It is deleted with {what_is_lost(bool(base.data_gb))}."
        return MachineChange("replace", f"This replaces the guest, because of: {', '.join(keys)}. {lost}")
    changed = {"disks.data": base.data_gb != head.data_gb, "network.mtu": base.network["mtu"] != head.network["mtu"]}
    if keys := [f"`{key}`" for key, is_changed in changed.items() if is_changed]:
        return MachineChange("restart", f"This stops the guest and starts it again, because of: {', '.join(keys)}.")
    return MachineChange("keep")


def rebooting(head: Planned, steps: list[StepChange]) -> list[str]:
    """The steps that run, and may reboot the machine. Only the machine knows whether they will need to."""
    running = {step.name: head.steps[step.name] for step in steps if step.action == "runs"}
    return [name for name, step in running.items() if step.may_reboot and step.parameters.get("ALLOW_REBOOT", "yes")]


def reboot_notes(head: Planned, steps: list[StepChange], machine: MachineChange) -> list[str]:
    """For a machine that stays."""
    notes = [f"`{name}` reboots it only if a new kernel or driver is waiting." for name in rebooting(head, steps)]
    runs_any = any(step.action == "runs" for step in steps)
    return notes or (["No reboot."] if runs_any and machine.effect == "keep" else [])


def driver_note(base: Planned, head: Planned) -> list[str]:
    old, new = base.software["driver"], head.software["driver"]
    is_swapped = new["source"] != "preinstalled" and any(
        old[key] != new[key] for key in ("source", "version", "module")
    )
    return (
        ["The old driver is unloaded, which fails while anything uses the GPU."]
        if is_swapped and head.machine["gpu"]
        else []
    )


def data_change(base: Planned, head: Planned, machine: MachineChange) -> DataChange:
    old, new, replaced = base.data_gb, head.data_gb, machine.effect == "replace"
    scratch = " `/scratch` is wiped." if base.has_scratch and machine.effect != "keep" else ""
    if base.host:
        if replaced:
            return DataChange(False, "", "Only the folder that gpurig made on the old host is deleted.")
        return DataChange(False, "", "Not touched.")
    if old and _moves(base, head):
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
            return DataChange(True, "Its data is lost if it has no data disk.", f"{detail} {doubt} A preview tells.")
        return DataChange(False, "The data disk is kept.", detail)
    return DataChange(False, "The data disk grows." if grows else "", f"The data disk is kept{grows}.{scratch}")
