"""Finds the frameworks and libraries among an environment's packages, and what the files say of each."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

from gpurig.base.versions import leading, parts, satisfies
from gpurig.catalog import catalog
from gpurig.catalog.libraries import libraries, library_of
from gpurig.compat.framework_rules import release
from gpurig.compat.request import known_versions
from gpurig.spec.dependencies import PYTHONS, Dependencies, Need, Pin
from gpurig.spec.environments import PythonEnvironment

CPU = "cpu"


class Item(NamedTuple):
    """A framework or library in an environment."""

    package: str
    # A PEP 440 specifier set without a local label, or empty for any version.
    specifier: str = ""
    # The CUDA version of its build, CPU for a build without CUDA, or None if the choice is ours.
    cuda: str | None = None
    # The line that asks for it, as "requirements.txt:3 has torch==2.4.1".
    origin: str = ""
    cuda_origin: str = ""
    # Whether a requirement names a +cuNNN build, or an extra with CUDA's libraries.
    has_label: bool = False
    has_cuda_extra: bool = False
    from_conda: bool = False
    cudnn: str | None = None
    # False if it only comes with another package.
    is_listed: bool = True
    # Whether it comes from a repository or a nightly index, where the catalog's releases say little.
    is_unreleased: bool = False
    # Two lines that no version meets together.
    clash: str = ""

    @property
    def exact(self) -> str | None:
        pins = (one[2:] for one in self.specifier.split(",") if one.startswith("==") and "*" not in one)
        return next(pins, None)


def nearest_python(python: str) -> str:
    """Returns the Python whose markers stand for this one's."""
    return python if python in PYTHONS else (min if parts(python) < (3, 8) else max)(PYTHONS, key=parts)


def pins_for(dependencies: Dependencies, python: str) -> dict[str, Pin]:
    """Returns a lock's packages by name. Poetry can lock several builds under one marker; CUDA's then wins."""
    fitting = [pin for pin in dependencies.pins if nearest_python(python) in pin.pythons]
    return {pin.name: pin for pin in sorted(fitting, key=lambda pin: (pin.name, "+cu" in pin.version))}


def needs_for(dependencies: Dependencies, python: str) -> list[Need]:
    """Returns the requirements for this Python. An override replaces one, or removes it if its marker is false."""
    python, overridden = nearest_python(python), {one.name for one in dependencies.overrides}
    overrides = {one.name: one for one in dependencies.overrides if python in one.pythons}
    needs = (need for need in dependencies.needs if python in need.pythons)
    return [overrides.get(need.name, need) for need in needs if need.name in overrides or need.name not in overridden]


@cache
def part_of(package: str, is_conda: bool = False) -> str | None:
    """Returns the catalog's name for the framework or library that a package holds."""
    for name, wheel in catalog().wheels.items():
        if package in (wheel.conda_names if is_conda else (wheel.package, *wheel.other_names)):
            return name
    return found[0] if (found := library_of(package)) else None


def variant_in(label: str) -> str | None:
    """Returns the CUDA version in a local version or a conda build, or CPU if it names another kind of build."""
    # As in cuda11.8, cuda12, cu126 and cu92.
    if found := re.search(r"cu(?:da)?(1\d|[89])\.?(\d)?", label):
        return ".".join(filter(None, found.groups()))
    return CPU if re.search(r"cpu|rocm|xpu", label) else None


def origin_of(need: Need) -> str:
    text = need.text.partition(";")[0].strip()
    return f"{need.where} has {text}" if need.where else f"The stack lists {text}"


def _item(need: Need, is_conda: bool) -> Item:
    label = "".join(re.findall(r"\+[\w.]+", need.specifier))
    specifier = re.sub(r"\+[\w.]+", "", need.specifier).replace("===", "==")
    extras = " ".join(sorted(need.extras))
    implied = (library_of(need.name) or ("", None))[1] or (CPU if need.name.endswith("-cpu") else None)
    cuda = variant_in(label) or implied or (variant_in(extras) if is_conda or need.name == "jax" else None)
    origin, has_extra = origin_of(need), not is_conda and "cuda" in extras and need.name != "torch"
    item = Item(need.name, specifier, cuda, origin, origin if cuda else "", bool(label), has_extra, is_conda)
    return item._replace(is_unreleased=need.url.startswith("git+"))


def _joined(first: Item, second: Item) -> Item:
    is_closer = bool(second.exact and not first.exact) or not first.specifier
    both = ",".join(dict.fromkeys(filter(None, f"{first.specifier},{second.specifier}".split(","))))
    name, pin = part_of(first.package, first.from_conda) or "", first.exact or second.exact
    if pin:
        is_clash = not satisfies(pin, both)
    else:
        each = (first.specifier, second.specifier)
        is_clash = all(one and known_versions(name, one) for one in each) and not known_versions(name, both)
    return first._replace(
        specifier=both,
        clash=first.clash or (f"{first.origin}, but {second.origin}" if is_clash else ""),
        cuda=first.cuda or second.cuda,
        origin=second.origin if is_closer and second.specifier else first.origin,
        cuda_origin=first.cuda_origin or second.cuda_origin,
        has_label=first.has_label or second.has_label,
        has_cuda_extra=first.has_cuda_extra or second.has_cuda_extra,
    )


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
        items["pytorch"] = _with_variant(torch, items, dependencies, python)
    return items


