"""`gpurig upgrade`. The upgrade's record is stored on the machine, so any run can resume another."""

import time
from dataclasses import dataclass
from typing import Annotated

import typer

from gpurig.base.problems import Code, Problem, Refused, refuse
from gpurig.cli.options import AsJson, OneNode, Overrides, Rehearsal, StackOrMachine, Yes, need_terminal_or_yes
from gpurig.cli.output.each_node import for_each_node
from gpurig.cli.output.findings import show_causes
from gpurig.cli.output.report import Report, reporting
from gpurig.cli.running import unreachable_problem
from gpurig.cli.targets import target_of
from gpurig.doctor.log import diagnose
from gpurig.engine.reading import state_of
from gpurig.machine.upgrade import Machine, Status, StepFailed, deployed_steps, refuse_a_mac
from gpurig.spec import Machine as WantedMachine
from gpurig.spec.values import minutes_in
from gpurig.state import Node
from gpurig.state.nodes import access_to, chosen_nodes
from gpurig.state.target import Kind

POLL_SECONDS = 10
# An upgrade that stopped in any other phase is rolled back.
_RESUMABLE_PHASES = ("planned", "built", "installed", "trying", "booted")


@dataclass(frozen=True)
class UpgradeOptions:
    ask: bool = False
    dry_run: bool = False
    rollback: bool = False
    wait_minutes: int = 0


def wait_minutes(typed: str) -> int:
    minutes = 0 if typed.strip() == "0s" else minutes_in(typed)
    if minutes is None:
        raise typer.BadParameter("write a duration such as 30m or 12h, or 0", param_hint="--wait")
    return minutes


def upgrade(
    stack: StackOrMachine,
    yes: Yes = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would change, and stop.")] = False,
    rollback: Annotated[bool, typer.Option("--rollback", help="Roll back the last upgrade.")] = False,
    wait: Annotated[
        str, typer.Option("--wait", metavar="DURATION", help="How long to wait for jobs and GPU processes; 0 for none.")
    ] = "1h",
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
    node: OneNode = None,
) -> None:
    """Upgrade the kernel and driver together, one node at a time. Rolls back if verification fails."""
    options = UpgradeOptions(not yes, dry_run, rollback, wait_minutes(wait))
    need_terminal_or_yes(yes or dry_run)

    def upgrade_one(node: Node, node_report: Report) -> None:
        access = access_to(target, node)
        driver, verify = deployed_steps(node.state)
        if "folder" in driver.job and not options.dry_run:
            check_host_allows(wanted)
        machine = Machine(access, driver, verify, target.kind != Kind.BACKEND, node_report.say)
        try:
            machine.ask("true")
        except ConnectionError as error:
            raise Refused([unreachable_problem(target, str(error), node.rank if is_cluster else None)]) from None
        Upgrade(machine, node_report, options, target.arguments + (f" --node {node.rank}" if is_cluster else "")).run()

    with reporting(as_json, outcome=None, old=None, new=None, packages=[], verify=None) as report:
        target = target_of(stack, overrides, rehearsal)
        if (wanted := target.file.spec.machine).os.startswith("macos"):
            raise refuse_a_mac()
        state = state_of(target)
        nodes, is_cluster = chosen_nodes(target, state, node), len(state.nodes) > 1
        if is_cluster:
            # One node at a time, so that a broken kernel and driver pair reboots only one node.
            for_each_node(nodes, report, upgrade_one, stop_at_failure=not dry_run)
        else:
            upgrade_one(nodes[0], report)


def check_host_allows(wanted: WantedMachine) -> None:
    allowed = {"allowDriverChange": wanted.allow_driver_change, "allowReboot": wanted.allow_reboot}
    if lacking := [key for key, given in allowed.items() if not given]:
        message = "An upgrade changes the host's kernel and driver and reboots it, for everyone on it."
        fix = f"Write {' and '.join(f'`{key}: true`' for key in lacking)} under gpurig:machine."
        raise refuse("machine-change", f"machine.{lacking[0]}", message, fix)


def _pair(status: Status, which: str) -> str:
    return f"kernel {status[which]['kernel']} with driver {status[which]['driver']}"


