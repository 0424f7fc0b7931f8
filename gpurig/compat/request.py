"""A request for versions, and the catalog entries that its values refer to."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from gpurig.base.versions import at_least, leading, newest_first, parts, within
from gpurig.catalog import catalog


@dataclass(frozen=True)
class Finding:
    verdict: Literal["fails", "unknown"]
    rule: str
    # The parts of the request that the finding concerns, starting with the best one to change.
    parts: tuple[str, ...]
    message: str


@dataclass(frozen=True)
class VersionRequest:
    """The requested versions. A part that is absent from `values` is unconstrained.

    The keys are gpu, os, kernel, driver, driver_source, driver_module, cuda, cuda_source, cudnn, python, a framework's
    name (with a version, or "latest"), and NAME.cuda or NAME.cudnn for that framework's own toolkit.
    """

    values: Mapping[str, str]
    ignored_rules: frozenset[str] = frozenset()
    # A machine always gets a toolkit with cuDNN, so there `cuda` does not name PyTorch's wheel.
    for_machine: bool = False

    def get(self, key: str) -> str | None:
        return self.values.get(key)

    @property
    def frameworks(self) -> list[str]:
        return [name for name in catalog().frameworks if name in self.values]

    def changed(self, changes: Mapping[str, str | None]) -> "VersionRequest":
        return replace(self, values={k: v for k, v in {**self.values, **changes}.items() if v is not None})


@cache
def known_versions(key: str, wanted: str = "latest") -> tuple[str, ...]:
    """Returns the catalog's versions of a part that match `wanted`, newest first. There are none if it is unknown."""
    if key in catalog().frameworks:
        return _releases(key, wanted)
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
    if wanted != "latest" and len(parts(wanted)) >= 3:
        return (wanted,) if at_least(wanted, framework.oldest) and release_of(name, wanted) else ()
    return tuple(version for version in newest_first(framework.releases) if within(version, wanted))


@cache
def release_of(name: str, version: str) -> str | None:
    """Returns the key of the catalog entry that covers this exact version."""
    covering = [key for key in catalog().frameworks[name].releases if within(key, leading(version, 2))]
    return min((key for key in covering if parts(key) >= parts(version)[:3]), key=parts, default=None)


def without_unknowns(request: VersionRequest) -> tuple[VersionRequest, list[Finding]]:
    """Returns the request without the parts that the catalog lacks, which no rule covers, and a warning for each."""
    unknown = {key: value for key, value in request.values.items() if not _is_known(key, value, request)}
    findings = []
    for key, value in unknown.items():
        message = f"{_title(key)} {value} is not in the catalog, so it was not checked."
        findings.append(Finding("unknown", "not-in-catalog", (key,), message))
    return request.changed(dict.fromkeys(unknown)), findings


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
    return is_part and bool(known_versions(key, value))


def _title(key: str) -> str:
    titles = {"gpu": "The GPU", "os": "The system", "driver": "Driver", "cuda": "CUDA", "cudnn": "cuDNN"}
    framework = catalog().frameworks.get(key)
    return framework.title if framework else titles.get(key.rpartition(".")[2], key)
