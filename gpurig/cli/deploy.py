"""What the commands that touch a machine do and say."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import typer
from pulumi import automation

from gpurig import pulumi_cli
from gpurig.base.names import resource_name
from gpurig.base.problems import Interrupted, Problem, Refused, refuse, unless_errors
from gpurig.cli import failed, planning
from gpurig.cli.consenting import UsersConsent
from gpurig.cli.idle_notes import ask_and_say_notes
from gpurig.cli.report import Report, plan_fields, printable
from gpurig.cli.running import progress, with_root
from gpurig.cli.watching import watching
from gpurig.config.defaults import with_implied
from gpurig.config.stackfile import StackFile
from gpurig.engine import operations
from gpurig.engine.calls import was_interrupted
from gpurig.engine.device_query import query_devices
from gpurig.engine.offline_facts import facts_with_host
from gpurig.engine.update import Choices
from gpurig.gke.kubeconfig import how_to_get_in
from gpurig.machine import ssh_config
from gpurig.planner import plan_unseen
from gpurig.planner.held_versions import Held
from gpurig.sandbox import host
from gpurig.sandbox import stack as sandbox
from gpurig.spec import Rehearsal
from gpurig.state import State
from gpurig.state.target import Kind, Target


def checked(file: StackFile, report: Report, rehearsal: bool = False, skip: tuple[str, ...] = ()) -> Target:
    """Refuses a bad stack before anything is installed or created."""
    report.note(file.warnings)
    target, spec = Target.of(file, rehearsal, skip, allow_managed=True), file.spec
    if rehearsal:
        if target.cloud.runs_local_guests:
            raise refuse("machine.cloud", "This stack already runs locally.", f"Run `gpurig up {file.name}`.")
        if target.is_host:
            fix = f"`pulumi preview --stack {file.name}` looks at it and changes nothing."
            raise refuse("machine.cloud", "No guest can stand in for an existing host.", fix)
        real, spec = (
            spec,
            with_implied(spec.model_copy(update={"rehearsal": Rehearsal(ssh_port=22, skip=skip, as_guest=True)})),
        )
        if (real.machine, real.network) != (spec.machine, spec.network):
            report.say(f"The guest is plain {spec.machine.os}, reached directly with the stack's key.")
            if real.machine.os != spec.machine.os:
                report.say(f"No guest can run {real.machine.os}, so its own packages are not rehearsed.")
            file = replace(file, overridden=True)
    facts = sandbox.look_up(file.name) if target.kind == Kind.SANDBOX else facts_with_host(file, spec)
    lock = planning.lock_of(file, spec, report, may_ignore=rehearsal)
    plan = plan_unseen(file.name, spec, facts, lock)
    target = replace(target, use_lock=lock is not None or not rehearsal)
    if target.kind == Kind.BACKEND and (problem := target.cloud.missing_account(file.config)):
        raise Refused([problem])
    if target.kind != Kind.BACKEND:
        host.require_linux()
    report.fields |= plan_fields(plan)
    # The program shows these among Pulumi's diagnostics.
    report.problems += plan.problems
    report.plan(plan)
    return target


@dataclass(frozen=True)
class Flags:
    move: bool = False
    check_quota: bool = True
    verbose: bool = False
    replace: bool = False
    require_verified: bool = False


def up(target: Target, report: Report, ask: bool, flags: Flags | None = None) -> None:
    spec = target.file.spec
    if target.kind != Kind.BACKEND:
        host.prepare(spec.machine.backend)
        runtime = host.choose_runtime(spec.machine.backend)
        report.say(f"The guest runs under {runtime}. Building its image takes a minute the first time.")
        if target.kind == Kind.REHEARSAL:
            target.stand_in.open(spec.machine.backend)
    elif target.cloud.has_vms and spec.rehearsal is None:
        report.note(pulumi_cli.age_warnings(pulumi_cli.in_use()))

    def lock_a_real_machine(state: State | None = None) -> None:
        real = target.kind == Kind.BACKEND and spec.rehearsal is None
        if real and not target.file.overridden and not target.lock_file.exists():
            held = Held.among(state.resources, resource_name(target.name)) if state else None
            # An earlier release noted no versions. This update does, so the next can lock them.
            if state and not held:
                return
            try:
                planning.write_lock(target.file, report, update=False, held=held)
            except Refused as refused:
                report.note(replace(problem, severity="warning") for problem in refused.problems)

    approve = (lambda: typer.confirm("Go ahead?", err=True)) if ask else None
    with _updating(target, report, flags or Flags(), may_ask=ask) as choices:
        outcome = operations.up(
            target, progress(report), approve, lock_a_real_machine, replace(choices, before_later=lock_a_real_machine)
        )
    verify = _whole_report(outcome.outputs)
    report.fields |= {"changes": outcome.changes, "outputs": outcome.outputs, "verify": verify}
    report.verification(verify)
    report.say(
        f"{outcome.changes} resources changed."
        if outcome.changes
        else "Nothing changed; the checks above are from the last change."
    )
    _note_the_way_in(target, report, outcome.state)
    is_verified = verify["status"] == "verified"
    if outcome.has_started:
        is_verified &= _sees_its_gpus(target, report, outcome.state)
    _judge(target, flags or Flags(), is_verified)


def _sees_its_gpus(target: Target, report: Report, state: State) -> bool:
    """False also where it has none, or could not be asked. Raises Refused where it was asked, and lacks them."""
    checks = report.fields["device_query"] = query_devices(state)
    report.table([check["name"], check["status"], printable(check["detail"])] for check in checks)
    fix = f"It runs, and is billed. `gpurig doctor {target.arguments}` looks for the cause."
    if failed_checks := [check for check in checks if check["status"] == "failed"]:
        raise Refused(Problem("error", one["name"], f"{printable(one['detail'])}.", fix) for one in failed_checks)
    return {check["status"] for check in checks} == {"passed"}


def _judge(target: Target, flags: Flags, is_verified: bool) -> None:
    if flags.require_verified and not is_verified:
        raise refuse(target.name, "The machine runs, but is not verified.", "This fails because of --require-verified.")


@contextmanager
def _updating(target: Target, report: Report, flags: Flags, may_ask: bool) -> Iterator[Choices]:
    def may_move(told: str) -> bool:
        if not (flags.move or may_ask):
            return False
        report.say(told)
        return not may_ask or typer.confirm("Move it?", default=flags.move, err=True)

    try:
        with watching(report, resource_name(target.name)) as watch:
            shown, consent = None if flags.verbose else watch, UsersConsent(target, report, flags.replace)
            yield Choices(may_move, flags.move, flags.check_quota, shown, report.note, consent=consent)
    except automation.CommandError as error:
        if was_interrupted(error):
            raise Interrupted(failed.explained(target, report, str(error)).problems) from None
        raise failed.explained(target, report, str(error)) from None


def _whole_report(outputs: dict[str, Any]) -> dict[str, Any]:
    """Of a cluster: the head's checks and those across the nodes, under the worst status of any node."""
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
        report.say(how_to_get_in(target.name))
    if state.zone:
        planned = report.fields.setdefault("machine", {})
        if planned.get("zone") != state.zone:
            report.say(f"The machine is in {state.zone}.")
        planned["zone"] = state.zone
    for line in ssh_config.write(target, state.machine["access"], state) if state.machine else ():
        report.say(line)


def rehearse(file: StackFile, report: Report, skip: tuple[str, ...], keep: bool, flags: Flags | None = None) -> None:
    report.say("This is a rehearsal: a local guest stands in for the VM, and no cloud is contacted.")
    target = checked(file, report, rehearsal=True, skip=skip)
    kept = (
        f"Get in with `gpurig ssh {target.arguments}`; remove it with `gpurig down {target.arguments} --delete-data`."
    )
    try:
        up(target, report, ask=False, flags=flags)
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


def start(file: StackFile, report: Report, rehearsal: bool, flags: Flags | None = None) -> None:
    # Pulumi gets a copy, in which the program could no longer see these.
    report.note(unless_errors(list(file.problems)))
    target, flags = with_root(Target.of(file, rehearsal)), flags or Flags()
    with _updating(target, report, flags, may_ask=sys.stdin.isatty() and not flags.move) as choices:
        outcome = operations.start(target, progress(report), choices)
    report.fields["changes"] = outcome.changes
    report.say("The machine is running.")
    _note_the_way_in(target, report, outcome.state)
    # First, since it waits for the boot.
    is_verified = _sees_its_gpus(target, report, outcome.state)
    ask_and_say_notes(report, outcome.state)
    _judge(target, flags, is_verified)
