"""Reads the filters of `gpurig offers`. A wrong value is answered with the nearest valid one."""

import difflib
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

import typer

from gpurig.catalog.offers import MachineType
from gpurig.clouds import providers, vm_cloud
from gpurig.planner.gpu_requests import options_of, type_meets
from gpurig.planner.machine_types import all_types
from gpurig.planner.offers import regions_of
from gpurig.spec.gpus import Gpu, LeastMemory, parse_gpu_request
from gpurig.spec.values import Invalid, shortened

_MOST_WORDS = 200
_GPU_FORMS = "Write a model such as L4, or the least memory of one GPU such as 24GB+. Add a count as in L4:2."
# The parser gives a count of 1 whether it was written or not.
_ONE = re.compile(r"^1 *[x*]|[:x*] *1$", re.IGNORECASE)


class GpuFilter(NamedTuple):
    option: Gpu | LeastMemory
    has_count: bool

    def matches(self, machine: MachineType) -> bool:
        return type_meets(self.option, machine, or_more=not self.has_count)

    def matches_model(self, machine: MachineType) -> bool:
        return type_meets(self.option._replace(number=1), machine, or_more=True)


def read_clouds(typed: list[str] | None) -> list[str]:
    names = [word.lower() for word in _words(typed)]
    for name in names:
        if name not in providers():
            raise _unknown("--cloud", f"There are no offers for {shortened(name)!r}.", name, providers())
    return list(dict.fromkeys(names or providers()))


def read_gpus(typed: list[str] | None) -> list[GpuFilter]:
    filters = []
    for word in _words(typed):
        try:
            options = options_of(parse_gpu_request(word))
        except Invalid as error:
            raise typer.BadParameter(f"{error.message} {_GPU_FORMS}", param_hint="--gpu") from None
        filters += [GpuFilter(one, one.number > 1 or bool(_ONE.search(word))) for one in options]
    for model in (one.option.model for one in filters if isinstance(one.option, Gpu)):
        _require_offered(model)
    return filters


def _require_offered(model: str) -> None:
    if model == "NONE":
        raise typer.BadParameter(f"Only machines with GPUs are listed. {_GPU_FORMS}", param_hint="--gpu")
    offered = sorted({str(machine.gpu) for cloud in providers() for machine in all_types(cloud)})
    if model in offered:
        return
    for cloud in map(vm_cloud, providers()):
        for retired in (one for one in cloud.catalog.retirements if one.kind == "gpu" and model in one.names):
            message = f"{cloud.title} has retired {model}. Its successor is {retired.successor}."
            raise typer.BadParameter(message, param_hint="--gpu")
    raise _unknown("--gpu", f"No cloud has a machine with the {model}.", model, offered)


def read_places(typed: list[str] | None, clouds: list[str]) -> dict[str, list[str]] | None:
    """Returns each cloud's regions and zones that were asked for, or None for all. A word may be a prefix."""
    if not (words := [word.lower() for word in _words(typed)]):
        return None
    places: dict[str, list[str]] = {cloud: [] for cloud in clouds}
    regions = [(cloud, region) for cloud in clouds for region in regions_of(cloud)]
    for word in words:
        found = [(cloud, place) for cloud in clouds if (place := _listed_place(cloud, word))]
        if not (found := found or [(cloud, region) for cloud, region in regions if region.startswith(word)]):
            message = f"The catalog has no region or zone of {titles_of(clouds)} called {shortened(word)!r}."
            raise _unknown("--region", message, word, [region for _, region in regions])
        for cloud, place in found:
            places[cloud].append(place)
    return places


def _listed_place(name: str, word: str) -> str | None:
    """Returns the zone or region as the catalog lists it. Where it lists only regions, a zone stands for its region."""
    cloud = vm_cloud(name)
    place = word if cloud.lists_zones else cloud.region_of(word)
    return place if place in cloud.offers.every_zone() or place in regions_of(name) else None


def titles_of(clouds: Iterable[str]) -> str:
    return " or ".join(vm_cloud(cloud).title for cloud in clouds)


def _words(typed: list[str] | None) -> list[str]:
    words = [word for text in typed or () for part in text.split(",") if (word := part.strip(" []"))]
    if len(words) > _MOST_WORDS:
        raise typer.BadParameter(f"A filter takes at most {_MOST_WORDS} values. Leave it out to list everything.")
    return words


def _unknown(flag: str, message: str, typed: str, known: Collection[str]) -> typer.BadParameter:
    close = difflib.get_close_matches(typed[:100], known, n=2)
    fix = f"Did you mean {' or '.join(close)}?" if close else f"Choose from: {', '.join(known)}."
    return typer.BadParameter(f"{message} {fix}", param_hint=flag)
