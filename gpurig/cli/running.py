"""What the commands that run the engine, or reach a machine, have in common."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gpurig.base.problems import Problem, Refused
from gpurig.cli.output.report import Report
from gpurig.engine import deployed, operations
from gpurig.engine.calls import Say, engine_errors
from gpurig.remote.ssh import UNREACHABLE, explain_failure
from gpurig.sandbox import host
from gpurig.state import State
from gpurig.state.nodes import access_to, chosen_nodes, of_node
from gpurig.state.target import Kind, Target

# A step's result is shown as a table at the end, and Pulumi's advice on `stack rm` would delete the stack file.
_NOT_SHOWN = (" result: {", "history and configuration associated with the stack", "`pulumi stack rm ")


def as_deployed(
    stack: str, overrides: list[str] | None, report: Report, rehearsal: bool, adopt: bool = False
) -> Target:
    found = deployed.find(stack, overrides or [], rehearsal, adopt)
    tell_disagreements(found, report)
    return found.target


def tell_disagreements(found: deployed.Deployed, report: Report) -> None:
    report.note(found.warnings)
    if found.edited:
        report.say(f"The file of {found.target.name} differs from what was deployed, in: {', '.join(found.edited)}.")


def with_root(target: Target) -> Target:
    if target.kind != Kind.BACKEND:
        host.require_root()
    return target


def progress(report: Report) -> Say:
    def say(line: str) -> None:
        if line.strip() and not any(noise in line for noise in _NOT_SHOWN):
            report.say(line)

    return say


def state_of(target: Target) -> State:
    with engine_errors():
        return operations.state_of(target)


def access_of(target: Target, rank: int = 0) -> dict[str, Any]:
    """What `ssh_command` needs, from the stack's state."""
    return access_to(target, chosen_nodes(target, state_of(target), rank)[0])


def node_unreachable(target: Target, rank: int, message: str) -> Problem:
    problem = replace(unreachable(target, message), path=f"node {rank}")
    fix = f"`gpurig {target.up_command}` restores it; `gpurig status {target.arguments}` shows every node."
    return problem if target.is_host else replace(problem, fix=fix)


def unreachable(target: Target, message: str = "ssh did not reach the machine.") -> Problem:
    if target.is_host:
        return Problem("error", target.name, message, "Check that plain ssh gets in without a prompt.")
    fix = f"If it is stopped, run `gpurig start {target.arguments}`."
    fix += f" If your address has changed, run `gpurig allow {target.name}`." if target.kind == Kind.BACKEND else ""
    return Problem("error", target.name, message, fix)


def not_reached(target: Target, access: Mapping[str, Any], stderr: str, node: int | None = None) -> Refused:
    problem = explain_failure(access, UNREACHABLE, stderr)
    assert problem
    if node is not None:
        return Refused([of_node(node, problem) if target.is_host else node_unreachable(target, node, problem.message)])
    return Refused([problem if target.is_host else unreachable(target, problem.message)])
