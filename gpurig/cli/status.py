"""`gpurig status`: shows what runs, and what it costs."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from gpurig.base.problems import Problem, Refused
from gpurig.cli.options import AsJson, Overrides, Rehearsal
from gpurig.cli.output import inventory, job_words
from gpurig.cli.output.billing import billing_fields, billing_rows, date_of_prices, rates, total_rate, total_rates
from gpurig.cli.output.idle_notes import say_notes
from gpurig.cli.output.report import Report, code_of, duration, printable, reporting
from gpurig.cli.running import deployed_target, report_disagreements
from gpurig.cli.targets import all_program_targets
from gpurig.clouds import cloud_named, providers
from gpurig.config.default_stack import stack_names
from gpurig.config.program import enclosing_program
from gpurig.engine import deployed
from gpurig.engine.stack_status import Status
from gpurig.engine.status import status_of
from gpurig.machine.cluster_jobs import merge_job_lists
from gpurig.machine.jobs import IdleState, Job
from gpurig.machine.services import ServiceState
from gpurig.machine.usage import GpuUse
from gpurig.plan.prices import dollars
from gpurig.state.target import Kind, Target
from gpurig.state.target_backend import backend_of

# Each stack runs Pulumi with a provider, which takes several hundred MB.
_MAX_PARALLEL = 3
_STACK_HELP = "A stack's name or file, or STACK/NAME in your own Pulumi program. Default: all deployed stacks."
_STATES = {"absent": "no machine", "unknown": "state unknown"}


def show_status(
    stack: Annotated[
        str | None, typer.Argument(metavar="[STACK]", help=_STACK_HELP, autocompletion=stack_names)
    ] = None,
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
) -> None:
    """Show the machine's state, GPU use, jobs and services, the cost so far, and what is still billed."""
    if stack is None and overrides:
        raise typer.BadParameter("it needs a STACK", param_hint="--set")
    with reporting(as_json) as report:
        if stack is None:
            show_all(report, only_rehearsals=rehearsal)
            return
        report.fields["state"] = None
        target = deployed_target(stack, overrides, report, rehearsal)
        found = status_of(target)
        report.fields |= _fields(found)
        _show(found, report)
        inventory.show_for_stack(found, report, lambda: backend_of(target).owner)


def show_all(report: Report, only_rehearsals: bool) -> None:
    report.fields["stacks"] = []
    local = [target for target in deployed.local_targets() if target.kind == Kind.REHEARSAL or not only_rehearsals]
    every: list[Status] = []
    program = enclosing_program()
    real = [] if only_rehearsals else all_program_targets(program, report) if program else _real_targets(report, every)
    with ThreadPoolExecutor(_MAX_PARALLEL) as pool:
        for status in pool.map(_status_or_failure, [*real, *local]):
            every.append(status)
            if status.state == "absent" and not (status.billed or status.problems):
                continue
            if report.fields["stacks"]:
                report.say("")
            report.fields["stacks"].append(_fields(status))
            _show(status, report)
    if not report.fields["stacks"]:
        report.say("No deployed stack was found.")
    identity = (lambda: backend_of(real[0]).owner) if program and real else deployed.own_identity
    besides = inventory.show_accounts(every, report, only_rehearsals, identity)
    items = [*(item for status in every if status.target.kind == Kind.BACKEND for item in status.billed), *besides]
    report.fields["cost"] = total_rates(items)
    if besides or (items and len(report.fields["stacks"]) > 1):
        report.say(f"\nBilling now, for all of these: {total_rate(items)}.")


def _real_targets(report: Report, account_only: list[Status]) -> list[Target]:
    """Returns the backend's stacks. One that may be another project's goes to `account_only`, to list its account."""
    try:
        names = deployed.backend_stack_names()
    except Refused as refused:
        # Someone who has only tried the sandbox has never logged in.
        cause = refused.problems[0]
        report.note([replace(cause, severity="warning", message=f"Only local stacks are shown. {cause.message}")])
        return []
    targets = []
    for name in names:
        try:
            found = deployed.find(name, [])
        except Refused as refused:
            report.note(replace(problem, severity="warning") for problem in refused.problems)
            with suppress(Refused):
                target = deployed.find(name, [], adopt=True).target
                account_only.append(Status(target, target.cloud.name, "unknown"))
            continue
        report_disagreements(found, report)
        # A sandbox that plain Pulumi created is in the backend too, but is shown with the local stacks.
        if found.target.kind == Kind.BACKEND or not (found.target.folder / "state").exists():
            targets.append(found.target)
        elif deployed.machine_in_the_backend(found.target):
            targets.append(deployed.cloud_deployment(found.target).target)
    return targets


