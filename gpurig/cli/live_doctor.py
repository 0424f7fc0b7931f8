"""The part of `gpurig doctor` that inspects and repairs a machine."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING

import typer
from pydantic import ValidationError

from gpurig.base.problems import Code, Refused, refuse
from gpurig.cli.output.each_node import for_each_node
from gpurig.cli.output.findings import show_findings
from gpurig.cli.output.report import Report, printable
from gpurig.doctor.live.gather import CollectorRequest, Unreachable, gather
from gpurig.remote.ssh import Access
from gpurig.spec import JumpHost
from gpurig.state import Node, State
from gpurig.state.nodes import chosen_nodes, in_parallel

if TYPE_CHECKING:
    from gpurig.doctor.live.case import Case
    from gpurig.doctor.live.checks import Verdict
    from gpurig.doctor.live.repairs import Repair
    from gpurig.state.target import Target


def examine(target: "Target | None", host: str | None, report: Report, fix: bool, ask: bool, node: int | None) -> None:
    if target is None:
        if fix:
            raise typer.BadParameter("it reruns a stack's steps, so it needs a STACK", param_hint="--fix")
        _show(report, _inspect_without_stack(host))
        return
    if str(target.file.machine_value("os")).strip().lower().startswith("mac"):
        remedy = "Give the failing output to `gpurig doctor --log`."
        raise refuse("unsupported", "machine.os", "These checks are for Linux.", remedy)
    from gpurig.doctor.live.deployed import read_state

    state = read_state(target)
    if len(state.nodes) == 1 and not node:
        _report_or_fix(target, _inspect(target, state), state, report, fix, ask)
    else:
        _examine_nodes(target, chosen_nodes(target, state, node), report, fix, ask)


def _examine_nodes(target: "Target", nodes: list[Node], report: Report, fix: bool, ask: bool) -> None:
    from gpurig.doctor.live.facts import Facts

    def inspect_node(node: Node) -> "Case | Refused":
        try:
            return _inspect(target, node.state, node.rank)
        except Refused as refused:
            return refused

    def report_node(node: Node, node_report: Report) -> None:
        if isinstance(case := cases[node.rank], Refused):
            raise case
        _report_or_fix(target, case, node.state, node_report, fix, ask, node.rank)

    # Build the model once here, or each thread would build it.
    Facts.model_rebuild()
    cases = dict(zip((node.rank for node in nodes), in_parallel(inspect_node, nodes), strict=True))
    for_each_node(nodes, report, report_node)
    report.fields["findings"] = [
        one | {"node": node["node"]} for node in report.fields["nodes"] for one in node["findings"]
    ]


def _report_or_fix(
    target: "Target", case: "Case", state: State, report: Report, fix: bool, ask: bool, rank: int | None = None
) -> None:
    verdict = _show(report, case, fail=not fix)
    if fix:
        _fix(target, case, state, verdict, report, ask, rank)
    elif any(fault.repairable and fault.severity != "info" for fault in verdict.faults) and not report.as_json:
        report.say(f"`gpurig doctor {case.arguments} --fix` shows what it can repair, and asks first.")


def _inspect_without_stack(host: str | None) -> "Case":
    with ThreadPoolExecutor() as pool:
        gathering = pool.submit(gather, None if host is None else _access_to(host), CollectorRequest())
        from gpurig.doctor.live.case import Case
        from gpurig.doctor.live.facts import Facts

        Facts.model_rebuild()
        try:
            return Case(Facts.model_validate(gathering.result()))
        except Unreachable as failure:
            raise Refused([replace(failure.problems[0], path="--host")]) from None


def _access_to(host: str) -> Access:
    try:
        return Access.read(JumpHost.model_validate({"address": host}).model_dump())
    except ValidationError:
        message = f"{host!r} is not an ssh alias, a name, or USER@HOST:PORT"
        raise typer.BadParameter(message, param_hint="--host") from None


def _inspect(target: "Target", state: State, rank: int | None = None) -> "Case":
    from gpurig.doctor.live.deployed import inspect_deployed

    try:
        return inspect_deployed(target, state, rank)
    except Unreachable as failure:
        from gpurig.cli.running import with_cloud_remedy

        raise failure if target.is_host else Refused([with_cloud_remedy(target, failure.problems[0], rank)]) from None


def _show(report: Report, case: "Case", fail: bool = True) -> "Verdict":
    from gpurig.doctor.live.checks import run_checks
    from gpurig.doctor.live.toolkits import inventory

    verdict, rows = run_checks(case), inventory(case)
    report.fields["checks"] = [check._asdict() for check in verdict.checks]
    report.fields["toolkits"] = [row._asdict() for row in rows]
    if not report.as_json:
        report.table([*map(printable, check)] for check in verdict.checks)
        report.say("")
    if rows and not report.as_json:
        places = [printable(f"{row.path}  ({_precedence(row.in_reach, row.wins)})") for row in rows]
        report.table([row.name, row.version or "?", place] for row, place in zip(rows, places, strict=True))
        report.say("")
    show_findings(report, verdict.faults, fail)
    if not verdict.faults and not report.as_json:
        report.say("Nothing is wrong in what was checked.")
    return verdict


def _precedence(in_reach: list[str], wins: list[str]) -> str:
    from gpurig.doctor.live.case import SHELLS

    if not wins:
        return "hidden" if in_reach else "on no search path"
    return "used" if len(wins) == len(SHELLS) else f"used in {SHELLS[wins[0]]}"


def _fix(
    target: "Target", case: "Case", state: State, verdict: "Verdict", report: Report, ask: bool, rank: int | None = None
) -> None:
    from gpurig.doctor.live import apply_repairs
    from gpurig.doctor.live.deployed import require_access
    from gpurig.doctor.live.repairs import plan_repair

    access = require_access(state, target)
    disturbs = any(fault.steps or fault.reboot for fault in verdict.faults)
    repair = plan_repair(case, verdict.faults, apply_repairs.busy_reason(access, state) if disturbs else "")
    report.fields |= {"repair": repair._asdict(), "mended": []}
    _propose(repair, report, pauses=bool(case.parameter("verify", "PAUSES")))
    if repair.is_empty or (ask and not typer.confirm("Go ahead?", err=True)):
        if any(fault.severity == "error" for fault in verdict.faults):
            code: Code = "machine-error" if repair.is_empty else "cancelled"
            raise refuse(code, target.name, "Nothing was changed, and the errors above remain.")
        report.say("Nothing was changed.")
        return
    # Check again, because the user may have taken hours to answer.
    if ask and (repair.steps or repair.reboot) and (busy := apply_repairs.busy_reason(access, state)):
        raise refuse("busy", "--fix", f"Meanwhile, {busy}.", "Nothing was changed.")
    try:
        if verified := apply_repairs.apply_repair(repair, access, state, case.facts.system.root, report.say):
            report.fields["verify"] = verified
            report.verification(verified)
    except Refused as refused:
        report.note(refused.problems)
    report.say("\nChecking again.")
    left = {fault.cause for fault in _show(report, _inspect(target, state, rank)).faults}
    report.fields["mended"] = mended = [*dict.fromkeys(f.cause for f in verdict.faults if f.cause not in left)]
    report.say(f"Repaired: {', '.join(mended) or 'nothing'}.")


def _propose(repair: "Repair", report: Report, pauses: bool) -> None:
    lines = [f"run `{command}`" for command in repair.commands] + ["reboot the machine"] * repair.reboot
    if repair.steps:
        lines.append(f"rerun as deployed: {', '.join(repair.steps)}" + ", with a reboot" * repair.step_reboots)
    if pauses and "verify" in repair.steps:
        lines.append("restart the services, since `verify` needs the GPU")
    report.say("--fix would:" if lines else "There is nothing that --fix can repair now.")
    for line in lines:
        report.say(f"  {printable(line)}")
    for why in repair.withheld:
        report.say(f"Left alone: {printable(why)}")
