"""What an edit of the stack would do to the VM that exists. Nothing replaces or stops it unannounced."""

from dataclasses import replace

from gpurig.clouds import vm_cloud
from gpurig.plan import Change, MachinePlan, Plan, VmPlan
from gpurig.plan.facts import BUCKETS_ACCOUNT, DISK_SETTING, FABRIC_SETTING, FALLBACK_SETTING, Facts
from gpurig.plan.findings import Findings
from gpurig.plan.loss import lost_with

# For each recorded setting: the stack key that it comes from, and the effect of changing it.
_SETTINGS: dict[str, Change] = {
    "type": Change("machine.type", "restart"),
    "gpu": Change("machine.gpu", "replace"),
    "image": Change("machine.image", "replace"),
    "provisioning": Change("machine.provisioning", "replace"),
    "reservation": Change("machine.reservation", "replace"),
    "max-run": Change("machine.maxRunDuration", "replace"),
    "account": Change("machine.serviceAccount", "restart"),
    "shielded": Change("machine.shielded", "restart"),
    "boot-type": Change("disks.type", "replace"),
    "local-ssds": Change("disks.scratch", "replace"),
    "subnet": Change("network.subnet", "replace"),
    "public": Change("network.publicAddress", "replace"),
    "nic": Change("network.nic", "replace"),
    "mtu": Change("network.mtu", "stop first"),
    FABRIC_SETTING: Change("network.fabric", "replace"),
}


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


def with_changes(stack: str, plan: Plan, facts: Facts, findings: Findings) -> VmPlan:
    settings = settings_of(plan)
    fell_back = facts.fallback_zone or (facts.vm_fell_back and facts.vm_zone == plan.machine.zone)
    marks = {FALLBACK_SETTING: fell_back, DISK_SETTING: plan.data_disk and plan.data_disk.is_default}
    vm = plan.vm._replace(settings=settings | {mark: "yes" for mark, is_set in marks.items() if is_set})
    if facts.vm is None:
        return vm
    before = facts.vm.settings
    if plan.vm.shielded is None and before.get("shielded", "none") != "none":
        message = "Without this section the VM keeps its current Shielded VM settings."
        findings.warn("limitation", "machine.shielded", message, "To change them, write them out.")
        before = {**before, "shielded": "none"}
    edited = [key for key, value in settings.items() if before.get(key, value) != value]
    changes = [change for key in edited if (change := _change(key, before[key], settings[key], plan.machine))]
    # A VM without the fast network records no fabric setting.
    if (FABRIC_SETTING in before) != (FABRIC_SETTING in settings):
        changes.append(_SETTINGS[FABRIC_SETTING])
    if facts.vm_zone != plan.machine.zone:
        changes.append(Change("machine.zones", "replace"))
    replacing = [change.key for change in changes if change.effect == "replace"]
    lost = lost_with(facts)
    if replacing:
        message = f"This replaces the VM, because of: {', '.join(replacing)}. It is deleted with {lost}."
        findings.warn("machine-change", replacing[0], message, fix := "Undo the edit to keep it.")
        return vm._replace(change=Change(replacing[0], "replace", message, fix))
    if plan.boot_disk_gb < facts.vm.boot_gb:
        fix = f"Write {facts.vm.boot_gb}GB or more. `gpurig down {stack}` and `up` make a new VM, and lose {lost}."
        findings.error("unsupported", "disks.boot", f"The boot disk has {facts.vm.boot_gb} GB and cannot shrink.", fix)
    vm = vm._replace(keeps_image=before.get("image") == settings["image"])
    if facts.vm_stopped or not changes:
        return vm
    return vm._replace(change=_stop(stack, plan, facts, changes, findings))


def _change(key: str, before: str, after: str, machine: MachinePlan) -> Change | None:
    change = _SETTINGS[key]
    if key == "type" and not vm_cloud(machine.cloud).can_resize(before, machine):
        return replace(change, effect="replace")
    if key == "account" and {before, after} == {"none", BUCKETS_ACCOUNT}:
        return replace(change, key="buckets")
    # Only an n1 has separately attached GPUs. In other families, the GPUs follow from the type.
    if key == "gpu" and not str(machine.type).startswith("n1-"):
        return None
    return change


def _stop(stack: str, plan: Plan, facts: Facts, changes: list[Change], findings: Findings) -> Change:
    """Returns a restart, or else "stop first" where the provider cannot make the stop itself."""
    cloud = vm_cloud(plan.machine.cloud)
    local_ssd = cloud.local_disks_block_stop and facts.vm is not None and facts.vm.has_local_ssd
    by_hand = [change for change in changes if change.effect == "stop first" or local_ssd]
    if not by_hand:
        message = "This stops the VM and starts it again, which ends what runs on it and wipes /scratch."
        findings.warn("machine-change", changes[0].key, message)
        return replace(changes[0], message=message)
    # gpurig cannot stop a machine that is part of someone else's program.
    command = cloud.stop_command(plan.name, str(plan.machine.zone), facts.project, local_ssd)
    fix = f"Run `gpurig stop {stack}` or `{command}`, then `gpurig up {stack}`."
    return Change(by_hand[0].key, "stop first", "This change needs the VM stopped; a reboot is not enough.", fix)
