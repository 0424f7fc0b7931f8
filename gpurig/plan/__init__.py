"""The description of what will be built. The planner makes these values; components only declare them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from gpurig.base.problems import Problem
from gpurig.base.secret import Secret
from gpurig.catalog.models.nvidia import ModuleFlavour
from gpurig.plan.facts import SubnetFacts
from gpurig.plan.gke import GkePlan
from gpurig.plan.identity import IdentityPlan
from gpurig.spec import Backend, DriverSource, Shielded
from gpurig.spec.buckets import Bucket

LOGIN_USER = "gpurig"
# No step of the user's can have this name.
SYSTEM_PACKAGES = "system_packages"
PREFIXES = "/opt/gpurig"
SERVICE_SCRIPT = "steps/service.sh"
RECORDS = "/var/lib/gpurig"
DATA_DEVICE_NAME = "data"
# GCP's images link an attached disk here, and sandbox guests do the same.
DATA_DEVICE = f"/dev/disk/by-id/google-{DATA_DEVICE_NAME}"
# A VM's settings are recorded on it, as metadata or tags, under keys with this prefix.
SETTING_PREFIX = "gpurig-"
# The MTU of the link between sandbox guests.
LINK_MTU = 8896
_EMPTY: Mapping[str, str] = MappingProxyType({})


def settings_in(notes: Mapping[str, str]) -> dict[str, str]:
    """Returns the settings that are recorded in a VM's metadata or tags."""
    return {key.removeprefix(SETTING_PREFIX): value for key, value in notes.items() if key.startswith(SETTING_PREFIX)}


class SshLogin(NamedTuple):
    """An SSH destination. A field that is None is left to the user's ssh_config and known_hosts."""

    address: str
    port: int | None = None
    user: str | None = None
    host_key: str | None = None

    @property
    def title(self) -> str:
        return (f"{self.user}@" if self.user else "") + self.address + (f":{self.port}" if self.port else "")


class MachinePlan(NamedTuple):
    cloud: str
    os: str
    gpu: str | None = None
    gpu_count: int = 0
    type: str | None = None
    zone: str | None = None
    image: str | None = None
    accelerator_type: str | None = None
    region: str | None = None
    disk_type: str | None = None
    provisioning: str = "standard"
    backend: Backend = "auto"


class DataDiskPlan(NamedTuple):
    name: str
    size_gb: int
    existing_id: str | None = None
    type: str | None = None
    # Until it is written to, it may read as random bytes in place of zeros.
    starts_as_noise: bool = False
    # The stack file names no size.
    is_default: bool = False


@dataclass(frozen=True)
class Change:
    """What an edit of the stack does to a machine that exists."""

    # The first of the stack's keys that cause it.
    key: str
    # With "stop first", the provider cannot stop the VM by itself. With "new nodes", a GKE cluster stays.
    effect: Literal["replace", "restart", "stop first", "new nodes"]
    message: str = ""
    fix: str = ""

    @property
    def problem(self) -> Problem:
        return Problem(
            "error" if self.effect == "stop first" else "warning", "machine-change", self.key, self.message, self.fix
        )


class VmPlan(NamedTuple):
    """What a cloud's VM has besides its type, zone and image."""

    # On GCP.
    name: str | None = None
    labels: Mapping[str, str] = _EMPTY
    reservation: str | None = None
    # GCP's RESERVATION_BOUND model, or AWS's Capacity Block.
    reservation_bound: bool = False
    has_scratch: bool = False
    # GCP. Local SSDs that come with the type are not counted.
    local_ssds: int = 0
    max_run_seconds: int | None = None
    network_tags: tuple[str, ...] = ()
    nic_type: str | None = None
    os_login_email: str | None = None
    scopes: tuple[str, ...] = ()
    service_account: str | None = None
    shielded: Shielded | None = None
    # AWS.
    instance_profile: str | None = None
    account: str | None = None
    # The buckets in the VM's own cloud, by folder; and the identity for them, unless the stack names its own.
    buckets: Mapping[str, Bucket] = MappingProxyType({})
    identity: IdentityPlan | None = None
    # Recorded on the VM, so that the next plan can tell what an edit would do. Every replacing edit changes these.
    settings: Mapping[str, str] = _EMPTY
    # The stack asks for the same image as before, so a newer one in its family must be ignored.
    keeps_image: bool = False
    change: Change | None = None

    @property
    def must_replace(self) -> bool:
        """Returns whether the edit needs a new VM, which the provider could miss or attempt in place."""
        return self.change is not None and self.change.effect == "replace"

    @property
    def stop_first(self) -> Problem | None:
        """Returns the error that says why this update cannot be applied while the VM runs, if any."""
        return self.change.problem if self.change and self.change.effect == "stop first" else None


class HostPlan(NamedTuple):
    login: SshLogin
    # The folder and the machine id are not known offline.
    folder: str
    machine_id: str
    # The address at which a cluster's other nodes reach this host.
    private_address: str = ""
    owner: str = ""


