"""Renders the report. No Markdown construct spans two lines, so the report can be truncated after any line."""

from collections.abc import Iterator, Mapping, Sequence

from gpurig.clouds import cloud_named
from gpurig.plan import Cost
from gpurig.plan.prices import dollars
from gpurig.planner.cost import describe_hourly_cost
from gpurig.review import NOTHING_AFFECTED
from gpurig.review.compare import Review
from gpurig.review.engine import Preview
from gpurig.review.steps import NEW_MACHINE
from gpurig.review.text import code, prose
from gpurig.review.values import changed_rows

_OPENINGS = {
    "unchanged": "No change.",
    "new": "A new stack.",
    "deleted": "The stack file is deleted, but not its machine.",
    "refused": "`up` would refuse this.",
    "unknown": "The base cannot be planned, so the effect on its machine is not known.",
}
_EFFECTS = {
    "replace": "Replaces the {}.",
    "restart": "Stops and starts the {}.",
    "new nodes": "Replaces nodes.",
    "start": "Starts the {}.",
    "stop first": "Needs the {} stopped first.",
}


def verdict(review: Review, preview: Preview | None = None) -> str:
    noun = "cluster" if _is_all_gke(review) else "machine"
    parts = [_OPENINGS.get(review.status), _EFFECTS.get(review.machine.effect, "").format(noun)]
    parts += [review.nodes.brief if review.nodes else "", review.data.brief]
    if review.status == "unchanged":
        parts += review.notes
    if review.status == "changed":
        runs = [step.name for step in review.steps if step.action == "runs"]
        if review.machine.effect == "replace":
            parts.append("Reruns every step.")
        elif review.installs_nothing:
            parts.append("Reinstalls nothing.")
        elif runs:
            parts.append(f"Reruns {', '.join(runs)}." if len(runs) < 6 else f"Reruns {len(runs)} steps.")
        elif review.machine.effect == "keep":
            parts.append(f"Reruns nothing, and the {noun} keeps running.")
        parts.append(review.services)
        parts.append("Changes who can connect." if review.access else "")
    parts += [_cost_verdict(review), "Over budget, so `up` would refuse it." if review.over_budget else ""]
    if warnings := sum(problem.severity == "warning" for problem in review.problems):
        parts.append(f"{warnings} new warning{'s' * (warnings > 1)}.")
    if preview:
        parts.append("The preview failed." if preview.errors else "")
        parts.append("Pulumi disagrees." if preview.disagreements else "")
    return " ".join(filter(None, parts))


def _is_all_gke(review: Review) -> bool:
    was_elsewhere = any(row.name == "cloud" and row.before for row in review.rows)
    return cloud_named(review.cloud).manages_nodes and not was_elsewhere


def _cost_verdict(review: Review) -> str:
    before, after = review.cost_before, review.cost_after
    if after is None or (before and (before.items, before.estimate) == (after.items, after.estimate)):
        return ""
    if after.hourly is None or after.monthly is None:
        return (
            f"Its price is not known: {describe_hourly_cost(after)}." if after.estimate else "Its price is not known."
        )
    if before is None or before.hourly is None or before.monthly is None:
        return f"Costs {dollars(after.hourly)} an hour." if after.items else ""
    hourly, monthly = after.hourly - before.hourly, after.monthly - before.monthly
    by_hour, by_month = ("more" if change > 0 else "less" for change in (hourly, monthly))
    # Only some machine types get a monthly discount, so the two prices can move in opposite directions.
    if hourly * monthly < 0:
        return f"Costs {_monthly(abs(monthly))} {by_month}, though {dollars(abs(hourly))} an hour {by_hour}."
    direction = by_month if monthly else by_hour
    return f"Costs {dollars(abs(hourly))} an hour {direction} ({_monthly(abs(monthly))})." if hourly or monthly else ""


def _monthly(amount: float) -> str:
    return f"${amount:,.2f} a month"


def is_affected(review: Review, preview: Preview | None) -> bool:
    return review.status != "unchanged" or bool(preview and (preview.errors or preview.disagreements))


def report(reviews: Sequence[Review], previews: Mapping[str, Preview], notes: Sequence[str], of_one: bool) -> str:
    """Returns the report. Every stack's verdict comes before any detail, so that truncation loses no verdict."""
    shown = [review for review in reviews if of_one or is_affected(review, previews.get(review.stack))]
    verdicts = [f"**{code(one.stack)}: {prose(verdict(one, previews.get(one.stack)))}**" for one in shown]
    blocks = ["\n".join(f"- {line}" for line in verdicts)] if len(shown) > 1 else verdicts
    blocks = blocks or ["**No stack's plan changes.**" if notes else NOTHING_AFFECTED]
    blocks += [f"Note: {prose(note)}" for note in notes]
    for review in shown:
        if is_affected(review, preview := previews.get(review.stack)):
            blocks += [f"### {code(review.stack)}"] if len(shown) > 1 else []
            blocks += ["\n".join(_table(review)), "\n".join([*_bullets(review), *_preview_bullets(preview)])]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _table(review: Review) -> list[str]:
    idle = "cost with no GPU node" if _is_all_gke(review) else "cost while stopped"
    before, after = _prices(review.cost_before, idle), _prices(review.cost_after, idle)
    rows = [*review.rows, *changed_rows(before, after)] if review.status != "deleted" else []
    lines = [["", "Before", "After"], ["---"] * 3, *([prose(cell or "none") for cell in row] for row in rows)]
    if review.cost_before is None:
        lines = [[name, now] for name, _, now in lines]
    return [f"| {' | '.join(cells)} |" for cells in lines] if rows else []


