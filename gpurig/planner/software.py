"""Gives a stack's software to the solver, and turns the answer into a plan or into problems with the stack's keys."""

from collections.abc import Iterable

from gpurig.base.problems import Problem, Refused, raise_on_errors, refuse
from gpurig.base.versions import leading, parts, within
from gpurig.catalog import catalog
from gpurig.clouds import cloud_named
from gpurig.compat.judge import Judgement, judge
from gpurig.compat.problems import problems_of
from gpurig.compat.request import VersionRequest, known_versions
from gpurig.compat.rules import Platform, full_support_driver, unbuildable_modules
from gpurig.compat.solver import Choice, Solution, cuda_key, fully_supports
from gpurig.plan import DriverPlan, MachinePlan, SoftwarePlan, Toolkit
from gpurig.plan.findings import Findings
from gpurig.planner.driver import check_driver_keys, plan_driver
from gpurig.planner.installers.frameworks import is_too_old
from gpurig.spec import Spec
from gpurig.spec.values import Unquoted

# The oldest gcc that conda-forge still builds.
_OLDEST_GCC = 9
_PATHS = {
    "gpu": "machine.gpu",
    "os": "machine.os",
    "kernel": "machine.os",
    "driver_source": "software.driver.source",
    "driver_module": "software.driver.module",
    "cuda_source": "software.cuda.source",
}


def stack_key(part: str) -> str:
    section = "software" if part in ("driver", "cuda", "cudnn") else "software.frameworks"
    return _PATHS.get(part, f"{section}.{part}")


class Incompatible(Refused):
    def __init__(self, problems: list[Problem], keys_to_change: Iterable[str]) -> None:
        super().__init__(problems)
        self.keys_to_change = list(keys_to_change)


def plan_software(spec: Spec, machine: MachinePlan | None, findings: Findings) -> SoftwarePlan:
    """Returns the chosen versions. Without a machine, it still finds conflicts within the software."""
    wanted, gpu = spec.software, machine.gpu if machine else None
    request = _request(spec, gpu)
    check_driver_keys(wanted.driver)
    judgement = _judged(request, spec)
    problems = problems_of(judgement, stack_key, _as_advice)
    if judgement.solution is None:
        raise Incompatible(problems, map(stack_key, judgement.nearest))
    findings.problems += problems
    solution = judgement.solution

    version = request.get("driver") if wanted.driver.source != "runfile" or wanted.driver.sha256 else None
    if request.get("driver") and not known_versions("driver", request.values["driver"]):
        version = request.values["driver"]
    driver = plan_driver(wanted.driver, version or str(solution.driver), request, findings)
    assert solution.toolkit is not None
    own = _toolkit(request, solution.toolkit)
    toolkits = {c.framework: _toolkit(request, c) for c in solution.choices if c.framework}
    frameworks = {name: request.values[name] for name in request.frameworks}
    frameworks |= {c.framework: c.version for c in solution.choices if c.framework and c.version}
    _give_reasons(request, solution, driver.version, findings)
    return SoftwarePlan(
        driver=driver,
        cuda=str(own.cuda),
        gcc=_compiler(spec.machine.os, str(own.cuda)),
        cudnn=own.cudnn or "none",
        frameworks=frameworks,
        toolkits={name: toolkit for name, toolkit in toolkits.items() if toolkit != own},
    )


def check_locked_driver(spec: Spec, driver: DriverPlan, findings: Findings) -> None:
    """Warns if a locked driver would not build on a new machine's kernel. A lock bypasses the solver's check."""
    if not (driver.module and driver.version and spec.machine.os in catalog().os):
        return
    on = Platform(None, spec.machine.os, _cloud_kernel(spec), None, driver.source, None)
    kernel = unbuildable_modules(on, driver.version).get(driver.module)
    if kernel and "driver-kernel" not in spec.ignore_rules:
        module = f"{driver.module} module of driver {driver.version}"
        message = f"The locked {module} does not build against kernel {kernel}."
        fix = "Before making a new machine, run `gpurig lock --update`."
        findings.warn("incompatible", "software.driver", message, fix)


def _cloud_kernel(spec: Spec) -> str | None:
    system, is_plain = catalog().os.get(spec.machine.os), not spec.machine.image
    return system.cloud_kernel if system and is_plain and cloud_named(spec.machine.cloud).has_vms else None


