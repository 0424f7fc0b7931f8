"""A request for versions, and the catalog entries that its values refer to."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Literal

from gpurig.base.versions import at_least, is_specifier, leading, newest_first, parts, satisfies, within
from gpurig.catalog import catalog
from gpurig.catalog.libraries import libraries

_PLATFORM = ("gpu", "os", "kernel", "python", "driver", "driver_source", "driver_module", "cuda_source")


@dataclass(frozen=True)
class Finding:
    verdict: Literal["fails", "unknown"]
    rule: str
    # The parts of the request that the finding concerns, starting with the best one to change.
    parts: tuple[str, ...]
    message: str


Accept = Callable[[Iterable[Finding]], bool]


@dataclass(frozen=True)
class VersionRequest:
    """The requested versions. A part that is absent from `values` is unconstrained.

    The keys are gpu, os, kernel, driver, driver_source, driver_module, cuda, cuda_source, cudnn, python, the name of
    a framework or library, and NAME.cuda or NAME.cudnn for its own build. The value of a framework or library is a
    version, "latest", or a PEP 440 specifier set. The frameworks and libraries are those of one environment.
    """

    values: Mapping[str, str]
    ignored_rules: frozenset[str] = frozenset()
    # A machine always gets a toolkit with cuDNN, so there `cuda` does not name PyTorch's wheel.
    for_machine: bool = False
    # Whether a failure comes with the nearest request that works, which takes most of the time.
    seeks_nearest: bool = field(default=True, compare=False)

    def __hash__(self) -> int:
        return hash((frozenset(self.values.items()), self.ignored_rules, self.for_machine))

    def get(self, key: str) -> str | None:
        return self.values.get(key)

    @property
    def frameworks(self) -> list[str]:
        return [name for name in catalog().frameworks if name in self.values]

    @cached_property
    def libraries(self) -> list[str]:
        """Returns the requested libraries, in the order in which they choose their versions."""
        return [name for name in libraries() if name in self.values] if any(map(is_library, self.values)) else []

    def changed(self, changes: Mapping[str, str | None]) -> "VersionRequest":
        return replace(self, values={k: v for k, v in {**self.values, **changes}.items() if v is not None})


@cache
def is_library(key: str) -> bool:
    # The other parts are ruled out first, so that a request without a library does not load their table.
    is_other = key in _PLATFORM or key in catalog().frameworks or key.rpartition(".")[2] in ("cuda", "cudnn")
    return not is_other and key in libraries()


@cache
def known_versions(key: str, wanted: str = "latest") -> tuple[str, ...]:
    """Returns the catalog's versions of a part that match `wanted`, newest first. There are none if it is unknown."""
    if key in catalog().frameworks:
        return _releases(key, wanted)
    if is_library(key):
        return _library_releases(key, wanted)
    tables: dict[str, Iterable[str]] = {
        "driver": catalog().drivers.branches,
        "cuda": catalog().cuda.toolkits,
        "cudnn": catalog().cudnn.series,
    }
    kind = key.rpartition(".")[2]
    series = wanted if wanted == "latest" else leading(wanted, 1 if kind == "driver" else 2)
    return tuple(version for version in newest_first(tables[kind]) if within(version, series))


def _releases(name: str, wanted: str) -> tuple[str, ...]:
    framework = catalog().frameworks[name]
    if is_specifier(wanted):
        return patch_releases(name, wanted)
    if wanted != "latest" and len(parts(wanted)) >= 3:
        return (wanted,) if at_least(wanted, framework.oldest) and release_of(name, wanted) else ()
    return tuple(version for version in newest_first(framework.releases) if within(version, wanted))


@cache
def patch_releases(name: str, wanted: str = "latest") -> tuple[str, ...]:
    """Returns every release of a framework that matches `wanted`, and not only the last of each entry, newest first."""
    framework = catalog().frameworks[name]
    patches = {f"{leading(last, 2)}.{patch}" for last in framework.releases for patch in range(parts(last)[2] + 1)}
    listed = (version for version in patches - set(framework.unlisted) if at_least(version, framework.oldest))
    return tuple(version for version in newest_first(listed) if satisfies(version, wanted))


def _library_releases(name: str, wanted: str) -> tuple[str, ...]:
    library = libraries()[name]
    found = [wanted] if wanted in library.by_version else [v for v in library.by_version if satisfies(v, wanted)]
    return tuple(v for v in found if not library.keeps_major or v.partition(".")[0] == found[0].partition(".")[0])


def pinned_version(wanted: str) -> str | None:
    """Returns the version or series that a plain version or a single == names, and None for a range."""
    pin = re.fullmatch(r"(?:==\s*)?(\d[\w.]*?)(?:\.\*)?", wanted)
    return pin[1] if pin else None


@cache
def release_of(name: str, version: str) -> str | None:
    """Returns the key of the catalog entry that covers this exact version."""
    covering = [key for key in catalog().frameworks[name].releases if within(key, leading(version, 2))]
    return min((key for key in covering if parts(key) >= parts(version)[:3]), key=parts, default=None)


def without_unknowns(request: VersionRequest) -> tuple[VersionRequest, list[Finding]]:
    """Returns the request without the parts that the catalog lacks, and a warning for each.

    A pinned library stays, because some of its limits hold for releases that the catalog has not seen.
    """
    unknown = {key: value for key, value in request.values.items() if not _is_known(key, value, request)}
    findings = []
    for key, value in unknown.items():
        message = f"{title_of(key)} {value.removeprefix('==')} is not in the catalog, so it was not checked."
        findings.append(Finding("unknown", "not-in-catalog", (key,), message))
    dropped = (key for key, value in unknown.items() if not (is_library(key) and pinned_version(value)))
    return request.changed(dict.fromkeys(dropped)), findings


def _is_known(key: str, value: str, request: VersionRequest) -> bool:
    if key == "gpu":
        return value in catalog().gpus
    if key == "os":
        system = catalog().os.get(value)
        # If no NVIDIA part is requested, a current Mac means Metal, which no rule covers.
        nvidia = any(request.get(part) for part in ("gpu", "driver", "cuda", "cudnn"))
        return system is not None and (system.toolkits is not None or nvidia)
    if key == "python":
        releases = (release for framework in catalog().frameworks.values() for release in framework.releases.values())
        return any(parts(value)[:2] <= parts(release.python[1]) for release in releases if release.python)
    if key in ("kernel", "driver_source", "driver_module", "cuda_source"):
        return True
    is_part = key in catalog().frameworks or key.rpartition(".")[2] in ("driver", "cuda", "cudnn")
    return (is_part or is_library(key)) and bool(known_versions(key, value))


def title_of(key: str) -> str:
    titles = {"gpu": "The GPU", "os": "The system", "driver": "Driver", "cuda": "CUDA", "cudnn": "cuDNN"}
    named = libraries()[key] if is_library(key) else catalog().frameworks.get(key)
    return named.title if named else titles.get(key.rpartition(".")[2], key)
