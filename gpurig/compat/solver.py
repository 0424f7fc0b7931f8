"""Completes a request with the newest set that works: one driver, and a toolkit for each framework."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

from gpurig.base.versions import at_least, leading, newest_first, parts, within
from gpurig.catalog import catalog
from gpurig.compat import framework_rules, rules
from gpurig.compat.request import Finding, VersionRequest, known_versions
from gpurig.compat.rules import Platform

Accept = Callable[[Iterable[Finding]], bool]


class Choice(NamedTuple):
    """The versions that one framework uses. Without a framework, it describes the machine's own toolkit."""

    framework: str | None = None
    version: str | None = None
    cuda: str | None = None
    cudnn: str | None = None


Ways = Callable[[str | None, str | None], dict[str, list[Choice]]]


@dataclass(frozen=True)
class Solution:
    driver: str | None
    choices: tuple[Choice, ...]

    @property
    def toolkit(self) -> Choice | None:
        """Returns the first choice whose CUDA is installed on the machine."""
        return next((choice for choice in self.choices if not has_own_toolkit(choice.framework)), None)


def has_own_toolkit(framework: str | None) -> bool:
    return framework is not None and catalog().frameworks[framework].own_toolkit


def cuda_key(request: VersionRequest, framework: str | None) -> str:
    own = f"{framework}.cuda"
    return own if request.get(own) or (request.for_machine and has_own_toolkit(framework)) else "cuda"


def fully_supports(driver: str | None, cuda: str | None) -> bool:
    return not (driver and cuda) or at_least(driver, rules.full_support_driver(cuda) or "0")


def solve(request: VersionRequest, with_doubts: bool = True) -> Solution | None:
    """Solves a request that has only known values. Doubts and ignored rules are accepted only as a last resort."""

    def is_waivable(finding: Finding) -> bool:
        return finding.verdict == "unknown" or finding.rule in request.ignored_rules

    def is_given(finding: Finding) -> bool:
        return all(request.get(part) not in (None, "latest") for part in finding.parts)

    tolerances: list[Callable[[Finding], bool]] = [lambda finding: False]
    if with_doubts:
        tolerances += [lambda finding: is_given(finding) and is_waivable(finding), is_waivable]
    for tolerated in tolerances:
        if solution := _search(request, partial(_all, tolerated)):
            return solution
    return None


def _all(tolerated: Callable[[Finding], bool], findings: Iterable[Finding]) -> bool:
    return all(map(tolerated, findings))


def findings_of(request: VersionRequest, solution: Solution) -> list[Finding]:
    on = Platform.of(request)
    found = [*rules.platform_rules(on), *(_driver_findings(on, solution.driver))]
    for choice in solution.choices:
        key = cuda_key(request, choice.framework)
        own = [*_findings(on, choice), *rules.driver_cuda_rule(on, solution.driver, choice.cuda)]
        found += [replace(f, parts=tuple(key if part == "cuda" else part for part in f.parts)) for f in own]
    return list(dict.fromkeys(found))


@cache
def _driver_findings(on: Platform, driver: str | None) -> tuple[Finding, ...]:
    return tuple(rules.driver_rules(on, driver)) if driver else ()


@cache
def _findings(on: Platform, choice: Choice) -> tuple[Finding, ...]:
    """Returns the findings on the parts of the choice that are filled in so far."""
    name, version, cuda, cudnn = choice.framework, choice.version, choice.cuda, choice.cudnn
    if cuda and cudnn:
        found = [*_findings(on, choice._replace(cudnn=None)), *rules.cudnn_rules(on, cuda, cudnn)]
        return (*found, *(framework_rules.build_cudnn_rule(on, name, version, cuda, cudnn) if name and version else ()))
    if name and version:
        built = framework_rules.build_rules(on, name, version, cuda) if cuda else ()
        return (*framework_rules.release_rules(on, name, version), *built)
    return tuple(rules.toolkit_rules(on, cuda, "compiled here", installed=True)) if cuda else ()


def _search(request: VersionRequest, accept: Accept) -> Solution | None:
    on = Platform.of(request)
    if not accept(rules.platform_rules(on)):
        return None
    users: list[str | None] = [*request.frameworks]
    if not users or (request.for_machine and all(cuda_key(request, name) != "cuda" for name in users)):
        users.insert(0, None)
    # The result is the same for every driver, so it is cached.
    ways = cache(partial(_ways, request, on, accept))
    best: tuple[tuple[object, ...], Solution] | None = None
    for driver in _drivers(request, on):
        if not accept(_driver_findings(on, driver)):
            continue
        options = [_options(request, on, user, driver, accept, ways) for user in users]
        if not all(options):
            continue
        choices = _sharing_a_toolkit(options)
        # Newer frameworks, and full support for a toolkit, matter more than the preferred driver.
        version_ranks = [_versions(request, c.framework).index(c.version) for c in choices]
        partly_supported = sum(not fully_supports(driver, c.cuda) for c in choices)
        rank = (version_ranks, sum(c.cuda is None for c in choices), partly_supported)
        if best is None or rank < best[0]:
            best = (rank, Solution(driver, choices))
        if not any((*version_ranks, *rank[1:])):
            break
    return best[1] if best else None


