"""Chooses a release of each library, for one PyTorch or one toolkit."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

from gpurig.base.versions import satisfies
from gpurig.catalog.libraries import libraries
from gpurig.compat.library_rules import Base, label_of, limits_of, release_rules
from gpurig.compat.request import Accept, Finding, VersionRequest, known_versions, pinned_version, title_of
from gpurig.compat.rules import Platform, fails


class Fit(NamedTuple):
    versions: Mapping[str, str]
    # Lower is better: the weight of the findings, and then how far each library is behind its newest release.
    rank: tuple[int, ...]


class _Option(NamedTuple):
    weight: int
    behind: int
    version: str
    # The findings that the search must accept.
    findings: tuple[Finding, ...]


def libraries_on(request: VersionRequest, framework: str | None) -> list[str]:
    """Returns the requested libraries that run on the framework, or on the machine's toolkit for None."""
    return [name for name in request.libraries if framework == (None if libraries()[name].uses_toolkit else "pytorch")]


def library_findings(request: VersionRequest, on: Platform, name: str, version: str, base: Base) -> list[Finding]:
    own = release_rules(on, name, version, request.get(f"{name}.cuda"), base, "pytorch" in request.values)
    return [*own, *_pin_rule(request, name, version)]


def fit_libraries(request: VersionRequest, on: Platform, accept: Accept, base: Base) -> Fit | None:
    """Returns the best release of each library that runs on this base, or None if one of them has none."""
    chosen: dict[str, _Option] = {}
    pins: dict[str, str] = {}
    for name in libraries_on(request, base.framework):
        asked = (request.values[name], pins.get(name, "latest"), request.get(f"{name}.cuda"))
        for option in _options(on, name, *asked, base, "pytorch" in request.values):
            if accept(option.findings) and accept(_pin_rule(request, name, option.version)):
                chosen[name] = option
                pins |= _pins(name, option.version)
                break
        else:
            return None
    rank = (sum(one.weight for one in chosen.values()), *(one.behind for one in chosen.values()))
    return Fit({name: one.version for name, one in chosen.items()}, rank)


def _pins(name: str, version: str) -> Mapping[str, str]:
    release = libraries()[name].by_version.get(version)
    return release.pins if release else {}


def _pin_rule(request: VersionRequest, name: str, version: str) -> Iterator[Finding]:
    for other, pin in _pins(name, version).items():
        if (wanted := request.get(other)) and not _matching(other, wanted, pin):
            message = f"{label_of(name, version)} needs {title_of(other)} {pin.removeprefix('==')}."
            yield fails("library-pins", (other, name), message)


@cache
def _matching(name: str, wanted: str, pin: str) -> tuple[str, ...]:
    versions = known_versions(name, wanted) or (str(pinned_version(wanted)),)
    return tuple(version for version in versions if satisfies(version, pin))


@cache
def _candidates(name: str, wanted: str, pin: str) -> tuple[tuple[int, str, str], ...]:
    """Returns the newest of each run of releases that the rules cannot tell apart, with its place and its PyTorch."""
    versions, newest = _matching(name, wanted, "latest"), {}
    for version in reversed(_matching(name, wanted, pin) or versions):
        release = libraries()[name].by_version.get(version)
        candidate = (versions.index(version), version, release.pytorch if release else "latest")
        newest[id(release), limits_of(name, version)] = candidate
    return tuple(sorted(newest.values()))


@cache
def _options(
    on: Platform, name: str, wanted: str, pin: str, own_cuda: str | None, base: Base, has_torch: bool
) -> list[_Option]:
    """Returns the releases that are worth trying on this base, best first."""
    library, candidates, options = libraries()[name], _candidates(name, wanted, pin), []
    # Triton only comes with PyTorch, so neither its age nor a doubt about the GPU may hold PyTorch back.
    has_say = library.needs_torch or library.uses_toolkit
    paired = [one for one in candidates if not base.version or satisfies(base.version, one[2])]
    for behind, version, _ in paired or candidates[:1]:
        findings = release_rules(on, name, version, own_cuda, base, has_torch)
        # No other software removes a doubt about the GPU, so it must not make the search accept all other doubts.
        avoidable = tuple(f for f in findings if f.verdict == "fails" or f.parts != (name, "gpu"))
        weight = sum(10 if f.verdict == "fails" else 1 for f in (findings if has_say else avoidable))
        options.append(_Option(weight, behind if has_say else 0, version, avoidable))
        # An older release could only help if this one's pins clash with another library.
        if not findings and not _pins(name, version):
            break
    return sorted(options, key=lambda option: option.weight)
