"""The shapes of the catalog's tables."""

from gpurig.catalog.models.base import Entry, Source
from gpurig.catalog.models.clouds import CloudEntry, Gke
from gpurig.catalog.models.nvidia import (
    Cuda,
    Cudnn,
    Drivers,
    Generation,
    GpuModel,
    OperatingSystem,
)
from gpurig.catalog.models.pypi import Pypi
from gpurig.catalog.models.software import (
    Containers,
    ExlaRecipe,
    Framework,
    Ray,
    ResearchCode,
    SourceBuild,
    TheanoRecipe,
    Wheel,
    Workbench,
)


class Catalog(Entry):
    sources: dict[str, Source]
    address_service: str
    gpus: dict[str, GpuModel]
    generations: dict[str, Generation]
    drivers: Drivers
    cuda: Cuda
    cudnn: Cudnn
    os: dict[str, OperatingSystem]
    frameworks: dict[str, Framework]
    exla: dict[str, ExlaRecipe]
    wheels: dict[str, Wheel]
    pypi: Pypi
    theano: TheanoRecipe
    nlp: Workbench
    research: dict[str, ResearchCode]
    shared_pins: dict[str, list[str]]
    containers: Containers
    ray: Ray
    builds: dict[str, SourceBuild]
    clouds: dict[str, CloudEntry]
    gke: Gke
