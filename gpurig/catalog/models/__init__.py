"""The shapes of the catalog's tables."""

from gpurig.catalog.models.base import Entry, Range, Source, Sourced
from gpurig.catalog.models.clouds import Attachable, Cloud, DriverImage, Family, Gke, Retirement
from gpurig.catalog.models.nvidia import (
    AptRecipe,
    Cuda,
    Cudnn,
    CudnnBuild,
    CudnnSeries,
    Drivers,
    Generation,
    GpuModel,
    KernelConflict,
    ModuleFlavour,
    NvidiaFile,
    OperatingSystem,
    Runfile,
    Toolkit,
)
from gpurig.catalog.models.pypi import Pypi
from gpurig.catalog.models.software import (
    Build,
    BuildSeries,
    Containers,
    ExlaRecipe,
    Framework,
    Note,
    OldPackages,
    Ray,
    Release,
    ResearchCode,
    SourceBuild,
    TheanoRecipe,
    Wheel,
    Workbench,
    XlaBuild,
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
    clouds: dict[str, Cloud]
    gke: Gke
