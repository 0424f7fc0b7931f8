"""Checks an environment that holds the user's own packages, and adds its builds and its probe to its step."""

from collections.abc import Mapping
from dataclasses import replace

from gpurig.base.problems import Problem
from gpurig.base.versions import at_least, leading, satisfies
from gpurig.catalog import catalog
from gpurig.catalog.libraries import libraries
from gpurig.catalog.models.libraries import Compiled
from gpurig.plan import Recipe, SoftwarePlan, Step
from gpurig.plan.findings import Findings
from gpurig.planner.contents.items import needs_for, part_of, pins_for
from gpurig.planner.installers import toolkit
from gpurig.planner.installers.common import SoftwareRequest, StepContext, with_parameters, with_probe
from gpurig.planner.installers.own_packages import lacks_cuda_wheels
from gpurig.planner.installers.python import IMPORTS_RULE
from gpurig.planner.pypi import FROM_SOURCE, package_name
from gpurig.spec.dependencies import PYTHONS
from gpurig.spec.dependencies.reading import pythons_of_wheel, wheel_parts
from gpurig.spec.environments import PythonEnvironment

# Without a GPU, packages are compiled for the oldest one that all of them support.
_ANY_COMPUTE = "8.0"


def compiled_in(recipe: Recipe) -> dict[str, Compiled]:
    """Returns the packages that must be compiled for the GPU, each with the way to do it."""
    if recipe.pypi_pins:
        lines = [line for line in recipe.pypi_pins if FROM_SOURCE in line]
    else:
        # Until the packages are resolved, another index is assumed to be there for its wheels.
        has_wheels = any("://" in option for option in recipe.options)
        lines = [line for line in recipe.pypi if ".whl" not in line and not has_wheels]
    found = ((name, libraries().get(part_of(name) or "")) for name in map(package_name, lines))
    return {name: library.build for name, library in found if library and library.build}


def check_own(environment: PythonEnvironment, request: SoftwareRequest, findings: Findings) -> None:
    if recipe := request.software.recipes.get(environment.step):
        python = str(recipe.python)
        if recipe.pypi and not at_least(python, PYTHONS[-1]):
            fix = f"Take Python {PYTHONS[-1]} or later."
            findings.cannot_build(environment.key, f"packages from PyPI for Python {python}", fix)
        check_files(environment, python, findings)
        _check_nvcc(environment, recipe, request.software, findings)


def check_files(environment: PythonEnvironment, python: str, findings: Findings) -> None:
    """Reports what the readers noticed, and the packages of a lock that have no wheel."""
    for note in environment.dependencies.notes:
        (findings.warn if note.fix else findings.info)("limitation", environment.key, note.message, note.fix)
    for need in needs_for(environment.dependencies, python):
        if wheel_parts(need.url) and python in PYTHONS and python not in pythons_of_wheel(need.url):
            message = f"{need.where} has a wheel of {need.name} that is not for Python {python} on x86-64 Linux."
            findings.error("incompatible", environment.key, message, "Name one that is, or add a marker to the line.")
    pins = pins_for(environment.dependencies, python)
    lacking = [pin for pin in pins.values() if python not in pin.wheels]
    for pin in [pin for pin in lacking if not pin.has_source][:3]:
        message = f"{pin.where} has {pin.name} {pin.version}, with no file for Python {python} on x86-64 Linux."
        findings.error("incompatible", environment.key, message, "Lock the project for that platform too.")
    if sources := [f"{pin.name} {pin.version}" for pin in lacking if pin.has_source]:
        findings.add_problem(no_wheels_warning(environment.key, sources))
    if lacks_cuda_wheels(pins):
        message = f"{pins['torch'].where} has torch, but none of NVIDIA's wheels that it loads on Linux."
        findings.warn("limitation", environment.key, message, "They are added; the locked versions stay.")


def no_wheels_warning(key: str, packages: list[str]) -> Problem:
    message = f"These have no wheel, and are built on the machine: {', '.join(packages)}."
    return Problem("warning", "limitation", key, message)


