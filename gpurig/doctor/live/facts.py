"""What the collector reports. The defaults are those of a bare machine."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict


class _Fact(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class System(_Fact):
    kernel: str = ""
    root: bool = False
    container: bool = False
    memory: int = 0
    memory_free: int = 0


class Card(_Fact):
    address: str
    # The kernel module that is bound to the card.
    driver: str = ""


class Bus(_Fact):
    gpus: list[Card] = []
    switches: int = 0
    # Fabric Manager's `state` and `version`.
    fabric: dict[str, str] = {}


class Driver(_Fact):
    # None if nvidia-smi hangs, and 127 if there is none.
    smi_status: int | None = 127
    smi: str = ""
    processes: list[str] = []
    # Whether every process on the GPUs belongs to a stack's service.
    only_services: bool = False
    loaded: str = ""
    nouveau_loaded: bool = False
    nouveau_barred: bool = False


class Module(_Fact):
    path: str = ""
    version: str = ""
    signed: bool | None = None


class Kernel(_Fact):
    module: Module | None = None
    headers: bool = False
    nouveau: bool = False


class Boot(_Fact):
    installed: list[str] = []
    grub_entry: str = ""
    grub_menu: list[str] = []
    kernels: dict[str, Kernel] = {}
    secure_boot: bool | None = False
    dkms: list[str] = []


class Package(_Fact):
    name: str
    version: str = ""
    held: bool = False
    state: str = "installed"
    depends: str = ""


class Disk(_Fact):
    mount: str
    size: int
    free: int
    free_inodes: int | None = None
    places: list[str] = []
    # The bytes that emptying each cache would free.
    caches: dict[str, int] = {}


class Network(_Fact):
    interface: str = ""
    mtu: int = 0
    bridges: dict[str, int] = {}
    bridges_in_use: list[str] = []


class Docker(_Fact):
    running: bool = True
    config_path: str = "/etc/docker/daemon.json"
    # None if the file could not be read.
    config: dict[str, Any] | None = {}
    invalid: str = ""
    mtu_flag: int = 0
    flags: list[str] = []
    toolkit: bool = False
    snap: bool = False
    takes_mtu_at_start: bool = False


class Found(_Fact):
    """An nvcc, or a library under the name by which programs load it."""

    name: str
    path: str
    version: str = ""
    through: str = "PATH"
    whole: bool = True
    # The cuDNN sub-libraries in the same folder.
    parts: list[str] = []


class View(_Fact):
    variables: dict[str, str] = {}
    # If several have the same name, the first is used.
    found: list[Found] = []

    def winner(self, name: str) -> Found | None:
        return next((one for one in self.found if one.name == name), None)

    def winners(self, start: str) -> list[Found]:
        return [one for one in self.found if one.name.startswith(start) and one is self.winner(one.name)]


class Reach(_Fact):
    # "command", "login", and FOLDER:NAME for each of gpurig's environments.
    views: dict[str, View] = {}
    elsewhere: list[Found] = []
    start_up: list[str] = []


class Record(_Fact):
    hash: str
    status: str = "done"
    cause: str = ""
    log: str = ""
    # The Python packages that the step installs.
    pinned: list[str] = []


class Toolkit(_Fact):
    found: list[Found] = []
    # For each package manifest, the files that it lists but that are missing.
    lost: dict[str, list[str]] = {}


class Installation(_Fact):
    folder: str = "/opt/gpurig"
    state: str = "/var/lib/gpurig"
    records: dict[str, Record] = {}
    # For each step that sets environment variables, the toolkit folder that they point to, if any.
    homes: dict[str, str] = {}
    toolkits: dict[str, Toolkit] = {}
    environments: dict[str, str] = {}
    driver_packages: list[str] = []
    # Whether the last `verify` computed on GPUs.
    verified: bool = False
    # The phase of an upgrade that has begun.
    upgrade: str = ""

    @property
    def is_upgrading(self) -> bool:
        return self.upgrade not in ("", "planned", "kept", "undone")


class Environment(_Fact):
    prefix: str
    python: str = ""
    starts: bool = True
    packages: dict[str, str] = {}
    conda: dict[str, str] = {}
    torch_cuda: str = ""
    lost: dict[str, list[str]] = {}


class Facts(_Fact):
    format: Literal[1] = 1
    # For each field below that could not be collected, the reason.
    unseen: dict[str, str] = {}
    system: System = System.model_construct()
    bus: Bus = Bus.model_construct()
    driver: Driver = Driver.model_construct()
    boot: Boot = Boot.model_construct()
    # None without dpkg.
    packages: list[Package] | None = []
    kernel_log: list[str] = []
    disks: list[Disk] = []
    network: Network = Network.model_construct()
    docker: Docker | None = None
    reach: Reach = Reach.model_construct()
    installations: list[Installation] = []
    environments: list[Environment] = []
    # The output of bootstrap/host/look.py.
    host: dict[str, Any] | None = None
