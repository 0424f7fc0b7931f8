"""The rules between the hardware, the system and NVIDIA's software. Each yields what fails or is unknown."""

from collections.abc import Iterator
from functools import cache
from typing import Literal, NamedTuple

from gpurig.base.versions import at_least, between, format_range, leading, parts, within
from gpurig.catalog import catalog
from gpurig.catalog.models.nvidia import Generation, GpuModel, ModuleFlavour, OperatingSystem
from gpurig.compat.request import Finding, VersionRequest

# The form in which GPU code reaches the GPU.
Code = Literal["compiled here", "machine code", "ptx"]
FLAVOURS: tuple[ModuleFlavour, ...] = ("open", "proprietary")
RULES = {
    "gpu-os": "The system has a driver for the GPU.",
    "gpu-driver": "The driver is neither older than the GPU nor past its last branch.",
    "gpu-cuda": "The toolkit can target the GPU.",
    "gpu-cudnn": "cuDNN supports the GPU.",
    "driver-source": "The system, or the chosen source, carries the driver.",
    "driver-kernel": "The driver's module builds against the kernel.",
    "driver-cuda": "The driver is new enough for the toolkit.",
    "cuda-source": "NVIDIA's packages for the system, or conda-forge, carry the toolkit.",
    "cuda-cudnn": "cuDNN has a build for the toolkit.",
    "framework-os": "The framework's binaries run on the system.",
    "framework-python": "The framework supports the Python.",
    "framework-cuda": "The framework has a build for the toolkit.",
    "framework-cudnn": "That build loads the cuDNN.",
    "framework-gpu": "That build has code for the GPU.",
    "library-os": "The library's wheel runs on the system.",
    "library-python": "The library supports the Python.",
    "library-torch": "The library and PyTorch accept each other's versions.",
    "library-pins": "The libraries accept each other's versions.",
    "library-cuda": "The library has a build for PyTorch's CUDA, or for the toolkit.",
    "library-cudnn": "That build loads the cuDNN.",
    "library-gpu": "The library supports the GPU.",
}


class Platform(NamedTuple):
    """The parts that the solver takes as given."""

    gpu_name: str | None
    os_name: str | None
    kernel: str | None
    python: str | None
    driver_source: str | None
    cuda_source: str | None
    driver_module: str | None = None

    @classmethod
    def of(cls, request: VersionRequest) -> "Platform":
        keys = ("gpu", "os", "kernel", "python", "driver_source", "cuda_source", "driver_module")
        return cls(*map(request.get, keys))

    @property
    def gpu(self) -> GpuModel | None:
        return catalog().gpus[self.gpu_name] if self.gpu_name else None

    @property
    def os(self) -> OperatingSystem | None:
        return catalog().os[self.os_name] if self.os_name else None

    @property
    def on_mac(self) -> bool:
        return self.os is not None and self.os.is_mac


def fails(rule: str, about: tuple[str, ...], message: str) -> Finding:
    return Finding("fails", rule, about, message)


def doubt(rule: str, about: tuple[str, ...], message: str) -> Finding:
    return Finding("unknown", rule, about, message)


def generation_of(gpu: GpuModel) -> Generation:
    return next(generation for generation in catalog().generations.values() if between(gpu.compute, generation.compute))


@cache
def minimum_driver(cuda: str) -> str:
    """Returns the oldest driver that can run the toolkit at all."""
    floors = (catalog().cuda.minor_version_floors.get(leading(cuda, 1)), full_support_driver(cuda))
    return min(filter(None, floors), key=parts, default="0")


@cache
def full_support_driver(cuda: str) -> str | None:
    toolkit = catalog().cuda.toolkits.get(leading(cuda, 2))
    return toolkit.driver if toolkit else None


def platform_rules(on: Platform) -> Iterator[Finding]:
    if on.os and on.os.toolkits is None:
        yield fails("gpu-os", ("os",), "NVIDIA has no driver for macOS after 10.13.")
    elif on.os and on.gpu and on.os.max_compute and not at_least(on.os.max_compute, on.gpu.compute):
        yield fails("gpu-os", ("os", "gpu"), f"NVIDIA's driver for {on.os_name} is too old for the {on.gpu_name}.")


