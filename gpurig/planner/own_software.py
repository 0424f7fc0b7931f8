"""Fits the machine's driver and toolkit to the user's own environments and project."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from gpurig.base.problems import Problem, Refused
from gpurig.base.versions import at_least, leading
from gpurig.catalog import catalog
from gpurig.compat.framework_rules import release
from gpurig.compat.judge import Judgement, judge
from gpurig.compat.request import VersionRequest, known_versions, without_unknowns
from gpurig.compat.solver import solve
from gpurig.plan import EnvironmentPlan, MachinePlan, SoftwarePlan, Toolkit
from gpurig.plan.findings import Findings
from gpurig.planner.installers.python import PROJECT, own_environments
from gpurig.planner.installers.toolkit import MIX_PROJECT
from gpurig.planner.solving import as_advice, judged, request_of, with_assumed_driver
from gpurig.spec import Spec
from gpurig.spec.environments import Project, PythonEnvironment

if TYPE_CHECKING:
    from gpurig.planner.packages.choose import Chosen

Choices = Mapping[str, "Chosen"]


def choose_environments(spec: Spec, request: VersionRequest, findings: Findings) -> Choices:
    """Returns what suits each environment that has packages of the user's, by its step."""
    chosen, errors = {}, Findings()
    for environment in own_environments(spec):
        with errors.collecting():
            # Without a GPU no driver is loaded, so it limits nothing.
            cautious = with_assumed_driver(request, spec) if request.get("gpu") else request
            if one := _first_choice(environment, cautious, request):
                chosen[environment.step] = one
                findings.problems += one.problems
    if errors.problems:
        raise Refused(errors.problems)
    return chosen


def _first_choice(
    environment: PythonEnvironment, preferred: VersionRequest, request: VersionRequest
) -> "Chosen | None":
    from gpurig.planner.packages.choose import choose  # most plans are spared the import

    with suppress(Refused):
        if preferred is not request:
            return choose(environment, preferred)
    return choose(environment, request)


def fitted_to(chosen: Choices, request: VersionRequest, spec: Spec) -> tuple[VersionRequest, Judgement]:
    """Returns the request for the rest of the machine, and its judgement, with a driver and toolkit that suit these."""
    taken = [step for step in chosen if step in catalog().wheels]
    request = request.changed(dict.fromkeys((*taken, *(f"{name}.cuda" for name in taken))))
    judgement, suited = judged(request, spec), request
    if not judgement.solution:
        return request, judgement
    drivers = [one.driver for one in chosen.values() if one.driver and request.get("gpu")]
    for driver in drivers if spec.software.driver.source != "preinstalled" else ():
        if judgement.solution and not at_least(judgement.solution.driver or driver, driver):
            suited = request.changed({"driver": driver})
            judgement = judge(suited)
    for toolkit in _toolkits(chosen, request):
        other = judged(suited.changed(toolkit), spec)
        if other.solution and len(other.findings) <= len(judgement.findings):
            return request, other
    return request, judgement


def _toolkits(chosen: Choices, request: VersionRequest) -> Iterator[dict[str, str | None]]:
    """Yields the versions to try for the machine's toolkit, best first."""
    wanted = next((one.toolkit for one in chosen.values() if one.toolkit and one.toolkit.cuda), None)
    # EXLA and Theano run on the machine's toolkit, so they come first.
    if not (wanted and wanted.cuda) or any(map(request.get, ("cuda", "exla", "theano"))):
        return
    # A toolkit that is only for compiling is of no use without nvcc, which conda-forge has from CUDA 12 on.
    if wanted.cudnn or at_least(wanted.cuda, "12") or request.get("cuda_source") == "nvidia":
        cudnn = request.get("cudnn") or (wanted.cudnn and leading(wanted.cudnn, 2))
        yield from ({"cuda": cuda, "cudnn": cudnn} for cuda in (wanted.cuda, leading(wanted.cuda, 1)))


