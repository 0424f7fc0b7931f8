"""What `diff` does and says."""

import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gpurig.base.problems import Problem, refuse
from gpurig.cli.output.report import Report
from gpurig.clouds import cloud_named
from gpurig.config import stackfile
from gpurig.review import engine, markdown
from gpurig.review.compare import Review, compare
from gpurig.review.engine import Preview
from gpurig.review.pairs import find_pairs


def show_diff(
    report: Report,
    stack: str | None,
    base: str,
    overrides: Sequence[str],
    saved_preview: Path | None,
    preview_clouds: Collection[str],
    fail_on: Collection[str],
) -> None:
    saved = _read(saved_preview) if saved_preview else None
    pairs, notes = find_pairs(stack, base, overrides)
    reviews, previews = [], {}
    for pair in pairs:
        reviews.append(review := compare(pair.name, pair.base, pair.head))
        preview = saved
        # A note means that the offline comparison may have missed something.
        if review.cloud in preview_clouds and (stack or notes or review.status != "unchanged"):
            from gpurig.review.previews import run_preview  # loads Pulumi

            preview = run_preview(stackfile.load(str(pair.file), overrides))
            if preview is None and review.status != "new":
                review.notes.append("The backend has no such stack, so there is no preview.")
        if preview:
            preview.disagreements = engine.disagreements(review, preview)
            previews[pair.name] = preview
    text = markdown.report(reviews, previews, notes, of_one=stack is not None)
    stacks = [_fields(review, previews.get(review.stack)) for review in reviews]
    report.fields |= {"stacks": stacks, "notes": notes, "markdown": text}
    if not report.as_json:
        # Markdown is UTF-8, whatever a redirected console would choose.
        sys.stdout.buffer.write(text.encode())
        sys.stdout.flush()
    for review in reviews:
        if stack or markdown.is_affected(review, previews.get(review.stack)):
            report.note(_failures(review, previews.get(review.stack) or Preview(), fail_on))


def _read(path: Path) -> Preview:
    if path.is_dir() or not path.exists():
        raise refuse("--preview", f"There is no file {path}.", "Save it with `pulumi preview --json >FILE`.")
    with path.open("rb") as file:
        return engine.read_preview(file.read(engine.MAX_BYTES + 1), str(path))


def _failures(review: Review, preview: Preview, fail_on: Collection[str]) -> Iterator[Problem]:
    if review.status == "refused":
        yield Problem("error", review.stack, "`up` would refuse this stack.", "The report says why.")
    elif preview.errors:
        yield Problem("error", review.stack, "The preview failed.", "Run `pulumi preview` to read all of its errors.")
    if review.status == "unknown" and not preview.stack and (unchecked := sorted({"replace", "data"} & {*fail_on})):
        message = f"The base does not plan, so `--fail-on {','.join(unchecked)}` was not checked."
        yield Problem("warning", review.stack, message, "A preview can tell.")
    loses_boot_disk = (
        preview.replaces_machine and not review.has_data_disk and not cloud_named(review.cloud).uses_existing_machines
    )
    gates = {
        "replace": (review.machine.effect == "replace" or preview.replaces_machine, "The machine would be replaced."),
        "data": (review.data.at_risk or preview.drops_data or loses_boot_disk, "Data is at risk."),
        "budget": (review.over_budget, "The stack is over budget."),
    }
    for name, (is_met, message) in gates.items():
        if is_met and name in fail_on:
            yield Problem("error", review.stack, message, f"This fails because of `--fail-on {name}`.")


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
