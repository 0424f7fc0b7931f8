"""The exact packages that the shipped stacks have been installed with. Any step that asks for the same gets them."""

import hashlib
import json
from collections.abc import Container, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from gpurig.base.versions import at_least
from gpurig.catalog import catalog
from gpurig.plan import Recipe
from gpurig.plan.facts import HostFacts
from gpurig.planner.installers.ray_environments import ADDED_TO
from gpurig.spec.mirrors import Mirrors

TABLE = Path(__file__).parents[1] / "catalog" / "tables" / "tested.json"
# The sets are resolved for this glibc, so they run on any later version too. A set whose wheels need a newer one
# is resolved for its stack's own glibc, and its key says so.
GLIBC = "2.28"


@cache
def tested_sets() -> dict[str, list[str]]:
    """Returns the tested pins, keyed by the request that they answer."""
    return dict(json.loads(TABLE.read_bytes()))


def conda_request(recipe: Recipe) -> str:
    return f"conda: {', '.join(recipe.conda)}"


def pypi_request(recipe: Recipe, others: Mapping[str, Recipe], glibc: str = "") -> str:
    """Returns the key of a recipe's PyPI pins. An addition to an environment fits only that environment's pins."""
    base = others.get(recipe.parameters.get(ADDED_TO, ""))
    around = base and hashlib.sha256("\n".join(base.pypi_pins).encode()).hexdigest()[:12]
    parts = {
        "pypi": ", ".join(recipe.pypi),
        "python": recipe.python,
        "constraints": ", ".join(recipe.constraints),
        "variant": recipe.torch_backend,
        "around": around,
        "glibc": glibc,
    }
    return "; ".join(f"{key}: {value}" for key, value in parts.items() if value)


def known_pypi_request(recipe: Recipe, others: Mapping[str, Recipe], glibc: str, known: Container[str]) -> str:
    """Returns the key for this glibc if it is among those `known`, and otherwise the key for every glibc."""
    return own if (own := pypi_request(recipe, others, glibc)) in known else pypi_request(recipe, others)


def glibc_of(os: str, host: HostFacts | None) -> str:
    system = catalog().os.get(os)
    return (host.glibc if host else system and system.glibc) or GLIBC


def with_tested_pins(recipe: Recipe, others: Mapping[str, Recipe], mirrors: Mirrors, glibc: str) -> Recipe:
    """Returns the recipe with tested pins where it has none. A mirror may lack versions, so its packages get none."""
    if not at_least(glibc, GLIBC) or recipe.overrides or recipe.options or recipe.channels:
        return recipe
    conda = () if mirrors.conda else tested_sets().get(conda_request(recipe), ())
    pypi = () if mirrors.pypi else tested_sets().get(known_pypi_request(recipe, others, glibc, tested_sets()), ())
    return replace(recipe, conda_pins=recipe.conda_pins or tuple(conda), pypi_pins=recipe.pypi_pins or tuple(pypi))


def bases_first(recipes: Mapping[str, Recipe]) -> list[tuple[str, Recipe]]:
    """Returns the recipes with each environment before whatever is added to it."""
    return sorted(recipes.items(), key=lambda item: ADDED_TO in item[1].parameters)
