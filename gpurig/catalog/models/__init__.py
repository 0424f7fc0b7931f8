"""The shapes of the catalog's tables."""

from gpurig.catalog.models.base import Entry as Entry
from gpurig.catalog.models.base import Range as Range
from gpurig.catalog.models.base import Source as Source
from gpurig.catalog.models.base import Sourced as Sourced
from gpurig.catalog.models.clouds import Attachable as Attachable
from gpurig.catalog.models.clouds import Cloud as Cloud
from gpurig.catalog.models.clouds import DriverImage as DriverImage
from gpurig.catalog.models.clouds import Family as Family
from gpurig.catalog.models.clouds import Gke as Gke
from gpurig.catalog.models.clouds import Retirement as Retirement
from gpurig.catalog.models.nvidia import AptRecipe as AptRecipe
from gpurig.catalog.models.nvidia import Cuda as Cuda
from gpurig.catalog.models.nvidia import Cudnn as Cudnn
from gpurig.catalog.models.nvidia import CudnnBuild as CudnnBuild
from gpurig.catalog.models.nvidia import CudnnSeries as CudnnSeries
from gpurig.catalog.models.nvidia import Drivers as Drivers
from gpurig.catalog.models.nvidia import Generation as Generation
from gpurig.catalog.models.nvidia import GpuModel as GpuModel
from gpurig.catalog.models.nvidia import KernelConflict as KernelConflict
from gpurig.catalog.models.nvidia import ModuleFlavour as ModuleFlavour
from gpurig.catalog.models.nvidia import NvidiaFile as NvidiaFile
from gpurig.catalog.models.nvidia import OperatingSystem as OperatingSystem
from gpurig.catalog.models.nvidia import Runfile as Runfile
from gpurig.catalog.models.nvidia import Toolkit as Toolkit
from gpurig.catalog.models.pypi import Pypi as Pypi
from gpurig.catalog.models.software import Build as Build
from gpurig.catalog.models.software import BuildSeries as BuildSeries
from gpurig.catalog.models.software import Containers as Containers
from gpurig.catalog.models.software import ExlaRecipe as ExlaRecipe
from gpurig.catalog.models.software import Framework as Framework
from gpurig.catalog.models.software import Note as Note
from gpurig.catalog.models.software import OldPackages as OldPackages
from gpurig.catalog.models.software import Ray as Ray
from gpurig.catalog.models.software import Release as Release
from gpurig.catalog.models.software import ResearchCode as ResearchCode
from gpurig.catalog.models.software import SourceBuild as SourceBuild
from gpurig.catalog.models.software import TheanoRecipe as TheanoRecipe
from gpurig.catalog.models.software import Wheel as Wheel
from gpurig.catalog.models.software import Workbench as Workbench
from gpurig.catalog.models.software import XlaBuild as XlaBuild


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