def _check_nvcc(environment: PythonEnvironment, recipe: Recipe, software: SoftwarePlan, findings: Findings) -> None:
    chosen, compiled = software.environments.get(environment.step), compiled_in(recipe)
    for name, build in compiled.items():
        version = chosen.libraries.get(part_of(name) or "") if chosen else None
        if version and not satisfies(version, f">={build.oldest}"):
            fix = f"Take {build.oldest} or later, or name a wheel of it by its address."
            findings.cannot_build(environment.key, f"{name} {version} from its source on PyPI", fix)
        message = f"{name} has no wheel, so the machine compiles it once, in about {build.minutes} minutes on 8 cores."
        findings.warn("limitation", environment.key, message, "The wheel is kept on the data disk.")
    cuda = chosen.toolkits["pytorch"].cuda if chosen and "pytorch" in chosen.toolkits else None
    if not (chosen and cuda) or "cuda" not in software.recipes:
        return
    if leading(cuda, 1) == leading(software.cuda, 1) and toolkit.has_nvcc(software, ""):
        return
    source = "" if at_least(cuda, "12") else ", source: nvidia"
    fix = f'Write `cuda: {{version: "{cuda}"{source}}}` under gpurig:software.'
    for name in (name for name, build in compiled.items() if build.against_torch):
        findings.cannot_build(environment.key, f"{name} without an nvcc of PyTorch's CUDA {leading(cuda, 1)}", fix)
    for library in (libraries()[name] for name in chosen.libraries if libraries()[name].needs_nvcc):
        message = f"{library.title} cannot compile its kernels without an nvcc of PyTorch's CUDA {leading(cuda, 1)}."
        findings.warn("limitation", environment.key, message, fix)


def own_step(step: Step, environment: PythonEnvironment, context: StepContext) -> Step:
    recipe, chosen = context.recipes[step.name], context.plan.software.environments.get(step.name)
    gpu = catalog().gpus.get(context.plan.machine.gpu or "")
    compiled, compute = compiled_in(recipe), gpu.compute if gpu else _ANY_COMPUTE
    if compiled or any(FROM_SOURCE in line or "git+" in line for line in recipe.pypi_pins or recipe.pypi):
        # The builds use the machine's nvcc. Their limit allows for a machine with a quarter of the estimate's cores.
        minutes = step.minutes + 4 * sum(build.minutes for build in compiled.values())
        step = replace(
            step, minutes=minutes, after=(*step.after, *context.present("cuda")), texts=_builds(compiled, compute)
        )
        step = with_parameters(step, COMPUTE=compute)
    if any(" # from " in line for line in recipe.pypi_pins) and context.spec.mirrors.pytorch:
        step = with_parameters(step, TORCH_INDEX=catalog().pypi.torch_index, TORCH_MIRROR=context.spec.mirrors.pytorch)
    python, dependencies = str(recipe.python), environment.dependencies
    locked = pins_for(dependencies, python)
    listed = [
        need.name for need in needs_for(dependencies, python) if need.name and (need.name in locked or not locked)
    ]
    # A conda package need not be a Python one, so its absence is no failure.
    listed += [f"{need.name}?" for need in dependencies.conda if need.name not in ("python", "pip")]
    # JAX and TensorFlow have CUDA only where a plan gave it to them.
    planned = {*chosen.frameworks} - {*chosen.on_cpu} if chosen else {environment.framework}
    on_cpu = [
        name
        for name in catalog().wheels
        if name not in planned and (name != "pytorch" or (chosen and name in chosen.on_cpu))
    ]
    arguments = (
        f"--name={environment.name}",
        f"--on-cpu={','.join(on_cpu)}",
        f"--packages={','.join(dict.fromkeys(listed))}",
        *(["--may-fail"] if IMPORTS_RULE in context.spec.ignore_rules else []),
    )
    step = with_probe(step, "probes/environment_probe.py", *arguments)
    probes = ("probes/imports.py", *(f"probes/{name}_probe.py" for name in catalog().wheels))
    return replace(step, probe_files=(*step.probe_files, *probes))


def _builds(compiled: Mapping[str, Compiled], compute: str) -> dict[str, str]:
    """Returns the files that tell the step how to compile each package."""
    texts = {}
    for name, build in compiled.items():
        variables = build.env_for(compute) | {"GB_PER_JOB": str(build.gb_per_job)}
        texts[f"builds/{name}/variables"] = "".join(f"{key}={value}\n" for key, value in variables.items())
        texts[f"builds/{name}/requires"] = "".join(f"{requirement}\n" for requirement in build.requires)
    return texts