class NicPlan(NamedTuple):
    """A network interface in addition to the first."""

    # The cloud's name for the type, such as GVNIC, MRDMA or efa-only.
    type: str
    # Interfaces with the same name share a network.
    network: str = ""
    # AWS's network card.
    card: int = 0
    # On GCP, the range of a subnet that is made for it, and the MTU of that network.
    subnet: str = ""
    mtu: int | None = None


class FabricPlan(NamedTuple):
    """How a VM is connected to its peers. This is fixed when the VM is created."""

    # None for the plain network of a single machine.
    kind: str | None = None
    compact: bool = False
    # The MTU between the nodes, if it is known.
    mtu: int | None = None
    nics: tuple[NicPlan, ...] = ()


class NetworkPlan(NamedTuple):
    # None leaves the interface at the MTU that its network sets.
    mtu: int | None
    ssh_port: int
    ssh_from: tuple[str, ...]
    # Set when the deployer's own address must be allowed as well.
    address_service: str | None
    # An existing subnet, as the stack names it and, unless offline, as it was found.
    subnet: str | None = None
    found_subnet: SubnetFacts | None = None
    public_address: bool = True
    jump_host: SshLogin | None = None
    # GCP's name for the network tier.
    tier: str | None = None


@dataclass(frozen=True)
class DriverPlan:
    source: DriverSource
    version: str | None
    module: ModuleFlavour | None
    # Relative to the catalog's base URL for runfiles.
    runfile_path: str = ""
    runfile_sha256: str = ""

    @property
    def is_built(self) -> bool:
        """Returns whether its module is compiled on the machine, so that Secure Boot would refuse it."""
        return self.source not in ("signed", "preinstalled")


@dataclass(frozen=True)
class Recipe:
    """What one step installs. A lock keeps it, so its only addresses are those in the user's own files."""

    parameters: dict[str, str]
    conda: tuple[str, ...] = ()
    pypi: tuple[str, ...] = ()
    # The Python that `pypi` is resolved for. If None, `pypi` lists library wheels, installed without dependencies.
    python: str | None = None
    # Filled in by a lock: "name version build sha256", and requirement lines with hashes.
    conda_pins: tuple[str, ...] = ()
    pypi_pins: tuple[str, ...] = ()
    # Versions for packages that `pypi` may bring in.
    constraints: tuple[str, ...] = ()
    # A wheel variant such as cu126, where PyTorch's is not the one on PyPI.
    torch_backend: str | None = None
    # From the user's own files: versions that replace what packages ask for, arguments for uv, and conda's channels.
    overrides: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    channels: tuple[str, ...] = ()


@dataclass(frozen=True)
class Toolkit:
    cuda: str | None
    cudnn: str | None


@dataclass(frozen=True)
class EnvironmentPlan:
    """The versions that suit an environment with the user's own packages."""

    python: str
    frameworks: dict[str, str] = field(default_factory=dict)
    toolkits: dict[str, Toolkit] = field(default_factory=dict)
    libraries: dict[str, str] = field(default_factory=dict)
    # The frameworks whose builds have no CUDA.
    on_cpu: tuple[str, ...] = ()


@dataclass(frozen=True)
class SoftwarePlan:
    driver: DriverPlan
    cuda: str
    gcc: int
    cudnn: str
    frameworks: dict[str, str]
    # The toolkit of each framework that does not use the machine's.
    toolkits: dict[str, Toolkit] = field(default_factory=dict)
    recipes: dict[str, Recipe] = field(default_factory=dict)
    # By step.
    environments: dict[str, EnvironmentPlan] = field(default_factory=dict)

    def toolkit_of(self, framework: str) -> Toolkit:
        return self.toolkits.get(framework, Toolkit(self.cuda, self.cudnn))

    def versions(self) -> dict[str, Any]:
        return {
            "driver": self.driver.version or "preinstalled",
            "cuda": self.cuda,
            "cudnn": self.cudnn,
            "frameworks": dict(self.frameworks),
            **(
                {"environments": {step: asdict(one) for step, one in self.environments.items()}}
                if self.environments
                else {}
            ),
        }


@dataclass(frozen=True)
class CostItem:
    """One line of a cost, in US dollars. An unknown price is None."""

    name: str
    hourly: float | None
    monthly: float | None
    while_stopped: float | None = 0.0


@dataclass(frozen=True)
class Estimate:
    """The whole cost, with the nearest known prices in place of the unknown ones. Never shown as a price."""

    hourly: float
    basis: str


@dataclass(frozen=True)
class Cost:
    hourly: float | None
    monthly: float | None
    stopped_monthly: float | None
    as_of: str | None
    items: tuple[CostItem, ...] = ()
    left_out: tuple[str, ...] = ()
    # Set whenever `left_out` is not empty.
    estimate: Estimate | None = None

    @property
    def judged_hourly(self) -> float:
        """Returns the hourly cost that is compared with the limit: the estimate, if there is one."""
        return self.estimate.hourly if self.estimate else self.hourly or 0


