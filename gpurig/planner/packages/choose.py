"""Chooses an environment's Python, frameworks and CUDA builds, so that its packages run on the machine."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from gpurig.base.problems import Problem, refuse
from gpurig.base.versions import between, leading, parts, pin_to, satisfies
from gpurig.catalog import catalog
from gpurig.catalog.libraries import libraries
from gpurig.compat.framework_rules import release
from gpurig.compat.judge import judge
from gpurig.compat.request import VersionRequest, known_versions, title_of, without_unknowns
from gpurig.compat.solver import Solution, solve
from gpurig.plan import EnvironmentPlan, Toolkit
from gpurig.planner.contents import contents_of
from gpurig.planner.contents.items import CPU, Item, origin_of
from gpurig.planner.packages.explain import cpu_problems, older_libraries, problems_in
from gpurig.planner.packages.pythons import forbidden_by, pythons_of
from gpurig.planner.solving import Incompatible, toolkit_for
from gpurig.spec.environments import PythonEnvironment


class Chosen(NamedTuple):
    plan: EnvironmentPlan
    problems: list[Problem]
    # Why each framework has its version.
    reasons: dict[str, str]
    # The driver that suits it best, and the versions that it would like the machine's toolkit to have.
    driver: str | None = None
    toolkit: Toolkit | None = None


def choose(environment: PythonEnvironment, machine: VersionRequest) -> Chosen | None:
    """Returns what suits the environment, or None if the stack file alone says that. Raises Refused if nothing does.

    `machine` is the stack's own request. Of its frameworks, only the environment's own counts.
    """
    if not (pythons := pythons_of(environment)):
        limits = "; ".join(map(origin_of, environment.dependencies.python))
        raise refuse("incompatible", environment.key, f"No Python from 3.7 to 3.14 fits: {limits}.", "Widen the range.")
    if limit := forbidden_by(environment.dependencies, pythons[0]):
        message = f"{origin_of(limit)}, which excludes Python {pythons[0]}."
        raise refuse("incompatible", f"{environment.path}.python", message, "Remove this key, or widen that range.")
    tried: list[tuple[VersionRequest, dict[str, Item], list[str]]] = []
    for python in pythons:
        items = contents_of(environment, python)
        if environment.framework and not (items or environment.dependencies.python):
            return None
        # A Python for which a marker leaves a framework out is no way around a conflict.
        if tried and (tried[0][1].keys() - items.keys()) & catalog().wheels.keys():
            continue
        request, on_cpu = _request(environment, machine, items)
        tried.append((request, items, on_cpu))
        with_python = request.changed({"python": python})
        fits = len(pythons) == 1 or not items or solve(without_unknowns(with_python)[0])
        if fits and (python == pythons[-1] or all(_runs_on(name, items[name], python) for name in on_cpu)):
            return _chosen(environment, with_python, items, on_cpu)
    request, items, on_cpu = tried[0]
    # The report blames the Python only if another one would help.
    is_python = solve(without_unknowns(request)[0]) is not None
    return _chosen(environment, request.changed({"python": pythons[0] if is_python else None}), items, on_cpu)


def _runs_on(name: str, item: Item, python: str) -> bool:
    """Returns whether a framework that the solver does not see has a release for this Python."""
    ranges = [release(name, version).python for version in known_versions(name, item.specifier or "latest")]
    return not ranges or any(not pythons or between(python, pythons) for pythons in ranges)


def _request(
    environment: PythonEnvironment, machine: VersionRequest, items: Mapping[str, Item]
) -> tuple[VersionRequest, list[str]]:
    """Returns the request for one environment, and its frameworks that cannot use a GPU, which the request omits."""
    others = [name for name in catalog().frameworks if name != environment.framework]
    request = machine.changed(dict.fromkeys((*others, *(f"{name}.cuda" for name in others))))
    on_cpu = _on_cpu(environment, items)
    values: dict[str, str | None] = {}
    for name, item in items.items():
        if item.clash:
            raise refuse("conflict", environment.key, f"{item.clash}.", "Change one of them.")
        if name in catalog().wheels:
            # A release candidate or a post-release is judged as its release.
            item = item._replace(specifier=re.sub(r"(==[\d.]+?)(rc\d+|\.post\d+)", r"\1", item.specifier))
        is_on_cpu = name in on_cpu or (
            "pytorch" in on_cpu and name in libraries() and not libraries()[name].uses_toolkit
        )
        if is_on_cpu or item.cuda == CPU:
            values |= dict.fromkeys((name, f"{name}.cuda"))
            continue
        values[name] = _both_versions(environment, name, request.get(name), item)
        cuda, stated = item.cuda, request.get(f"{name}.cuda")
        if cuda and stated and leading(stated, len(parts(cuda))) != leading(cuda, len(parts(stated))):
            message = f"{item.cuda_origin}, but the stack asks for CUDA {stated}."
            raise refuse("conflict", f"{environment.path}.cuda", message, "Remove this key.")
        values |= {f"{name}.cuda": stated or cuda, f"{name}.cudnn": item.cudnn}
    return request.changed(values), on_cpu


def _on_cpu(environment: PythonEnvironment, items: Mapping[str, Item]) -> list[str]:
    """Returns the frameworks that get no CUDA. Without its extra, JAX or TensorFlow gets it only as the main one."""
    held = [name for name in ("pytorch", "jax", "tensorflow") if name in items]
    able = [name for name in held if items[name].cuda != CPU]
    own = [name for name in able if name == "pytorch" or items[name].has_cuda_extra or items[name].cuda]
    # A framework that the user did not list came with another package, so it is not what they compute with.
    listed = sorted(able, key=lambda name: not items[name].is_listed)
    main = environment.framework or (None if own else next(iter(listed), None))
    return [name for name in held if name not in own and not (name == main and name in able)]


def _both_versions(environment: PythonEnvironment, name: str, stated: str | None, item: Item) -> str:
    """Returns the versions that both the stack file and the packages allow."""
    if stated in (None, "latest") or not stated:
        return item.specifier or "latest"
    own = pin_to(stated)
    both = ",".join(filter(None, (item.specifier, own)))
    if item.exact and satisfies(item.exact, own):
        return item.specifier
    if item.exact or (known_versions(name, own) and not known_versions(name, both)):
        message = f"{item.origin}, but the stack asks for {title_of(name)} {stated}."
        raise refuse("conflict", f"{environment.path}.version", message, "Remove the stack's version.")
    return both if known_versions(name, both) else stated


def _chosen(
    environment: PythonEnvironment, request: VersionRequest, items: Mapping[str, Item], on_cpu: list[str]
) -> Chosen:
    judgement = judge(request)
    problems = [*problems_in(environment, judgement, items), *cpu_problems(environment, request, items, on_cpu)]
    if not (solution := judgement.solution) or any(problem.severity == "error" for problem in problems):
        raise Incompatible([one for one in problems if one.severity == "error"], judgement.nearest)
    choices = {choice.framework: choice for choice in solution.choices if choice.framework}
    versions = {name: str(choice.version) for name, choice in choices.items()}
    # The catalog may lack a release, and a framework for the CPU was left out of the choice.
    for name in catalog().wheels.keys() - versions.keys():
        named = (name in items and items[name].exact) or request.get(name) or ""
        if found := re.match(r"\d+(\.\d+)*", named):
            versions[name] = found[0]
    versions = {name: versions[name] for name in catalog().wheels if name in versions}
    toolkits = {name: toolkit_for(request, choice) for name, choice in choices.items()}
    toolkits |= {name: Toolkit(request.get(f"{name}.cuda"), None) for name in versions.keys() - choices.keys()}
    plan = EnvironmentPlan(request.values["python"], versions, toolkits, dict(solution.libraries), tuple(on_cpu))
    reasons = {name: _reason(name, items) for name in versions if name in items}
    problems += older_libraries(environment, solution, items)
    return Chosen(plan, problems, reasons, solution.driver, _wanted_toolkit(environment, plan, solution, items))


def _reason(name: str, items: Mapping[str, Item]) -> str:
    origin = items[name].origin
    return origin if items[name].exact else f"the newest that fits; {origin}"


def uses_machine_toolkit(environment: PythonEnvironment, plan: EnvironmentPlan, items: Mapping[str, Item]) -> bool:
    """Returns whether a project's lock leaves out the CUDA libraries of JAX or TensorFlow."""
    lacking = (
        name for name in plan.frameworks if name not in ("pytorch", *plan.on_cpu) and not items[name].has_cuda_extra
    )
    return bool(environment.dependencies.pins) and any(lacking)


def _wanted_toolkit(
    environment: PythonEnvironment, plan: EnvironmentPlan, solution: Solution, items: Mapping[str, Item]
) -> Toolkit | None:
    used = [libraries()[name] for name in plan.libraries]
    if uses_machine_toolkit(environment, plan, items):
        return next(one for name, one in plan.toolkits.items() if name not in ("pytorch", *plan.on_cpu))
    torch = plan.toolkits.get("pytorch")
    if torch and any(one.needs_nvcc or (one.build and one.build.against_torch) for one in used):
        return torch
    if solution.toolkit and any(one.uses_toolkit for one in used):
        return Toolkit(solution.toolkit.cuda, solution.toolkit.cudnn)
    # Extensions that a project compiles need an nvcc like PyTorch's own.
    return torch if environment.dependencies.files else None