def _prices(cost: Cost | None, idle: str = "") -> dict[str, str]:
    if not (cost and cost.items):
        return {}
    if cost.hourly is None or cost.monthly is None or cost.stopped_monthly is None:
        return {"cost": describe_hourly_cost(cost) if cost.estimate else "not known", idle: "not known"}
    running = f"{dollars(cost.hourly)} an hour, {_monthly(cost.monthly)}"
    without = f", without the {' and '.join(cost.left_out)}" if cost.left_out else ""
    return {"cost": running + without, idle: _monthly(cost.stopped_monthly)}


def _unchanged(review: Review) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in review.same_versions.items())
    before, after = (_prices(cost).get("cost") for cost in (review.cost_before, review.cost_after))
    parts = [versions, f"cost {after}" if after and after == before else ""]
    return "; ".join(filter(None, parts)) + "." if any(parts) else ""


def as_plain_text(review: Review) -> list[str]:
    """Returns the lines that describe the update in a terminal."""
    rows = [f"{row.name}: {row.before or 'none'} → {row.after or 'none'}" for row in review.rows]
    lines = [verdict(review)]
    for title, body in {"Changes": rows, **_effects(review)}.items():
        if body:
            lines += [f"  {title}: {body}"] if isinstance(body, str) else [f"  {title}:", *(f"    {x}" for x in body)]
    return [line.replace("→", "->") for line in lines]


def _effects(review: Review) -> dict[str, str | list[str]]:
    """Returns a sentence or a list for each title."""
    steps: str | list[str] = [f"`{step.name}`: {step.why}." for step in review.steps if step.action != "checks"]
    if review.steps and review.machine.effect in ("create", "replace"):
        steps = f"All run, as {NEW_MACHINE}: {', '.join(step.name for step in review.steps)}."
    elif checked := [step for step in review.steps if step.action == "checks"]:
        names = ", ".join(f"`{step.name}`" for step in checked)
        steps = [*steps, f"{names}: sent again, since {checked[0].why}, but skipped as already done."]
    return {
        "Machine": review.machine.why,
        "Nodes": review.nodes.detail if review.nodes else "",
        "Data": review.data.detail,
        "Steps": steps,
        "Who can connect": review.access,
    }


def _bullets(review: Review) -> Iterator[str]:
    for title, body in _effects(review).items():
        yield from _bullet(title, body) if isinstance(body, str) else _list(title, body)
    yield from _list("Problems", [f"{problem.severity}: {problem}" for problem in review.problems])
    yield from _bullet("Same as before", _unchanged(review))
    for note in review.notes if review.status != "unchanged" else ():
        yield from _bullet("Note", note)


def _preview_bullets(preview: Preview | None) -> Iterator[str]:
    if preview is None:
        return
    yield from _list("The preview failed", preview.errors)
    yield from _list("Pulumi disagrees", preview.disagreements)
    changes, steps = [], dict[tuple[str, bool], dict[str, None]]()
    for one in preview.operations:
        if one.kind == "step":
            is_sure = one.op == "create" or preview.replaces_machine or not one.uncertain
            steps.setdefault((one.op if is_sure else f"may {one.op}", bool(one.node)), {})[one.name] = None
        else:
            why = f", for {', '.join(f'`{reason}`' for reason in one.reasons)}" if one.reasons else ""
            changes.append(f"{one.op} `{one.name}` ({one.kind}){f' of node {one.node}' if one.node else ''}{why}")
    for (op, on_workers), names in steps.items():
        changes.append(f"{op} the steps {', '.join(f'`{name}`' for name in names)}{' on other nodes' * on_workers}")
    agrees = not (preview.errors or preview.disagreements)
    title = "Pulumi agrees" if agrees else "Pulumi's changes"
    yield from _list(title, changes) if changes or preview.errors else _bullet(title, "It changes no resource.")


def _bullet(title: str, text: str) -> list[str]:
    return [f"- **{title}:** {prose(text)}"] if text else []


def _list(title: str, items: Sequence[str]) -> list[str]:
    return [f"- **{title}:**", *(f"  - {prose(item)}" for item in items)] if items else []
