"""Disk sizes, and the rules that keep a data disk safe."""

from gpurig.base.names import data_disk_name
from gpurig.base.problems import refuse
from gpurig.clouds import cloud_named, vm_cloud
from gpurig.clouds.interface import VmCloud
from gpurig.plan import DataDiskPlan, MachinePlan, Plan
from gpurig.plan.facts import DISK_SETTING, Facts, FoundDisk
from gpurig.plan.findings import Findings
from gpurig.spec import Spec
from gpurig.spec.disks import Disks

# The system, the driver's build, one toolkit with cuDNN, and a framework.
MIN_BOOT_GB = 25
DEFAULT_DATA_GB = 100


def check_sizes(spec: Spec, findings: Findings) -> None:
    if not (allowed := cloud_named(spec.machine.cloud).disk_range):
        return
    smallest, largest = allowed
    sizes = {"boot": (spec.disks.boot, MIN_BOOT_GB), "data": (spec.disks.data, smallest)}
    for key, (size, floor) in sizes.items():
        if size is not None and not floor <= size <= largest:
            message = f"{size} GB is too {'small' if size < floor else 'large'} for the {key} disk."
            findings.add("error", f"disks.{key}", message, f"Write a size from {floor}GB to {largest}GB.")


def note_originals(cloud: str, facts: Facts, findings: Findings) -> None:
    for disk in facts.superseded_disks:
        message = f"The data was moved, and its original in {disk.zone} is billed until the copy is proved."
        findings.add("warning", "disks.data", message, f"Once it is, run: {vm_cloud(cloud).delete_disk_command(disk)}")


def _found_for(machine: MachinePlan, facts: Facts) -> FoundDisk | None:
    return next((disk for disk in facts.data_disks if disk.zone == machine.zone), None)


def data_gb(wanted: Disks, machine: MachinePlan, facts: Facts) -> int | None:
    """Of one node. Where the stack names no size, what exists keeps what it has, and a cloud's new VM gets a disk."""
    if not wanted.data_is_left_out:
        return wanted.data
    found = _found_for(machine, facts)
    is_due = cloud_named(machine.cloud).has_vms and (facts.vm is None or DISK_SETTING in facts.vm.settings)
    if found and (found.ever_attached or is_due):
        return found.size_gb
    return DEFAULT_DATA_GB if is_due else None


def without_data_disk(spec: Spec) -> Spec:
    return spec.model_copy(update={"disks": spec.disks.model_copy(update={"data": None})})


def with_disks_due(wanted: Disks, plan: Plan, facts: Facts) -> Facts | None:
    """The facts to plan again with, if `plan` turns out to replace a VM that has no disk. Its successor gets one."""
    ranks = [node.rank for node in plan.nodes if node.vm.must_replace and not node.data_disk]
    if not (ranks and wanted.data_is_left_out):
        return None

    def marked(rank: int, node: Facts) -> Facts:
        if rank not in ranks or node.vm is None:
            return node
        return node._replace(vm=node.vm._replace(settings={**node.vm.settings, DISK_SETTING: "yes"}))

    return marked(0, facts)._replace(workers={rank: marked(rank, node) for rank, node in facts.workers.items()})


def disks_to_price(spec: Spec, machine: MachinePlan, facts: Facts) -> Disks:
    """Those of an average node, since each may keep a data disk of another size."""
    sizes = [data_gb(spec.disks, machine, facts.of_node(rank)) or 0 for rank in range(spec.machine.nodes)]
    return spec.disks.model_copy(update={"data": sum(sizes) / len(sizes)})


def plan_data_disk(
    stack: str, wanted: Disks, machine: MachinePlan, facts: Facts, findings: Findings, rank: int = 0
) -> DataDiskPlan | None:
    size = data_gb(wanted, machine, facts)
    name, found, cloud = data_disk_name(stack, rank), _found_for(machine, facts), cloud_named(machine.cloud)
    for disk in facts.data_disks:
        if disk is not found or (size is None and not disk.ever_attached):
            fix = f"Run: {vm_cloud(machine.cloud).delete_disk_command(disk)}"
            findings.add("warning", "disks.data", f"An unused disk in {disk.zone} is still billed.", fix)
    note_originals(machine.cloud, facts, findings)
    # On a disk from someone's snapshot, random bytes may be their data.
    noise = isinstance(cloud, VmCloud) and cloud.new_disks_hold_noise and not (found and found.is_restored)
    is_default = wanted.data_is_left_out
    if found is None:
        return DataDiskPlan(name, size, None, machine.disk_type, noise, is_default) if size else None
    way_out = f"Write {found.size_gb}GB or more, or delete the data with `gpurig down {stack} --delete-data`."
    if size is None:
        if found.ever_attached:
            raise refuse("disks.data", f"This stack has a data disk of {found.size_gb} GB.", way_out)
        return None
    if size < found.size_gb:
        raise refuse("disks.data", f"The data disk has {found.size_gb} GB and cannot shrink.", way_out)
    disk_type = _kept_type(stack, wanted, found, machine, findings)
    if size > found.size_gb and cloud.has_vms and not found.attached:
        # Pulumi refuses to import a disk whose size differs from the declared one.
        message = f"The kept disk is taken back at its present {found.size_gb} GB."
        findings.add("warning", "disks.data", message, f"Run `up` once more to grow it to {size} GB.")
        size = found.size_gb
    return DataDiskPlan(name, size, found.id, disk_type, noise, is_default)


def _kept_type(stack: str, wanted: Disks, found: FoundDisk, machine: MachinePlan, findings: Findings) -> str | None:
    """A disk keeps its type, since the provider would replace it to change that."""
    if found.type is None or not cloud_named(machine.cloud).has_vms:
        return machine.disk_type
    if not vm_cloud(machine.cloud).can_attach(str(machine.type), found.type):
        fix = (
            f"Choose another machine, or delete the data with `gpurig down {stack} --delete-data`. "
            f"docs/{machine.cloud}.md shows how to convert the disk."
        )
        raise refuse("machine.type", f"{machine.type} cannot attach this stack's {found.type} data disk.", fix)
    if wanted.type not in (None, found.type):
        findings.add("info", "disks.type", f"The data disk stays {found.type}.", "")
    return found.type
