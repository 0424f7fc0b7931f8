"""`gpurig check --project`: judges a project's own files, with no stack file."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from gpurig.base.problems import Problem, Refused
from gpurig.cli.output.report import Report
from gpurig.compat.judge import judge, values_of
from gpurig.compat.problems import problems_of
from gpurig.compat.request import VersionRequest
from gpurig.config.parse import problems_from
from gpurig.plan.findings import Findings
from gpurig.planner.installers.own_steps import check_files
from gpurig.planner.installers.python import PROJECT
from gpurig.planner.own_software import with_mix_project
from gpurig.planner.packages.choose import choose
from gpurig.planner.solving import Incompatible, as_advice
from gpurig.spec.environments import Project, PythonEnvironment


def check_project(
    path: Path, extras: list[str], groups: list[str] | None, request: VersionRequest, report: Report
) -> None:
    report.fields |= {"verdict": None, "solution": None, "nearest": None}
    try:
        project = Project.model_validate(
            {"path": str(path), "extras": extras, "groups": groups, "python": request.get("python")}
        )
    except ValidationError as error:
        raise Refused(_for_the_flag(problems_from(error))) from None
    # As on a machine, where the toolkit comes from conda-forge and each wheel brings its own CUDA.
    request = replace(request, for_machine=True).changed({"cuda_source": request.get("cuda_source") or "conda-forge"})
    findings = Findings()
    try:
        solution = _solution(project, request, findings)
    except Refused as refused:
        findings.problems += refused.problems
        report.fields["nearest"] = dict(refused.nearest) or None if isinstance(refused, Incompatible) else None
        solution = {}
    if not (findings.errors or solution.keys() - {"python", "driver"}):
        message = "The project's files name no framework or library that gpurig knows."
        findings.warn("not-checked", "", message, "`gpurig lock` also judges what its packages bring.")
    is_unknown = any(one.code in ("not-checked", "not-in-catalog", "incompatible") for one in findings.problems)
    verdict = "fails" if findings.errors else "unknown" if is_unknown else "works"
    report.fields |= {
        "verdict": verdict,
        "solution": None if findings.errors else solution,
        "files": project.dependencies.files,
    }
    if not report.as_json:
        report.say(verdict)
        report.table([f"  {key}", value, ""] for key, value in (report.fields["solution"] or {}).items())
    report.note(_for_the_flag(findings.problems))


def _solution(project: Project, request: VersionRequest, findings: Findings) -> dict[str, str]:
    machine = judge(with_mix_project(project, request))
    findings.problems += problems_of(machine, str, as_advice)
    found = values_of(machine.solution) if machine.solution and project.dependencies.mix else {}
    environment = PythonEnvironment(PROJECT, "software.project", project, project.dependencies)
    if machine.solution and project.dependencies.has_python and (chosen := choose(environment, request)):
        plan = chosen.plan
        findings.problems += chosen.problems
        check_files(environment, plan.python, findings)
        found |= {"driver": chosen.driver or "", "python": plan.python} | plan.frameworks | plan.libraries
        found |= {f"{name}.cuda": toolkit.cuda or "" for name, toolkit in plan.toolkits.items()}
    return {key: value for key, value in found.items() if value}


def _for_the_flag(problems: Iterable[Problem]) -> list[Problem]:
    return [replace(problem, path="--project") for problem in problems]