def _drivers(request: VersionRequest, on: Platform) -> list[str | None]:
    wanted, drivers = request.get("driver") or "latest", catalog().drivers
    if on.driver_source == "runfile":
        builds = [build for build in newest_first(drivers.runfiles) if within(build, wanted)]
    else:
        builds = list(known_versions("driver")) if wanted == "latest" and not on.on_mac else []
    ordered = sorted(builds, key=lambda build: [not within(build, branch) for branch in drivers.preferred])
    return [*ordered] or [None if wanted == "latest" else wanted]


def _versions(request: VersionRequest, framework: str | None) -> list[str | None]:
    if framework is None:
        return [None]
    preferred = catalog().frameworks[framework].preferred
    return [*sorted(known_versions(framework, request.values[framework]), key=lambda version: version != preferred)]


def _options(
    request: VersionRequest, on: Platform, user: str | None, driver: str | None, accept: Accept, ways: Ways
) -> list[Choice]:
    """Returns every way to run the best framework version that this driver can run at all, best first."""

    def preference(version: str | None, cuda: str) -> tuple[bool, bool, bool, int]:
        lacks_nvcc = on.cuda_source == "conda-forge" and catalog().cuda.toolkits[cuda].conda_forge != "toolkit"
        # Among the toolkits that the driver only partly supports, the oldest is nearest to it, and so the safest.
        is_partial = not fully_supports(driver, cuda)
        # The wheel on PyPI needs no second index, and is the one that other packages are built against.
        on_pypi = framework_rules.release(user, version).pypi_cuda if user and version and request.for_machine else None
        not_on_pypi = on_pypi not in (None, cuda)
        return lacks_nvcc and not has_own_toolkit(user), is_partial, not_on_pypi, parts(cuda)[1] if is_partial else 0

    for version in _versions(request, user):
        by_toolkit = ways(user, version)
        if toolkits := [cuda for cuda in by_toolkit if accept(rules.driver_cuda_rule(on, driver, cuda))]:
            toolkits.sort(key=partial(preference, version))
            return [choice for cuda in toolkits for choice in by_toolkit[cuda]]
    nothing_asked = user is None and not (request.get("cuda") or request.get("cudnn") or request.for_machine)
    return [Choice()] if nothing_asked else []


def _ways(
    request: VersionRequest, on: Platform, accept: Accept, user: str | None, version: str | None
) -> dict[str, list[Choice]]:
    """Returns the toolkits that this version runs on, newest first, each with its choices of cuDNN."""
    toolkits = known_versions("cuda", request.get(cuda_key(request, user)) or "latest")
    fitting = (Choice(user, version, cuda) for cuda in toolkits if accept(_findings(on, Choice(user, version, cuda))))
    return {str(choice.cuda): ways for choice in fitting if (ways := list(_with_cudnn(request, on, choice, accept)))}


def _with_cudnn(request: VersionRequest, on: Platform, choice: Choice, accept: Accept) -> Iterator[Choice]:
    if has_own_toolkit(choice.framework):
        yield choice
        return
    wanted = request.get(f"{choice.framework}.cudnn") or request.get("cudnn")
    preferred = catalog().cudnn.preferred.get(leading(str(choice.cuda), 1))
    for cudnn in sorted(known_versions("cudnn", wanted or "latest"), key=lambda series: series != preferred):
        if accept(_findings(on, complete := choice._replace(cudnn=cudnn))):
            yield complete
    needed = catalog().frameworks[choice.framework].needs_cudnn if choice.framework else request.for_machine
    if not (wanted or needed):
        yield choice


def _sharing_a_toolkit(options: list[list[Choice]]) -> tuple[Choice, ...]:
    """Returns a choice for each framework, with one installed toolkit and cuDNN shared among them if possible."""
    sharing = (choices for choices in options if not has_own_toolkit(choices[0].framework))
    pairs = [dict.fromkeys((c.cuda, c.cudnn) for c in choices) for choices in sharing]
    shared = next((pair for first in pairs[:1] for pair in first if all(pair in other for other in pairs)), None)
    return tuple(next((c for c in choices if (c.cuda, c.cudnn) == shared), choices[0]) for choices in options)
