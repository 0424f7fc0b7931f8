"""Facts about the networks between GCP's VMs. Only a cluster's plan loads them."""

from functools import cache
from pathlib import Path

import tomli

from gpurig.catalog.models.base import Entry, Sourced


class Network(Sourced):
    jumbo_mtu: int
    address_range: str


class Placement(Sourced):
    """Of the types that take a compact policy."""

    prefixes: tuple[str, ...]
    flex_start_prefixes: tuple[str, ...]


class Wiring(Sourced):
    """A type's interfaces besides the first."""

    gvnics: int
    rdma_nics: int = 0
    mtu: int
    # What Google offers for the type and gpurig cannot install, with the reason.
    lacks: str = ""


class Gib(Sourced):
    """Google's NCCL plugins for RDMA."""

    url: str
    suite: str
    key: str
    package: str
    version: str
    libraries: str
    # Within the names of the images that it runs on.
    images: str


class NcclVariables(Sourced):
    sockets: dict[str, str]
    verbs: dict[str, str]
    gib: dict[str, str]


class GcpFabric(Entry):
    network: Network
    placement: Placement
    types: dict[str, Wiring]
    gib: Gib
    nccl: NcclVariables


@cache
def gcp_fabric() -> GcpFabric:
    text = (Path(__file__).parent / "tables" / "gcp-fabric.toml").read_text(encoding="utf-8")
    return GcpFabric.model_validate(tomli.loads(text))
