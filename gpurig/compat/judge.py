"""Judges a request. If it fails, finds the rules that it breaks and the nearest request that works."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Literal

from gpurig.base.versions import at_least, is_specifier, newest_first, parts
from gpurig.catalog import catalog
from gpurig.catalog.libraries import libraries
from gpurig.compat import framework_rules
from gpurig.compat.request import (
    Finding,
    VersionRequest,
    is_library,
    known_versions,
    patch_releases,
    pinned_version,
    without_unknowns,
)
from gpurig.compat.rules import FLAVOURS, RULES
from gpurig.compat.solver import Solution, findings_of, solve

# The parts that users change most readily come first. Libraries and frameworks come between `driver` and `kernel`.
_SOFT = ("cuda_source", "cudnn", "python", "cuda", "driver_module", "driver_source", "driver")
_HARD = ("kernel", "os", "gpu")
_CHOICES: dict[str, list[str]] = {
    "cuda_source": ["conda-forge", "nvidia"],
    "driver_source": ["nvidia", "signed", "distro", "runfile"],
    "driver_module": [*FLAVOURS],
}


@dataclass(frozen=True)
class Judgement:
    verdict: Literal["works", "fails", "unknown"]
    solution: Solution | None
    findings: list[Finding]
    # For a request that fails: the new value of each part to change, or None to omit that part.
    nearest: Mapping[str, str | None] = field(default_factory=dict)


def judge(asked: VersionRequest) -> Judgement:
    if not asked.get("pytorch") and any(libraries()[name].needs_torch for name in asked.libraries):
        asked = asked.changed({"pytorch": "latest"})
    request, unknowns = without_unknowns(asked)
    solution = solve(request)
    if solution is None and _wheels_bring_cuda(request):
        request = request.changed({"cuda_source": "conda-forge"})
        solution = solve(request)
    if solution is None:
        request = without_unknowns(asked)[0]
        nearest = _nearest(request) if request.seeks_nearest else {}
        return Judgement("fails", None, [*_conflicts(request), *unknowns], nearest)
    findings = [*findings_of(request, solution), *unknowns]
    return Judgement("unknown" if findings else "works", solution, findings)


def _wheels_bring_cuda(request: VersionRequest) -> bool:
    """Returns whether no toolkit is named and all frameworks bring their own, so NVIDIA's packages do not matter."""
    if not (request.frameworks or request.libraries) or any(request.get(key) for key in ("cuda", "cuda_source")):
        return False
    newest = {name: known_versions(name, request.values[name])[0] for name in request.frameworks}
    return all(framework_rules.release(name, version).brings_cuda for name, version in newest.items())


def _conflicts(request: VersionRequest) -> list[Finding]:
    """Returns the findings that remain when as few rules as possible are ignored."""

    def failures(ignored: set[str]) -> list[Finding] | None:
        solution = solve(replace(request, ignored_rules=request.ignored_rules | ignored))
        return [f for f in findings_of(request, solution) if f.verdict == "fails"] if solution else None

    ignored = set(RULES)
    broken = failures(ignored)
    assert broken is not None
    # Rules between software parts are restored first, so that the findings describe a combination that could exist.
    for rule in sorted(RULES, key=lambda rule: (rule != "framework-cuda", "gpu" in rule)):
        remaining = failures(ignored - {rule}) if any(f.rule == rule for f in broken) else broken
        if remaining is not None:
            ignored, broken = ignored - {rule}, remaining
    broken = [f for f in failures(ignored) or broken if f.rule not in request.ignored_rules]
    # A library's failure must not hide that the requested PyTorch has no build for the GPU either.
    implied = {"cuda", "pytorch.cuda"} if request.libraries and request.get("pytorch") != "latest" else set()
    stated = (f for f in broken if all(map(request.get, set(f.parts) - implied if "pytorch" in f.parts else f.parts)))
    return list(stated) or broken


def _nearest(request: VersionRequest) -> dict[str, str | None]:
    own = [key for key in request.values if key.endswith(".cuda")]
    ordered = (*own, *_SOFT, *reversed(request.libraries), *request.frameworks, *_HARD)
    given = [key for key in ordered if request.get(key) not in (None, "latest")]
    soft = [key for key in given if key not in _HARD]
    for key in ["cuda_source", *soft]:
        if change := next(_single_changes(request, key), None):
            return change
    # Try every change to the software before suggesting another system or GPU.
    for keys in (soft, given):
        for subset in _subsets(request, keys):
            if changes := _joint_changes(request, subset):
                return changes
    return dict.fromkeys((*request.frameworks, *request.libraries))


