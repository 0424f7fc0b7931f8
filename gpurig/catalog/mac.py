"""Facts about Macs. Only a Mac's plan loads them."""

from functools import cache

from gpurig.catalog import TABLES, read_toml
from gpurig.catalog.models.base import Entry, Sourced


class Metal(Sourced):
    oldest_macos: str
    oldest_pytorch: str


class Teams(Sourced):
    """The team ids in the certificates that sign the packages."""

    nvidia: str
    mactex: str


class Download(Sourced):
    url: str = ""
    sha256: str = ""


class WebDriver(Download):
    macos: str
    # The only build of macOS on which the driver loads.
    build: str
    cuda_driver: str
    cuda_driver_url: str


class MacToolkit(Download):
    version: str
    file: str
    xcode: str
    compiler: str
    cudnn_file: str


class Bazel(Download):
    version: str
    jdk: str


class SourceBuild(Sourced):
    version: str
    # The last series that builds with this toolkit.
    last: str
    repository: str
    revision: str
    # The commit that the tag in `revision` must still point to.
    commit: str
    python: str
    module: str
    probe: str
    # Installed from PyPI before the build.
    packages: list[str]
    env: dict[str, str]
    configure: str = ""
    command: str


class MacFacts(Entry):
    metal: Metal
    teams: Teams
    web_drivers: dict[str, WebDriver]
    toolkit: MacToolkit
    cudnn: dict[str, Download]
    bazel: Bazel
    builds: dict[str, SourceBuild]


@cache
def mac_facts() -> MacFacts:
    return MacFacts.model_validate(read_toml(TABLES / "mac.toml"))
