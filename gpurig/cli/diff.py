"""`gpurig diff`: the pull-request report."""

import re
import sys
from collections.abc import Collection, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from gpurig.base.problems import Code, Problem, refuse
from gpurig.cli.options import AsJson, Overrides
from gpurig.cli.output.report import reporting
from gpurig.clouds import cloud_named
from gpurig.config import stackfile
from gpurig.config.stackfile import names_starting
from gpurig.review import engine, markdown
from gpurig.review.compare import Review, compare
from gpurig.review.engine import Preview
from gpurig.review.pairs import find_pairs

_STACK_HELP = "A stack's name or file. Default: every affected stack."


def diff(
    base: Annotated[str, typer.Option(metavar="FILE|REVISION", help="The stack file or git revision to compare to.")],
    stack: Annotated[
        str | None, typer.Argument(metavar="STACK", help=_STACK_HELP, autocompletion=names_starting)
    ] = None,
    preview: Annotated[Path | None, typer.Option(metavar="FILE", help="A saved `pulumi preview --json`.")] = None,
    preview_on: Annotated[
        list[str] | None,
        typer.Option("--run-preview", metavar="gcp,aws,host", help="Run `pulumi preview` for stacks on these clouds."),
    ] = None,
    fail_on: Annotated[
        list[str] | None, typer.Option(metavar="replace,data,budget", help="Exit with 1 on any of these outcomes.")
    ] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Print a Markdown report of what a change does to the machine, its data and its cost. Offline by default."""
    gates = _parse_choices("--fail-on", fail_on, ("replace", "data", "budget"))
    clouds = _parse_choices("--run-preview", preview_on, ("gcp", "aws", "host"))
    if preview and clouds:
        raise typer.BadParameter("give this or --run-preview, not both", param_hint="--preview")
    if stack is None and (preview or overrides):
        raise typer.BadParameter("name the stack that this is for", param_hint="--preview" if preview else "--set")
    with reporting(as_json, stacks=[]) as report:
        saved = _read_preview(preview) if preview else None
        pairs, notes = find_pairs(stack, base, overrides or ())
        reviews, previews = [], {}
        for pair in pairs:
            reviews.append(review := compare(pair.name, pair.base, pair.head))
            found = saved
            # A note means that the offline comparison may have missed something.
            if review.cloud in clouds and (stack or notes or review.status != "unchanged"):
                from gpurig.review.previews import run_preview  # loads Pulumi

                found = run_preview(stackfile.load(str(pair.file), overrides or ()))
                if found is None and review.status != "new":
                    review.notes.append("The backend has no such stack, so there is no preview.")
            if found:
                found.disagreements = engine.disagreements(review, found)
                previews[pair.name] = found
        text = markdown.report(reviews, previews, notes, of_one=stack is not None)
        stacks = [_fields(review, previews.get(review.stack)) for review in reviews]
        report.fields |= {"stacks": stacks, "notes": notes, "markdown": text}
        if not report.as_json:
            # Markdown is UTF-8, whatever a redirected console would choose.
            sys.stdout.buffer.write(text.encode())
            sys.stdout.flush()
        for review in reviews:
            if stack or markdown.is_affected(review, previews.get(review.stack)):
                report.note(_failures(review, previews.get(review.stack) or Preview(), gates))


def _parse_choices(option: str, given: list[str] | None, known: tuple[str, ...]) -> set[str]:
    words = set(re.findall(r"[^,\s]+", ",".join(given or ()).lower())) - {"none"}
    if unknown := sorted(words - set(known)):
        raise typer.BadParameter(f"{unknown[0]!r} is not one of {', '.join(known)}, none", param_hint=option)
    return words


def _read_preview(path: Path) -> Preview:
    if path.is_dir() or not path.exists():
        fix = "Save it with `pulumi preview --json >FILE`."
        raise refuse("not-found", "--preview", f"There is no file {path}.", fix)
    with path.open("rb") as file:
        return engine.read_preview(file.read(engine.MAX_BYTES + 1), str(path))


def _failures(review: Review, preview: Preview, fail_on: Collection[str]) -> Iterator[Problem]:
    if review.status == "refused":
        code: Code = next((one.code for one in review.problems if one.severity == "error"), "invalid-value")
        yield Problem("error", code, review.stack, "`up` would refuse this stack.", "The report says why.")
    elif preview.errors:
        fix = "Run `pulumi preview` to read all of its errors."
        yield Problem("error", "pulumi-error", review.stack, "The preview failed.", fix)
    if review.status == "unknown" and not preview.stack and (unchecked := sorted({"replace", "data"} & {*fail_on})):
        message = f"The base cannot be planned, so `--fail-on {','.join(unchecked)}` was not checked."
        yield Problem("warning", "not-checked", review.stack, message, "Pass --preview or --run-preview to check it.")
    replaces_only_disk = preview.replaces_machine and not review.has_data_disk
    loses_boot_disk = replaces_only_disk and not cloud_named(review.cloud).uses_existing_machines
    replaces_machine = review.machine.effect == "replace" or preview.replaces_machine
    gates: list[tuple[str, bool, Code, str]] = [
        ("replace", replaces_machine, "machine-change", "The machine would be replaced."),
        ("data", review.data.at_risk or preview.drops_data or loses_boot_disk, "data-loss", "Data is at risk."),
        ("budget", review.over_budget, "over-budget", "The stack is over budget."),
    ]
    for name, is_met, code, message in gates:
        if is_met and name in fail_on:
            yield Problem("error", code, review.stack, message, f"This fails because of `--fail-on {name}`.")


def _fields(review: Review, preview: Preview | None) -> dict[str, Any]:
    return {
        "stack": review.stack,
        "status": review.status,
        "verdict": markdown.verdict(review, preview),
        "machine": review.machine._asdict(),
        "nodes": review.nodes and {"added": review.nodes.added, "removed": review.nodes.removed},
        "data": {"at_risk": review.data.at_risk, "detail": review.data.detail},
        "values": [row._asdict() for row in review.rows],
        "cost": {
            "before": review.cost_before and asdict(review.cost_before),
            "after": review.cost_after and asdict(review.cost_after),
            "over_budget": review.over_budget,
        },
        "steps": [step._asdict() for step in review.steps],
        "access": review.access,
        "problems": [asdict(problem) for problem in review.problems],
        "notes": review.notes,
        "engine": preview
        and {
            "changes": [operation._asdict() for operation in preview.operations],
            "errors": preview.errors,
            "disagreements": preview.disagreements,
        },
    }
