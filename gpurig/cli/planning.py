"""`gpurig plan`, `lock` and `schema`, which need no machine."""

import json
from dataclasses import replace
from typing import Annotated

import typer

from gpurig.base.problems import Problem
from gpurig.cli.options import AsJson, Overrides, Stack, load_anywhere
from gpurig.cli.output.report import Report, plan_fields, reporting
from gpurig.clouds import cloud_named
from gpurig.config import stackfile
from gpurig.config.stackfile import StackFile
from gpurig.engine.offline_facts import facts_with_host, offline_facts
from gpurig.plan.chosen_gpu import taking
from gpurig.plan.lock import Lock, lock_path, read_lock
from gpurig.planner import draft_plan
from gpurig.planner.held_versions import Held, lacks_pins
from gpurig.spec import Spec


def plan(
    stack: Stack,
    overrides: Overrides = None,
    as_json: AsJson = False,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 if gpurig cannot set this stack up.")] = False,
) -> None:
    """Show what would be built, why, and at what cost. Offline."""
    with reporting(as_json) as report:
        file = load_anywhere(stack, overrides, report)
        spec = file.spec
        planned = draft_plan(file.name, spec, offline_facts(file, spec), lock_of(file, spec, report, may_ignore=True))
        report.fields |= plan_fields(planned)
        if not report.as_json:
            report.plan(planned)
        report.note(planned.problems)
        report.note(problem if strict else replace(problem, severity="warning") for problem in planned.unbuildable)
        if problem := cloud_named(planned.machine.cloud).missing_account(file.config):
            report.note([replace(problem, severity="warning")])


def lock(
    stack: Stack,
    update: Annotated[bool, typer.Option("--update", help="Resolve all versions again, even valid ones.")] = False,
    as_json: AsJson = False,
) -> None:
    """Freeze the resolved versions and package hashes in a file beside the stack file."""
    with reporting(as_json) as report:
        write_lock(stackfile.load(stack), report, update)


def schema() -> None:
    """Print the JSON Schema of stack files, for an editor."""
    from gpurig.config.schema import stack_file_schema

    print(json.dumps(stack_file_schema(), indent=2))


def lock_of(file: StackFile, spec: Spec, report: Report, may_ignore: bool, yes: bool = False) -> Lock | None:
    """Returns the stack's lock. With `may_ignore` (no real machine changes), returns None if --set contradicts it.

    Otherwise it offers to update a lock that the stack file no longer fits, and does so unasked with `yes`.
    """
    lock = read_lock(lock_path(file.folder, file.name))
    if not (lock and (changed := lock.changed_keys(spec))):
        return lock
    if may_ignore and file.overridden:
        report.note([Problem("warning", "lock", changed[0], "This differs from the lock, so the lock is not used.")])
        return None
    if may_ignore or file.overridden:
        return lock
    from gpurig.cli.relocking import updated_for_edit  # loads Pulumi

    return updated_for_edit(file, lock, report, yes, lambda: _decrypted(file, report))


def write_lock(file: StackFile, report: Report, update: bool, held: Held | None = None) -> None:
    """Writes the lock file. `held` has the versions on the deployed machine, which the lock leaves unchanged."""
    from gpurig.planner.resolve import make_lock  # loads the package solvers

    spec, path = file.spec, lock_path(file.folder, file.name)
    before, facts = None if update else read_lock(path), facts_with_host(file, spec)
    if held:
        spec = taking(spec, held.lock.chosen_from(spec.machine))
        before = held.lock_for(spec, facts) or held.lock
    installed = held.lock.software.recipes if held else ()
    lock, problems = make_lock(file.name, spec, facts, before, update, installed, lambda: _decrypted(file, report))
    lock.write(path)
    report.fields |= {"lock": str(path), "software": lock.software.versions()}
    if gpu := lock.chosen_from(spec.machine):
        report.fields["gpu"] = str(gpu)
        report.say(f"The GPU for {spec.machine.gpu} is the {gpu}.")
    report.environments(lock.software)
    report.note(problem for problem in problems if problem not in report.problems)
    report.say(f"{path} is up to date." if lock == before else f"Wrote {path}; commit it with the stack file.")
    if not lock.software.recipes:
        report.say("Only versions are frozen, not package hashes.")
        return
    report.say("Not frozen: the driver's build within its branch, and other apt packages.")
    if loose := [name for name, recipe in lock.software.recipes.items() if lacks_pins(recipe)]:
        fix = f"`gpurig lock {file.name}` freezes the newest that fit, which may differ from a machine's."
        message = f"The packages of {', '.join(loose)} are not frozen."
        report.note([Problem("warning", "lock", "software", message, fix)])


def _decrypted(file: StackFile, report: Report) -> dict[str, str]:
    from gpurig.engine.facts import revealed_secrets  # loads Pulumi

    with report.warning_of_refusals():
        return revealed_secrets(file)
    return {}
