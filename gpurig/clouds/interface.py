"""What planning asks of a cloud. Nothing here or in a subclass imports Pulumi or a cloud's SDK."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from importlib import import_module
from typing import Any

from gpurig.base.problems import Problem
from gpurig.catalog import catalog
from gpurig.catalog.models.clouds import CloudEntry
from gpurig.catalog.models.nvidia import AptRecipe
from gpurig.catalog.offers import Offers, offers
from gpurig.clouds.provider import Provider
from gpurig.plan import FabricPlan, MachinePlan, Plan, SoftwarePlan, Step, VmPlan
from gpurig.plan.facts import DiskFacts, Facts
from gpurig.plan.findings import Findings
from gpurig.plan.identity import IdentityPlan
from gpurig.spec import Spec

# The optional keys of any machine that gpurig creates, and those of any VM.
NEW_MACHINE_KEYS = frozenset(
    ("machine.image", "machine.provisioning", "disks.boot", "disks.data", "network.sshFrom", "network.sshKeys")
)
VM_KEYS = NEW_MACHINE_KEYS | {
    *("machine.type", "machine.cpus", "machine.memory", "machine.zones", "machine.labels", "machine.reservation"),
    *("disks.type", "disks.scratch", "network.subnet", "network.publicAddress", "network.fabric", "network.jumpHost"),
}


class Cloud:
    """One value of `machine.cloud`. Every capability is off unless a subclass declares it."""

    # The name for messages, capitalised as at the start of a sentence.
    title = ""
    # The module that exports `look_up` and `declare`, relative to the components package.
    components = ""
    # The optional keys that this cloud uses. Any other optional key gets a warning.
    keys: frozenset[str] = frozenset()
    # None where nothing is billed.
    provider: Provider | None = None

    # gpurig creates VMs that it can stop, bake and move. True of every VmCloud.
    has_vms = False
    # The machines are the user's. gpurig does not create, stop or delete them, and logs in with the user's keys.
    uses_existing_machines = False
    # Another provider in the user's program creates the machine. gpurig is told what it has, and has it to itself.
    uses_declared_servers = False
    # The machines are guests on this computer, and the stack's state is in gpurig's home folder.
    runs_local_guests = False
    # The cloud creates and deletes nodes by itself, so there is no machine to log in to.
    manages_nodes = False
    # The MTU is a setting of the network, and not only of the machine's interface.
    network_has_mtu = False

    # The scheme of the buckets that a machine reaches with an identity of its own.
    bucket_scheme: str | None = None

    mtu_range = (1280, 9216)
    # None leaves the machine's interface as it is.
    default_mtu: int | None = None
    # The smallest and the largest disk in GB, or None where gpurig creates no disks.
    disk_range: tuple[int, int] | None = None

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def uses_backend(self) -> bool:
        """Returns whether a stack's state is in the user's own Pulumi backend."""
        return bool(self.provider or self.uses_existing_machines)

    def default_zone(self, config: Mapping[str, Any]) -> str | None:
        """Returns the zone or region that the provider's own settings name."""
        return None

    def missing_account(self, config: Mapping[str, Any]) -> Problem | None:
        """Returns an error if the config must name an account and does not."""
        return None

    def check_image(self, image: str, findings: Findings) -> None:
        """Adds a finding if the cloud could not boot the image that the stack names."""

    def check_network(self, spec: Spec, findings: Findings) -> None:
        """Adds a finding for each network setting that this cloud would refuse."""

    def step_parameters(self, step: str, plan: Plan) -> dict[str, str]:
        """Returns the parameters that this cloud adds to a built-in step."""
        return {}


def _from_catalog(field: str) -> Any:
    return property(lambda cloud: getattr(cloud.catalog, field))


