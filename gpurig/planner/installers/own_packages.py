"""The recipe of an environment that holds the user's own packages."""

import re
from collections.abc import Mapping
from dataclasses import replace

from gpurig.base.versions import at_least, leading
from gpurig.catalog import catalog
from gpurig.catalog.libraries import libraries
from gpurig.compat.framework_rules import release
from gpurig.compat.request import known_versions
from gpurig.plan import PREFIXES, EnvironmentPlan, Recipe
from gpurig.planner.contents import contents_of, for_pypi
from gpurig.planner.contents.items import CPU, Item, needs_for, pins_for
from gpurig.planner.installers.common import SoftwareRequest
from gpurig.planner.installers.frameworks import numpy_limit, with_framework
from gpurig.planner.installers.python import FROM_OWN_LOCK, PROJECT, python_recipe
from gpurig.planner.pypi import package_name, pin_line
from gpurig.spec.dependencies import Dependencies, Pin
from gpurig.spec.environments import Environment, PythonEnvironment


def own_recipe(environment: PythonEnvironment, plain: Recipe | None, request: SoftwareRequest) -> Recipe | None:
    """Returns the recipe. `plain` is the one that the stack file alone gives."""
    dependencies, chosen = environment.dependencies, request.software.environments.get(environment.step)
    if chosen is None:
        return plain and _with_files(plain, dependencies, str(plain.python), environment)
    items = contents_of(environment, chosen.python)
    recipe = _with_frameworks(_bare(environment, chosen, items), environment, chosen, items, bool(request.machine.gpu))
    recipe = _with_files(recipe, dependencies, chosen.python, environment)
    if dependencies.conda:
        return _with_conda(recipe, dependencies, chosen, request)
    return _with_lock(recipe, pins_for(dependencies, chosen.python)) if dependencies.pins else recipe


def _bare(environment: PythonEnvironment, chosen: EnvironmentPlan, items: Mapping[str, Item]) -> Recipe:
    section, name = environment.section, environment.framework
    if isinstance(section, Environment):
        prefix = f"{name}-{chosen.frameworks[name]}" if name and name in chosen.frameworks else environment.step
        companions = catalog().wheels[name].companions if name else ()
        return python_recipe(environment.name, f"{PREFIXES}/{prefix}", section, companions, chosen.python)
    # A project gets nothing that it did not ask for.
    recipe = python_recipe(PROJECT, f"{PREFIXES}/{PROJECT}", Environment(python=section.python), (), chosen.python)
    return replace(recipe, pypi=tuple(dict.fromkeys(need.text for need in for_pypi(environment.dependencies, items))))


def _with_frameworks(
    recipe: Recipe, environment: PythonEnvironment, chosen: EnvironmentPlan, items: Mapping[str, Item], has_gpu: bool
) -> Recipe:
    """Returns the recipe held to the chosen versions, with the CUDA libraries that its own lines leave out."""
    limits: list[str] = []
    for name, version in chosen.frameworks.items():
        item = items.get(name, Item(catalog().wheels[name].package))
        if not item.from_conda:
            names_cuda = bool(item.cuda or getattr(environment.section, "cuda", None))
            on_gpu = has_gpu and name not in chosen.on_cpu
            ours = with_framework(recipe, name, version, chosen.toolkits[name], on_gpu, names_cuda)
            # PyTorch pins NVIDIA's wheels itself.
            limits += ours.constraints if "pytorch" not in chosen.frameworks else numpy_limit(name, version)
            limits += (
                []
                if item.exact or _is_ours_to_pin(name, item) or item.is_unreleased
                else [f"{item.package}=={version}"]
            )
            recipe = _merged(recipe, ours, name, item, bool(environment.dependencies.pins))
    for name, version in chosen.libraries.items():
        item = items[name]
        if item.from_conda or item.is_unreleased:
            continue
        # Below its newest release, only the catalog knows why a library must stay. Otherwise the indexes may say more.
        if not item.exact and version != libraries()[name].newest:
            limits.append(f"{item.package}<={version}")
        elif environment.resolved and item.exact and name != "triton":
            limits.append(f"{item.package}=={item.exact}")
    return replace(recipe, constraints=tuple(dict.fromkeys(limits)))


def _is_ours_to_pin(name: str, item: Item) -> bool:
    """Returns False for a pre-release or a package such as tensorflow-gpu, for which the user's line stands alone."""
    is_plain = not item.is_unreleased and (item.exact or "0").replace(".", "").isdigit()
    return is_plain and item.package in (catalog().wheels[name].package, "jaxlib")


