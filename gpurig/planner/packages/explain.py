"""Words the solver's findings on an environment in terms of the user's own lines."""

from collections.abc import Mapping
from dataclasses import replace

from gpurig.base.problems import Code, Problem
from gpurig.catalog import catalog
from gpurig.compat.judge import Judgement
from gpurig.compat.request import Finding, VersionRequest, known_versions, title_of
from gpurig.compat.solver import Solution
from gpurig.planner.contents.items import Item, origin_of
from gpurig.planner.installers.python import CPU_RULE, PROJECT
from gpurig.planner.solving import as_advice
from gpurig.spec.environments import PythonEnvironment


def older_libraries(environment: PythonEnvironment, solution: Solution, items: Mapping[str, Item]) -> list[Problem]:
    problems = []
    for name, version in solution.libraries.items():
        newest = next(iter(known_versions(name, items[name].specifier or "latest")), version)
        # The others only follow PyTorch's version.
        if newest != version and name not in ("torchvision", "torchaudio", "triton", "xformers"):
            message = f"{items[name].origin}. That gives {version}, not {newest}, which does not fit the rest."
            fix = f"Pin {items[name].package}=={version} to accept that, or =={newest} to see the conflict."
            problems.append(Problem("warning", "limitation", environment.key, message, fix))
    return problems


def problems_in(environment: PythonEnvironment, judgement: Judgement, items: Mapping[str, Item]) -> list[Problem]:
    def explained(finding: Finding, *more: str) -> str:
        about = [*finding.parts, *more]
        named = [items[name] for part in about if (name := part if part in items else part.partition(".")[0]) in items]
        origins = [one.origin for one in named] + [one.cuda_origin for one in named if "cuda" in "".join(about)]
        if "python" in finding.parts:
            origins += map(origin_of, environment.dependencies.python)
        return "".join(f"{origin}. " for origin in dict.fromkeys(filter(None, origins))) + finding.message

    own = [
        one
        for one in judgement.findings
        if {*items, environment.framework} & {*one.parts, *(part.partition(".")[0] for part in one.parts)}
    ]
    if not judgement.solution:
        # A finding on a package says the most. Those on its toolkit only repeat it.
        failures = [one for one in own if one.verdict == "fails"] or [
            one for one in judgement.findings if one.verdict == "fails"
        ]
        changes = "; ".join(
            _advice(environment, items, part, value)
            for part, value in judgement.nearest.items()
            if not (part in items and value and items[part].exact == value)
        )
        held = () if own else (name for name in items if name in catalog().wheels)
        problems = [Problem("error", "incompatible", environment.key, explained(one), "", one.rule) for one in failures]
        first = replace(problems[0], message=explained(failures[0], *judgement.nearest, *held))
        *rest, last = [first, *problems[1:]]
        return [*rest, replace(last, fix=f"The nearest that works: {changes}.")]
    # Findings on the machine alone are reported with the machine's own versions.
    problems = []
    for finding in own:
        is_ignored = finding.verdict == "fails"
        code: Code = (
            "incompatible" if is_ignored else "not-in-catalog" if finding.rule == "not-in-catalog" else "not-checked"
        )
        fix = "Continuing, because the rule is ignored." if is_ignored else "It may or may not work."
        problems.append(Problem("warning", code, environment.key, explained(finding), fix, finding.rule * is_ignored))
    return problems


def _advice(environment: PythonEnvironment, items: Mapping[str, Item], part: str, value: str | None) -> str:
    name, _, kind = part.partition(".") if part not in items else (part, "", "")
    if part == "python":
        return f"allow Python {value}" if value else "allow another Python"
    if not (item := items.get(name)) or (kind and not (item.cuda or item.cudnn)):
        return as_advice(part, value)
    if kind:
        return (
            f"take the CUDA {value} build of {item.package}"
            if value and kind == "cuda"
            else f"take another build of {item.package}"
        )
    how = "lock" if environment.dependencies.pins else "write"
    return f"{how} {item.package}=={value}" if value else f"remove {item.package}"


def cpu_problems(
    environment: PythonEnvironment, request: VersionRequest, items: Mapping[str, Item], on_cpu: list[str]
) -> list[Problem]:
    if not request.get("gpu"):
        return []
    problems = []
    # A spare environment may well be meant for the CPU.
    is_main = environment.framework or environment.step == PROJECT
    is_idle = is_main and not (request.frameworks or request.libraries) and CPU_RULE not in request.ignored_rules
    for name in on_cpu:
        # A name such as tensorflow-cpu shows that it is meant, often to feed a framework that another package brings.
        if items[name].package.endswith("-cpu") and not (
            is_idle and environment.resolved and environment.resolved.versions
        ):
            continue
        item, extra = items[name], next(iter(catalog().wheels[name].extras.values()), None)
        message = f"{item.cuda_origin or item.origin}. That build of {title_of(name)} cannot use the GPU."
        fix = f"Take {catalog().wheels[name].package}[{extra}]" if extra else "Take a CUDA build"
        fix += ", or choose one with the project's `extras`." if environment.step == PROJECT else "."
        if is_idle or item.is_listed:
            problems.append(
                Problem("error" if is_idle else "warning", "incompatible", environment.key, message, fix, CPU_RULE)
            )
    return problems
