"""What `doctor` does and says on a machine."""

from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import typer
from pydantic import ValidationError

from gpurig.base.problems import Refused, refuse
from gpurig.cli.output.each_node import for_each_node
from gpurig.cli.output.findings import show_findings
from gpurig.cli.output.report import Report, printable
from gpurig.config.stackfile import StackFile
from gpurig.doctor.live.gather import CollectorRequest, Unreachable, gather
from gpurig.remote.ssh import Access
from gpurig.spec import JumpHost
from gpurig.state import Node, State
from gpurig.state.nodes import at_once, chosen_nodes

if TYPE_CHECKING:
    from gpurig.doctor.live.case import Case
    from gpurig.doctor.live.checks import Verdict
    from gpurig.doctor.live.repairs import Repair
    from gpurig.state.target import Target


def examine(
    file: StackFile | None, host: str | None, report: Report, rehearsal: bool, fix: bool, ask: bool, node: int | None
) -> None:
    if file is None:
        if fix:
            raise typer.BadParameter("it reruns a stack's steps, so it needs a STACK", param_hint="--fix")
        _show(report, _without_stack(host))
        return
    from gpurig.state.target import Target

    target = Target.of(file, rehearsal)
    if str(file.machine_value("os")).strip().lower().startswith("mac"):
        raise refuse("machine.os", "These checks are for Linux.", "Give the failing output to `gpurig doctor --log`.")
    from gpurig.doctor.live.deployed import read_state

    state = read_state(target)
    if len(state.nodes) == 1 and not node:
        _attend(target, _look_at(target, state), state, report, fix, ask)
    else:
        _examine_nodes(target, chosen_nodes(target, state, node), report, fix, ask)


def _examine_nodes(target: "Target", nodes: list[Node], report: Report, fix: bool, ask: bool) -> None:
    from gpurig.doctor.live.facts import Facts

    def look(node: Node) -> "Case | Refused":
        try:
            return _look_at(target, node.state, node.rank)
        except Refused as refused:
            return refused

    def attend(node: Node, told: Report) -> None:
        if isinstance(case := cases[node.rank], Refused):
            raise case
        _attend(target, case, node.state, told, fix, ask, node.rank)

    # Before the threads, which would each build it.
    Facts.model_rebuild()
    cases = dict(zip((node.rank for node in nodes), at_once(look, nodes), strict=True))
    for_each_node(nodes, report, attend)
    report.fields["findings"] = [
        one | {"node": node["node"]} for node in report.fields["nodes"] for one in node["findings"]
    ]


def _attend(
    target: "Target", case: "Case", state: State, report: Report, fix: bool, ask: bool, rank: int | None = None
) -> None:
    verdict = _show(report, case, fail=not fix)
    if fix:
        _fix(target, case, state, verdict, report, ask, rank)
    elif any(fault.mendable and fault.severity != "info" for fault in verdict.faults) and not report.as_json:
        report.say(f"`gpurig doctor {case.arguments} --fix` shows what it can mend, and asks first.")


def _without_stack(host: str | None) -> "Case":
    with ThreadPoolExecutor() as pool:
        looking = pool.submit(gather, None if host is None else _access_to(host), CollectorRequest())
        from gpurig.doctor.live.case import Case
        from gpurig.doctor.live.facts import Facts

        Facts.model_rebuild()
        try:
            return Case(Facts.model_validate(looking.result()))
        except Unreachable as unreachable:
            raise refuse("--host", unreachable.problems[0].message, unreachable.problems[0].fix) from None


def _access_to(host: str) -> Access:
    try:
        return Access.read(JumpHost.model_validate({"address": host}).model_dump())
    except ValidationError:
        message = f"{host!r} is not an ssh alias, a name, or USER@HOST:PORT"
        raise typer.BadParameter(message, param_hint="--host") from None


def _look_at(target: "Target", state: State, rank: int | None = None) -> "Case":
    from gpurig.doctor.live.deployed import look_at

    try:
        return look_at(target, state, rank)
    except Unreachable as failure:
        from gpurig.cli.running import unreachable

        raise failure if target.is_host else Refused([unreachable(target, failure.problems[0].message, rank)]) from None


def _show(report: Report, case: "Case", fail: bool = True) -> "Verdict":
    from gpurig.doctor.live.checks import judge
    from gpurig.doctor.live.toolkits import inventory

    verdict, rows = judge(case), inventory(case)
    report.fields["checks"] = [check._asdict() for check in verdict.checks]
    report.fields["toolkits"] = [row._asdict() for row in rows]
    if not report.as_json:
        report.table([*map(printable, check)] for check in verdict.checks)
        report.say("")
    if rows and not report.as_json:
        report.table(
            [row.name, row.version or "?", printable(f"{row.path}  ({_standing(row.in_reach, row.wins)})")]
            for row in rows
        )
        report.say("")
    show_findings(report, verdict.faults, fail)
    if not verdict.faults and not report.as_json:
        report.say("Nothing is wrong in what was checked.")
    return verdict


def _standing(in_reach: list[str], wins: list[str]) -> str:
    from gpurig.doctor.live.case import SHELLS

    if not wins:
        return "hidden" if in_reach else "not in reach"
    return "wins" if len(wins) == len(SHELLS) else f"wins in {SHELLS[wins[0]]}"


def _fix(
    target: "Target", case: "Case", state: State, verdict: "Verdict", report: Report, ask: bool, rank: int | None = None
) -> None:
    from gpurig.doctor.live import apply_repairs
    from gpurig.doctor.live.deployed import access_in
    from gpurig.doctor.live.repairs import plan_repair

    access = access_in(state, target)
    disturbs = any(fault.steps or fault.reboot for fault in verdict.faults)
    repair = plan_repair(case, verdict.faults, apply_repairs.busy_with(access, state) if disturbs else "")
    report.fields |= {"repair": repair._asdict(), "mended": []}
    _propose(repair, report)
    if repair.is_empty or (ask and not typer.confirm("Go ahead?", err=True)):
        if any(fault.severity == "error" for fault in verdict.faults):
            raise refuse(target.name, "Nothing was changed, and the errors above remain.", "")
        report.say("Nothing was changed.")
        return
    # The question may have waited for hours.
    if ask and (repair.steps or repair.reboot) and (busy := apply_repairs.busy_with(access, state)):
        raise refuse("--fix", f"Meanwhile, {busy}.", "Nothing was changed.")
    try:
        if verified := apply_repairs.carry_out(repair, access, state, case.facts.system.root, report.say):
            report.fields["verify"] = verified
            report.verification(verified)
    except Refused as refused:
        report.note(refused.problems)
    report.say("\nChecking again.")
    left = {fault.cause for fault in _show(report, _look_at(target, state, rank)).faults}
    report.fields["mended"] = mended = [*dict.fromkeys(f.cause for f in verdict.faults if f.cause not in left)]
    report.say(f"Mended: {', '.join(mended) or 'nothing'}.")


def _propose(repair: "Repair", report: Report) -> None:
    lines = [f"run `{command}`" for command in repair.commands] + ["reboot the machine"] * repair.reboot
    if repair.steps:
        lines.append(f"rerun as deployed: {', '.join(repair.steps)}" + ", with a reboot" * repair.step_reboots)
    report.say("--fix would:" if lines else "There is nothing that --fix can mend now.")
    for line in lines:
        report.say(f"  {printable(line)}")
    for why in repair.withheld:
        report.say(f"Left alone: {printable(why)}")
