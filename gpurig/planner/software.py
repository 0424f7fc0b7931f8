"""Gives a stack's software to the solver, and turns the answer into a plan or into problems with the stack's keys."""

from dataclasses import replace

from gpurig.base.versions import leading
from gpurig.catalog import catalog
from gpurig.compat.problems import problems_of
from gpurig.compat.request import VersionRequest, known_versions
from gpurig.compat.rules import Platform, full_support_driver, unbuildable_modules
from gpurig.compat.solver import Solution, cuda_key, fully_supports
from gpurig.plan import DriverPlan, MachinePlan, SoftwarePlan
from gpurig.plan.facts import DriverFacts
from gpurig.plan.findings import Findings
from gpurig.planner.driver import check_driver_keys, plan_driver
from gpurig.planner.own_software import choose_environments, fitted_to, with_environments, with_mix_project
from gpurig.planner.solving import Incompatible, as_advice, cloud_kernel, request_of, stack_key, toolkit_for
from gpurig.spec import Spec

# The oldest gcc that conda-forge still builds.
_OLDEST_GCC = 9


def plan_software(
    spec: Spec,
    machine: MachinePlan | None,
    findings: Findings,
    seeks_nearest: bool = True,
    deployed: DriverFacts | None = None,
) -> SoftwarePlan:
    """Returns the chosen versions. Without a machine, it still finds conflicts within the software."""
    wanted, gpu = spec.software, machine.gpu if machine else None
    request = replace(request_of(spec, gpu), seeks_nearest=seeks_nearest)
    check_driver_keys(wanted.driver)
    chosen = choose_environments(spec, request, findings)
    request, judgement = fitted_to(chosen, with_mix_project(wanted.project, request), spec)
    problems = problems_of(judgement, stack_key, as_advice)
    if judgement.solution is None:
        raise Incompatible(problems, judgement.nearest)
    findings.problems += problems
    solution = judgement.solution

    version = request.get("driver") if wanted.driver.source != "runfile" or wanted.driver.sha256 else None
    if request.get("driver") and not known_versions("driver", request.values["driver"]):
        version = request.values["driver"]
    driver = plan_driver(spec, version or str(solution.driver), request, deployed, findings)
    assert solution.toolkit is not None
    own = toolkit_for(request, solution.toolkit)
    toolkits = {c.framework: toolkit_for(request, c) for c in solution.choices if c.framework}
    frameworks = {name: request.values[name] for name in request.frameworks}
    frameworks |= {c.framework: c.version for c in solution.choices if c.framework and c.version}
    _give_reasons(request, solution, driver.version, findings)
    software = SoftwarePlan(
        driver=driver,
        cuda=str(own.cuda),
        gcc=_compiler(spec.machine.os, str(own.cuda)),
        cudnn=own.cudnn or "none",
        frameworks=frameworks,
        toolkits={name: toolkit for name, toolkit in toolkits.items() if toolkit != own},
    )
    return with_environments(software, chosen, spec, gpu, findings)


def check_locked_driver(spec: Spec, driver: DriverPlan, findings: Findings) -> None:
    """Warns if a locked driver would not build on a new machine's kernel. A lock bypasses the solver's check."""
    if not (driver.module and driver.version and spec.machine.os in catalog().os):
        return
    on = Platform(None, spec.machine.os, cloud_kernel(spec), None, driver.source, None)
    kernel = unbuildable_modules(on, driver.version).get(driver.module)
    if kernel and "driver-kernel" not in spec.ignore_rules:
        module = f"{driver.module} module of driver {driver.version}"
        message = f"The locked {module} does not build against kernel {kernel}."
        fix = "Before making a new machine, run `gpurig lock --update`."
        findings.warn("incompatible", "software.driver", message, fix)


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
