"""Compares dotted versions. A request may give only a version's leading parts."""

from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet


@cache
def parts(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split("."))


@cache
def leading(version: str, count: int) -> str:
    return ".".join(map(str, parts(version)[:count]))


def within(version: str, series: str) -> bool:
    return series == "latest" or parts(version)[: len(parts(series))] == parts(series)


@cache
def at_least(version: str, floor: str) -> bool:
    """Returns whether `version` >= `floor`. A bare branch means its newest build, so 580 is at least 580.65.06."""
    return parts(version) >= parts(floor)[: len(parts(version))]


def between(version: str, bounds: tuple[str, str] | None) -> bool:
    """Returns whether the version is in the range. Each bound covers its whole series: 8.9.7 is in 8.1 to 8.9."""
    if bounds is None:
        return False
    low, high = bounds
    return at_least(version, low) and parts(version)[: len(parts(high))] <= parts(high)


def newest_first(versions: Iterable[str]) -> list[str]:
    return sorted(versions, key=parts, reverse=True)


def format_range(bounds: tuple[str, str]) -> str:
    low, high = bounds
    if low == high:
        return low
    return f"{low} or a later {high}.x" if within(low, high) else f"{low} to {high}"


def pin_to(version: str, full_parts: int = 3) -> str:
    """Returns the specifier for this version, or for its whole series if it has fewer parts than a release."""
    return f"=={version}" + ".*" * (len(parts(version)) < full_parts)


def is_specifier(wanted: str) -> bool:
    """Returns whether the text is a PEP 440 specifier set, such as >=2.1,<2.5, and not a plain version."""
    return wanted.startswith(("<", ">", "=", "!", "~"))


@cache
def satisfies(version: str, wanted: str) -> bool:
    """Returns whether a PEP 440 version is in a specifier set, or else starts with the given plain version."""
    if is_specifier(wanted):
        return _specifiers(wanted).contains(version, prereleases=True)
    return wanted == "latest" or f"{version}.".startswith(f"{wanted}.")


@cache
def _specifiers(text: str) -> "SpecifierSet":
    # A plain plan has no specifier, and should not pay for this import.
    from packaging.specifiers import SpecifierSet

    return SpecifierSet(text)