def with_environments(
    software: SoftwarePlan, chosen: Choices, spec: Spec, gpu: str | None, findings: Findings
) -> SoftwarePlan:
    """Returns the software with these environments. A project's frameworks count among the machine's."""
    steps = {environment.step for environment in own_environments(spec)}
    plans = {step: plan for step, plan in software.environments.items() if step in steps}
    plans |= {step: one.plan for step, one in chosen.items()}
    frameworks, toolkits = dict(software.frameworks), dict(software.toolkits)
    for name in catalog().wheels:
        is_named = getattr(spec.software.frameworks, name) is not None
        step = name if is_named else PROJECT
        if step in plans and name in plans[step].frameworks:
            frameworks[name], toolkits[name] = plans[step].frameworks[name], plans[step].toolkits[name]
        elif not is_named:
            frameworks.pop(name, None)
            toolkits.pop(name, None)
        if step in chosen and name in frameworks:
            findings.reasons[name] = chosen[step].reasons.get(name, "the newest that fits the packages")
    if (torch := spec.software.frameworks.pytorch) and not (gpu or torch.cuda or "pytorch" in plans):
        # Without a GPU, the wheel on PyPI is installed whatever the driver.
        version = frameworks["pytorch"]
        if known_versions("pytorch", version) and (cuda := release("pytorch", version).pypi_cuda):
            toolkits["pytorch"] = Toolkit(cuda, None)
    if (project := spec.software.project) and project.dependencies.mix and "exla" in frameworks:
        plans[MIX_PROJECT] = EnvironmentPlan("", {"exla": frameworks["exla"]})
        findings.reasons["exla"] = f"{project.dependencies.mix[0].where} has {project.dependencies.mix[0].text}"
    return replace(software, frameworks=frameworks, toolkits=toolkits, environments=plans)


def with_edited_environments(
    spec: Spec, machine: MachinePlan | None, held: SoftwarePlan, findings: Findings
) -> SoftwarePlan:
    """Returns held versions with a new choice for each environment that has no recipe, because its packages changed.

    The driver and the toolkit stay, and so does a framework's version if the packages allow it.
    """
    edited = [environment for environment in own_environments(spec) if environment.step not in held.recipes]
    if not edited and held.environments.keys() <= {MIX_PROJECT, *(one.step for one in own_environments(spec))}:
        return held
    gpu, chosen = machine.gpu if machine else None, {}
    kept_driver = {
        "driver": held.driver.version if gpu else None,
        "driver_source": "preinstalled",
        "driver_module": None,
    }
    request = request_of(spec, gpu).changed(kept_driver | ({"os": machine.os} if machine else {}))
    for environment in edited:
        name = environment.framework
        same = request.changed({name: held.frameworks[name]}) if name in held.frameworks and name else request
        if one := _first_choice(environment, same, request):
            chosen[environment.step] = one
            findings.problems += one.problems
    kept = {step: plan for step, plan in held.environments.items() if step in held.recipes}
    return with_environments(replace(held, environments=kept), chosen, spec, gpu, findings)


def with_mix_project(project: Project | None, request: VersionRequest) -> VersionRequest:
    """Returns the request with the EXLA of the user's Mix project, on a toolkit that a recipe sets up."""
    if not (project and project.dependencies.mix):
        return request
    need = project.dependencies.mix[0]
    origin, wanted = f"{need.where} has {need.text}", need.specifier or "latest"
    known, stated = known_versions("exla", wanted), request.get("exla")
    if stated not in (None, "latest") and not set(known) & set(known_versions("exla", str(stated))):
        message = f"{origin}, but the stack asks for {stated}."
        raise Refused(
            [Problem("error", "conflict", "software.frameworks.exla", message, "Remove the stack's version.")]
        )
    request = request.changed({"exla": wanted if known else wanted.lstrip("=~>")})
    alone = request.changed(dict.fromkeys(name for name in request.frameworks if name != "exla"))
    if not (judgement := judge(alone)).solution:
        changes = (
            f"lock exla {to}" if part == "exla" and to else as_advice(part, to)
            for part, to in judgement.nearest.items()
        )
        fix = f"The nearest that works: {'; '.join(changes)}."
        failures = (one for one in judgement.findings if one.verdict == "fails")
        raise Refused(
            Problem("error", "incompatible", "software.project", f"{origin}. {one.message}", fix, one.rule)
            for one in failures
        )
    for version, recipe in (
        catalog().exla.items() if known and not (request.get("cuda") or request.get("exla.cuda")) else ()
    ):
        for cuda in sorted(recipe.builds):
            # The recipe's own EXLA verifies the machine, so both must run on one toolkit.
            own = solve(without_unknowns(alone.changed({"cuda": cuda}))[0])
            cudnn = own and own.toolkit and own.toolkit.cudnn
            if cudnn and solve(without_unknowns(alone.changed({"cuda": cuda, "cudnn": cudnn, "exla": version}))[0]):
                return request.changed({"cuda": cuda})
    return request
