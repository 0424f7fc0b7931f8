"""Gives `run` a running machine: it creates, updates or starts one, and asks before billing begins."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress

import typer

from gpurig.base.problems import Code, Interrupted, Problem, Refused, refuse
from gpurig.cli import services
from gpurig.cli.output.billing import total_rate
from gpurig.cli.output.job_words import print_to_stderr
from gpurig.cli.output.report import Report
from gpurig.engine.power import power_of
from gpurig.engine.reading import reach, state_of
from gpurig.machine.last_known import LastKnown, fingerprint
from gpurig.remote.ssh import PROBE_SECONDS, Connection
from gpurig.spec.variables import as_file
from gpurig.state import Node, State, aside
from gpurig.state.holdings import billed_together, holdings, recorded_cloud
from gpurig.state.nodes import in_parallel
from gpurig.state.target import Kind, Target

# sshd answers before /data, the driver and the buckets are there.
_AWAIT_BOOT = "timeout 300 systemctl is-system-running --wait"


def running_state(target: Target, report: Report, yes: bool, node: int | None, may_update: bool) -> tuple[State, bool]:
    """Returns the state once the machine runs or has another fault, and whether it had to be brought up."""
    state, has_answered = reach(target)
    if aside.open_move(state):
        return state, False
    if not state.machine:
        return _up(target, report, yes, "no-machine", "There is no machine."), True
    is_stale = may_update and ("verify" not in state.steps or (not target.component and _is_edited(target, state)))
    why = "The stack or the project's dependencies have changed since the last `up`, or it did not finish."
    if target.component:
        why = "The last `pulumi up` did not finish."
    if is_stale and _can_up(target) and (yes or sys.stdin.isatty() or target.kind == Kind.SANDBOX):
        try:
            return _up(target, report, yes, "not-as-deployed", why), True
        except Refused as refused:
            # The user said no, or the update would end other jobs: the machine as it is may still do.
            if isinstance(refused, Interrupted) or {one.code for one in refused.problems} - {
                "cancelled",
                "busy",
                "lock",
            }:
                raise
    if is_stale:
        fix = f"The job runs on the machine as it is; `{target.up_command}` updates it."
        report.note([Problem("warning", "not-as-deployed", target.name, why, fix)])
    needed = [one for one in state.nodes if node in (None, one.rank)]

    def answers(one: Node) -> bool:
        return _answers(one) if one.rank or has_answered is None else has_answered

    if target.is_host or all(in_parallel(answers, needed)):
        return state, False
    powers = {power for rank, power in power_of(target).items() if node in (None, rank)}
    if "gone" in powers:
        return _up(target, report, yes, "no-machine", "The machine is gone."), True
    if "stopped" not in powers:
        return state, False
    if target.kind == Kind.BACKEND:
        _ask_to_start(target, state, yes)
    return start(target, report, may_ask=not yes), True


def start(target: Target, report: Report, may_ask: bool) -> State:
    from gpurig.cli import deploy  # loads Pulumi

    with _aside(report) as own:
        own.say("Starting the machine.")
        deploy.start_machine(target, own, ask=may_ask and sys.stdin.isatty())
        state = _booted(state_of(target))
        # The job may not need them.
        with own.warning_of_refusals():
            services.wait_for_services(target, state, own)
    return state


@contextmanager
def stopping_on_failure(target: Target, state: State, report: Report, then_stop: bool) -> Iterator[None]:
    """If the job cannot be started, stops the machine as `--then stop` would have, or says that it is billed."""

    def refuse_losses(losses: list[str]) -> None:
        raise refuse("busy", target.name, f"The machine was not stopped, which would lose {' and '.join(losses)}.")

    try:
        yield
    except Refused as refused:
        if isinstance(refused, Interrupted) or {one.code for one in refused.problems} & {"unreachable", "stopped"}:
            raise
        report.note(refused.problems)
        if then_stop:
            from gpurig.engine import calls, stop  # loads Pulumi

            with calls.engine_errors():
                stop.stop(target, print_to_stderr, refuse_losses)
            print_to_stderr("No job has started, and the machine is stopped.")
        elif recorded_cloud(state):
            print_to_stderr(f"The machine is running, and is billed. `gpurig stop {target.arguments}` stops it.")
        raise Refused(()) from None


def _can_up(target: Target) -> bool:
    return target.kind != Kind.REHEARSAL and not (target.file.is_shipped or target.component)


def _up(target: Target, report: Report, yes: bool, code: Code, why: str) -> State:
    if target.component:
        raise refuse(code, target.name, why, f"Run `{target.restore_command}`.")
    if not _can_up(target):
        raise target.not_up()
    from gpurig.cli import deploy  # loads Pulumi

    ask = not (yes or target.kind == Kind.SANDBOX)
    with _aside(report) as own:
        own.say(f"{why} Running `{target.up_command}` first.")
        checked = deploy.checked_target(target.file, own, yes=not ask)
        if ask and not sys.stdin.isatty():
            fix = f"Pass --yes to build what is shown above, or run `gpurig up {target.name}`."
            raise refuse(code, target.name, why, fix)
        deploy.update_machine(checked, own, ask)
    return _booted(state_of(target))


def _ask_to_start(target: Target, state: State, yes: bool) -> None:
    running = [one._replace(facts=one.facts._replace(vm_stopped=False)) for one in holdings(state)]
    rate = total_rate(billed_together(str(recorded_cloud(state)), running))
    message = f"The machine is stopped. While it runs, its list price is: {rate}."
    if yes:
        typer.echo(message, err=True)
    elif not sys.stdin.isatty():
        raise refuse("stopped", target.name, message, f"Pass --yes, or run `gpurig start {target.arguments}`.")
    elif not typer.confirm(f"{message} Start it?", default=True, err=True):
        raise refuse("cancelled", target.name, "Nothing was changed.")


@contextmanager
def _aside(report: Report) -> Iterator[Report]:
    """Yields a report that prints to standard error, since standard output and the JSON's fields are the job's."""
    own = Report(as_json=False)
    own.problems = report.problems
    with redirect_stdout(sys.stderr):
        yield own


def _answers(node: Node) -> bool:
    with suppress(ConnectionError):
        if access := node.state.access:
            return Connection(access).run("true", timeout=PROBE_SECONDS).returncode == 0
    return False


def _booted(state: State) -> State:
    in_parallel(lambda node: node.state.access and Connection(node.state.access).run(_AWAIT_BOOT), state.nodes)
    return state


def _is_edited(target: Target, state: State) -> bool:
    """Returns whether the files differ from those of this computer's last `up`. That needs no plan and no look-up."""
    with suppress(Refused):
        if applied := LastKnown(state).get("applied"):
            return fingerprint(target) not in (applied, None)
        from gpurig.planner.installers.variables import STEP as VARIABLES_STEP  # loads the planner

        # Someone else deployed it. These edits would otherwise fail the job in ways that do not name them.
        spec, steps = target.file.spec, {job["step"]: job for job in state.jobs.values()}
        variables = steps.get(VARIABLES_STEP, {}).get("files", {}).get("variables", "")
        return variables != as_file(spec.env | spec.secrets) or bool(spec.buckets) != ("buckets" in steps)
    return False
