"""What an edit of the stack would do to the VM that exists. Nothing replaces or stops it unannounced."""

from typing import Literal, NamedTuple

from gpurig.base.problems import Problem
from gpurig.clouds import vm_cloud
from gpurig.plan import MachinePlan, Plan, VmPlan
from gpurig.plan.facts import DISK_SETTING, FABRIC_SETTING, FALLBACK_SETTING, Facts
from gpurig.plan.findings import Findings
from gpurig.plan.loss import lost_with

Effect = Literal["replaces", "restarts", "needs stopped", "none"]
_REPLACES, _RESTARTS = "This replaces the VM", "This stops the VM"
# What a sandbox's guest is made from, among the machine's keys. Another value takes a new guest.
GUEST_KEYS = ("backend", "os")


class Change(NamedTuple):
    path: str
    effect: Effect


# For each recorded setting, the key that it comes from and what a new value takes.
_SETTINGS: dict[str, Change] = {
    "type": Change("machine.type", "restarts"),
    "gpu": Change("machine.gpu", "replaces"),
    "image": Change("machine.image", "replaces"),
    "provisioning": Change("machine.provisioning", "replaces"),
    "reservation": Change("machine.reservation", "replaces"),
    "max-run": Change("machine.maxRunDuration", "replaces"),
    "account": Change("machine.serviceAccount", "restarts"),
    "shielded": Change("machine.shielded", "restarts"),
    "boot-type": Change("disks.type", "replaces"),
    "local-ssds": Change("disks.scratch", "replaces"),
    "subnet": Change("network.subnet", "replaces"),
    "public": Change("network.publicAddress", "replaces"),
    "nic": Change("network.nic", "replaces"),
    "mtu": Change("network.mtu", "needs stopped"),
    FABRIC_SETTING: Change("network.fabric", "replaces"),
}


def announces_vm_change(problem: Problem) -> bool:
    """Whether it is the warning that the VM will be replaced or restarted."""
    return problem.message.startswith((_REPLACES, _RESTARTS))


def settings_of(plan: Plan) -> dict[str, str]:
    machine, vm = plan.machine, plan.vm
    values: dict[str, object] = {
        "type": machine.type,
        "image": machine.image,
        "provisioning": machine.provisioning,
        "reservation": vm.reservation,
        "subnet": plan.network.found_subnet.id if plan.network.found_subnet else plan.network.subnet,
    }
    values |= vm_cloud(machine.cloud).vm_settings(plan)
    if plan.fabric.kind:
        values[FABRIC_SETTING] = plan.fabric.kind
    return {key: str(value or "none") for key, value in values.items()}


def replaces_vm(plan: Plan, facts: Facts) -> bool:
    return with_changes("", plan, facts, Findings()).must_replace


def with_changes(stack: str, plan: Plan, facts: Facts, findings: Findings) -> VmPlan:
    settings = settings_of(plan)
    fell_back = facts.fallback_zone or (facts.vm_fell_back and facts.vm_zone == plan.machine.zone)
    marks = {FALLBACK_SETTING: fell_back, DISK_SETTING: plan.data_disk and plan.data_disk.is_default}
    vm = plan.vm._replace(settings=settings | {mark: "yes" for mark, is_set in marks.items() if is_set})
    if facts.vm is None:
        return vm
    before = facts.vm.settings
    if plan.vm.shielded is None and before.get("shielded", "none") != "none":
        message = "Without this section the VM keeps the switches that it has."
        findings.add("warning", "machine.shielded", message, "To change them, write them out.")
        before = {**before, "shielded": "none"}
    changes = [
        _change(key, before[key], plan.machine) for key, value in settings.items() if before.get(key, value) != value
    ]
    # A VM without the fast wiring records nothing of it.
    if (FABRIC_SETTING in before) != (FABRIC_SETTING in settings):
        changes.append(_SETTINGS[FABRIC_SETTING])
    if facts.vm_zone != plan.machine.zone:
        changes.append(Change("machine.zones", "replaces"))
    replacing = [change.path for change in changes if change.effect == "replaces"]
    lost = lost_with(facts)
    if replacing:
        message = f"{_REPLACES}, because of: {', '.join(replacing)}. It is deleted with {lost}."
        findings.add("warning", replacing[0], message, "Undo the edit to keep it.")
        return vm._replace(must_replace=True)
    if plan.boot_disk_gb < facts.vm.boot_gb:
        fix = f"Write {facts.vm.boot_gb}GB or more. `gpurig down {stack}` and `up` make a new VM, and lose {lost}."
        findings.add("error", "disks.boot", f"The boot disk has {facts.vm.boot_gb} GB and cannot shrink.", fix)
    vm = vm._replace(keeps_image=before.get("image") == settings["image"])
    stopping = [change for change in changes if change.effect != "none"]
    if facts.vm_stopped or not stopping:
        return vm
    return vm._replace(stop_first=_announce_stop(stack, plan, facts, stopping, findings))


def _change(key: str, before: str, machine: MachinePlan) -> Change:
    change = _SETTINGS[key]
    if key == "type" and not vm_cloud(machine.cloud).can_resize(before, machine):
        return change._replace(effect="replaces")
    # Only an n1's GPUs are attached to it. Any other's follow its type.
    if key == "gpu" and not str(machine.type).startswith("n1-"):
        return change._replace(effect="none")
    return change


def _announce_stop(stack: str, plan: Plan, facts: Facts, changes: list[Change], findings: Findings) -> Problem | None:
    """Returns a problem where the provider cannot make the stop itself."""
    cloud = vm_cloud(plan.machine.cloud)
    local_ssd = cloud.local_disks_block_stop and facts.vm is not None and facts.vm.has_local_ssd
    by_hand = [change for change in changes if change.effect == "needs stopped" or local_ssd]
    if not by_hand:
        message = f"{_RESTARTS} and starts it again, which ends what runs on it and wipes /scratch."
        findings.add("warning", changes[0].path, message, "")
        return None
    # gpurig cannot stop a machine that is part of someone else's program.
    command = cloud.stop_command(plan.name, str(plan.machine.zone), facts.project, local_ssd)
    fix = f"Run `gpurig stop {stack}` or `{command}`, then `gpurig up {stack}`."
    return Problem("error", by_hand[0].path, "This change needs the VM stopped; a reboot is not enough.", fix)
