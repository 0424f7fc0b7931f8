"""GPUs, drivers, CUDA and cuDNN, and the systems that they run on."""

from typing import Literal

from gpurig.base.versions import at_least, between, within
from gpurig.catalog.models.base import Entry, Range, Sourced

ModuleFlavour = Literal["open", "proprietary"]


class GpuModel(Sourced):
    aliases: list[str] = []
    compute: str
    # In GB, for the models that the clouds offer. There are several sizes if it depends on the machine type.
    memory: list[int] = []
    # The families of machine types that have another size than the smallest.
    memory_in: dict[str, int] = {}
    first_cuda: str
    first_cudnn: str
    first_driver: str
    # No source says whether the drivers between first_driver and this version work.
    proven_driver: str = "0"
    doubtful_drivers: Range | None = None

    def memory_of(self, family: str | None) -> int | None:
        return self.memory_in.get(family or "", min(self.memory, default=None))


class Generation(Sourced):
    compute: Range
    last_cuda: str | None = None
    last_driver: str | None = None
    modules: list[ModuleFlavour]


class KernelConflict(Sourced):
    # A build or a branch, or ranges of them.
    driver: str | list[Range]
    # Set if only one module flavour is affected.
    module: ModuleFlavour | None = None
    kernel: str
    # Older kernel series that received the same change.
    backported: list[Range] = []
    os: str | None = None

    def covers(self, build: str) -> bool:
        if isinstance(self.driver, str):
            return within(build, self.driver)
        return any(between(build, builds) for builds in self.driver)

    def holds_for(self, kernel: str) -> bool:
        return at_least(kernel, self.kernel) or any(between(kernel, series) for series in self.backported)


class Runfile(Entry):
    folder: str
    sha256: str


class SignedModules(Sourced):
    module: dict[ModuleFlavour, str]
    packages: dict[ModuleFlavour, list[str]]
    unfit_gpus: list[str]


class Drivers(Sourced):
    preferred: list[str]
    branches: dict[str, str]
    pinning_from: str
    repository_url: str
    runfile_url: str
    runfiles: dict[str, Runfile]
    open_module_from: str
    open_module_default_from: str
    proprietary_module_until: str
    kernel_conflicts: list[KernelConflict]
    signed: SignedModules


class Toolkit(Entry):
    driver: str
    max_gcc: int
    conda_forge: Literal["toolkit", "libraries", "unknown", "none"]


class NvidiaFile(Entry):
    # Relative to Cuda.download_url.
    path: str
    sha256: str


class Cuda(Sourced):
    packages: list[str]
    minor_version_floors: dict[str, str]
    toolkits: dict[str, Toolkit]
    download_url: str
    early_download_url: str
    installers: dict[str, NvidiaFile]


class CudnnSeries(Entry):
    latest: str
    cuda: Range
    min_compute: str


class CudnnBuild(Entry):
    version: str
    cuda: Range
    # Without an archive, the build comes from conda-forge.
    archive: NvidiaFile | None = None


class Cudnn(Sourced):
    preferred: dict[str, str]
    first_wheels: dict[str, str]
    builds: list[CudnnBuild]
    series: dict[str, CudnnSeries]


class AptRecipe(Sourced):
    gcp_image: str
    # A public SSM parameter that names the current AMI.
    aws_image: str
    distro_components: list[str]
    distro_packages: dict[ModuleFlavour, list[str]]
    nvidia_repository: str
    nvidia_keyring: str
    nvidia_keyring_sha256: str
    nvidia_components: list[str]
    nvidia_packages: dict[ModuleFlavour, list[str]]
    # Earlier package names, keyed by the last branch that used them.
    earlier_nvidia_packages: dict[str, dict[ModuleFlavour, list[str]]] = {}

    def packages_from_nvidia(self, version: str, module: ModuleFlavour) -> list[str]:
        earlier = (names for last, names in self.earlier_nvidia_packages.items() if at_least(last, version))
        return next(earlier, self.nvidia_packages)[module]


class OperatingSystem(Sourced):
    aliases: list[str] = []
    glibc: str | None = None
    gcc: int | None = None
    kernel: str | None = None
    # The kernel of both clouds' plain images, if it is newer than `kernel`.
    cloud_kernel: str | None = None
    # The toolkits and drivers that NVIDIA offers for this system.
    toolkits: Range | None = None
    drivers: Range | None = None
    drivers_confirmed: bool = False
    distro_drivers: list[str] = []
    signed_drivers: list[str] = []
    max_compute: str | None = None
    successor: str | None = None
    recipe: AptRecipe | None = None

    @property
    def is_mac(self) -> bool:
        return self.glibc is None
