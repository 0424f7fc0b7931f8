"""`gpurig up`, `start` and `rehearse`: the commands that run the Pulumi program."""

import dataclasses
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from pulumi import automation

from gpurig import pulumi_cli
from gpurig.base.names import resource_name
from gpurig.base.problems import Interrupted, Problem, Refused, raise_on_errors, refuse
from gpurig.cli import first_use, planning, project_copy, relocking, services
from gpurig.cli.consenting import UsersConsent
from gpurig.cli.down import take_over
from gpurig.cli.options import Adopt, AsJson, Overrides, Rehearsal, Stack, StackOrMachine, Yes, need_terminal_or_yes
from gpurig.cli.output import failed
from gpurig.cli.output.idle_notes import ask_and_say_notes
from gpurig.cli.output.report import Report, plan_fields, printable, reporting
from gpurig.cli.output.watching import watching
from gpurig.cli.running import progress, require_root_if_local
from gpurig.cli.targets import target_of
from gpurig.config import stackfile
from gpurig.config.defaults import with_defaults
from gpurig.config.stackfile import StackFile
from gpurig.engine import operations
from gpurig.engine.calls import was_interrupted
from gpurig.engine.device_query import query_devices
from gpurig.engine.offline_facts import facts_with_host
from gpurig.engine.update import Choices
from gpurig.gke.kubeconfig import how_to_connect
from gpurig.machine import ssh_config
from gpurig.machine.last_known import LastKnown, fingerprint
from gpurig.planner import plan_before_lookup
from gpurig.planner.held_versions import Held
from gpurig.sandbox import host
from gpurig.sandbox import stack as sandbox
from gpurig.spec import Rehearsal as RehearsalSpec
from gpurig.state import State
from gpurig.state.target import Kind, Target

_MOVE_HELP = "Allow a move to another zone: the machine gets a new VM, and its data disk is copied by snapshot."
Move = Annotated[bool, typer.Option("--move", help=_MOVE_HELP)]
_REPLACE_HELP = "Go ahead even if that ends running jobs, or deletes a machine that has no data disk."
Replace = Annotated[bool, typer.Option("--replace", help=_REPLACE_HELP)]
RequireVerified = Annotated[
    bool, typer.Option("--require-verified", help='Exit with 1 if the result is "not verified", as it is with no GPU.')
]
Verbose = Annotated[bool, typer.Option("--verbose", help="Show Pulumi's own output.")]


def up(
    stack: Stack,
    overrides: Overrides = None,
    yes: Yes = False,
    as_json: AsJson = False,
    move: Move = False,
    replace: Replace = False,
    adopt: Adopt = False,
    skip_quota_check: Annotated[bool, typer.Option("--skip-quota-check", help="Do not check quota first.")] = False,
    require_verified: RequireVerified = False,
    verbose: Verbose = False,
) -> None:
    """Create or update the machine. Checks quota, tries other zones, and recovers from a killed or failed run."""
    with reporting(as_json, changes=None) as report:
        target = checked_target(stackfile.load(stack, overrides or ()), report, yes=yes)
        need_terminal_or_yes(yes)
        if adopt:
            target = take_over(target, report, ask=not yes, may_replace=replace)
        is_verified = update_machine(target, report, not yes, move, replace, verbose, not skip_quota_check)
        if require_verified and not is_verified:
            raise _not_verified(target)


def start(
    stack: StackOrMachine,
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
    move: Move = False,
    replace: Replace = False,
    require_verified: RequireVerified = False,
    verbose: Verbose = False,
) -> None:
    """Start a stopped machine and check its GPUs. No setup step runs, unless the machine has to change zone."""
    with reporting(as_json, changes=None) as report:
        target = target_of(stack, overrides, rehearsal)
        if target.component and (move or replace):
            message = "gpurig does not move or replace a machine of a Pulumi program."
            raise refuse("unsupported", "--move" if move else "--replace", message, "Leave it out.")
        report.note(target.file.warnings)
        is_verified = start_machine(target, report, sys.stdin.isatty() and not move, move, replace, verbose)
        if target.component or target.file.config.get("gpurig:services"):
            services.wait_for_services(target, operations.state_of(target), report)
        if require_verified and not is_verified:
            raise _not_verified(target)