@dataclass(frozen=True)
class PoolCost(Cost):
    """The cost of an autoscaling pool at its largest. `stopped_monthly` is its cost with no nodes."""

    least_hourly: float = 0.0


class LateParameter(StrEnum):
    """The parameters that a plan leaves open, and that the program fills in once the disk and the nodes exist."""

    DATA_DEVICE = "DATA_DEVICE"
    LOGIN_USER = "LOGIN_USER"
    NODE_ADDRESSES = "NODE_ADDRESSES"
    NODE_IDENTITIES = "NODE_IDENTITIES"
    HEAD_ADDRESS = "HEAD_ADDRESS"
    HEAD_IDENTITY = "HEAD_IDENTITY"
    OWN_ADDRESS = "OWN_ADDRESS"


@dataclass(frozen=True)
class Step:
    name: str
    minutes: int
    parameters: Mapping[str, str] = field(default_factory=dict)
    # Files under bootstrap/ that the script uses, besides itself and lib/common.sh.
    files: tuple[str, ...] = ()
    # `after` only orders. A step also runs after what it is `built_on`, and again whenever that changes.
    after: tuple[str, ...] = ()
    built_on: tuple[str, ...] = ()
    # False for a step that inspects the machine, so that an old result is never reused.
    reuse_result: bool = True
    # Under bootstrap/; by default steps/NAME.sh.
    script: str | None = None
    as_root: bool = True
    # The login may be root's own, on a machine that has no sudo yet.
    may_lack_sudo: bool = False
    # On an existing host, the folder that holds everything, step records included.
    folder: str | None = None
    # What must be done for a step on an existing host before it starts.
    folder_needs_sudo: bool = False
    needs_micromamba: bool = False
    # It changes more than gpurig's own folder, so on an existing host it needs sudo and keeps notes for `down`.
    changes_system: bool = False
    may_reboot: bool = False
    # It takes a kept kernel module where there is one, and else builds one that may be kept.
    shares_module: bool = False
    # The user's own files, by their names within the step's working folder.
    texts: Mapping[str, str] = field(default_factory=dict)
    # What `verify` runs as the login user, with the number of GPUs added. No word may hold a space.
    probe: tuple[str, ...] = ()
    probe_files: tuple[str, ...] = ()
    # The head's steps that a worker waits for.
    after_head: tuple[str, ...] = ()
    # Steps that every node must finish first. This step then runs on the head only, and reruns when any of them does.
    after_all: tuple[str, ...] = ()
    # Keyed by the markers that stand for the secrets in `parameters` and `texts`.
    secrets: Mapping[str, Secret] = field(default_factory=dict)

    def filled_in(self, values: Mapping[str, str]) -> "Step":
        """Returns the step with these values for the parameters and secrets that it has."""
        parameters = {key: values.get(key, value) for key, value in self.parameters.items()}
        secrets = {key: Secret(values[key]) if key in values else one for key, one in self.secrets.items()}
        return replace(self, parameters=parameters, secrets=secrets)


class Plan(NamedTuple):
    name: str
    machine: MachinePlan
    boot_disk_gb: int
    network: NetworkPlan
    software: SoftwarePlan
    cost: Cost
    reasons: Mapping[str, str]
    data_disk: DataDiskPlan | None = None
    steps: tuple[Step, ...] = ()
    rehearsal: bool = False
    problems: tuple[Problem, ...] = ()
    # What can be planned and priced, but not yet built: a warning to `plan`, an error to `up`.
    unbuildable: tuple[Problem, ...] = ()
    vm: VmPlan = VmPlan()
    host: HostPlan | None = None
    login_user: str = LOGIN_USER
    fabric: FabricPlan = FabricPlan()
    rank: int = 0
    node_count: int = 1
    # Only the head's plan has workers. Its cost and problems cover the whole cluster.
    workers: tuple["Plan", ...] = ()
    gke: GkePlan | None = None
    # The secret entries of `network.ssh_from`, keyed by marker.
    secret_sources: Mapping[str, Secret] = MappingProxyType({})
    # The versions to keep in the state; see gpurig.planner.held_versions.
    held: str = ""
    idle_minutes: int | None = None
    # Set if `cost` uses prices that were fetched on this computer.
    catalog_cost: Cost | None = None
    # This update creates the machine, from a public image and with a blank disk, so no work has run there.
    is_fresh: bool = False

    @property
    def nodes(self) -> tuple["Plan", ...]:
        return (self, *self.workers)

    @property
    def changes(self) -> tuple[Change, ...]:
        """Returns what the update does to the existing nodes, with the head's change first."""
        return tuple(dict.fromkeys(node.vm.change for node in self.nodes if node.vm.change))

    @property
    def errors(self) -> list[Problem]:
        """Returns every problem that prevents the plan from being built."""
        return [*(problem for problem in self.problems if problem.severity == "error"), *self.unbuildable]
