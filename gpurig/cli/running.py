"""Helpers shared by the commands that run the engine or connect to a machine."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from gpurig.base.problems import JSON_MARK, Problem, Refused
from gpurig.cli.output.report import Report
from gpurig.cli.targets import program_target
from gpurig.engine import deployed
from gpurig.engine.power import stopped_ranks
from gpurig.engine.reading import daily_state
from gpurig.machine import remembered
from gpurig.remote.ssh import Access, explain_failure
from gpurig.sandbox import host
from gpurig.state.nodes import access_to, chosen_nodes, problem_on_node
from gpurig.state.target import Kind, Target

# A step's result is shown as a table at the end, and Pulumi's advice on `stack rm` would delete the stack file.
_NOT_SHOWN = (" result: {", JSON_MARK, "history and configuration associated with the stack", "`pulumi stack rm ")


def deployed_target(
    stack: str, overrides: list[str] | None, report: Report, rehearsal: bool, adopt: bool = False
) -> Target:
    if target := program_target(stack, overrides, rehearsal):
        return target
    found = deployed.find(stack, overrides or [], rehearsal, adopt)
    report_disagreements(found, report)
    return found.target


def report_disagreements(found: deployed.Deployed, report: Report) -> None:
    report.note(found.warnings)
    if found.edited:
        report.say(f"The file of {found.target.name} differs from what was deployed, in: {', '.join(found.edited)}.")


def require_root_if_local(target: Target) -> Target:
    if target.kind != Kind.BACKEND:
        host.require_root()
    return target


def progress(report: Report) -> Callable[[str], None]:
    def say(line: str) -> None:
        if line.strip() and not any(noise in line for noise in _NOT_SHOWN):
            report.say(line)

    return say


def access_of(target: Target, rank: int = 0) -> Access:
    return access_to(target, chosen_nodes(target, daily_state(target), rank)[0])


def unreachable_problem(
    target: Target, message: str = "ssh did not reach the machine.", rank: int | None = None
) -> Problem:
    """Returns the error for a machine that ssh cannot reach. `rank` is None for a single machine."""
    remembered.forget(target)
    if rank is None and not target.is_host and stopped_ranks(target):
        fix = f"`gpurig start {target.arguments}` starts it, and so does `gpurig run`."
        return Problem("error", "stopped", target.name, "The machine is stopped.", fix)
    if target.is_host:
        fix = "Check that plain ssh connects without a prompt."
    elif not target.can_power_off:
        fix = "Check with its provider that it runs, and that its firewall lets you in."
    elif rank is not None:
        fix = f"{target.how_to_restore_node}; `gpurig status {target.arguments}` shows every node."
    else:
        fix = f"If it is stopped, run `gpurig start {target.arguments}`."
        fix += f" {target.how_to_allow}" * (target.kind == Kind.BACKEND)
    return Problem("error", "unreachable", target.name if rank is None else f"node {rank}", message, fix)


def with_cloud_remedy(target: Target, ssh_failure: Problem, rank: int | None) -> Problem:
    problem = unreachable_problem(target, ssh_failure.message, rank)
    return problem if problem.code == "stopped" else replace(problem, code=ssh_failure.code)


@contextmanager
def ssh_errors(target: Target, access: Access, rank: int | None) -> Iterator[None]:
    """Turns a ConnectionError from ssh into a refusal. In a cluster, every refusal names its node."""
    try:
        yield
    except Refused as refused:
        raise refused if rank is None else Refused(problem_on_node(rank, one) for one in refused.problems) from None
    except BrokenPipeError:
        raise
    except ConnectionError as error:
        problem = explain_failure(access, str(error))
        if not target.is_host:
            problem = with_cloud_remedy(target, problem, rank)
        raise Refused([problem if rank is None else problem_on_node(rank, problem)]) from None