def start_machine(
    target: Target, report: Report, ask: bool, move: bool = False, replace: bool = False, verbose: bool = False
) -> bool:
    """Starts the machine, and returns whether CUDA sees its GPUs."""
    # Pulumi gets a copy of the file, in which the program could no longer detect these problems.
    if not target.component:
        raise_on_errors([problem for problem in target.file.problems if problem.severity == "error"])
    choices = _choices(require_root_if_local(target), report, move, replace, ask)
    with _watching(target, report, choices, verbose) as choices:
        outcome = operations.start(target, progress(report), choices)
    report.fields["changes"] = outcome.changes
    report.say("The machine is running.")
    _note_the_way_in(target, report, outcome.state)
    # The GPU check comes first, because it waits for the boot.
    is_verified = _check_gpus(target, report, outcome.state)
    ask_and_say_notes(report, outcome.state)
    return is_verified


def rehearse(
    stack: Stack,
    overrides: Overrides = None,
    skip: Annotated[
        list[str] | None, typer.Option(metavar="STEP", help="Skip this step and the steps that build on it.")
    ] = None,
    keep: Annotated[bool, typer.Option("--keep", help="Leave the guest running afterwards.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Accepted for scripts; a rehearsal never asks.")] = False,
    as_json: AsJson = False,
    move: Move = False,
    replace: Replace = False,
    verbose: Verbose = False,
) -> None:
    """Try a cloud stack on a local guest instead of a VM. No cloud is contacted and nothing is billed."""
    with reporting(as_json, changes=None, rehearsal=True) as report:
        file = stackfile.load(stack, overrides or ())
        report.say("This is a rehearsal: a local guest stands in for the VM, and no cloud is contacted.")
        target = checked_target(file, report, rehearsal=True, skip=tuple(skip or ()))
        name = target.arguments
        kept = f"Log in with `gpurig ssh {name}`; remove it with `gpurig down {name} --delete-data`."
        try:
            update_machine(target, report, False, move, replace, verbose)
        except Refused:
            if target.stand_in.ids():
                report.say(f"The rehearsal is kept, so that the next one resumes. {kept}")
            raise
        if keep:
            report.say(f"The rehearsal is kept. {kept}")
        else:
            operations.discard_rehearsal(target)
            ssh_config.remove(target)
            report.say("The rehearsal is over, and its guest and disk are removed.")


def checked_target(
    file: StackFile, report: Report, rehearsal: bool = False, skip: tuple[str, ...] = (), yes: bool = False
) -> Target:
    """Plans the stack and returns its target. Refuses a bad stack before anything is installed or created."""
    report.note([warning for warning in file.warnings if warning not in report.problems])
    target, spec = Target.of(file, rehearsal, skip, allow_managed=True), file.spec
    if rehearsal:
        if target.cloud.runs_local_guests:
            raise refuse("usage", "machine.cloud", "This stack already runs locally.", f"Run `gpurig up {file.name}`.")
        if target.is_host:
            fix = f"`pulumi preview --stack {file.name}` inspects it and changes nothing."
            raise refuse("unsupported", "machine.cloud", "No guest can stand in for an existing host.", fix)
        guest = RehearsalSpec(ssh_port=22, skip=skip, as_guest=True)
        real, spec = spec, with_defaults(spec.model_copy(update={"rehearsal": guest}))
        if (real.machine, real.network) != (spec.machine, spec.network):
            report.say(f"The guest is plain {spec.machine.os}, reached directly with the stack's key.")
            if real.machine.os != spec.machine.os:
                report.say(f"No guest can run {real.machine.os}, so its own packages are not rehearsed.")
            file = dataclasses.replace(file, overridden=True)
    facts = sandbox.look_up(file.name) if target.kind == Kind.SANDBOX else facts_with_host(file, spec)
    lock = planning.lock_of(file, spec, report, may_ignore=rehearsal, yes=yes)
    plan = plan_before_lookup(file.name, spec, facts, lock)
    target = dataclasses.replace(target, use_lock=lock is not None or not rehearsal)
    target = first_use.set_up(target)
    if target.kind != Kind.BACKEND:
        host.require_linux()
    report.fields |= plan_fields(plan)
    # The program shows these among Pulumi's diagnostics.
    report.problems += plan.problems
    report.plan(plan)
    return target


