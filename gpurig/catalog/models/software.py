"""Frameworks and other software, and how each is installed."""

from gpurig.catalog.models.base import Entry, Range, Sourced


class Build(Entry):
    """One prebuilt binary of a framework. In a `maybe_` range, no source says whether it works."""

    cuda: Range | None = None
    maybe_cuda: Range | None = None
    cudnn: Range | None = None
    maybe_cudnn: Range | None = None
    # Within `cudnn`: the series that are reported to fail, and the first that is then reported to work on a GPU.
    broken_cudnn: list[str] = []
    proven_cudnn: str = "0"
    # The compute capabilities that are compiled in. None if the framework compiles its kernels on the machine.
    compute: Range | None = None
    maybe_compute: Range | None = None
    ptx: bool = False
    broken_on: list[str] = []
    # Set if this build needs a newer glibc than its release does.
    glibc: str = "0"


class Release(Entry):
    builds: list[str]
    python: Range | None = None
    glibc: str = "2.12"
    # Whether its wheels can bring CUDA and cuDNN themselves.
    brings_cuda: bool = False
    # PyTorch: the variant that is on PyPI. The others are on its own index.
    pypi_cuda: str | None = None


class Framework(Sourced):
    title: str
    aliases: list[str] = []
    oldest: str
    preferred: str | None = None
    # Whether the CUDA version selects a wheel, which does not use the machine's toolkit or cuDNN.
    own_toolkit: bool = False
    needs_cudnn: bool = True
    builds: dict[str, Build]
    # Each key is the last patch release that the entry covers.
    releases: dict[str, Release]
    # Patch numbers within those entries that the index lacks or has withdrawn.
    unlisted: list[str] = []


class XlaBuild(Entry):
    target: str
    wheels: list[str]


class ExlaRecipe(Sourced):
    erlang: str
    elixir: str
    # The source archive's checksum, for an Elixir version that conda-forge lacks.
    elixir_sha256: str | None = None
    livebook: str
    # Later patch releases that use the same recipe, with nx and exla pinned to that release.
    later_patches: list[str] = []
    xla_has_checksums: bool = True
    # Where xla looks for its archive, within the cache of its version.
    xla_folder: str
    # By package, the file that it needs from its release on GitHub.
    archives: dict[str, str]
    cuda_packages: list[str]
    builds: dict[str, XlaBuild]
    mix: dict[str, str]
    # Pins that override another package's requirement.
    overrides: list[str] = []


class Wheel(Sourced):
    """How to request a framework from PyPI."""

    package: str
    other_names: list[str] = []
    conda_names: list[str] = []
    # Packages that show that an environment computes with it.
    users: list[str] = []
    # Packages that the framework does not depend on, but warns about if they are missing.
    companions: list[str] = []
    # By CUDA series, the extra that brings the libraries.
    extras: dict[str, str] = {}
    # By CUDA series, the wheel with ptxas and libdevice for a release that has no such extra.
    xla_tools: dict[str, str] = {}
    # Earlier releases pin those libraries themselves.
    takes_toolkit_from: str = "0"
    # Earlier releases do not import with NumPy 2, and do not say so.
    numpy2_safe_from: str = "0"


class BuildSeries(Entry):
    tools: list[str] = []
    env: dict[str, str] = {}


class SourceBuild(Sourced):
    """How a framework is built from source."""

    repository: str
    module: str
    minutes: int
    oldest: str
    # Why older versions cannot be built. `retired` gives the reason for individual series.
    too_old: str
    retired: dict[str, str] = {}
    tools: list[str]
    gpu_tools: list[str] = []
    configure: str | None = None
    command: str
    env: dict[str, str]
    gpu_env: dict[str, str]
    max_compute: str | None = None
    # Keyed by version. Any other version is fetched by its tag.
    commits: dict[str, str]
    series: dict[str, BuildSeries] = {}


class Containers(Sourced):
    docker_url: str
    docker_key: str
    docker_packages: list[str]
    toolkit_url: str
    toolkit_key: str
    compose: str
    old_in: list[str]
    distro_packages: dict[str, list[str]]


class Ray(Sourced):
    version: str
    token_from: str
    pythons: tuple[str, str]
    cpu_torch: list[str]


class Note(Entry):
    message: str
    fix: str


class OldPackages(Entry):
    conda: list[str] = []
    # Each is "requirement sha256".
    pip: list[str] = []


class TheanoRecipe(Sourced):
    conda: list[str]
    pythons: list[str]
    gpu_from: str
    releases: dict[str, OldPackages]


class Workbench(Sourced):
    conda: list[str]
    pypi: list[str]
    # What differs from the original, and what to do about it.
    notes: list[Note]


class ResearchCode(OldPackages, Sourced):
    module: str
    repository: str | None = None
    revision: str | None = None
    theano: str | None = None
    # Keys of Catalog.shared_pins.
    shares: list[str] = []
    notes: list[Note]


class Pypi(Sourced):
    # For each package, the version constraints that it needs but does not declare.
    undeclared: dict[str, list[str]]
    # For each package, the libraries from conda-forge that it expects the system to have.
    system: dict[str, list[str]]
    # The conda packages by whose version an environment file chooses PyTorch's CUDA.
    conda_cuda: list[str]
    torch_channel_limit: str
    # The packages of repositories that have another name.
    repositories: dict[str, str]
    torch_index: str
    # PyTorch's variants that the pinned uv has no `--torch-backend` for.
    unknown_to_uv: list[str]
