"""Keeps the lock true during `gpurig up`: to an edit of the stack before the update, and to the GPU after it."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace

import typer

from gpurig.base.names import resource_name
from gpurig.base.problems import Refused, refuse
from gpurig.cli.output.report import Report, plan_fields
from gpurig.config.stackfile import StackFile
from gpurig.engine.facts import spec_of
from gpurig.engine.offline_facts import facts_with_host, offline_facts
from gpurig.plan.chosen_gpu import with_gpu
from gpurig.plan.lock import Lock, lock_path, read_lock
from gpurig.planner import draft_plan
from gpurig.planner.gpus.kept import carried_over
from gpurig.planner.held_versions import Held, moved_besides
from gpurig.state import State
from gpurig.state.target import Kind, Target


def updated_for_edit(
    file: StackFile, lock: Lock, report: Report, yes: bool, reveal: Callable[[], Mapping[str, str]]
) -> Lock:
    """Updates a lock that no longer fits, if the user agrees. `yes` agrees only to what the edit itself asks for."""
    from gpurig.planner.resolve import make_lock  # loads the package solvers

    spec, path, changed = file.spec, lock_path(file.folder, file.name), lock.changed_keys(file.spec)
    if not (yes or sys.stdin.isatty()):
        return lock

    report.say(f"The stack differs from its lock in: {', '.join(changed)}. Resolving that.")
    try:
        facts, installed = facts_with_host(file, spec), lock.software.recipes
        new, problems = make_lock(file.name, spec, facts, lock, False, installed, reveal, keeps_toolkits=True)
    except Refused as refused:
        also = f"`gpurig lock {file.name}` may also choose another driver and toolkit."
        raise Refused(
            replace(one, fix=f"{one.fix} {also}".strip()) if one.code == "incompatible" else one
            for one in refused.problems
        ) from None
    report.note(problems)
    if moved := moved_besides(spec, lock, new):
        message = f"A lock for this edit also moves {', '.join(moved)}."
        if yes:
            raise refuse("lock", changed[0], message, f"If that is right, run `gpurig lock {file.name}`.")
        report.say(message)
    if not (yes or typer.confirm("Update the lock?", default=not moved, err=True)):
        return lock
    new.write(path)
    report.say(f"Wrote {path}; commit it with the stack file.")
    return new


def note_gpu_made(target: Target, report: Report, state: State) -> None:
    """Corrects the report and the lock, if the machine has another of the stack's GPUs than was planned offline."""
    held, spec = Held.among(state.resources, resource_name(target.name)), spec_of(target)
    if not (held and (made := held.lock.chosen_from(spec.machine))) or target.is_host:
        return
    plain, shown = with_gpu(spec, made), report.fields.get("machine", {})
    if (shown.get("gpu"), shown.get("type")) == (made.model, held.lock.type):
        return
    report.say(f"The machine is a {held.lock.type}, with the {made}.")
    report.fields |= plan_fields(draft_plan(target.name, plain, offline_facts(target.file, spec), held.lock))
    is_own = target.kind == Kind.BACKEND and not target.file.overridden
    lock = read_lock(target.lock_file) if is_own else None
    if lock and lock.gpu != made and (carried := carried_over(lock, plain)):
        carried.model_copy(update={"type": held.lock.type, "zone": held.lock.zone}).write(target.lock_file)
        report.say(f"{target.lock_file} now holds the {made}; commit it.")
