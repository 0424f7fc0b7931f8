"""What exists already, as the lookups hand it to the planner."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from gpurig.plan.prices import LivePrices

# Keys in a VM's recorded settings.
FALLBACK_SETTING = "fallback"
FABRIC_SETTING = "fabric"
MOVES_SETTING = "moves"
# The VM gets a data disk although its stack names none. On AWS, `up` can end between creating the VM and the disk.
DISK_SETTING = "default-disk"
# On AWS, the VM has the instance profile that was made for the stack's buckets.
IDENTITY_SETTING = "identity"
# On GCP, the value of the setting `account` for the service account that was made for them.
BUCKETS_ACCOUNT = "buckets"
_PER_NODE_FIELDS = ("data_disks", "superseded_disks", "vm", "vm_zone", "vm_stopped", "has_guest", "host")


class DiskFacts(NamedTuple):
    id: str
    zone: str | None
    size_gb: int
    attached: bool
    # Also true of a disk that was made from a snapshot, since that may hold data too.
    ever_attached: bool
    type: str | None = None
    # An id that is never reused, unlike a GCP id; and the serial of the disk that a move copied this one from.
    serial: str | None = None
    copy_of: str | None = None
    # RFC 3339.
    created: str | None = None
    # On AWS: made from a snapshot, and not by a move.
    is_restored: bool = False
    # The deployment that the disk is labelled with.
    owner: str | None = None


def split_superseded(disks: Sequence[DiskFacts]) -> tuple[tuple[DiskFacts, ...], tuple[DiskFacts, ...]]:
    """Returns the stack's current disks, and the originals that a move copied. An abandoned move deletes its copies."""
    copied = {disk.copy_of for disk in disks if disk.copy_of}
    return tuple(d for d in disks if d.serial not in copied), tuple(d for d in disks if d.serial in copied)


class VmFacts(NamedTuple):
    # What `VmPlan.settings` was when the VM was last updated. A setting that is absent is not known.
    settings: Mapping[str, str]
    boot_gb: int
    has_local_ssd: bool = False
    id: str = ""
    owner: str | None = None

    @property
    def moves(self) -> int:
        """Returns how often the node has moved. Of its two VMs during a move, the new one has the higher count."""
        count = self.settings.get(MOVES_SETTING, "")
        return int(count) if count.isdecimal() else 0


class SubnetFacts(NamedTuple):
    id: str
    # GCP's network, or the VPC.
    network_id: str
    # On AWS alone, a subnet lies in one zone.
    zone: str | None = None


class BucketFacts(NamedTuple):
    """A bucket as the deployer sees it. The defaults are what is assumed offline."""

    # With "readable", the deployer may list it, and may not grant access to it.
    access: Literal["missing", "denied", "readable", "grantable"] = "grantable"
    # On GCP: anyone may read it, and a grant on it can be limited to a prefix.
    is_public: bool = False
    takes_conditions: bool = True


class HostFacts(NamedTuple):
    """An existing host, as bootstrap/host/look.py reports it."""

    machine_id: str
    user: str
    os: str
    architecture: str
    glibc: str
    kernel: str
    sudo: bool
    # Where this stack is installed already, or else will be, and whether only root can make that folder.
    folder: str
    folder_needs_sudo: bool
    free_gb: int
    gpus: tuple[str, ...] = ()
    # Counted on the PCI bus, so also without a driver.
    gpus_on_bus: int = 0
    driver: str | None = None
    driver_is_ours: bool = False
    secure_boot: bool = False
    programs: tuple[str, ...] = ()
    installed: bool = False
    # A Mac's build number, such as 17D102.
    os_build: str | None = None
    # The host's address at which the SSH connection arrived.
    address: str | None = None
    # Other installations on the host whose names start with this installation's name.
    neighbours: tuple[str, ...] = ()
    # The deployment that the installation names.
    owner: str | None = None