def _in_lists(dependencies: Dependencies, python: str) -> dict[str, Item]:
    items: dict[str, Item] = {}
    needs = [_named(need) for need in needs_for(dependencies, python)]
    listed = [(need, False) for need in (*needs, *_implied(needs))] + [(one, True) for one in dependencies.conda]
    # JAX's own version says more than that of jaxlib, which can be a release behind.
    for need, is_conda in sorted(listed, key=lambda pair: pair[0].name == "jaxlib"):
        if name := part_of(need.name, is_conda):
            item = _item(need, is_conda)
            # pip leaves conda's build in place, unless it asks for another version.
            if name not in items or (is_conda and not items[name].from_conda and _may_stay(item, items[name])):
                items[name] = _constrained(item, dependencies, python)
            elif is_conda == items[name].from_conda:
                is_minor = need.name == "jaxlib" and items[name].specifier
                items[name] = _joined(items[name], item._replace(specifier="") if is_minor else item)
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
            item = _joined(item, _item(limit, False))
    return item


def _in_lock(dependencies: Dependencies, python: str) -> dict[str, Item]:
    pins, items = pins_for(dependencies, python), {}
    runtime, cudnn = (_wheel_version(pins, name) for name in ("nvidia-cuda-runtime", "nvidia-cudnn"))
    listed = {need.name for need in dependencies.needs}
    for pin in pins.values():
        # Triton comes with every PyTorch, so it is judged only if the project asks for it.
        if pin.version and (name := part_of(pin.name)) and name not in items and (name != "triton" or name in listed):
            text = f"{pin.name}=={pin.version}"
            item = _item(Need(text, pin.name, pin.where, f"=={pin.version}"), False)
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


def _builds(specifier: str) -> Iterator[list[str]]:
    """Yields the CUDA variants of each PyTorch release that fits, newest first."""
    known = catalog().frameworks["pytorch"].builds
    for version in known_versions("pytorch", specifier or "latest"):
        ranges = (known[key].cuda or known[key].maybe_cuda for key in release("pytorch", version).builds)
        yield [one[0] for one in ranges if one]


def _with_variant(torch: Item, items: Mapping[str, Item], dependencies: Dependencies, python: str) -> Item:
    """Returns PyTorch with the variant that other lines give it."""
    if torch.from_conda:
        return _with_conda_variant(torch, dependencies)
    companions = (item for name, item in items.items() if name.startswith("torch") and item.has_label and item.cuda)
    if not torch.cuda and (labelled := next(companions, None)):
        return torch._replace(cuda=labelled.cuda, cuda_origin=labelled.origin, has_label=True)
    newest = next(_builds(torch.specifier), [])
    # What `pip freeze` writes has the CUDA runtime of the build that was installed.
    for need in (one for one in needs_for(dependencies, python) if one.name.startswith("nvidia-cuda-runtime")):
        if not torch.cuda and (runtime := re.match(r"==(\d+\.\d+)", need.specifier)) and runtime[1] in newest:
            return torch._replace(cuda=runtime[1], cuda_origin=origin_of(need))
    extra = sorted(dependencies.torch_indexes, key=lambda one: one.variant, reverse=True)
    for index in (*(one for one in dependencies.torch_indexes if one.is_only), *extra):
        # pip takes the newest release from any index, so an extra one counts only if it has that release.
        if not torch.cuda and (index.is_only or variant_in(index.variant) in (*newest, CPU)):
            origin = f"{index.where} names PyTorch's {index.variant} index"
            return torch._replace(cuda=variant_in(index.variant), cuda_origin=origin)
    return torch


def _with_conda_variant(torch: Item, dependencies: Dependencies) -> Item:
    for need in dependencies.conda:
        version = re.match(r"(?:==|>=(?=.*<))(\d+(?:\.\d+)?)", need.specifier)
        if not torch.cuda and (need.name == "cpuonly" or (version and need.name in catalog().pypi.conda_cuda)):
            torch = torch._replace(cuda=version[1] if version else CPU, cuda_origin=origin_of(need))
    offered = sorted({cuda for builds in _builds(torch.specifier) for cuda in builds}, key=parts)
    if not torch.cuda or "." not in torch.cuda or torch.cuda in offered:
        return torch
    # Conda has builds that PyTorch itself lacks. The nearest earlier one of the same series runs on the same GPUs.
    series = [cuda for cuda in offered if leading(cuda, 1) == leading(torch.cuda, 1)]
    earlier = [cuda for cuda in series if satisfies(cuda, f"<={torch.cuda}")]
    return torch._replace(cuda=earlier[-1] if earlier else next(iter(series), None))
