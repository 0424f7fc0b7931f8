"""What a resolver must be told beyond the packages that are wanted."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from gpurig.catalog import catalog
from gpurig.plan import Recipe
from gpurig.spec.dependencies import Pin
from gpurig.spec.mirrors import Mirrors

# The comment on a pin whose package has no wheel.
FROM_SOURCE = " # source"


def pin_line(pin: Pin, python: str | None) -> str:
    """Returns a line of a requirements file. Its comments tell the step where the package is, and to build it."""
    line = f"{pin.name} @ {pin.url}" if pin.url else f"{pin.name}=={pin.version}"
    line += "".join(f" --hash={one}" for one in pin.hashes)
    line += FROM_SOURCE if python and python not in pin.wheels and pin.has_source else ""
    return line + (f" # from {pin.index_url}" if pin.index_url else "")


def package_name(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement, maxsplit=1)[0]).lower()


def undeclared_limits(requirements: Iterable[str]) -> dict[str, str]:
    """Returns each version limit that these packages need but do not declare, with the package that needs it."""
    known = catalog().pypi.undeclared
    return {limit: name for name in map(package_name, requirements) for limit in known.get(name, ())}


def with_limits(recipe: Recipe, requirements: Iterable[str]) -> Recipe:
    return replace(recipe, constraints=tuple(dict.fromkeys((*recipe.constraints, *undeclared_limits(requirements)))))


@lru_cache(maxsize=64)
def broken_limit(pins: tuple[str, ...]) -> str | None:
    """Returns a sentence that explains the conflict, if these versions are known not to work together."""
    for limit, needed_by in undeclared_limits(pins).items():
        for pin in (
            pin.split()[0] for pin in pins if package_name(pin) == package_name(limit) and "==" in pin.split()[0]
        ):
            from packaging.requirements import Requirement  # most plans are spared the import

            if not Requirement(limit).specifier.contains(pin.partition("==")[2], prereleases=True):
                return f"{needed_by} does not import with {pin}: it needs {limit}."
    return None


def torch_index(backend: str, mirrors: Mirrors) -> str | None:
    """Returns the index that holds the variant; None if uv knows it, and so takes only PyTorch's packages there."""
    facts = catalog().pypi
    return mirrors.pytorch or (facts.torch_index if backend in facts.unknown_to_uv else None)
