"""Explains a failed update."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pulumi import automation

from gpurig.base.problems import Problem, Refused
from gpurig.cli.output.findings import show_causes
from gpurig.cli.output.report import Report
from gpurig.clouds import provider_of_type, providers
from gpurig.doctor.finding import Finding
from gpurig.doctor.log import diagnose
from gpurig.engine import operations
from gpurig.machine.usage import tail_command
from gpurig.plan.gke import CLUSTER
from gpurig.plan.prices import dollars
from gpurig.remote.ssh import Connection
from gpurig.state import State, pulumi_errors
from gpurig.state.target import Kind, Target


def explain_failed_update(target: Target, report: Report, output: str) -> Refused:
    """Prints the end of each failed step's log, and the doctor's diagnosis. Returns the refusal to raise."""
    state = State({})
    with suppress(automation.CommandError):
        state = operations.state_of(target) if "Updating (" in output else state
    problems = pulumi_errors.explain(output, state.mounts_data_disk if state.machine else None)
    for line in dict.fromkeys(re.findall(rf"^ *(\| .*|{pulumi_errors.LOG_MARK}.*)$", output, re.MULTILINE)):
        report.say(f"  {line}")
    if steps := pulumi_errors.failed_steps(output):
        logs = pulumi_errors.step_logs(output)
        log = Connection(state.access).run(tail_command(logs)).stdout if state.access and logs else ""
        show_causes(report, diagnose("\n".join([*steps.values(), log or output])))
    elif any(map(pulumi_errors.is_unexplained, problems)):
        show_causes(report, _other_causes(output, problems))
    billed_types = [CLUSTER, *(cloud.vm for cloud in providers().values())]
    if target.kind == Kind.BACKEND and any(map(state.of_type, billed_types)):
        message = f"Whatever exists stays, and is billed{_rate(report.fields.get('cost', {}))}."
        if not state.of_type(CLUSTER):
            message += " A new VM that is left unfinished powers itself off once it is idle, by default after an hour."
        fix = f"`gpurig down {target.name}` removes it."
    elif target.kind == Kind.BACKEND and any(provider_of_type(one["type"]) for one in state.resources):
        message = "The state has no VM. Its network stays, and any address or data disk is billed."
        fix = f"`gpurig status {target.name}` lists them."
    else:
        return Refused(problems)
    return Refused([*problems, Problem("warning", "still-billed", target.name, message, fix)])


def _other_causes(output: str, problems: list[Problem]) -> list[Finding]:
    """Returns the doctor's findings in Pulumi's errors, except for the causes that the problems already explain."""
    explained = "\n".join(problem.message for problem in problems if not pulumi_errors.is_unexplained(problem))
    known = {finding.cause for finding in diagnose(explained)}
    return [finding for finding in diagnose(pulumi_errors.error_paragraphs(output)) if finding.cause not in known]


def _rate(cost: Mapping[str, Any]) -> str:
    if estimate := cost.get("estimate"):
        return f" at an estimated {dollars(estimate['hourly'])} an hour"
    return f" at up to {dollars(cost['hourly'])} an hour" if cost.get("hourly") else ""
