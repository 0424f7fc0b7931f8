"""Resolves the shipped stacks' packages anew: python -m gpurig.planner.rebuild_tested [--missing]"""

import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import typer

from gpurig.base import paths
from gpurig.base.problems import Refused
from gpurig.config import stackfile
from gpurig.plan import Recipe
from gpurig.planner import draft_plan, tested
from gpurig.planner.pypi import FROM_SOURCE
from gpurig.planner.resolve import resolve_pins
from gpurig.spec.mirrors import Mirrors


def shipped_recipes() -> Iterator[tuple[dict[str, Recipe], str]]:
    """Yields the recipes of each shipped stack, and its system's glibc."""
    for path in sorted((paths.ROOT / "stacks").glob("Pulumi.*.yaml")):
        file = stackfile.load(str(path))
        plan = draft_plan(file.name, file.spec)
        yield plan.software.recipes, tested.glibc_of(plan.machine.os, None)


def main(missing: Annotated[bool, typer.Option(help="Keep the sets that are there.")] = False) -> None:
    """Rewrite tables/tested.json. Commit it only once tests/guest/test_shipped_software.py has passed on it."""
    known = dict(tested.tested_sets()) if missing else {}
    used: dict[str, list[str]] = {}
    for recipes, glibc in shipped_recipes():
        done: dict[str, Recipe] = {}
        for name, recipe in tested.bases_first(recipes):
            conda, pypi = tested.conda_request(recipe), tested.known_pypi_request(recipe, done, glibc, known)
            recipe = replace(recipe, conda_pins=tuple(known.get(conda, ())), pypi_pins=tuple(known.get(pypi, ())))
            try:
                done[name] = resolve_pins(recipe, done, tested.GLIBC, Mirrors())
                if any(FROM_SOURCE in pin for pin in done[name].pypi_pins):
                    pypi = tested.pypi_request(recipe, done, glibc)
                    done[name] = resolve_pins(replace(done[name], pypi_pins=()), done, glibc, Mirrors())
            except Refused as refused:
                sys.exit(str(refused))
            pins = {conda: done[name].conda_pins, pypi: done[name].pypi_pins}
            used |= {request: list(lines) for request, lines in pins.items() if lines}
            known |= used
    tested.TABLE.write_bytes(json.dumps(used, indent=1, sort_keys=True).encode() + b"\n")
    print(f"Wrote {len(used)} sets to {tested.TABLE}.")


if __name__ == "__main__":
    typer.run(main)