def _status_or_failure(target: Target) -> Status:
    try:
        return status_of(target)
    except (Refused, OSError) as error:
        code = error.problems[0].code if isinstance(error, Refused) else code_of(error)
        return Status(target, target.cloud.name, "unknown", problems=[Problem("error", code, target.name, str(error))])


def _show(status: Status, report: Report) -> None:
    target = status.target
    where = ", ".join(filter(None, (status.cloud, status.type, status.zone)))
    name = f"{target.name} (rehearsal)" if target.kind == Kind.REHEARSAL else target.name
    state = _STATES.get(status.state, status.state)
    if status.nodes and status.state == "running":
        state = f"{sum(node.seen is not None for node in status.nodes)} of {len(status.nodes)} nodes answer"
    elif status.nodes:
        state += f", {len(status.nodes)} nodes"
    report.say(f"{name}: {state}" + (f" ({where})" if where else ""))
    if not status.is_in_backend:
        report.say("It was never deployed in this Pulumi backend.")
    report.say_each([_node(node) for node in status.nodes] or _work_of(status))
    if (jobs := _jobs_of(status)) is not None:
        report.say(_jobs(jobs))
    report.say_each(map(_service, status.services or ()))
    if reporting_idle := [node for node in status.nodes or [status] if node.has_told_idle]:
        last = max(reporting_idle, key=lambda node: node.idle.stops_in_seconds if node.idle else -1)
        report.say(f"Idle stop: {_idle(last.idle, last.rank if status.nodes else None)}")
        say_notes(report, {node.rank or 0: node.idle for node in status.nodes or [status]})
    if cloud_named(status.cloud).provider:
        _show_cost(status, report)
    else:
        present = {node.rank or 0 for node in status.nodes or [status] if node.state != "absent"}
        for disk in (disk for disk in status.billed if (disk.node or 0) not in present):
            whose = "Its data disk" if disk.node is None else f"The data disk of node {disk.node}"
            report.say(f"{whose} is kept: {disk.detail}")
    if status.state == "absent" and status.billed and not target.component:
        report.say(f"`gpurig down {target.arguments} --delete-data` deletes what is left.")
    report.note(status.problems)


def _work_of(status: Status) -> list[str]:
    if (seen := status.seen) is None:
        return []
    gpus = [_gpu(number, gpu) for number, gpu in enumerate(seen.gpus)] or ["GPUs: none answers"]
    return gpus + ([f"Busy with: {', '.join(seen.busy_with)}"] if seen.busy_with else [])


def _node(node: Status) -> str:
    """Returns a one-line summary of a node, since a cluster may have a hundred."""
    parts = ["unreachable" if node.silence else _STATES.get(node.state, node.state)]
    if node.seen and (gpus := node.seen.gpus):
        loads = " ".join("?" if gpu.utilization_percent is None else f"{gpu.utilization_percent}%" for gpu in gpus)
        parts.append(f"{len(gpus)} x {gpus[0].name}, busy {loads}")
    elif node.seen:
        parts.append("no GPU answers")
    if node.seen and node.seen.busy_with:
        parts.append(f"busy with {', '.join(node.seen.busy_with)}")
    return f"Node {node.rank}: {'; '.join(parts)}"


def _jobs_of(status: Status) -> list[Job] | None:
    listed = {node.rank or 0: node.jobs for node in status.nodes if node.jobs is not None}
    return [whole.job for whole in merge_job_lists(listed)] if listed else status.jobs