class VmCloud(Cloud, ABC):
    """A cloud that rents out VMs. Only the abstract methods are required."""

    provider: Provider
    keys = VM_KEYS
    has_vms = True
    provisioning: tuple[str, ...] = ("standard", "spot", "reservation")
    # The catalog lists its zones. Otherwise it lists regions, and the account is asked for their zones.
    lists_zones = False
    # A new disk reads as random bytes until it is written to.
    new_disks_hold_noise = False
    # The provider cannot stop a VM that has local disks.
    local_disks_block_stop = False
    # Shell patterns for the local disks that become /scratch.
    scratch_devices = ""
    # A pattern for a label's key, one for its value, and a description of the two.
    label_rules: tuple[str, str, str]
    # The module that exports `plan_fabric(machine, findings)` and `steps(plan, after)`. Only a cluster loads it.
    fabric_module = ""
    # What the cloud calls the identity that `plan_bucket_identity` returns.
    identity_word = "identity"

    @cached_property
    def catalog(self) -> CloudEntry:
        return catalog().clouds[self.name]

    @cached_property
    def offers(self) -> Offers:
        return offers(self.name)

    # Read on first use, since many commands never load the catalog.
    title, mtu_range, default_mtu, disk_range = map(_from_catalog, ("title", "mtu_range", "default_mtu", "disk_range"))

    def region_of(self, place: str) -> str:
        return self.catalog.region_of(place) or place

    def is_listed_region(self, place: str | None) -> bool:
        """Returns whether this is a region that `zones` expands."""
        return self.lists_zones and bool(place) and self.catalog.region_of(str(place)) == place

    def zones(self, places: Iterable[str], preferred: Sequence[str] = ()) -> list[str]:
        """Returns the places with each listed region expanded: to its `preferred` zones, or else to all of them."""

        def expanded(place: str) -> list[str]:
            if not self.is_listed_region(place):
                return [place]
            known = sorted(zone for zone in preferred if zone.startswith(f"{place}-"))
            return known or sorted(zone for zone in self.offers.every_zone() if zone.startswith(f"{place}-"))

        return list(dict.fromkeys(zone for place in places for zone in expanded(place)))

    @abstractmethod
    def plain_image(self, os: str, recipe: AptRecipe) -> str | None:
        """Returns the cloud's public image of an operating system."""

    @abstractmethod
    def delete_disk_command(self, disk: DiskFacts) -> str:
        """Returns the command with which a user deletes the disk."""

    @abstractmethod
    def stop_command(self, vm: str, zone: str, account: str | None, discard_local_disks: bool) -> str:
        """Returns the command with which a user stops the VM that has this name, or else this id."""

    def is_regional_image(self, image: str) -> bool:
        return False

    def can_attach(self, machine_type: str, disk_type: str) -> bool:
        return True

    def plan_vm(
        self, spec: Spec, machine: MachinePlan, software: SoftwarePlan, vm: VmPlan, findings: Findings
    ) -> VmPlan:
        """Returns `vm` with this cloud's own options, once they are checked."""
        return vm

    def with_identity(self, plan: Plan, facts: Facts) -> VmPlan:
        """Returns the plan's VM with what ties it to its deployment, such as a name or an account."""
        return plan.vm

    def plan_bucket_identity(self, plan: Plan, facts: Facts, findings: Findings) -> IdentityPlan | None:
        """Returns the identity to make for `plan.vm.buckets`, in a stack that names none of its own."""
        return None

    def vm_settings(self, plan: Plan) -> dict[str, object]:
        """Returns the further settings to record on the VM, so that the next plan can tell what an edit changes."""
        return {}

    def can_resize(self, before: str, machine: MachinePlan) -> bool:
        """Returns whether a stopped VM of the type `before` can become the planned type."""
        return True

    def plan_fabric(self, spec: Spec, machine: MachinePlan, findings: Findings) -> FabricPlan:
        """Returns the fast network between a cluster's VMs."""
        return import_module(self.fabric_module).plan_fabric(machine, findings) if self.fabric_module else FabricPlan()

    def fabric_steps(self, plan: Plan, after: tuple[str, ...]) -> list[Step]:
        return import_module(self.fabric_module).steps(plan, after) if self.fabric_module else []