class DriverFacts(NamedTuple):
    """The driver that a machine was deployed with, or that its lock names."""

    # Empty if the state keeps it secret.
    os: str
    source: str
    version: str
    module: str

    def is_on(self, os: str) -> bool:
        return self.os in ("", os)

    @classmethod
    def among(cls, parameters_of: Callable[[str], Mapping[str, str] | None]) -> "DriverFacts | None":
        """Returns it from the parameters of the deployed steps, which every release has recorded."""
        ready, driver = parameters_of("ready") or {}, parameters_of("driver")
        if not driver:
            return None
        return cls(ready.get("OS", ""), *(driver.get(key, "") for key in ("SOURCE", "VERSION", "MODULE")))


class Facts(NamedTuple):
    """What exists already, looked up before planning."""

    # GCP's project, or AWS's account.
    project: str | None = None
    default_zone: str | None = None
    data_disks: tuple[DiskFacts, ...] = ()
    vm_zone: str | None = None
    vm_stopped: bool = False
    vm: VmFacts | None = None
    subnet: SubnetFacts | None = None
    # On AWS: the zones of the wanted regions that offer the machine.
    offering_zones: tuple[str, ...] = ()
    host: HostFacts | None = None
    driver: DriverFacts | None = None
    # Originals of a moved data disk, which are kept until the copy is verified. They are not in `data_disks`.
    superseded_disks: tuple[DiskFacts, ...] = ()
    # The machine is from gpurig 0.1, and no update has put its home folder on the data disk yet.
    has_home_on_boot_disk: bool = False
    # What `gpurig offers --live` stored on this computer. None plans with the catalog alone.
    prices: LivePrices | None = None
    # The zone that `gpurig up` is trying after a stock-out.
    fallback_zone: str | None = None
    # The other nodes by rank, including nodes that have left the cluster but whose disks are kept.
    workers: Mapping[int, "Facts"] = {}
    # The identity of the deployment that is being planned.
    owner: str | None = None
    # By name.
    buckets: Mapping[str, BucketFacts] = {}
    # A sandbox's guest exists. It has no `vm`.
    has_guest: bool = False

    @property
    def is_blank(self) -> bool:
        """Returns whether the node has no machine yet, and no disk that one has used."""
        used = any(disk.ever_attached for disk in self.data_disks)
        return not (self.vm or self.vm_zone or self.has_guest or self.host or used)

    def bucket(self, name: str) -> BucketFacts:
        return self.buckets.get(name, BucketFacts())

    def of_node(self, rank: int) -> "Facts":
        """Returns the node's own VM, disks or host, together with the facts that all nodes share."""
        own = self.workers.get(rank, Facts()) if rank else self
        return self._replace(workers={}, **{name: getattr(own, name) for name in _PER_NODE_FIELDS})

    @property
    def nodes(self) -> tuple["Facts", ...]:
        return tuple(self.of_node(rank) for rank in (0, *sorted(self.workers)))

    def without_vm(self) -> "Facts":
        return self._replace(vm=None, vm_zone=None, vm_stopped=False)

    def with_each(self, change: Callable[["Facts"], "Facts"]) -> "Facts":
        return change(self)._replace(workers={rank: change(node) for rank, node in self.workers.items()})

    @property
    def used_disks(self) -> dict[int, DiskFacts]:
        """Returns the disks that may hold data, by rank, with the head's first."""
        used = {rank: [d for d in self.of_node(rank).data_disks if d.ever_attached] for rank in (0, *self.workers)}
        return {rank: disks[0] for rank, disks in sorted(used.items()) if disks}

    @property
    def left_behind(self) -> dict[int, DiskFacts]:
        """Returns the used disks that a move has yet to copy to the zone of the first one."""
        used = self.used_disks
        return {rank: disk for rank, disk in used.items() if disk.zone != used[min(used)].zone}

    @property
    def together(self) -> "Facts":
        """Returns the cluster as one machine with every node's disks and the first VM, since these fix its zone."""
        first = next((node for node in self.nodes if node.vm_zone), self)
        disks = tuple(disk for node in self.nodes for disk in node.data_disks)
        return self._replace(data_disks=disks, vm=first.vm, vm_zone=first.vm_zone, workers={})

    @property
    def vm_fell_back(self) -> bool:
        """Returns whether the VM is in its zone because of a stock-out elsewhere."""
        return self.vm is not None and FALLBACK_SETTING in self.vm.settings