def _subsets(request: VersionRequest, keys: list[str]) -> Iterator[tuple[str, ...]]:
    """Yields the sets of parts that are worth changing together, smallest first."""
    if not request.libraries:
        yield from (subset for size in range(1, len(keys) + 1) for subset in combinations(keys, size))
    elif _works(_unconstrained(request, free := tuple(keys))):
        # Libraries make too many combinations, so free every part and then restore each one that can stay.
        for key in reversed(keys):
            if _works(_unconstrained(request, fewer := tuple(other for other in free if other != key))):
                free = fewer
        yield free


def _works(request: VersionRequest) -> bool:
    driver = request.get("driver")
    # The driver step cannot pin an older branch, so such a suggestion would be refused in turn.
    if request.get("driver_source") == "nvidia" and driver and not at_least(driver, catalog().drivers.pinning_from):
        return False
    return solve(request, with_doubts=False) is not None


def _single_changes(request: VersionRequest, key: str) -> Iterator[dict[str, str | None]]:
    # Trying each value is worth it only if some value can work.
    if key not in _CHOICES and not _works(_unconstrained(request, (key,))):
        return
    for value in _alternatives(request, key):
        if value != request.get(key) and _works(request.changed({key: value})):
            yield {key: value}


def _alternatives(request: VersionRequest, key: str) -> list[str]:
    """Returns the values to try, nearest to the requested value first. Of two equally near, the newer is first."""
    if key in _CHOICES:
        return _CHOICES[key] if key in request.values else _CHOICES[key][:1]
    if key == "os":
        systems = catalog().os
        family = request.values["os"].partition("-")[0]
        return sorted(systems, key=lambda name: (systems[name].successor is not None, not name.startswith(family)))
    if key == "gpu":
        computes = {name: float(gpu.compute) for name, gpu in catalog().gpus.items()}
        return sorted(computes, key=lambda name: abs(computes[name] - computes[request.values["gpu"]]))
    if key == "kernel":
        return []
    known = [f"3.{minor}" for minor in range(14, 3, -1)] + ["2.7"] if key == "python" else list(known_versions(key))
    if key == "pytorch" and request.libraries:
        known = list(patch_releases(key))
    elif (owner := key.removesuffix(".cuda")) != key and is_library(owner) and libraries()[owner].packages:
        known = newest_first(set(libraries()[owner].packages.values()))
    asked = request.values[key]
    if is_specifier(asked):
        asked = pinned_version(asked) or known_versions(key, asked)[0]
    position = sum(_numbers(version) > _numbers(asked) for version in known)
    return [known[index] for index in sorted(range(len(known)), key=lambda index: abs(index - position))]


def _numbers(version: str) -> tuple[int, ...]:
    return parts(re.sub(r"\.?[a-z].*", "", version))


def _unconstrained(request: VersionRequest, keys: tuple[str, ...]) -> VersionRequest:
    return request.changed(
        {key: "latest" if key in (*request.frameworks, *request.libraries) else None for key in keys}
    )


def _joint_changes(request: VersionRequest, keys: tuple[str, ...]) -> dict[str, str | None] | None:
    """Returns the changes found by unconstraining these parts, then giving each the nearest value that works."""
    current = _unconstrained(request, keys)
    if not _works(current):
        return None
    changes: dict[str, str | None] = {}
    for key in reversed(keys):
        options = (value for value in _alternatives(request, key) if _works(current.changed({key: value})))
        changes[key] = next(options, None)
        # A real machine needs a value for each of these parts.
        if changes[key] is None and key in ("os", "gpu", *_CHOICES) and request.for_machine:
            return None
        current = current.changed({key: changes[key]})
    return {key: value for key, value in changes.items() if value != request.get(key)}


def values_of(solution: Solution) -> dict[str, str]:
    """Returns the values of a request that specifies the whole solution."""
    values = {"driver": solution.driver}
    shared = len({(choice.cuda, choice.cudnn) for choice in solution.choices}) == 1
    for choice in solution.choices:
        prefix = "" if shared or not choice.framework else f"{choice.framework}."
        values |= {choice.framework or "": choice.version, f"{prefix}cuda": choice.cuda, f"{prefix}cudnn": choice.cudnn}
    return {key: value for key, value in (values | dict(solution.libraries)).items() if value}
