"""`gpurig offers`: lists machines by price."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError

from gpurig.base.problems import Refused, refuse
from gpurig.cli.offer_filters import GpuFilter, read_clouds, read_gpus, read_places, titles_of
from gpurig.cli.options import AsJson, Overrides, load_anywhere
from gpurig.cli.output import offer_table
from gpurig.cli.output.report import Report, printable, reporting
from gpurig.clouds import vm_cloud
from gpurig.clouds.price_cache import cached_prices
from gpurig.clouds.prices import PRICE_READERS
from gpurig.config.parse import problems_from
from gpurig.config.stackfile import StackFile, names_starting
from gpurig.planner.offers import (
    Model,
    Offer,
    Provisioning,
    Verdict,
    by_price,
    first_of_each,
    machines_of,
    offers_of,
    verdict_on,
)
from gpurig.spec import Machine, Spec
from gpurig.spec.environments import Project

ROWS = 15
_STACK_HELP = "A stack's name or file. Lists only the machines on which its software runs."
_GPU_HELP = "A model such as L4, or the least memory of one GPU such as 24GB+; with a count, L4:2. Repeatable."
_REGION_HELP = "A region, a zone, or the start of regions' names, such as eu. Repeatable."
_PROJECT_HELP = "A project's folder or dependency file. Lists only the machines on which its packages run."
_LIVE_HELP = "First fetch AWS's current prices with your credentials. `plan` and `up` then use them too."
Places = Mapping[str, list[str]] | None


def offers(
    stack: Annotated[
        str | None, typer.Argument(metavar="[STACK]", help=_STACK_HELP, autocompletion=names_starting)
    ] = None,
    gpu: Annotated[list[str] | None, typer.Option("--gpu", metavar="GPU", help=_GPU_HELP)] = None,
    cloud: Annotated[list[str] | None, typer.Option("--cloud", metavar="NAME", help="gcp or aws.")] = None,
    region: Annotated[list[str] | None, typer.Option("--region", metavar="NAME", help=_REGION_HELP)] = None,
    spot: Annotated[bool, typer.Option("--spot", help="List spot machines instead of on-demand ones.")] = False,
    project: Annotated[Path | None, typer.Option(metavar="PATH", help=_PROJECT_HELP)] = None,
    live: Annotated[bool, typer.Option("--live", help=_LIVE_HELP)] = False,
    every_row: Annotated[bool, typer.Option("--all", help=f"Show every row, not only the first {ROWS}.")] = False,
    each_region: Annotated[
        bool, typer.Option("--each-region", help="List a type in each region, not only in its cheapest.")
    ] = False,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """List GPU machines by price, or only those on which your software runs. Offline, unless --live."""
    clouds, gpus = read_clouds(cloud), read_gpus(gpu)
    places = read_places(region, clouds)
    clouds = [name for name in clouds if places is None or places[name]]
    if overrides and stack is None:
        raise typer.BadParameter("it needs a STACK", param_hint="--set")
    if live and PRICE_READERS.keys().isdisjoint(clouds):
        message = f"Only the prices of {titles_of(PRICE_READERS)} can be fetched, and the filters leave that cloud out."
        raise typer.BadParameter(message, param_hint="--live")

    with reporting(as_json, offers=[], excluded=[]) as report:
        file = load_anywhere(stack, overrides, report) if stack else None
        software = _with_project(file.spec if file else None, project, clouds[0])
        if live:
            _refresh(clouds, places, file, report)
        found = _matching(clouds, gpus, places, "spot" if spot else "standard", report)
        judged = first_of_each(found, lambda offer: offer.model)
        verdicts = {offer.model: verdict_on(offer, software) for offer in judged}
        usable = [offer for offer in found if not verdicts[offer.model].reasons]
        rows = usable if each_region else first_of_each(usable, lambda offer: (offer.cloud, offer.machine))
        report.fields["offers"] = [offer_table.offer_fields(one, verdicts[one.model]) for one in rows]
        report.fields["excluded"] = [
            {"cloud": name, "gpu": model, "reason": " ".join(one.reasons)}
            for (name, model), one in verdicts.items()
            if one.reasons
        ]
        if not as_json:
            _show(rows, len(rows) if every_row else ROWS, verdicts, report)
            report.say_each(_unpriced_note(usable))
        if not rows:
            command = f"check --project {project} --gpu " if project else f"plan {stack} --set machine.gpu="
            fix = f"`gpurig {command}{found[0].gpu.model}` says what to change."
            raise refuse(
                "incompatible",
                "--project" if project else str(stack),
                "The software runs on none of these machines.",
                fix,
            )


def _with_project(stack: Spec | None, path: Path | None, cloud: str) -> Spec | None:
    """Returns the stack with the project at `path` in place of its own, or a stack that has only that project."""
    if path is None:
        return stack
    try:
        project = Project.model_validate({"path": str(path)})
    except ValidationError as error:
        raise Refused(replace(problem, path="--project") for problem in problems_from(error)) from None
    stack = stack or Spec.model_construct(machine=Machine.model_construct(cloud=cloud))
    return stack.model_copy(update={"software": stack.software.model_copy(update={"project": project})})


def _refresh(clouds: list[str], places: Places, file: StackFile | None, report: Report) -> None:
    from gpurig.engine.live_prices import refresh_prices

    for name in (name for name in clouds if name in PRICE_READERS):
        own = file.spec.machine.zones if file and file.spec.machine.cloud == name else ()
        regions = map(vm_cloud(name).catalog.region_of, places[name] if places else own)
        report.note(refresh_prices(name, sorted(set(filter(None, regions))), file, report.say))


def _matching(
    clouds: list[str], gpus: list[GpuFilter], places: Places, provisioning: Provisioning, report: Report
) -> list[Offer]:
    """Returns the offers that pass the filters, by price. If none does, refuses with the filter to change."""
    live = {name: cached_prices(name) for name in clouds}
    report.note(one.problem for prices in live.values() for one in prices.values() if one.problem)

    def search(gpus: list[GpuFilter], places: Places, provisioning: Provisioning) -> list[Offer]:
        found: list[Offer] = []
        for name in clouds:
            fitting = (m for m in machines_of(name, provisioning) if not gpus or any(one.matches(m) for one in gpus))
            found += offers_of(name, fitting, provisioning, places and places[name], live[name])
        return by_price(found)

    if found := search(gpus, places, provisioning):
        return found
    if search(gpus, places, "spot"):
        flag, fix = "--spot", "Such machines are not available on demand; add --spot."
    elif elsewhere := search(gpus, None, provisioning) or search(gpus, None, "spot"):
        flag, fix = "--region", f"They are in: {', '.join(sorted({one.region for one in elsewhere}))}."
    else:
        every = search([], None, "spot")
        counts = {one.gpu for one in every if any(wanted.matches_model(one.machine) for wanted in gpus)}
        models = {f"{one.gpu.model} ({one.gpu_memory_gb} GB)" for one in every}
        flag, fix = "--gpu", f"Choose from: {', '.join([f'{m}:{n}' for m, n in sorted(counts)] or sorted(models))}."
    raise refuse("not-found", flag, f"No machine of {titles_of(clouds)} matches the filters.", fix)


def _show(rows: Sequence[Offer], limit: int, verdicts: Mapping[Model, Verdict], report: Report) -> None:
    if shown := rows[:limit]:
        report.say_each(offer_table.table(shown, verdicts))
        if len(rows) > limit:
            report.say(f"{len(rows) - limit} more: add --all, or narrow the list with --gpu, --cloud or --region.")
        report.say_each(["", *offer_table.price_dates(shown)])
        report.say_each(["For the first row, write in a stack file:", f"  {offer_table.stack_line(shown[0])}"])
    cautions = offer_table.by_reason({one.model: verdicts[one.model].cautions for one in shown})
    reasons = offer_table.by_reason({key: [" ".join(one.reasons[:2])] for key, one in verdicts.items() if one.reasons})
    for heading, lines in (("Note:", cautions), ("Left out:", reasons)):
        report.say_each(map(printable, [heading, *lines] if lines else []))


def _unpriced_note(offers: Sequence[Offer]) -> list[str]:
    """Returns a line for each cloud that has regions with no price at all, which --live could fetch."""
    lines = []
    for name in PRICE_READERS:
        own = [offer for offer in offers if offer.cloud == name]
        if unpriced := {one.region for one in own} - {one.region for one in own if one.price}:
            where = min(unpriced) if len(unpriced) == 1 else f"{len(unpriced)} regions"
            example = min(unpriced) if len(unpriced) == 1 else "NAME"
            title = vm_cloud(name).title
            lines.append(f"{title}'s prices in {where} are not known; --live --region {example} fetches them.")
    return lines