def driver_rules(on: Platform, driver: str) -> Iterator[Finding]:
    branch, build = leading(driver, 1), _build_of(driver)
    if gpu := on.gpu:
        about, last = ("driver", "gpu"), generation_of(gpu).last_driver
        if not at_least(build, gpu.first_driver):
            yield fails("gpu-driver", about, f"The {on.gpu_name} needs driver {gpu.first_driver} or later.")
        elif not at_least(build, gpu.proven_driver):
            message = f"The {on.gpu_name} is known to work only from driver {gpu.proven_driver}."
            yield doubt("gpu-driver", about, message)
        elif between(branch, gpu.doubtful_drivers):
            yield doubt("gpu-driver", about, f"A driver near branch {branch} is reported to reject the {on.gpu_name}.")
        elif last and not at_least(last, branch):
            yield fails("gpu-driver", about, f"Branch {last} is the last driver for the {on.gpu_name}.")
    yield from _driver_kernel_rule(on, build)
    if not on.on_mac:
        yield from _driver_source_rule(on, driver, branch)


def _build_of(driver: str) -> str:
    return catalog().drivers.branches.get(driver, driver)


def unfit_modules(gpu_name: str | None, driver: str) -> dict[ModuleFlavour, str]:
    """Returns the module flavours that the branch lacks or that cannot drive the GPU, each with the reason."""
    drivers, branch, gpu = catalog().drivers, leading(driver, 1), catalog().gpus.get(gpu_name or "")
    unfit: dict[ModuleFlavour, str] = {}
    if not at_least(branch, drivers.open_module_from):
        unfit["open"] = f"Branch {branch} has no open module."
    if not at_least(drivers.proprietary_module_until, branch):
        unfit["proprietary"] = f"Branch {branch} has no proprietary module."
    for flavour in FLAVOURS:
        if gpu and flavour not in generation_of(gpu).modules:
            unfit[flavour] = f"The {flavour} module does not support the {gpu_name}."
    return unfit


def unbuildable_modules(on: Platform, driver: str) -> dict[ModuleFlavour, str]:
    """Returns the module flavours that do not compile, each with the kernel version that breaks it."""
    kernel = on.kernel or (on.os.kernel if on.os else None)
    found: dict[ModuleFlavour, str] = {}
    if on.driver_source == "signed":
        return found
    # A distribution patches its packages, and its recipe lists those that build. A preinstalled module is built.
    from_nvidia = on.driver_source not in ("distro", "preinstalled")
    for conflict in catalog().drivers.kernel_conflicts:
        if not conflict.covers(_build_of(driver)) or (conflict.module and not from_nvidia):
            continue
        flavours = (conflict.module,) if conflict.module else FLAVOURS
        if kernel and conflict.holds_for(kernel):
            found |= dict.fromkeys(flavours, kernel)
        # A conflict that was reported for a system applies unless the request names its own kernel.
        elif conflict.os and conflict.os == on.os_name and not on.kernel:
            found |= dict.fromkeys(flavours, conflict.kernel)
    return found


def _driver_kernel_rule(on: Platform, build: str) -> Iterator[Finding]:
    broken, unfit = unbuildable_modules(on, build), unfit_modules(on.gpu_name, build)
    fitting = [flavour for flavour in FLAVOURS if flavour not in unfit]
    choices = [flavour for flavour in fitting if flavour == on.driver_module] or fitting or FLAVOURS
    if all(flavour in broken for flavour in choices):
        module = "module" if len(broken) == len(FLAVOURS) else f"{choices[0]} module"
        message = f"The {module} of driver {build} does not build against kernel {broken[choices[0]]}."
        yield fails("driver-kernel", ("driver", "kernel" if on.kernel else "os"), message)


def lack_of_signed_module(on: Platform, branch: str) -> str | None:
    """Returns why the system has no signed module of this branch that serves the GPU, or None if it has one."""
    if not (on.os and on.os.signed_drivers):
        return f"{on.os_name} has no signed modules"
    if branch not in on.os.signed_drivers:
        return f"{on.os_name} has signed modules only of {' and '.join(on.os.signed_drivers)}"
    if on.gpu_name in catalog().drivers.signed.unfit_gpus:
        return f"the {on.gpu_name} needs nvlsm from NVIDIA's repository"
    return None


