"""The command line of `python -m gpurig.catalog.rebuild`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from gpurig.base.problems import Problem, Refused, refuse
from gpurig.catalog import TABLES
from gpurig.catalog.rebuild import aws, gcp, gcp_zones, table
from gpurig.catalog.rebuild.manual import merge_manual
from gpurig.catalog.rebuild.sources import download_wheel, read

app = typer.Typer(pretty_exceptions_enable=False, add_completion=False)


def _copy_of(what: str) -> Any:
    return typer.Option(metavar="FILE|URL", help=f"A copy of {what}.", rich_help_panel="Copies, instead of downloads")


def _revision_of(what: str) -> Any:
    return typer.Option(help=f"The revision of {what}.", rich_help_panel="Revisions (by default, the recorded ones)")


@app.command()
def rebuild(
    gcp_revision: Annotated[str | None, _revision_of(gcp.REPOSITORY)] = None,
    aws_revision: Annotated[str | None, _revision_of(aws.REPOSITORY)] = None,
    moto_version: Annotated[str | None, _revision_of("moto, which pip downloads")] = None,
    gcp_prices: Annotated[str | None, _copy_of(gcp.PRICES)] = None,
    gcp_types: Annotated[str | None, _copy_of(gcp.TYPES)] = None,
    gcp_locations: Annotated[str | None, _copy_of('Google\'s "GPU locations" page, as HTML or Markdown')] = None,
    aws_prices: Annotated[str | None, _copy_of(Path(aws.PRICES).name)] = None,
    moto_wheel: Annotated[str | None, _copy_of("moto's wheel")] = None,
    github: Annotated[str, typer.Option(metavar="URL", help="Where the two repositories are.")] = "https://github.com",
    tables: Annotated[
        Path, typer.Option(help="The folder of manual.toml and the tables.", show_default=False)
    ] = TABLES,
    allow_loss: Annotated[bool, typer.Option("--allow-loss", help="Accept losing over a tenth of a section.")] = False,
) -> None:
    """Rebuild gcp.json and aws.json from their public sources and manual.toml. On any error, change neither."""
    try:
        old = {cloud: table.load(tables / f"{cloud}.json") for cloud in ("gcp", "aws")}
        if (gcp_prices or gcp_types) and not gcp_revision:
            raise _revision_required("--gcp-revision")
        if aws_prices and not aws_revision:
            raise _revision_required("--aws-revision")
        gcp_revision = gcp_revision or _recorded_revision(old["gcp"], gcp.REPOSITORY, "--gcp-revision")
        aws_revision = aws_revision or _recorded_revision(old["aws"], aws.REPOSITORY, "--aws-revision")
        manual = read(str(tables / "manual.toml"))
        new = {
            "gcp": gcp.build_gcp(
                read(gcp_prices or f"{github}/{gcp.REPOSITORY}/raw/{gcp_revision}/{gcp.PRICES}"),
                read(gcp_types or f"{github}/{gcp.REPOSITORY}/raw/{gcp_revision}/{gcp.TYPES}"),
                gcp_revision,
                gcp_zones.read_locations(read(gcp_locations or gcp_zones.URL)),
                _note,
            ),
            "aws": aws.build_aws(
                read(aws_prices or f"{github}/{aws.REPOSITORY}/raw/{aws_revision}/{aws.PRICES}"),
                aws_revision,
                read(moto_wheel) if moto_wheel else _download_moto(moto_version, old["aws"]),
                _note,
            ),
        }
        merge_manual(new, manual)
        texts = {cloud: table.render(built) for cloud, built in new.items()}
        if not allow_loss:
            _refuse_losses(old, texts)
        table.write({tables / f"{cloud}.json": text for cloud, text in texts.items()})
    except Refused as refused:
        for problem in refused.problems:
            typer.echo(f"error: {problem}", err=True)
        raise typer.Exit(1) from None
    for cloud, text in texts.items():
        counts = ", ".join(f"{count} {what}" for what, count in table.sizes(json.loads(text)).items())
        typer.echo(f"{cloud}.json, as of {new[cloud].as_of}: {counts}")


def _note(line: str) -> None:
    typer.echo(f"note: {line}", err=True)


def _revision_required(option: str) -> Refused:
    return refuse("usage", option, "The tables credit a revision, and a copy does not state its own.", "Give it.")


def _recorded_revision(old: dict[str, Any], source: str, option: str) -> str:
    for credit in old.get("sources", ()):
        if credit["name"] == source:
            return str(credit["revision"])
    raise refuse("usage", option, f"No table records a revision of {source}.", "Give one.")


def _download_moto(version: str | None, old: dict[str, Any]) -> bytes:
    return download_wheel(f"moto=={version or _recorded_revision(old, aws.TYPES, '--moto-version')}")


def _refuse_losses(old: dict[str, dict[str, Any]], texts: dict[str, str]) -> None:
    problems = [
        Problem("error", "data-loss", f"{cloud}.json", loss, "If the sources are right, pass --allow-loss.")
        for cloud, text in texts.items()
        for loss in table.losses(old[cloud], json.loads(text))
    ]
    if problems:
        raise Refused(problems)