def update_machine(
    target: Target,
    report: Report,
    ask: bool,
    move: bool = False,
    replace: bool = False,
    verbose: bool = False,
    check_quota: bool = True,
) -> bool:
    """Runs the update of a checked target, and returns whether the machine is verified."""
    spec, choices = target.file.spec, _choices(target, report, move, replace, ask, check_quota)
    if target.kind != Kind.BACKEND:
        host.prepare(spec.machine.backend)
        runtime = "nspawn" if spec.machine.nodes > 1 else host.choose_runtime(spec.machine.backend)
        report.say(f"The guest runs under {runtime}.{sandbox.image_notice(target.name, spec.machine)}")
        if target.kind == Kind.REHEARSAL:
            target.stand_in.open(spec.machine.backend)
    elif target.cloud.has_vms and spec.rehearsal is None:
        report.note(pulumi_cli.age_warnings(pulumi_cli.in_use()))

    def lock_a_real_machine(state: State | None) -> None:
        real = target.kind == Kind.BACKEND and spec.rehearsal is None
        if real and not target.file.overridden and not target.lock_file.exists():
            held = Held.among(state.resources, resource_name(target.name)) if state else None
            # An earlier release recorded no versions. This update records them, so the next one can write the lock.
            if state and not held:
                return
            # An index may answer only the machine, but packages that cannot work stop the update.
            with report.warning_of_refusals(unless=("incompatible", "conflict")):
                planning.write_lock(target.file, report, update=False, held=held)

    approve = (lambda: typer.confirm("Go ahead?", err=True)) if ask else None
    with _watching(target, report, choices, verbose) as choices:
        outcome = operations.up(target, progress(report), approve, lock_a_real_machine, choices)
    verify = _verify_report(outcome.outputs)
    report.fields |= {"changes": outcome.changes, "outputs": outcome.outputs, "verify": verify}
    relocking.note_gpu_made(target, report, outcome.state)
    _note_the_way_in(target, report, outcome.state)
    LastKnown(outcome.state).note(applied=fingerprint(target))
    project_copy.bring_source(target, outcome.state, report)
    verify = report.fields["verify"] = services.with_services(target, outcome.state, report, verify)
    report.verification(verify)
    unchanged = "Nothing changed; the checks above are from the last change."
    report.say(f"{outcome.changes} resources changed." if outcome.changes else unchanged)
    is_verified: bool = verify["status"] == "verified"
    if outcome.has_started:
        is_verified &= _check_gpus(target, report, outcome.state)
    return is_verified


def _check_gpus(target: Target, report: Report, state: State) -> bool:
    """Returns whether CUDA sees the GPUs; False with no GPUs or no answer. Raises Refused if some are missing."""
    checks = report.fields["device_query"] = query_devices(state)
    report.table([check["name"], check["status"], printable(check["detail"])] for check in checks)
    fix = f"The machine is running, and is billed. `gpurig doctor {target.arguments}` looks for the cause."
    failures = [(check["name"], f"{printable(check['detail'])}.") for check in checks if check["status"] == "failed"]
    if failures:
        raise Refused(Problem("error", "machine-error", name, detail, fix) for name, detail in failures)
    return {check["status"] for check in checks} == {"passed"}


def _not_verified(target: Target) -> Refused:
    message = "The machine runs, but is not verified."
    return refuse("not-verified", target.name, message, "This fails because of --require-verified.")


def _choices(target: Target, report: Report, move: bool, replace: bool, ask: bool, check_quota: bool = True) -> Choices:
    def may_move(explanation: str) -> bool:
        if not (move or ask):
            return False
        report.say(explanation)
        return not ask or typer.confirm("Move it?", default=move, err=True)

    return Choices(may_move, move, check_quota, note=report.note, consent=UsersConsent(target, report, replace))


@contextmanager
def _watching(target: Target, report: Report, choices: Choices, verbose: bool) -> Iterator[Choices]:
    """Shows the update as it runs, and turns its failure into problems."""
    try:
        with watching(report, resource_name(target.name)) as watch:
            yield dataclasses.replace(choices, watch=None if verbose else watch)
    except automation.CommandError as error:
        refused = failed.explain_failed_update(target, report, str(error))
        raise Interrupted(refused.problems) if was_interrupted(error) else refused from None


def _verify_report(outputs: dict[str, Any]) -> dict[str, Any]:
    """Returns the verify report. A cluster's has the head's and the cross-node checks, and the worst status."""
    cluster = outputs.get("cluster") or {}
    if not cluster.get("nodes"):
        return dict(outputs["verify"])
    skipped = {"name": "cluster", "status": "not verified", "detail": "the step was skipped"}
    across = cluster.get("verify") or {"status": "not verified", "checks": [skipped]}
    statuses = [across["status"], *(node["verify"]["status"] for node in cluster["nodes"])]
    status = next((status for status in statuses if status != "verified"), "verified")
    return {"status": status, "checks": [*outputs["verify"]["checks"], *across["checks"]]}


def _note_the_way_in(target: Target, report: Report, state: State) -> None:
    if target.cloud.manages_nodes:
        report.say(how_to_connect(target.name))
    if state.zone:
        planned = report.fields.setdefault("machine", {})
        if planned.get("zone") != state.zone:
            report.say(f"The machine is in {state.zone}.")
        planned["zone"] = state.zone
    report.say_each(ssh_config.write(target, state.access, state) if state.access else ())
