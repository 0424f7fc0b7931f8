"""`gpurig stop`: stops the machine and keeps its disks."""

import sys
from typing import Annotated

import typer

from gpurig.base.problems import refuse
from gpurig.cli.options import AsJson, Overrides, Rehearsal, StackOrMachine
from gpurig.cli.output.billing import billing_fields, billing_rows, total_rate
from gpurig.cli.output.report import reporting
from gpurig.cli.running import deployed_target, require_root_if_local
from gpurig.engine import stop as engine
from gpurig.engine.calls import engine_errors
from gpurig.state.target import Kind

_ENDINGS = {"stopped": "The machine is stopped.", "stopping": "The cloud is still releasing the machine."}


def stop(
    stack: StackOrMachine,
    overrides: Overrides = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Stop even if that ends jobs or wipes /scratch.")] = False,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
) -> None:
    """Stop the machine and keep its disks. Asks only if work would be lost."""

    def consent(losses: list[str]) -> None:
        warning = f"A stop loses {' and '.join(losses)}."
        if yes:
            report.say(warning)
        elif not sys.stdin.isatty():
            raise refuse("data-loss", target.name, warning, "Pass --yes to stop it all the same.")
        elif not typer.confirm(f"{warning} Stop it?", err=True):
            raise refuse("cancelled", target.name, "Nothing was changed.")

    with reporting(as_json, changes=None, state=None) as report:
        target = deployed_target(stack, overrides, report, rehearsal)
        target.require_machine()
        with engine_errors():
            outcome = engine.stop(require_root_if_local(target), report.say, consent)
        report.fields |= {"changes": int(outcome.was_running), "state": outcome.state}
        report.fields["billing"] = billing_fields(outcome.billed)
        report.note(outcome.problems)
        if ending := _ENDINGS.get(outcome.state):
            already = not outcome.was_running and outcome.state == "stopped"
            ending = "The machine was stopped already." if already else ending
            if outcome.node_count > 1:
                ending = ending.replace("machine", f"cluster of {outcome.node_count} nodes")
            report.say(f"{ending} `gpurig start {target.arguments}` starts it again.")
        if outcome.billed:
            lead = "A real one would still cost" if target.kind == Kind.REHEARSAL else "Still billed, at list prices"
            report.say(f"{lead}: {total_rate(outcome.billed)}.")
            report.table(billing_rows(outcome.billed))