def _merged(recipe: Recipe, ours: Recipe, name: str, item: Item, is_locked: bool) -> Recipe:
    """Returns the user's recipe with as much as it lacks of ours, which is the same with the framework added."""
    line, parameters = ours.pypi[0], ours.parameters
    if item.has_cuda_extra:
        # The user's own line brings the libraries, perhaps by another extra.
        line = re.sub(r"\[.*\]", "", line)
    if not _is_ours_to_pin(name, item):
        line, parameters = "", {key: value for key, value in parameters.items() if key not in ("VERSION", "MODULE")}
    if is_locked and name != "pytorch" and not item.has_cuda_extra and parameters.get("OWN_CUDA") != "conda":
        # It loads the machine's toolkit, which must therefore stay in reach.
        parameters = recipe.parameters
    backend = _backend(item, ours.torch_backend) if name == "pytorch" else recipe.torch_backend
    pypi = tuple(dict.fromkeys(filter(None, (line, *recipe.pypi, *ours.pypi[1:]))))
    return replace(ours, parameters=parameters, pypi=pypi, constraints=(), torch_backend=backend)


def _backend(torch: Item, chosen: str | None) -> str | None:
    """Returns PyTorch's variant. A +cuNNN build is only on PyTorch's index, even if PyPI's wheel has the same CUDA."""
    if torch.cuda == CPU:
        return CPU
    if torch.is_unreleased or "dev" in (torch.exact or ""):
        return None
    return f"cu{torch.cuda.replace('.', '')}" if torch.has_label and torch.cuda else chosen


def _with_files(recipe: Recipe, dependencies: Dependencies, python: str, environment: PythonEnvironment) -> Recipe:
    needs = needs_for(dependencies, python)
    # The user's own pin beats our limit, and so does any limit of theirs on NVIDIA's wheels.
    pinned = {one.name for one in needs if one.specifier.startswith("==") or (one.specifier and "nvidia" in one.name)}
    ours = (limit for limit in recipe.constraints if package_name(limit) not in pinned)
    names = {
        *(need.name for need in needs),
        *pins_for(dependencies, python),
        *(environment.resolved.others if environment.resolved else ()),
    }
    system = [library for name in sorted(names) for library in catalog().pypi.system.get(name, ())]
    urls = [need.url for need in needs] + [pin.url for pin in dependencies.pins]
    # An existing host may have no git.
    system += ["git"] if any(url.startswith("git+") for url in urls) else []
    return replace(
        recipe,
        conda=tuple(dict.fromkeys((*recipe.conda, *system))),
        constraints=(*ours, *(need.text for need in dependencies.constraints)),
        overrides=tuple(need.text for need in dependencies.overrides),
        options=dependencies.options,
    )


def _with_conda(
    recipe: Recipe, dependencies: Dependencies, chosen: EnvironmentPlan, request: SoftwareRequest
) -> Recipe:
    has_python = any(
        need.name == "python" and need.specifier.startswith(f"=={chosen.python}") for need in dependencies.conda
    )
    theirs = {need.name for need in dependencies.conda} - {"python"}
    ours = (spec for spec in recipe.conda[has_python:] if package_name(spec) not in theirs)
    limits = [limit for name, version in chosen.frameworks.items() for limit in numpy_limit(name, version)]
    limits += (
        [catalog().pypi.torch_channel_limit]
        if "pytorch" in dependencies.channels and "pytorch" in chosen.frameworks
        else []
    )
    pinned = {need.name for need in (*dependencies.conda, *dependencies.needs) if need.specifier.startswith("==")}
    specs = (
        *(need.text for need in dependencies.conda),
        *ours,
        *(one for one in limits if package_name(one) not in pinned),
    )
    # Conda takes a framework's CUDA build only if it is told that the driver runs it.
    cuda = next((one.cuda for one in chosen.toolkits.values() if one.cuda), None) or request.software.cuda
    newest = next(iter(known_versions("cuda", leading(cuda, 1))), cuda)
    parameters = recipe.parameters | {"CONDA_CUDA": newest if request.machine.gpu else ""}
    return replace(recipe, parameters=parameters, conda=tuple(dict.fromkeys(specs)), channels=dependencies.channels)


def _with_lock(recipe: Recipe, pins: Mapping[str, Pin]) -> Recipe:
    wanted = tuple(pin_line(pin._replace(hashes=(), index_url=""), None) for pin in pins.values())
    if lacks_cuda_wheels(pins):
        indexes = dict.fromkeys(f"--index={pin.index_url}" for pin in pins.values() if pin.index_url)
        return replace(recipe, pypi=wanted, constraints=(), torch_backend=None, options=tuple(indexes))
    lines = tuple(pin_line(pin, recipe.python) for pin in pins.values())
    parameters = recipe.parameters | {FROM_OWN_LOCK: "yes"}
    return replace(recipe, parameters=parameters, pypi=wanted, pypi_pins=lines, constraints=(), torch_backend=None)


def lacks_cuda_wheels(pins: Mapping[str, Pin]) -> bool:
    """Returns whether a lock has PyPI's torch without the libraries that it loads, as Poetry's does after a Mac."""
    version = ("torch" in pins and pins["torch"].version) or "+"
    known = () if "+" in version else known_versions("pytorch", f"=={version}")
    cuda = release("pytorch", known[0]).pypi_cuda if known else None
    return bool(cuda and at_least(cuda, "11.7")) and not any(name.startswith("nvidia-") for name in pins)