def _request(spec: Spec, gpu: str | None) -> VersionRequest:
    wanted = spec.software
    versions = {"driver": wanted.driver.version, "cuda": wanted.cuda.version, "cudnn": wanted.cudnn.version}
    for name, framework in wanted.frameworks:
        if framework:
            versions |= {name: framework.version, f"{name}.cuda": framework.cuda or "latest"}
    numbers = Findings()
    for key in versions:
        with numbers.collecting():
            versions[key] = _intended_version(key, versions[key])
    raise_on_errors(numbers.problems)
    # The user's own runfile is a source that no rule knows about.
    source = "own" if wanted.driver.sha256 else wanted.driver.source
    values = {key: version for key, version in versions.items() if version != "latest" or key in catalog().frameworks}
    request = VersionRequest(values, frozenset(spec.ignore_rules), for_machine=True)
    machine = {"gpu": gpu, "os": spec.machine.os, "kernel": _cloud_kernel(spec)}
    sources = {"driver_source": source, "driver_module": wanted.driver.module, "cuda_source": wanted.cuda.source}
    return request.changed(machine | sources)


def _intended_version(key: str, version: str) -> str:
    """Returns the version that was meant. YAML drops a trailing zero, so an unquoted 2.2 may have been 2.20."""
    if not isinstance(version, Unquoted):
        return version
    longer = f"{version}0"
    if key == "driver":
        meanings = [version] if len(version.partition(".")[2]) > 1 else [version, longer]
    else:
        meanings = [meaning for meaning in (version, longer) if known_versions(key, meaning)] or [version]
    if len(meanings) > 1:
        message = f"Without quotes, {version} may have been {longer}."
        raise refuse("invalid-value", stack_key(key), message, f'Write "{version}" or "{longer}".')
    return str(meanings[0])


def _judged(request: VersionRequest, spec: Spec) -> Judgement:
    # A driver that is already there may be old, so ask no more of it than of the distribution's own.
    system = catalog().os.get(spec.machine.os)
    if spec.software.driver.source == "preinstalled" and not request.get("driver") and system and system.distro_drivers:
        cautious = judge(request.changed({"driver": system.distro_drivers[-1]}))
        if cautious.verdict == "works":
            return cautious
    return judge(request)


def _as_advice(part: str, value: str | None) -> str:
    if value is None:
        return f"remove {stack_key(part)}"
    if part in catalog().wheels and is_too_old(part, value):
        return f'"{value}", which is too old to install; set {stack_key(part)} to latest'
    return f'set {stack_key(part)} to "{value}"' if value[0].isdigit() else f"set {stack_key(part)} to {value}"


def _toolkit(request: VersionRequest, choice: Choice) -> Toolkit:
    """Returns the toolkit of a choice. A version that the catalog does not know is used as requested."""
    cuda, cudnn = request.get(cuda_key(request, choice.framework)), request.get("cudnn")
    cuda = leading(cuda, 2) if cuda and not known_versions("cuda", cuda) else choice.cuda
    if choice.cudnn is None:
        return Toolkit(cuda, None)
    latest = catalog().cudnn.series[choice.cudnn].latest
    exact = cudnn and not within(latest, cudnn) and (len(parts(cudnn)) > 2 or not known_versions("cudnn", cudnn))
    return Toolkit(cuda, cudnn if exact else latest)


def _compiler(os: str, cuda: str) -> int:
    """Returns a gcc version no newer than the system's, so that nvcc's output links with the system compiler's."""
    system, toolkit = catalog().os.get(os), catalog().cuda.toolkits.get(cuda)
    wanted = max(system.gcc, _OLDEST_GCC) if system and system.gcc else None
    return min(filter(None, (wanted, toolkit.max_gcc if toolkit else 0)), default=0)


def _give_reasons(request: VersionRequest, solution: Solution, driver: str | None, findings: Findings) -> None:
    def reason(key: str, chosen: str | None, otherwise: str) -> str:
        asked = request.get(key)
        if asked in (None, "latest"):
            return otherwise
        return "as asked" if "." in str(asked) or not chosen else f"{otherwise}, within {asked}"

    toolkit = solution.toolkit
    assert toolkit is not None
    full = fully_supports(solution.driver, toolkit.cuda)
    how = "the newest that fits and that the driver fully supports" if full else "the nearest to the driver that fits"
    findings.reasons["cuda"] = reason(cuda_key(request, toolkit.framework), toolkit.cuda, how)
    is_default = toolkit.cudnn == catalog().cudnn.preferred.get(leading(str(toolkit.cuda), 1))
    how = f"the default for CUDA {toolkit.cuda}" if is_default else "the newest that fits"
    findings.reasons["cudnn"] = reason("cudnn", toolkit.cudnn, how)
    findings.reasons |= dict.fromkeys(request.frameworks, "as asked")
    for choice in solution.choices:
        if choice.framework:
            is_default = choice.version == catalog().frameworks[choice.framework].preferred
            how = "reported to work as a set" if is_default else "the newest that fits"
            findings.reasons[choice.framework] = reason(choice.framework, choice.version, how)
        if choice.cuda and not fully_supports(driver, choice.cuda):
            message = f"Driver {driver} runs CUDA {choice.cuda} by minor-version compatibility, so not its PTX code."
            fix = f"Driver {full_support_driver(choice.cuda)} or later has no such limit."
            findings.info("limitation", "software.cuda", message, fix)
