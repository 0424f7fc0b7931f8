"""Compares the steps that the machine has run with what was deployed, and with what the stack file asks for now."""

from collections.abc import Iterator

from gpurig.base.versions import at_least, within
from gpurig.doctor.live.case import Answers, Case, Checked, Fault, NotChecked, Stack, abbreviated, numeric_version
from gpurig.doctor.live.facts import Installation


def steps(case: Case) -> Answers:
    for installation in case.installations:
        yield from _failures(case, installation)
    if not case.stack:
        yield NotChecked("there is no stack to compare with")
        return
    up = f"Run `{case.stack.up_command}`."
    if not case.installations:
        yield Fault("drift", "error", "The machine has none of the stack's steps.", "", up)
        return
    records = case.installations[0].records
    done = [step for step, job in case.jobs.items() if step in records and records[step].hash == job["hash"]]
    yield Checked(f"{sum(records[step].status == 'done' for step in done)} of {len(case.jobs)} are done as deployed")
    if running := [step for step, record in records.items() if record.status == "running"]:
        yield NotChecked(f"{abbreviated(running)} is running now")
    if lost := [step for step in case.jobs if step not in records]:
        summary = f"The machine has no record of {abbreviated(lost)}."
        yield Fault("drift", "warning", summary, "", case.rerun_fix(lost[0]), steps=tuple(lost))
    if other := [step for step in case.jobs if step not in (*done, *lost) and records[step].status == "done"]:
        summary = (
            f"The machine ran {abbreviated(other)} with inputs that differ from the state, as after an interrupted run."
        )
        yield Fault("drift", "warning", summary, "", up)
    yield from _pending_changes(case, case.stack, up)
    yield from _driver_version(case, case.stack)


def _failures(case: Case, installation: Installation) -> Iterator[Fault]:
    planned = case.stack.planned if case.stack else None
    if installation.is_upgrading:
        fix = f"Unless it is still running, run `gpurig upgrade {case.arguments}` again."
        yield Fault("upgrade-unfinished", "warning", "An upgrade has not finished.", installation.upgrade, fix)
    for step, record in installation.records.items():
        is_removed = isinstance(planned, dict) and step not in planned and step not in case.jobs
        # A failed part of an upgrade has already been rolled back.
        if record.status != "failed" or is_removed or step.startswith("upgrade."):
            continue
        from gpurig.doctor.log import diagnose  # its rules take a while to load

        log = f"{installation.state}/steps/{step}/log"
        for finding in diagnose(f"{record.log}\n{record.cause}")[:3]:
            if finding.severity == "error":
                yield Fault.of(finding, summary=f"In the log of {step}: {finding.summary}")
        rerun = (step,) if case.jobs.get(step, {}).get("hash") == record.hash else ()
        fix = f"Fix the cause, then run `{case.stack.up_command if case.stack else 'gpurig up'}`."
        yield Fault("step-failed", "error", f"The {step} step failed.", record.cause, fix, f"tail {log}", steps=rerun)


def _pending_changes(case: Case, stack: Stack, up: str) -> Answers:
    if "verify" not in case.jobs:
        yield Fault("drift", "error", "The last `up` did not finish, so the machine is not verified.", "", up)
    elif isinstance(stack.planned, str):
        yield NotChecked(f"{stack.source} was not compared: {stack.planned}")
    else:
        deployed = {step: job["hash"] for step, job in case.jobs.items()}
        changed = [step for step in {**stack.planned, **deployed} if stack.planned.get(step) != deployed.get(step)]
        if names := abbreviated(changed, 8):
            summary = f"{stack.source.capitalize()}, or gpurig itself, has changed since the last `up`: {names}."
            yield Fault("pending-changes", "info", summary, "", f"{up} --fix does not apply them.")


def _driver_version(case: Case, stack: Stack) -> Iterator[Fault]:
    module = case.module_for(case.next_kernel)
    version = numeric_version(module.version) if module else case.driver_version
    wanted, floor = case.parameter("driver", "VERSION"), case.parameter("driver", "MIN_VERSION")
    if version and wanted and not within(version, wanted):
        summary = f"The driver is {version}, and the stack has {wanted}."
        fix = f"Set software.driver to that branch and run `{stack.up_command}`, or reinstall {wanted}."
        yield Fault("drift", "warning", summary, module.path if module else "", fix, "modinfo -F version nvidia")
    if version and floor and not at_least(version, floor):
        summary = f"The driver is {version}, and the stack's CUDA needs {floor}."
        yield Fault("driver-too-old", "error", summary, "", "Have a newer driver installed.", "nvidia-smi")
