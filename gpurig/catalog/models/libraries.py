"""Libraries that run on PyTorch or on a CUDA toolkit."""

from functools import cached_property
from typing import Annotated, Literal

from pydantic import BeforeValidator

from gpurig.catalog.models.base import Entry, Range, Sourced


class LibraryRelease(Entry):
    """Releases whose wheels state the same needs."""

    # Oldest first, and written with spaces between them.
    versions: Annotated[list[str], BeforeValidator(str.split)]
    # The versions of PyTorch that go with these releases.
    pytorch: str = "latest"
    # The versions that they require of libraries that come later in the table.
    pins: dict[str, str] = {}
    # The CUDA series that the wheel on PyPI is built for.
    cuda: str | None = None
    python: Range | None = None
    glibc: str = "0"
    # Set if they differ from the library's.
    dependencies: list[str] | None = None


class Case(Entry):
    """A set of conditions that hold together. Each is a plain version or a specifier set."""

    versions: str = "latest"
    compute: str | None = None
    cudnn: str | None = None
    cuda: str | None = None
    pytorch: str | None = None
    python: str | None = None


class Limit(Case):
    """A case that fails, or of which the sources do not say whether it works."""

    verdict: Literal["fails", "unknown"]
    # The rest of a sentence that starts with the library's name and version.
    says: str


class Compiled(Entry):
    """How to compile a package that has no wheel on PyPI."""

    against_torch: bool
    # The first release that can be compiled in this way.
    oldest: str = "0"
    # The PyPI packages that must be installed before its build starts, apart from torch.
    requires: list[str]
    env: dict[str, str]
    gb_per_job: int
    # An estimate for one GPU model on eight cores.
    minutes: int

    def env_for(self, compute: str) -> dict[str, str]:
        """Returns the variables for one GPU. For compute capability 8.9, {arch} is 89 and {major} is 8."""
        names = {"compute": compute, "arch": compute.replace(".", ""), "major": compute.partition(".")[0]}
        return {variable: value.format_map(names) for variable, value in self.env.items()}


class Library(Sourced):
    title: str
    # Its names on PyPI other than its key, each with the CUDA version that it implies.
    packages: dict[str, str] = {}
    needs_torch: bool = False
    # Whether it uses the machine's toolkit, and not PyTorch's CUDA.
    uses_toolkit: bool = False
    # Whether it runs nvcc of PyTorch's CUDA series after it is installed.
    needs_nvcc: bool = False
    # Whether each major version is a different library, so that the solver must not fall back to an earlier one.
    keeps_major: bool = False
    # Where builds for other CUDA series than PyPI's are published.
    other_builds: str | None = None
    # Whether a toolkit that does not fit is only a doubt in an environment with PyTorch.
    optional_beside_torch: bool = False
    # The cases in which no metadata enforces a release's `pytorch`.
    unpinned: list[Case] = []
    build: Compiled | None = None
    # The install requirements of the newest release, if a resolver would have to run setup.py to learn them.
    dependencies: list[str] | None = None
    # Oldest first.
    releases: list[LibraryRelease]
    limits: list[Limit] = []

    @cached_property
    def by_version(self) -> dict[str, LibraryRelease]:
        """Returns the entry of every release, newest first."""
        return {version: entry for entry in reversed(self.releases) for version in reversed(entry.versions)}

    @property
    def newest(self) -> str:
        return self.releases[-1].versions[-1]

    def dependencies_of(self, version: str) -> list[str] | None:
        """Returns a release's install requirements. A release that the catalog lacks gets those of the newest."""
        release = self.by_version.get(version)
        return (release and release.dependencies) or self.dependencies
