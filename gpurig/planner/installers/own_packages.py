"""The recipe of an environment that holds the user's own packages."""

from collections.abc import Mapping
from dataclasses import replace

from gpurig.base.versions import at_least, leading
from gpurig.catalog import catalog
from gpurig.catalog.libraries import libraries
from gpurig.compat.framework_rules import release
from gpurig.compat.request import known_versions
from gpurig.plan import PREFIXES, EnvironmentPlan, Recipe
from gpurig.planner.contents import CPU, Item, contents_of, for_pypi, needs_for, pins_for
from gpurig.planner.installers.common import SoftwareRequest
from gpurig.planner.installers.frameworks import with_framework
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
    is_locked, limits = bool(environment.dependencies.pins), []
    for name, version in chosen.frameworks.items():
        wheel = catalog().wheels[name]
        item = items.get(name, Item(wheel.package))
        if item.from_conda:
            continue
        names_cuda = bool(item.cuda or getattr(environment.section, "cuda", None))
        with_it = with_framework(
            recipe, name, version, chosen.toolkits[name], has_gpu and name not in chosen.on_cpu, names_cuda
        )
        ours, *rest = with_it.pypi
        if name == "pytorch":
            with_it = replace(with_it, torch_backend=_backend(item, with_it.torch_backend))
        elif item.has_cuda_extra:
            ours = ours.replace(ours.partition("==")[0], wheel.package)
        # A pre-release, or a package such as tensorflow-gpu, is asked for by the user's own line alone.
        if item.package not in (wheel.package, "jaxlib") or (item.exact and not item.exact.replace(".", "").isdigit()):
            parameters = {key: value for key, value in with_it.parameters.items() if key not in ("VERSION", "MODULE")}
            with_it = replace(with_it, parameters=parameters)
            limits += [] if item.exact else [f"{item.package}=={version}"]
        else:
            rest.insert(0, ours)
        # PyTorch pins NVIDIA's wheels itself, and a lock has its own.
        limits += with_it.constraints if name == "pytorch" or "pytorch" not in chosen.frameworks else ()
        if (
            is_locked
            and name != "pytorch"
            and not item.has_cuda_extra
            and with_it.parameters.get("OWN_CUDA") != "conda"
        ):
            with_it = replace(with_it, parameters=recipe.parameters)
        recipe = replace(with_it, pypi=tuple(rest), constraints=())
    for name, version in chosen.libraries.items():
        item = items[name]
        # Below its newest release, only the catalog knows why a library must stay. Otherwise the indexes may say more.
        if not (item.exact or item.from_conda) and version != libraries()[name].newest:
            limits.append(f"{item.package}<={version}")
        elif environment.resolved and item.exact and not item.from_conda and name != "triton":
            limits.append(f"{item.package}=={item.exact}")
    return replace(recipe, constraints=tuple(limits))


def _backend(torch: Item, chosen: str | None) -> str | None:
    """Returns PyTorch's variant. A +cuNNN build is only on PyTorch's index, even if PyPI's wheel has the same CUDA."""
    if torch.cuda == CPU:
        return CPU
    if torch.exact and "dev" in torch.exact:
        return None
    return f"cu{torch.cuda.replace('.', '')}" if torch.has_label and torch.cuda else chosen


def _with_files(recipe: Recipe, dependencies: Dependencies, python: str, environment: PythonEnvironment) -> Recipe:
    needs = needs_for(dependencies, python)
    pinned = {need.name for need in needs if need.specifier.startswith("==")}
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
    specs = (*(need.text for need in dependencies.conda), *recipe.conda[has_python:])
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
    version = pins["torch"].version if "torch" in pins else "+"
    known = () if "+" in version else known_versions("pytorch", f"=={version}")
    cuda = release("pytorch", known[0]).pypi_cuda if known else None
    return bool(cuda and at_least(cuda, "11.7")) and not any(name.startswith("nvidia-") for name in pins)
