"""Decides who owns a VM, a data disk or an installation. A name proves nothing, since any project may use it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from gpurig.base.names import OWNER_LABEL
from gpurig.base.problems import Problem
from gpurig.plan.facts import DiskFacts, Facts, HostFacts, VmFacts

# Passes `--adopt` to the program.
ADOPT_VARIABLE = "GPURIG_ADOPT"
# The difference that is allowed between the deployer's clock and the cloud's.
_CLOCK_SKEW_SECONDS = 60


class Period(NamedTuple):
    """A span of time, in seconds since the epoch."""

    start: float
    end: float


@dataclass(frozen=True)
class Claim:
    """A deployment's proof of ownership. An unlabelled resource is from gpurig 0.1, so state and history decide."""

    owner: str
    # The ids that the state lists, and the folders of its installations.
    held: Collection[str]
    # Returns the periods in which the stack's updates were creating resources.
    updates: Callable[[], Sequence[Period]]

    def owns_vm(self, vm: VmFacts) -> bool:
        return vm.owner == self.owner if vm.owner else vm.id in self.held

    def owns_disk(self, disk: DiskFacts) -> bool:
        return disk.owner == self.owner if disk.owner else disk.id in self.held or self._has_made(disk)

    def owns_installation(self, host: HostFacts) -> bool:
        return host.owner == self.owner if host.owner else f"{host.machine_id}:{host.folder}" in self.held

    def _has_made(self, disk: DiskFacts) -> bool:
        if not (disk.created and (periods := self.updates())):
            return False
        if disk.copy_of:
            # A move copies a disk between two updates.
            periods = [Period(min(one.start for one in periods), max(one.end for one in periods))]
        made = datetime.fromisoformat(disk.created).timestamp()
        return any(start - _CLOCK_SKEW_SECONDS <= made <= end + _CLOCK_SKEW_SECONDS for start, end in periods)


def disks_in(facts: Facts) -> list[DiskFacts]:
    return [disk for node in facts.nodes for disk in (*node.data_disks, *node.superseded_disks)]


def vms_in(facts: Facts) -> list[VmFacts]:
    return [node.vm for node in facts.nodes if node.vm]


def own_disks(facts: Facts, claim: Claim) -> list[DiskFacts]:
    """Returns the deployment's disks, including the unlabelled originals of its copies."""
    own = [disk for disk in disks_in(facts) if claim.owns_disk(disk)]
    copied = {disk.copy_of for disk in own if disk.copy_of}
    return [disk for disk in disks_in(facts) if disk in own or (disk.serial in copied and not disk.owner)]


def foreign_resources(facts: Facts, claim: Claim) -> list[str]:
    """Describes each resource that has the stack's name but belongs to another deployment."""
    own = own_disks(facts, claim)
    hosts = [node.host for node in facts.nodes if node.host and node.host.installed]
    return [
        *(f"the VM {vm.id}" for vm in vms_in(facts) if not claim.owns_vm(vm)),
        *(f"the data disk {disk.id} ({disk.size_gb} GB)" for disk in disks_in(facts) if disk not in own),
        *(f"the installation in {host.folder}" for host in hosts if not claim.owns_installation(host)),
    ]


def only_ours(facts: Facts, claim: Claim) -> Facts:
    own = own_disks(facts, claim)

    def of_node(node: Facts) -> Facts:
        if node.vm and not claim.owns_vm(node.vm):
            node = node._replace(vm=None, vm_zone=None, vm_stopped=False)
        current = tuple(disk for disk in node.data_disks if disk in own)
        superseded = tuple(disk for disk in node.superseded_disks if disk in own)
        return node._replace(data_disks=current, superseded_disks=superseded)

    return facts.with_each(of_node)


def conflict(stack: str, facts: Facts, claim: Claim) -> Problem | None:
    """Returns the ownership problem that must stop an update, if there is one."""
    unlisted = [vm for vm in vms_in(facts) if vm.id not in claim.held]
    flags = "--adopt --replace" if unlisted else "--adopt"
    if others := foreign_resources(facts, claim):
        return belongs_to_another(stack, others, f"up {stack} {flags}", claim.owner)
    if unlisted and not claim.held:
        message = f"The VM {unlisted[0].id} is this project's, but the state that has its SSH key is gone."
        fix = f"`gpurig up {stack} {flags}` makes a new VM on the same data disk. `gpurig down {stack}` deletes it."
        return Problem("error", "not-as-deployed", "machine", message, fix)
    return None


def belongs_to_another(stack: str, things: Sequence[str], command: str, owner: str) -> Problem:
    message = f"Another project or Pulumi backend has a stack of this name, and owns {', '.join(things)}."
    fix = (
        f"If that is a colleague's, give your stack another name. If it is yours, use the `pulumi login` that made it, "
        f"or take it over with `gpurig {command}`. This deployment's {OWNER_LABEL} is {owner}."
    )
    # A GpuMachine's name has slashes, and `gpurig up --adopt` does not work on such a machine.
    if "/" in stack:
        fix = f"Choose another name. If it is yours, set its label or tag {OWNER_LABEL} to {owner}."
    return Problem("error", "not-owner", "machine", message, fix)
