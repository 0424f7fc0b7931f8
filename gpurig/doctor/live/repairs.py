"""Decides which faults --fix repairs, in what order, and which it leaves alone."""

from collections.abc import Sequence
from typing import NamedTuple

from gpurig.doctor.live.case import Case, Fault, Stack, abbreviated
from gpurig.doctor.live.resources import is_full


class Repair(NamedTuple):
    """What --fix will do. The commands, the reboot and the steps happen in that order."""

    commands: tuple[str, ...]
    reboot: bool
    steps: tuple[str, ...]
    # Whether one of the steps ends with a reboot of its own.
    step_reboots: bool
    # For each repairable fault that is skipped, the reason.
    withheld: tuple[str, ...]

    @property
    def is_empty(self) -> bool:
        return not (self.commands or self.reboot or self.steps)


def plan_repair(case: Case, faults: Sequence[Fault], busy: str = "") -> Repair:
    """Returns the repair for these faults. `busy` describes any running work that must not be disturbed."""
    assert case.stack
    chosen, withheld = [], []
    for fault in faults:
        if not fault.repairable or fault.severity == "info":
            continue
        if why := _obstacle(case, case.stack, fault, faults, busy):
            withheld.append(f"{fault.cause}: {why}.")
        else:
            chosen.append(fault)
    steps = {step for fault in chosen for step in fault.steps}
    reboot = any(fault.reboot for fault in chosen)
    # A `verify` from an earlier `up` would drop the steps deployed since then from the environment.
    verify_covers_all = case.jobs.keys() <= {"verify", *case.parameter("verify", "STEPS").split()}
    if (steps or reboot) and verify_covers_all and not _differs(case, "verify"):
        steps.add("verify")
    return Repair(
        tuple(dict.fromkeys(command for fault in chosen for command in fault.commands)),
        reboot,
        # The state lists each step after its dependencies.
        tuple(step for step in case.jobs if step in steps),
        any(_reboots(case, step) for step in steps),
        tuple(dict.fromkeys(withheld)),
    )


def _reboots(case: Case, step: str) -> bool:
    facts = case.facts
    is_due = facts.system.kernel != case.newest_kernel or facts.driver.nouveau_loaded
    can_reboot = case.jobs[step]["script"] in ("steps/prepare.sh", "host/kernel.sh") if step in case.jobs else False
    return can_reboot and is_due and not facts.system.container


def _differs(case: Case, step: str) -> bool:
    """Returns whether the machine has since run the step with other inputs, which a rerun would undo."""
    record = case.installations[0].records.get(step) if case.installations else None
    return record is not None and record.hash != case.jobs.get(step, {}).get("hash")


def _obstacle(case: Case, stack: Stack, fault: Fault, faults: Sequence[Fault], busy: str) -> str:
    records = case.installations[0].records if case.installations else {}
    if running := [step for step, record in records.items() if record.status == "running"]:
        return f"the step {abbreviated(running)} is running; try again when it has finished"
    if any(one.is_upgrading for one in case.installations):
        return "an upgrade has not finished"
    reboots = fault.reboot or any(_reboots(case, step) for step in fault.steps)
    if stack.is_host and (why := _not_allowed(case, stack, fault, reboots)):
        return why
    # Holding packages and emptying caches cannot disturb a job.
    if not (fault.steps or fault.reboot):
        return ""
    if busy:
        return f"{busy}, which this could disturb"
    if processes := case.facts.driver.processes:
        return f"the GPUs are in use by process {abbreviated(processes)}, which this could disturb"
    if changed := [step for step in fault.steps if _differs(case, step)]:
        return f"an `up` that did not finish has changed {abbreviated(changed)}, so run `{stack.up_command}`"
    needed = {"/", "/tmp", "/var", *(one.folder for one in case.installations)}
    full = [disk.mount for disk in case.facts.disks if is_full(disk) and needed & set(disk.places)]
    if full and not any(other.cause == "disk-full" and other.commands for other in faults):
        return f"there is no room on {abbreviated(full)}"
    if reboots and case.has_driver and not case.module_for(case.next_kernel):
        return "it needs a reboot, and the kernel that would boot has no module yet"
    return ""


def _not_allowed(case: Case, stack: Stack, fault: Fault, reboots: bool) -> str:
    if reboots and not stack.allow_reboot:
        return "it needs a reboot, and the stack lacks `allowReboot: true`"
    changes_driver = fault.cause == "hold-missing" or "kernel" in fault.steps
    if (changes_driver or ("driver" in fault.steps and case.installs_driver)) and not stack.allow_driver_change:
        return "it touches the driver, and the stack lacks `allowDriverChange: true`"
    if (reboots or changes_driver) and not stack.sudo:
        return "it needs sudo"
    return ""
