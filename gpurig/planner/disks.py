"""Disk sizes, and the rules that keep a data disk safe."""

from gpurig.base.names import data_disk_name
from gpurig.base.problems import refuse
from gpurig.clouds import cloud_named, vm_cloud
from gpurig.clouds.interface import VmCloud
from gpurig.plan import DataDiskPlan, MachinePlan, Plan
from gpurig.plan.facts import DISK_SETTING, DiskFacts, Facts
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
            findings.error("invalid-value", f"disks.{key}", message, f"Write a size from {floor}GB to {largest}GB.")


def warn_superseded_disks(cloud: str, facts: Facts, findings: Findings) -> None:
    for disk in facts.superseded_disks:
        message = f"The data was moved, and its original in {disk.zone} is billed until the copy is verified."
        fix = f"Once it is, run: {vm_cloud(cloud).delete_disk_command(disk)}"
        findings.warn("still-billed", "disks.data", message, fix)


def _disk_in_zone(machine: MachinePlan, facts: Facts) -> DiskFacts | None:
    return next((disk for disk in facts.data_disks if disk.zone == machine.zone), None)


def data_gb(wanted: Disks, machine: MachinePlan, facts: Facts) -> int | None:
    """Returns a node's data disk size. If the stack names none, existing nodes keep theirs; new VMs get the default."""
    if not wanted.data_is_left_out:
        return wanted.data
    found = _disk_in_zone(machine, facts)
    is_due = cloud_named(machine.cloud).has_vms and (facts.vm is None or DISK_SETTING in facts.vm.settings)
    if found and (found.ever_attached or is_due):
        return found.size_gb
    return DEFAULT_DATA_GB if is_due else None


def without_data_disk(spec: Spec) -> Spec:
    return spec.model_copy(update={"disks": spec.disks.model_copy(update={"data": None})})


def facts_with_default_disks(wanted: Disks, plan: Plan, facts: Facts) -> Facts | None:
    """Returns facts to plan again with if `plan` replaces a VM without a data disk, so that the new VM gets one."""
    ranks = [node.rank for node in plan.nodes if node.vm.must_replace and not node.data_disk]
    if not (ranks and wanted.data_is_left_out):
        return None

    def marked(rank: int, node: Facts) -> Facts:
        if rank not in ranks or node.vm is None:
            return node
        return node._replace(vm=node.vm._replace(settings={**node.vm.settings, DISK_SETTING: "yes"}))

    return marked(0, facts)._replace(workers={rank: marked(rank, node) for rank, node in facts.workers.items()})


def disks_to_price(spec: Spec, machine: MachinePlan, facts: Facts) -> Disks:
    """Returns the disks of an average node, since each node may keep a data disk of a different size."""
    sizes = [data_gb(spec.disks, machine, facts.of_node(rank)) or 0 for rank in range(spec.machine.nodes)]
    return spec.disks.model_copy(update={"data": sum(sizes) / len(sizes)})


def plan_data_disk(
    stack: str, wanted: Disks, machine: MachinePlan, facts: Facts, findings: Findings, rank: int = 0
) -> DataDiskPlan | None:
    size = data_gb(wanted, machine, facts)
    name, found, cloud = data_disk_name(stack, rank), _disk_in_zone(machine, facts), cloud_named(machine.cloud)
    for disk in facts.data_disks:
        if disk is not found or (size is None and not disk.ever_attached):
            fix = f"Run: {vm_cloud(machine.cloud).delete_disk_command(disk)}"
            findings.warn("still-billed", "disks.data", f"An unused disk in {disk.zone} is still billed.", fix)
    warn_superseded_disks(machine.cloud, facts, findings)
    # On a disk from someone's snapshot, random bytes may be their data.
    noise = isinstance(cloud, VmCloud) and cloud.new_disks_hold_noise and not (found and found.is_restored)
    is_default = wanted.data_is_left_out
    if found is None:
        return DataDiskPlan(name, size, None, machine.disk_type, noise, is_default) if size else None
    way_out = f"Write {found.size_gb}GB or more, or delete the data with `gpurig down {stack} --delete-data`."
    if size is None:
        if found.ever_attached:
            raise refuse("data-loss", "disks.data", f"This stack has a data disk of {found.size_gb} GB.", way_out)
        return None
    if size < found.size_gb:
        raise refuse("unsupported", "disks.data", f"The data disk has {found.size_gb} GB and cannot shrink.", way_out)
    disk_type = _kept_type(stack, wanted, found, machine, findings)
    if size > found.size_gb and cloud.has_vms and not found.attached:
        # Pulumi refuses to import a disk whose size differs from the declared one.
        message = f"The kept disk is reattached at its current size of {found.size_gb} GB."
        findings.warn("limitation", "disks.data", message, f"Run `up` once more to grow it to {size} GB.")
        size = found.size_gb
    return DataDiskPlan(name, size, found.id, disk_type, noise, is_default)


def _kept_type(stack: str, wanted: Disks, found: DiskFacts, machine: MachinePlan, findings: Findings) -> str | None:
    """Returns the existing disk's type. The provider would replace the disk to change it."""
    if found.type is None or not cloud_named(machine.cloud).has_vms:
        return machine.disk_type
    if not vm_cloud(machine.cloud).can_attach(str(machine.type), found.type):
        fix = (
            f"Choose another machine, or delete the data with `gpurig down {stack} --delete-data`. "
            f"docs/{machine.cloud}.md shows how to convert the disk."
        )
        message = f"{machine.type} cannot attach this stack's {found.type} data disk."
        raise refuse("incompatible", "machine.type", message, fix)
    if wanted.type not in (None, found.type):
        findings.info("limitation", "disks.type", f"The data disk stays {found.type}.")
    return found.type
