"""Whose a VM, a data disk or an installation is. A name proves nothing, since any project may have a stack of it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from gpurig.base.names import OWNER_LABEL
from gpurig.base.problems import Problem
from gpurig.plan.facts import Facts, FoundDisk, FoundHost, FoundVm

# Tells the program of `--adopt`.
ADOPT_VARIABLE = "GPURIG_ADOPT"
# Between the deployer's clock and the cloud's.
_CLOCK_SKEW_SECONDS = 60


class Period(NamedTuple):
    """In seconds since the epoch."""

    start: float
    end: float


@dataclass(frozen=True)
class Claim:
    """What a deployment can show. What has no owner's mark is from gpurig 0.1, and goes by state and history."""

    owner: str
    # The ids that the state lists, and the folders of its installations.
    held: Collection[str]
    # When the stack's updates were making resources.
    updates: Callable[[], Sequence[Period]]

    def owns_vm(self, vm: FoundVm) -> bool:
        return vm.owner == self.owner if vm.owner else vm.id in self.held

    def owns_disk(self, disk: FoundDisk) -> bool:
        return disk.owner == self.owner if disk.owner else disk.id in self.held or self._has_made(disk)

    def owns_installation(self, host: FoundHost) -> bool:
        return host.owner == self.owner if host.owner else f"{host.machine_id}:{host.folder}" in self.held

    def _has_made(self, disk: FoundDisk) -> bool:
        if not (disk.created and (periods := self.updates())):
            return False
        if disk.copy_of:
            # A move copies a disk between two updates.
            periods = [Period(min(one.start for one in periods), max(one.end for one in periods))]
        made = datetime.fromisoformat(disk.created).timestamp()
        return any(start - _CLOCK_SKEW_SECONDS <= made <= end + _CLOCK_SKEW_SECONDS for start, end in periods)


def disks_in(facts: Facts) -> list[FoundDisk]:
    return [disk for node in facts.nodes for disk in (*node.data_disks, *node.superseded_disks)]


def vms_in(facts: Facts) -> list[FoundVm]:
    return [node.vm for node in facts.nodes if node.vm]


def own_disks(facts: Facts, claim: Claim) -> list[FoundDisk]:
    """With the unmarked originals of its copies."""
    own = [disk for disk in disks_in(facts) if claim.owns_disk(disk)]
    copied = {disk.copy_of for disk in own if disk.copy_of}
    return [disk for disk in disks_in(facts) if disk in own or (disk.serial in copied and not disk.owner)]


def not_ours(facts: Facts, claim: Claim) -> list[str]:
    """In words, what was found under the stack's name and belongs to another deployment."""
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
        current, superseded = (
            tuple(one for one in disks if one in own) for disks in (node.data_disks, node.superseded_disks)
        )
        return node._replace(data_disks=current, superseded_disks=superseded)

    return facts.with_each(of_node)


def conflict(stack: str, facts: Facts, claim: Claim) -> Problem | None:
    """Why an update must not go on."""
    unlisted = [vm for vm in vms_in(facts) if vm.id not in claim.held]
    flags = "--adopt --replace" if unlisted else "--adopt"
    if others := not_ours(facts, claim):
        return belongs_to_another(stack, others, f"up {stack} {flags}", claim.owner)
    if unlisted and not claim.held:
        message = f"The VM {unlisted[0].id} is this project's, but the state that has its SSH key is gone."
        fix = f"`gpurig up {stack} {flags}` makes a new VM on the same data disk. `gpurig down {stack}` deletes it."
        return Problem("error", "machine", message, fix)
    return None


def belongs_to_another(stack: str, things: Sequence[str], command: str, owner: str) -> Problem:
    message = f"Another project or Pulumi backend has a stack of this name, and owns {', '.join(things)}."
    fix = (
        f"If that is a colleague's, give your stack another name. If it is yours, use the `pulumi login` that made it, "
        f"or take it over with `gpurig {command}`. This deployment's {OWNER_LABEL} is {owner}."
    )
    # GpuMachine's names have slashes, and the command does not manage it.
    if "/" in stack:
        fix = f"Choose another name. If it is yours, set its label or tag {OWNER_LABEL} to {owner}."
    return Problem("error", "machine", message, fix)
