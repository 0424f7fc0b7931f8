"""Completes a request with the newest set that works: one driver, a toolkit for each framework, and the libraries."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from typing import NamedTuple

from gpurig.base.versions import at_least, leading, newest_first, parts, within
from gpurig.catalog import catalog
from gpurig.compat import framework_rules, rules
from gpurig.compat.library_rules import Base
from gpurig.compat.library_solver import Fit, fit_libraries, libraries_on, library_findings
from gpurig.compat.request import Accept, Finding, VersionRequest, known_versions, patch_releases
from gpurig.compat.rules import Platform


class Choice(NamedTuple):
    """The versions that one framework uses. Without a framework, it describes the machine's own toolkit."""

    framework: str | None = None
    version: str | None = None
    cuda: str | None = None
    cudnn: str | None = None

    @property
    def base(self) -> Base:
        return Base(self.framework, self.version, self.cuda, self.cudnn and leading(self.cudnn, 1))


Toolkits = Callable[[str | None, str | None], list[str]]
# Completes a choice with each cuDNN that suits it, best first. It is lazy, since the first one nearly always serves.
Ways = Callable[[Choice], Iterator[Choice]]
Fits = Callable[[Base], Fit | None]
# What fails here fails on every machine. Most combinations do, and those findings are shared among GPUs.
_ANYWHERE = Platform(None, None, None, None, None, None)


@dataclass(frozen=True)
class Solution:
    driver: str | None
    choices: tuple[Choice, ...]
    libraries: Mapping[str, str] = field(default_factory=dict)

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


@lru_cache(maxsize=256)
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
    for choice in _with_pytorch(solution.choices):
        key = cuda_key(request, choice.framework)
        own = [*_findings(on, choice), *rules.driver_cuda_rule(on, solution.driver, choice.cuda)]
        for name in libraries_on(request, choice.framework):
            own += library_findings(request, on, name, solution.libraries[name], choice.base)
        found += [replace(f, parts=tuple(key if part == "cuda" else part for part in f.parts)) for f in own]
    return list(dict.fromkeys(found))


def _with_pytorch(choices: tuple[Choice, ...]) -> tuple[Choice, ...]:
    """Returns the choices, with an empty one for PyTorch if it has none, since its libraries are still judged."""
    return choices if any(choice.framework == "pytorch" for choice in choices) else (*choices, Choice("pytorch"))


@cache
def _driver_findings(on: Platform, driver: str | None) -> tuple[Finding, ...]:
    return tuple(rules.driver_rules(on, driver)) if driver else ()


@cache
def _driver_cuda_findings(on: Platform, driver: str | None, cuda: str) -> tuple[Finding, ...]:
    return tuple(rules.driver_cuda_rule(on, driver, cuda))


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
    # These results are the same for every driver, so they are cached.
    fits = cache(partial(fit_libraries, request, on, accept))
    ways = partial(_ways, request, on, accept, fits)
    toolkits = cache(partial(_toolkits, request, on, accept, fits, ways))
    if not (accept(rules.platform_rules(on)) and fits(Base(None)) and fits(Base("pytorch"))):
        return None
    users: list[str | None] = [*request.frameworks]
    lacks_toolkit = request.for_machine and all(cuda_key(request, name) != "cuda" for name in users)
    if not users or lacks_toolkit or libraries_on(request, None):
        users.insert(0, None)
    versions = {user: _versions(request, user, fits) for user in users}
    if not all(versions.values()):
        return None
    best: tuple[tuple[object, ...], Solution] | None = None
    good_enough = "0"
    for driver in _drivers(request, on):
        if not at_least(driver or "0", good_enough) or not accept(_driver_findings(on, driver)):
            continue
        options = [_options(request, on, user, versions[user], driver, accept, toolkits, fits) for user in users]
        if not all(options):
            continue
        choices = _sharing_a_toolkit(options, ways)
        # Newer frameworks, and full support for a toolkit, matter more than the preferred driver.
        fitted = [fit for choice in _with_pytorch(choices) if (fit := fits(choice.base))]
        version_ranks = [
            *(n for fit in fitted for n in fit.rank),
            *(versions[c.framework].index(c.version) for c in choices),
        ]
        partly_supported = sum(not fully_supports(driver, c.cuda) for c in choices)
        rank = (version_ranks, sum(c.cuda is None for c in choices), partly_supported)
        if best is None or rank < best[0]:
            best = (rank, Solution(driver, choices, {name: v for fit in fitted for name, v in fit.versions.items()}))
            # An older driver runs nothing newer, so it can only win by supporting a toolkit better.
            good_enough = "0" if any(rank[1:]) else driver or "0"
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


def _versions(request: VersionRequest, framework: str | None, fits: Fits) -> list[str | None]:
    """Returns the framework's versions that its libraries accept, with those that allow the best libraries first."""
    if framework is None:
        return [None]
    wanted, preferred = request.values[framework], catalog().frameworks[framework].preferred
    # A library may need an earlier patch release.
    patches = patch_releases(framework, wanted) if libraries_on(request, framework) else ()
    known = patches or known_versions(framework, wanted)
    ranks = {version: fit.rank for version in known if (fit := fits(Base(framework, version)))}
    return [*sorted(ranks, key=lambda version: (ranks[version], version != preferred))]