@dataclass(frozen=True)
class Upgrade:
    machine: Machine
    report: Report
    options: UpgradeOptions
    # The arguments that name the stack in a suggested command.
    stack: str

    @property
    def _again(self) -> str:
        return f"`gpurig upgrade {self.stack}{' --rollback' if self.options.rollback else ''}`"

    def run(self) -> None:
        try:
            status = self._inspect()
            if self._confirm(status):
                self._apply(status)
        except ConnectionError as error:
            fix = f"If it stays silent, restart it: that rolls back an unverified upgrade. Then run {self._again}."
            raise refuse("unreachable", self.stack, str(error), fix) from None
        except KeyboardInterrupt:
            if self.report.fields["outcome"] == "unfinished":
                self.report.say(f"The current phase continues on the machine. Run {self._again} to finish or undo it.")
            raise

    def _inspect(self) -> Status:
        try:
            status = self.machine.act("look-back" if self.options.rollback else "look")
        except StepFailed as failure:
            status = {"refusal": failure}
        if "refusal" in status:
            raise refuse("machine-error", self.stack, f"Nothing was changed: {status['refusal']}.")
        self.report.fields |= {"old": status["old"], "new": status["new"]}
        self.report.fields["packages"] = [
            {"name": name, "old": old, "new": new} for name, (old, new) in status["changes"].items()
        ]
        self.report.note(Problem("warning", "limitation", "", warning) for warning in status["warnings"])
        return status

    def _confirm(self, status: Status) -> bool:
        if not status["changes"]:
            self.report.fields["outcome"] = "current"
            self.report.say(f"Nothing to upgrade: {_pair(status, 'old')} is the newest that the stack allows.")
            return False
        onward = status["phase"] in _RESUMABLE_PHASES and not self.options.rollback
        if status["phase"] not in ("planned", "kept"):
            self.report.say(f"An earlier upgrade is unfinished. It will be {'finished' if onward else 'rolled back'}.")
        start, end = (status["old"], status["new"]) if onward else (status["new"], status["old"])
        arrows = {part: f"-> {end[part]}" if start[part] != end[part] else "stays" for part in end}
        self.report.table([part, start[part], arrow] for part, arrow in arrows.items())
        if status["phase"] in ("planned", "kept"):
            self.report.say(f"{len(status['changes'])} packages change, and the machine reboots.")
        if self.options.dry_run:
            self.report.fields["outcome"] = "planned"
            if work := self.machine.work_in_progress():
                self.report.say(f"It would wait for {', '.join(work)}.")
            return False
        if self.options.ask and not typer.confirm("Go ahead?", err=True):
            raise refuse("cancelled", self.stack, "Nothing was changed.")
        return True

    def _apply(self, status: Status) -> None:
        self._wait_for_work()
        self.report.fields["outcome"] = "unfinished"
        if self.options.rollback or status["phase"] not in _RESUMABLE_PHASES:
            self._roll_back(status, "")
            return
        try:
            self._upgrade(status)
        except StepFailed as failure:
            self._explain(failure)
            self._roll_back(status, str(failure))

    def _upgrade(self, status: Status) -> None:
        if status["phase"] == "planned":
            status = self.machine.act("build", SHOWN=f"{status['new']['kernel']} {status['new']['driver']}")
            # The build took minutes, and left the GPUs usable.
            self._wait_for_work()
        if status["phase"] == "built":
            status = self.machine.act("install")
        self._reboot_and_verify(status)
        self.machine.act("keep")
        self.report.fields["outcome"] = "upgraded"
        self.report.say(f"Upgraded to {_pair(status, 'new')}. `gpurig upgrade {self.stack} --rollback` undoes it.")

    def _roll_back(self, shown: Status, reason: str) -> None:
        try:
            status = self.machine.act("undo", REASON=reason, ROLLBACK="yes" if self.options.rollback else "")
        except StepFailed as failure:
            message = f"Going back to {_pair(shown, 'old')} failed: {failure}."
            raise self._rollback_error("step-failed", reason, message, failure) from None
        if "phase" not in status:
            self.report.fields["outcome"] = None
            message = f"Nothing was changed: {reason or 'another run has already handled it'}."
            raise refuse("step-failed" if reason else "conflict", self.stack, message)
        reason = "" if self.options.rollback else status["reason"] or reason
        try:
            self._reboot_and_verify(status)
        except StepFailed as failure:
            self.machine.act("close")
            self.report.fields["outcome"] = "broken"
            message = f"The machine is back on {_pair(status, 'old')}, but does not verify: {failure}."
            raise self._rollback_error("not-verified", reason, message, failure) from None
        self.machine.act("close")
        self.report.fields["outcome"] = "rolled back"
        if reason:
            message = f"The upgrade failed: {reason}. The machine is back on {_pair(status, 'old')}."
            raise refuse("step-failed", self.stack, message, f"{self._again} tries again.")
        self.report.say(f"The machine is back on {_pair(status, 'old')}.")

    def _reboot_and_verify(self, status: Status) -> None:
        if status["phase"] == "installed" or status["stale_boot"] == status["boot_id"]:
            self.machine.reboot()
        self.machine.act("check")
        self.report.fields["verify"] = self.machine.verify()
        self.report.verification(self.report.fields["verify"])

    def _wait_for_work(self) -> None:
        deadline, announced = time.monotonic() + self.options.wait_minutes * 60, ""
        while work := ", ".join(self.machine.work_in_progress()):
            if time.monotonic() >= deadline:
                fix = f"Run {self._again} later, or with a longer --wait."
                raise refuse("busy", "--wait", f"Still running: {work}.", fix)
            if work != announced:
                self.report.say(f"waiting for {work}")
            announced = work
            time.sleep(POLL_SECONDS)

    def _explain(self, failure: StepFailed) -> None:
        self.report.say(f"failed: {failure}")
        if failure.log:
            self.report.say(f"The whole log is on the machine: {failure.log}")
            show_causes(self.report, diagnose(self.machine.read_log(failure.log)))

    def _rollback_error(self, code: Code, reason: str, message: str, failure: StepFailed) -> Refused:
        self._explain(failure)
        retry = f" Once that is fixed, run {self._again}." if self.report.fields["outcome"] == "unfinished" else ""
        first = f"The upgrade failed: {reason}. " if reason else ""
        return refuse(code, self.stack, first + message, f"`gpurig doctor {self.stack}` looks for the cause.{retry}")
