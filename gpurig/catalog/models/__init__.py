"""The models of the catalog's tables."""

from gpurig.catalog.models import nvidia, software
from gpurig.catalog.models.base import Entry, Source
from gpurig.catalog.models.clouds import CloudEntry, Gke


class Catalog(Entry):
    sources: dict[str, Source]
    address_service: str
    gpus: dict[str, nvidia.GpuModel]
    generations: dict[str, nvidia.Generation]
    drivers: nvidia.Drivers
    cuda: nvidia.Cuda
    cudnn: nvidia.Cudnn
    os: dict[str, nvidia.OperatingSystem]
    frameworks: dict[str, software.Framework]
    exla: dict[str, software.ExlaRecipe]
    wheels: dict[str, software.Wheel]
    pypi: software.Pypi
    theano: software.TheanoRecipe
    nlp: software.Workbench
    research: dict[str, software.ResearchCode]
    shared_pins: dict[str, list[str]]
    containers: software.Containers
    ray: software.Ray
    builds: dict[str, software.SourceBuild]
    clouds: dict[str, CloudEntry]
    gke: Gke