def _show_cost(status: Status, report: Report) -> None:
    ledger, is_real = status.ledger, status.target.kind == Kind.BACKEND
    if ledger and ledger.spans:
        amount = "not known" if ledger.total is None else f"about {dollars(ledger.total)}"
        report.say(
            f"{'Cost so far' if is_real else 'A real one would have cost'}: {amount} since {_since(status)[:10]}, "
            f"with {duration(ledger.running_hours * 3600)} running. "
            f"An estimate from the list prices of {date_of_prices(status.cloud, status.billed)}, "
            "without traffic or discounts."
        )
        if ledger.unpriced:
            report.say(f"  No price is known for: {', '.join(ledger.unpriced)}.")
        if status.is_undercounted:
            report.say("  It may be more: running time since gpurig last reached the machine is not counted yet.")
    if status.billed:
        report.say(f"{'Billing now' if is_real else 'It would cost'}: {total_rate(status.billed)}")
        report.table(billing_rows(status.billed))


def _fields(status: Status) -> dict[str, Any]:
    ledger = status.ledger if status.ledger and status.ledger.spans else None
    return {
        "stack": status.target.name,
        "rehearsal": status.target.kind == Kind.REHEARSAL,
        "state": status.state,
        "machine": {"cloud": status.cloud, "type": status.type, "zone": status.zone},
        **_machine_fields(replace(status, jobs=_jobs_of(status))),
        "nodes": [
            {"node": node.rank or 0, "state": node.state, "reachable": node.seen is not None, **_machine_fields(node)}
            for node in status.nodes or [status] * (status.state != "absent")
        ],
        "cost": {
            "so_far": ledger and ledger.total and round(ledger.total, 4),
            "since": ledger and _since(status),
            "running_hours": ledger and round(ledger.running_hours, 3),
            "may_be_more": status.is_undercounted,
            "left_out": ledger.unpriced if ledger else [],
            "as_of": date_of_prices(status.cloud, status.billed) if status.cloud in providers() else None,
            **(rates(None) if status.state == "unknown" and not status.billed else total_rates(status.billed)),
        },
        "billing": billing_fields(status.billed),
    }


def _machine_fields(status: Status) -> dict[str, Any]:
    return {
        "gpus": status.seen and [gpu._asdict() for gpu in status.seen.gpus],
        "busy_with": status.seen and status.seen.busy_with,
        "jobs": status.jobs and [asdict(job) for job in status.jobs],
        "services": status.services and [asdict(service) for service in status.services],
        "idle_stop": status.idle and asdict(status.idle),
    }


def _since(status: Status) -> str:
    first = min(span.start for span in status.ledger.spans) if status.ledger else 0
    return datetime.fromtimestamp(first, UTC).isoformat(timespec="seconds")


def _gpu(number: int, gpu: GpuUse) -> str:
    load = "load unknown" if gpu.utilization_percent is None else f"{gpu.utilization_percent}% busy"
    memory = f", {gpu.memory_used_mib} of {gpu.memory_total_mib} MiB" if gpu.memory_used_mib is not None else ""
    return f"GPU {number}: {gpu.name}, {load}{memory}"


def _jobs(jobs: list[Job]) -> str:
    """Returns a line for each unfinished job, or else for the latest job."""
    lines = []
    for job in [job for job in jobs if not job.is_over] or jobs[-1:]:
        state = f"{job.state} {job_words.culprit_suffix(job)}".strip()
        ending = f" with status {job.exit_status}" if job.exit_status else ""
        lines.append(f"Job {job.id} ({job.name}): {state}{ending}: {job_words.command(job)}")
    return "\n".join(lines) or "Jobs: none"


def _service(service: ServiceState) -> str:
    detail = f": {printable(service.detail)}" if service.detail and service.state != "healthy" else ""
    return f"Service {service.name} (port {service.port}): {service.state}{detail}"


def _idle(idle: IdleState | None, rank: int | None) -> str:
    if idle is None:
        return "off"
    snoozed = f"; snoozed for {duration(idle.snoozed_seconds)}" if idle.snoozed_seconds else ""
    where = "" if rank is None else f" on node {rank}"
    last = f"last activity{where}: {idle.last_activity}, {duration(idle.idle_seconds)} ago"
    return f"in {duration(idle.stops_in_seconds)}, if nothing happens ({last}{snoozed})"