def _options(
    request: VersionRequest,
    on: Platform,
    user: str | None,
    versions: list[str | None],
    driver: str | None,
    accept: Accept,
    toolkits: Toolkits,
    fits: Fits,
) -> list[Choice]:
    """Returns the best framework version that this driver can run at all, with each of its toolkits, best first."""

    def preference(version: str | None, cuda: str) -> tuple[object, ...]:
        lacks_nvcc = on.cuda_source == "conda-forge" and catalog().cuda.toolkits[cuda].conda_forge != "toolkit"
        # Among the toolkits that the driver only partly supports, the oldest is nearest to it, and so the safest.
        is_partial = not fully_supports(driver, cuda)
        # The wheel on PyPI needs no second index, and is the one that other packages are built against.
        on_pypi = framework_rules.release(user, version).pypi_cuda if user and version and request.for_machine else None
        not_on_pypi = on_pypi not in (None, cuda)
        own = (lacks_nvcc and not has_own_toolkit(user), is_partial, not_on_pypi, parts(cuda)[1] if is_partial else 0)
        # Where doubts are accepted, a toolkit that the framework is known to be built for still comes first.
        is_guess = any(one.rule == "framework-cuda" for one in _findings(on, Choice(user, version, cuda)))
        return (fit.rank if (fit := fits(Base(user, version, cuda))) else ()), is_guess, own

    for version in versions:
        if usable := [cuda for cuda in toolkits(user, version) if accept(_driver_cuda_findings(on, driver, cuda))]:
            return [Choice(user, version, cuda) for cuda in sorted(usable, key=partial(preference, version))]
    nothing_asked = user is None and not (request.get("cuda") or request.get("cudnn") or request.for_machine)
    return [Choice()] if nothing_asked and not libraries_on(request, None) else []


@cache
def _builds(user: str | None, version: str | None, wanted: str) -> list[tuple[Choice, tuple[Finding, ...]]]:
    """Returns the version with each toolkit, and the findings that hold on any machine."""
    choices = (Choice(user, version, cuda) for cuda in known_versions("cuda", wanted))
    return [(choice, _findings(_ANYWHERE, choice)) for choice in choices]


def _toolkits(
    request: VersionRequest, on: Platform, accept: Accept, fits: Fits, ways: Ways, user: str | None, version: str | None
) -> list[str]:
    """Returns the toolkits that this version runs on, newest first."""
    wanted = request.get(cuda_key(request, user)) or "latest"
    choices = (choice for choice, findings in _builds(user, version, wanted) if accept(findings))
    return [str(one.cuda) for one in choices if accept(_findings(on, one)) and fits(one.base) and any(ways(one))]


def _ways(request: VersionRequest, on: Platform, accept: Accept, fits: Fits, choice: Choice) -> Iterator[Choice]:
    if choice.cuda is None:
        return iter([choice])
    return (way for way in _with_cudnn(request, on, choice, accept) if fits(way.base))


@cache
def _cudnns(cuda: str, wanted: str) -> list[tuple[str, tuple[Finding, ...]]]:
    """Returns the series, the preferred one first, each with the findings that hold on any machine."""
    preferred = catalog().cudnn.preferred.get(leading(cuda, 1))
    ordered = sorted(known_versions("cudnn", wanted), key=lambda series: series != preferred)
    return [(cudnn, tuple(rules.cudnn_rules(_ANYWHERE, cuda, cudnn))) for cudnn in ordered]


def _with_cudnn(request: VersionRequest, on: Platform, choice: Choice, accept: Accept) -> Iterator[Choice]:
    if has_own_toolkit(choice.framework):
        yield choice
        return
    wanted = request.get(f"{choice.framework}.cudnn") or request.get("cudnn")
    for cudnn, findings in _cudnns(str(choice.cuda), wanted or "latest"):
        if accept(findings) and accept(_findings(on, complete := choice._replace(cudnn=cudnn))):
            yield complete
    needed = catalog().frameworks[choice.framework].needs_cudnn if choice.framework else request.for_machine
    if not (wanted or needed):
        yield choice


def _sharing_a_toolkit(options: list[list[Choice]], ways: Ways) -> tuple[Choice, ...]:
    """Returns a choice for each framework, with one installed toolkit and cuDNN shared among them if possible."""

    def like(model: Choice, choices: list[Choice]) -> Choice | None:
        same = (way for choice in choices if choice.cuda == model.cuda for way in ways(choice))
        return next((way for way in same if way.cudnn == model.cudnn), None)

    sharing = [choices for choices in options if not has_own_toolkit(choices[0].framework)]
    toolkits = [{choice.cuda for choice in choices} for choices in sharing]
    common = (choice for first in sharing[:1] for choice in first if all(choice.cuda in one for one in toolkits))
    models = (way for choice in common for way in ways(choice))
    shared = next((model for model in models if all(like(model, other) for other in sharing[1:])), None)
    return tuple((shared and like(shared, choices)) or next(ways(choices[0])) for choices in options)
