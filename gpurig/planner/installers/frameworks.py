"""PyTorch, TensorFlow and JAX. With a GPU each brings its own CUDA, so none depends on the machine's toolkit."""

from dataclasses import replace

from gpurig.base.versions import at_least, leading, parts, pin_to
from gpurig.catalog import catalog
from gpurig.clouds import cloud_named
from gpurig.compat.request import known_versions
from gpurig.plan import PREFIXES, Recipe, Step, Toolkit
from gpurig.plan.findings import Findings
from gpurig.planner.disks import MIN_BOOT_GB
from gpurig.planner.installers.common import SoftwareRequest, StepContext, with_probe
from gpurig.planner.installers.python import (
    DEFAULT_PYTHON,
    OLDEST_PYTHON,
    check_python,
    environment_step,
    is_too_old,
    python_recipe,
    release_like,
)
from gpurig.spec.environments import Framework

# An estimate for a framework with its own CUDA libraries.
_FRAMEWORK_GB = 7


def _asked(request: SoftwareRequest) -> dict[str, Framework]:
    named = {name: getattr(request.spec.software.frameworks, name) for name in catalog().wheels}
    return {name: wanted for name, wanted in named.items() if wanted and name in request.software.frameworks}


def recipes(request: SoftwareRequest) -> dict[str, Recipe]:
    made = {name: framework_recipe(name, wanted, request) for name, wanted in _asked(request).items()}
    return {name: recipe for name, recipe in made.items() if recipe}


def framework_recipe(name: str, wanted: Framework, request: SoftwareRequest) -> Recipe | None:
    version, wheel = request.software.frameworks[name], catalog().wheels[name]
    known = release_like(name, version)
    python = min(DEFAULT_PYTHON, known.python[1], key=parts) if known.python else DEFAULT_PYTHON
    python = max(python, known.python[0], key=parts) if known.python else python
    if is_too_old(name, version):
        return None
    recipe = python_recipe(name, f"{PREFIXES}/{name}-{version}", wanted, wheel.companions, python)
    return with_framework(
        recipe, name, version, request.software.toolkit_of(name), bool(request.machine.gpu), bool(wanted.cuda)
    )


def with_framework(
    recipe: Recipe, name: str, version: str, toolkit: Toolkit, has_gpu: bool, names_cuda: bool
) -> Recipe:
    """Returns the recipe with a framework, as its first requirement, and with the CUDA libraries that it needs."""
    known, wheel = release_like(name, version), catalog().wheels[name]
    series = leading(toolkit.cuda, 1) if toolkit.cuda else max(wheel.extras, default="")
    extra = wheel.extras.get(series) if has_gpu and known.brings_cuda else None
    package = f"{wheel.package}[{extra}]" if extra else wheel.package
    pinned = package + pin_to(version)
    recipe = replace(recipe, pypi=tuple(dict.fromkeys((pinned, *recipe.pypi))), constraints=numpy_limit(name, version))
    parameters = recipe.parameters | {"VERSION": version, "MODULE": wheel.package}
    if name == "pytorch":
        # Even without a GPU: the wheel that is on PyPI loads its CUDA libraries when it is imported.
        is_new = not known_versions(name, version) and not names_cuda
        on_pypi = is_new or known.pypi_cuda == toolkit.cuda or not (has_gpu or names_cuda)
        backend = None if on_pypi or not toolkit.cuda else "cu" + str(toolkit.cuda).replace(".", "")
        parameters |= {"OWN_CUDA": "linked"}
        return replace(recipe, parameters=parameters, torch_backend=backend)
    if not has_gpu:
        return replace(recipe, parameters=parameters)
    if extra is None and toolkit.cudnn:
        libraries = (f"cudatoolkit={toolkit.cuda}", f"cudnn={leading(str(toolkit.cudnn), 1)}")
        tools = (wheel.xla_tools[series],) if series in wheel.xla_tools else ()
        conda, pypi = (*recipe.conda, *libraries), (*recipe.pypi, *tools)
        return replace(recipe, parameters=parameters | {"OWN_CUDA": "conda"}, conda=conda, pypi=pypi)
    constraints = _toolkit_wheels(toolkit) if toolkit.cudnn and at_least(version, wheel.takes_toolkit_from) else ()
    own_cuda = "wheels" if name == "tensorflow" else "linked"
    return replace(
        recipe, parameters=parameters | {"OWN_CUDA": own_cuda}, constraints=(*recipe.constraints, *constraints)
    )


def numpy_limit(name: str, version: str) -> tuple[str, ...]:
    return () if at_least(version, catalog().wheels[name].numpy2_safe_from) else ("numpy<2",)


def _toolkit_wheels(toolkit: Toolkit) -> tuple[str, ...]:
    """Returns constraints for NVIDIA's wheels, whose newest versions may not run on this driver or GPU."""
    series, cudnn = leading(str(toolkit.cuda), 1), str(toolkit.cudnn)
    # From CUDA 13 on, only the libraries that are no part of the toolkit have the series in their names.
    suffix = f"-cu{series}" if not at_least(series, "13") else ""
    return (
        *(f"nvidia-{part}{suffix}=={toolkit.cuda}.*" for part in ("cuda-runtime", "cuda-nvcc", "cuda-nvrtc")),
        *([] if suffix else [f"nvidia-{part}=={toolkit.cuda}.*" for part in ("nvvm", "cuda-crt")]),
        f"nvidia-cudnn-cu{series}{pin_to(cudnn, 4)}",
    )


def _check_boot_disk_space(request: SoftwareRequest, findings: Findings) -> None:
    count, boot = len(_asked(request)), request.spec.disks.boot
    needed = MIN_BOOT_GB + _FRAMEWORK_GB * (count - 1)
    if request.machine.gpu and cloud_named(request.machine.cloud).has_vms and MIN_BOOT_GB <= boot < needed:
        message = f"{count} frameworks, each with its own CUDA, may not fit in {boot} GB."
        findings.warn("limitation", "disks.boot", message, f"Write {needed}GB or more.")


def check(request: SoftwareRequest, findings: Findings) -> None:
    _check_boot_disk_space(request, findings)
    for name, wanted in _asked(request).items():
        path, version = f"software.frameworks.{name}", request.software.frameworks[name]
        title = catalog().frameworks[name].title
        check_python(path, f"{title} {version}", wanted, release_like(name, version).python, findings)
        recipe = request.software.recipes.get(name)
        if not wanted.build and (recipe is None or not at_least(recipe.python or "0", OLDEST_PYTHON)):
            fix = (
                f"It installs releases that run on Python {OLDEST_PYTHON} or later. Remove the version for the newest."
            )
            findings.cannot_build(path, f"{title} {version}", fix)


def steps(context: StepContext) -> list[Step]:
    names = [name for name in catalog().wheels if getattr(context.spec.software.frameworks, name)]
    return [with_probe(environment_step(name, context), f"probes/{name}_probe.py") for name in names]
