"""What one line of a dependency file says of a framework or a library, and which lines hold for a Python."""

import re
from functools import cache
from typing import NamedTuple

from gpurig.base.versions import parts, satisfies
from gpurig.catalog import catalog
from gpurig.catalog.libraries import library_of
from gpurig.compat.request import known_versions
from gpurig.spec.dependencies import PYTHONS, Dependencies, Need, Pin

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


def item_of(need: Need, is_conda: bool) -> Item:
    label = "".join(re.findall(r"\+[\w.]+", need.specifier))
    specifier = re.sub(r"\+[\w.]+", "", need.specifier).replace("===", "==")
    extras = " ".join(sorted(need.extras))
    implied = (library_of(need.name) or ("", None))[1] or (CPU if need.name.endswith("-cpu") else None)
    cuda = variant_in(label) or implied or (variant_in(extras) if is_conda or need.name == "jax" else None)
    origin, has_extra = origin_of(need), not is_conda and "cuda" in extras and need.name != "torch"
    item = Item(need.name, specifier, cuda, origin, origin if cuda else "", bool(label), has_extra, is_conda)
    return item._replace(is_unreleased=need.url.startswith("git+"))


def joined(first: Item, second: Item) -> Item:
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
