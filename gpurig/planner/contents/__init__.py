"""Finds the frameworks and libraries among an environment's packages, and what the files say of each."""

import re
from collections.abc import Iterator, Mapping

from gpurig.base.versions import leading, satisfies
from gpurig.catalog import catalog
from gpurig.catalog.libraries import libraries
from gpurig.compat.framework_rules import release
from gpurig.compat.request import known_versions
from gpurig.planner.contents.items import (
    CPU,
    Item,
    item_of,
    joined,
    nearest_python,
    needs_for,
    part_of,
    pins_for,
    variant_in,
)
from gpurig.planner.contents.variant import with_variant
from gpurig.spec.dependencies import Dependencies, Need, Pin
from gpurig.spec.environments import PythonEnvironment


def contents_of(environment: PythonEnvironment, python: str) -> dict[str, Item]:
    """Returns the frameworks and libraries that the environment has with this Python, by the catalog's names."""
    dependencies = environment.dependencies
    items = _in_lock(dependencies, python) if dependencies.pins else _in_lists(dependencies, python)
    for name, found in (environment.resolved.versions if environment.resolved else {}).items():
        version, _, label = found.partition("+")
        wheel = catalog().wheels.get(name)
        package = wheel.package if wheel else name
        brought = Item(
            package,
            origin=f"The packages bring {package} {version}".strip(),
            from_conda="conda" in label,
            is_listed=False,
        )
        item = items.get(name) or _constrained(brought, dependencies, python)
        if version and not item.exact:
            origin = f"{item.origin}, which resolves to {version}" if name in items else item.origin
            item = item._replace(specifier=f"=={version}", origin=origin)
        items[name] = item._replace(cuda=variant_in(label) or item.cuda) if item.from_conda else item
    if (torch := items.get("pytorch")) and not dependencies.pins:
        torch = torch._replace(
            is_unreleased=torch.is_unreleased or any("/nightly" in one for one in dependencies.options)
        )
        items["pytorch"] = with_variant(torch, items, dependencies, python)
    return items


def _in_lists(dependencies: Dependencies, python: str) -> dict[str, Item]:
    items: dict[str, Item] = {}
    needs = [_named(need) for need in needs_for(dependencies, python)]
    listed = [(need, False) for need in (*needs, *_implied(needs))] + [(one, True) for one in dependencies.conda]
    # JAX's own version says more than that of jaxlib, which can be a release behind.
    for need, is_conda in sorted(listed, key=lambda pair: pair[0].name == "jaxlib"):
        if name := part_of(need.name, is_conda):
            item = item_of(need, is_conda)
            # pip leaves conda's build in place, unless it asks for another version.
            if name not in items or (is_conda and not items[name].from_conda and _may_stay(item, items[name])):
                items[name] = _constrained(item, dependencies, python)
            elif is_conda == items[name].from_conda:
                is_minor = need.name == "jaxlib" and items[name].specifier
                items[name] = joined(items[name], item._replace(specifier="") if is_minor else item)
    users = [item for name, item in items.items() if name in libraries() and libraries()[name].needs_torch]
    if users and "pytorch" not in items:
        torch = Item("torch", origin=users[0].origin, from_conda=all(item.from_conda for item in users))
        items["pytorch"] = _constrained(torch, dependencies, python)
    return items


def _named(need: Need) -> Need:
    """Returns a bare repository with the name of the library that it holds, if it is a known one."""
    repository = re.fullmatch(r"git\+\w+://[^/]+/[^/]+/([\w-]+)[^#]*", need.url)
    return (
        need._replace(name=catalog().pypi.repositories.get(repository[1], "")) if repository and not need.name else need
    )


def _implied(needs: list[Need]) -> Iterator[Need]:
    """Yields the frameworks that other lines stand for, such as the PyTorch in the name of an extension's wheel."""
    for need in needs:
        if built_for := re.search(r"\+\w*?(?:torch(\d)\.(\d+)|pt(\d)(\d+)cu)", need.specifier):
            yield need._replace(name="torch", specifier=f"=={'.'.join(filter(None, built_for.groups()))}.*", url="")
        for wheel in catalog().wheels.values():
            if need.name in wheel.users:
                yield Need(need.text, wheel.package, need.where)


def _may_stay(conda: Item, pip: Item) -> bool:
    series = re.match(r"==([\d.]*\d)", conda.specifier)
    return not pip.has_label and (not pip.specifier or bool(series and satisfies(series[1], pip.specifier)))


def for_pypi(dependencies: Dependencies, items: Mapping[str, Item]) -> list[Need]:
    """Returns the requirements, without those for a framework or library that conda supplies."""
    supplied = {name for name, item in items.items() if item.from_conda}
    return [need for need in dependencies.needs if not (supplied and part_of(need.name) in supplied)]


def _constrained(item: Item, dependencies: Dependencies, python: str) -> Item:
    for limit in (*dependencies.constraints, *dependencies.overrides):
        if limit.name == item.package and nearest_python(python) in limit.pythons:
            item = joined(item, item_of(limit, False))
    return item


def _in_lock(dependencies: Dependencies, python: str) -> dict[str, Item]:
    pins, items = pins_for(dependencies, python), {}
    runtime, cudnn = (_wheel_version(pins, name) for name in ("nvidia-cuda-runtime", "nvidia-cudnn"))
    listed = {need.name for need in dependencies.needs}
    for pin in pins.values():
        # Triton comes with every PyTorch, so it is judged only if the project asks for it.
        if pin.version and (name := part_of(pin.name)) and name not in items and (name != "triton" or name in listed):
            text = f"{pin.name}=={pin.version}"
            item = item_of(Need(text, pin.name, pin.where, f"=={pin.version}"), False)
            item = item._replace(cuda_origin=item.origin, is_listed=not listed or name in map(part_of, listed))
            if name == "pytorch" and not item.cuda:
                known = known_versions(name, item.specifier)
                item = item._replace(cuda=(release(name, known[0]).pypi_cuda if known else None) or runtime)
            elif name == "jax":
                plugin = next((found[1] for one in pins if (found := re.fullmatch(r"jax-cuda(\d+)-plugin", one))), None)
                series = plugin or variant_in(pins["jaxlib"].version if "jaxlib" in pins else "")
                has_own = bool(series and runtime and leading(runtime, 1) == leading(series, 1) and cudnn)
                item = item._replace(
                    cuda=runtime if has_own else series or CPU, cudnn=cudnn if has_own else None, has_cuda_extra=has_own
                )
            elif name == "tensorflow" and not item.cuda and _wheel_version(pins, "nvidia-cuda-nvcc"):
                item = item._replace(cuda=runtime, cudnn=cudnn, has_cuda_extra=True)
            items[name] = item
    return items


def _wheel_version(pins: Mapping[str, Pin], wheel: str) -> str | None:
    found = (pin.version for name, pin in pins.items() if re.fullmatch(rf"{wheel}(-cu\d+)?", name))
    return next((".".join(version.split(".")[:2]) for version in found), None)
