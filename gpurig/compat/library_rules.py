"""The rules for one release of a library."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from gpurig.base.versions import at_least, between, format_range, leading, satisfies, within
from gpurig.catalog.libraries import libraries
from gpurig.catalog.models.libraries import Case
from gpurig.compat.request import Finding
from gpurig.compat.rules import Platform, doubt, fails

# The conditions of a limit, each with its part of the request and its rule. The first that is set names the rule.
_CONDITIONS = {
    "compute": ("gpu", "library-gpu"),
    "cudnn": ("cudnn", "library-cudnn"),
    "cuda": ("cuda", "library-cuda"),
    "pytorch": ("pytorch", "library-torch"),
    "python": ("python", "library-python"),
}


class Base(NamedTuple):
    """What libraries run on, as far as it is chosen: a framework with its CUDA, or else the machine's toolkit."""

    framework: str | None
    version: str | None = None
    cuda: str | None = None
    # Only the major version.
    cudnn: str | None = None


@cache
def limits_of(name: str, version: str) -> frozenset[int]:
    """Returns the places in the library's list of the limits that concern this release."""
    return frozenset(i for i, limit in enumerate(libraries()[name].limits) if satisfies(version, limit.versions))


@cache
def release_rules(
    on: Platform, name: str, version: str, own_cuda: str | None, base: Base, has_torch: bool
) -> tuple[Finding, ...]:
    """Returns the findings on a release. `own_cuda` is set if its build is not the default one on PyPI."""
    found = (*_wheel_rules(on, name, version, base), *_cuda_rule(name, version, own_cuda, base))
    found += tuple(_limit_rules(on, name, version, base))
    if has_torch and libraries()[name].optional_beside_torch:
        return tuple(replace(f, verdict="unknown") if f.rule in ("library-cuda", "library-cudnn") else f for f in found)
    return found


def label_of(name: str, version: str) -> str:
    return f"{libraries()[name].title} {version}"


def _wheel_rules(on: Platform, name: str, version: str, base: Base) -> Iterator[Finding]:
    library, label = libraries()[name], label_of(name, version)
    if on.on_mac:
        yield doubt("library-os", ("os", name), f"{label} was checked only for Linux.")
    if not (release := library.by_version.get(version)):
        return
    if on.os and on.os.glibc and not at_least(on.os.glibc, release.glibc):
        yield fails("library-os", (name, "os"), f"{label} needs glibc {release.glibc}; {on.os_name} has {on.os.glibc}.")
    if on.python and release.python and not between(on.python, release.python):
        yield fails("library-python", ("python", name), f"{label} runs on Python {format_range(release.python)}.")
    if base.version and not satisfies(base.version, release.pytorch):
        # An unconstrained Python may be one for which the pin is left out.
        cases = (case for case in library.unpinned if satisfies(version, case.versions))
        is_loose = any(_holds(case, on._replace(python=on.python or case.python), base) for case in cases)
        message = f"{label} goes with PyTorch {release.pytorch}, not {base.version}."
        yield (doubt if is_loose else fails)("library-torch", (name, "pytorch"), message)


def _cuda_rule(name: str, version: str, own_cuda: str | None, base: Base) -> Iterator[Finding]:
    library = libraries()[name]
    release = library.by_version.get(version)
    built_for = own_cuda or (release.cuda if release else None)
    if not (built_for and base.cuda) or within(base.cuda, leading(built_for, 2)):
        return
    other = f"PyTorch {base.version} for CUDA {base.cuda}" if base.version else f"CUDA {base.cuda}"
    message = f"{label_of(name, version)} {'' if own_cuda else 'on PyPI '}is built for CUDA {built_for}"
    message += f", which does not go with {other}."
    about = ("cuda", name, *([f"{name}.cuda"] if own_cuda else []))
    if leading(built_for, 1) == leading(base.cuda, 1):
        yield doubt("library-cuda", about, message.replace("does not", "may not"))
    elif library.other_builds and not own_cuda:
        yield doubt("library-cuda", about, f"{message} Look for another build on {library.other_builds}.")
    else:
        yield fails("library-cuda", about, message)


def _holds(case: Case, on: Platform, base: Base) -> bool:
    compute = on.gpu.compute if on.gpu else None
    actual = (compute, base.cudnn, base.cuda, base.version, on.python)
    wanted = (case.compute, case.cudnn, case.cuda, case.pytorch, case.python)
    return all(not want or (value and satisfies(value, want)) for value, want in zip(actual, wanted, strict=True))


@cache
def _limits_on(on: Platform, name: str, base: Base) -> frozenset[int]:
    return frozenset(i for i, limit in enumerate(libraries()[name].limits) if _holds(limit, on, base))


def _limit_rules(on: Platform, name: str, version: str, base: Base) -> Iterator[Finding]:
    """Yields the first limit of each rule that applies, so the table lists failures before doubts."""
    broken: dict[str, Finding] = {}
    for index in sorted(limits_of(name, version) & _limits_on(on, name, base)):
        limit = libraries()[name].limits[index]
        parts, rules = zip(*(named for key, named in _CONDITIONS.items() if getattr(limit, key)), strict=True)
        if rules[0] not in broken:
            has = f"; the {on.gpu_name} has compute capability {on.gpu.compute}" if on.gpu and limit.compute else ""
            message = f"{label_of(name, version)} {limit.says}{has}."
            broken[rules[0]] = Finding(limit.verdict, rules[0], (name, *parts), message)
    yield from broken.values()