def _driver_source_rule(on: Platform, driver: str, branch: str) -> Iterator[Finding]:
    about, system, runfiles = ("driver", "driver_source", "os"), on.os, catalog().drivers.runfiles
    if on.driver_source == "runfile" and not any(within(build, driver) for build in runfiles):
        message = f"The catalog has checksums only for {', '.join(runfiles)}; any other runfile needs url and sha256."
        yield fails("driver-source", about, message)
    if system is None or system.drivers is None:
        return
    if on.driver_source == "signed" and (lack := lack_of_signed_module(on, branch)):
        yield fails("driver-source", about, f"No signed module fits: {lack}.")
    carried = f"NVIDIA's repository for {on.os_name} carries the drivers {format_range(system.drivers)}."
    if on.driver_source == "distro" and branch not in system.distro_drivers:
        message = f"{on.os_name} itself carries {', '.join(system.distro_drivers) or 'no driver'}."
        yield fails("driver-source", about, message)
    elif on.driver_source == "nvidia" and not between(branch, system.drivers):
        yield fails("driver-source", about, carried)
    elif on.driver_source is None and not between(branch, system.drivers) and branch not in system.distro_drivers:
        yield (fails if system.drivers_confirmed else doubt)("driver-source", ("driver", "os"), carried)


def driver_cuda_rule(on: Platform, driver: str | None, cuda: str | None) -> Iterator[Finding]:
    # On macOS, CUDA's driver is a separate package from the display driver.
    if driver and cuda and not on.on_mac and not at_least(driver, minimum_driver(cuda)):
        yield fails("driver-cuda", ("cuda", "driver"), f"CUDA {cuda} needs driver {minimum_driver(cuda)} or later.")


def toolkit_rules(on: Platform, cuda: str, code: Code, installed: bool) -> Iterator[Finding]:
    """Yields the findings on a toolkit. `installed` means that it goes on the machine, not inside a wheel."""
    if gpu := on.gpu:
        last = generation_of(gpu).last_cuda
        if last and not at_least(last, cuda):
            yield fails("gpu-cuda", ("cuda", "gpu"), f"CUDA {last} is the last for the {on.gpu_name}.")
        elif not at_least(cuda, gpu.first_cuda):
            # Code that was built for an earlier GPU may run, but not PTX from a whole CUDA series before.
            series_before = not at_least(leading(cuda, 1), leading(gpu.first_cuda, 1))
            certain = code == "compiled here" or (code == "ptx" and series_before)
            message = f"CUDA supports the {on.gpu_name} from {gpu.first_cuda}."
            yield (fails if certain else doubt)("gpu-cuda", ("cuda", "gpu"), message)
    if not installed:
        return
    on_conda_forge = catalog().cuda.toolkits[cuda].conda_forge
    if on.cuda_source == "conda-forge" and not on.on_mac:
        if on_conda_forge == "none":
            yield fails("cuda-source", ("cuda", "cuda_source"), f"conda-forge has no CUDA {cuda}.")
        elif on_conda_forge == "unknown":
            yield doubt("cuda-source", ("cuda", "cuda_source"), f"conda-forge's CUDA {cuda} is not confirmed.")
    elif on.cuda_source == "nvidia" and not on.on_mac and cuda in catalog().cuda.installers:
        # The toolkit is unpacked from the installer and gets its own compiler, so the system does not matter.
        return
    elif on.os and on.os.toolkits and not between(cuda, on.os.toolkits):
        yield fails(
            "cuda-source", ("cuda", "os"), f"NVIDIA offers CUDA {format_range(on.os.toolkits)} for {on.os_name}."
        )


def cudnn_rules(on: Platform, cuda: str, cudnn: str) -> Iterator[Finding]:
    series = catalog().cudnn.series[cudnn]
    if not between(cuda, series.cuda):
        yield fails("cuda-cudnn", ("cudnn", "cuda"), f"cuDNN {cudnn} is built for CUDA {format_range(series.cuda)}.")
    if gpu := on.gpu:
        about = ("cudnn", "gpu")
        if not at_least(gpu.compute, series.min_compute):
            needs = f"cuDNN {cudnn} needs compute capability {series.min_compute}"
            yield fails("gpu-cudnn", about, f"{needs}; the {on.gpu_name} has {gpu.compute}.")
        elif not at_least(cudnn, gpu.first_cudnn):
            certain = not within(cudnn, leading(gpu.first_cudnn, 1))
            message = f"cuDNN supports the {on.gpu_name} from {gpu.first_cudnn}."
            yield (fails if certain else doubt)("gpu-cudnn", about, message)
