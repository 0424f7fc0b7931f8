"""Python environments: one for each framework, and any others that the stack names."""

from gpurig.plan import PREFIXES, Recipe, Step
from gpurig.plan.findings import Findings
from gpurig.planner.installers import frameworks, theano, toolkit, workbench
from gpurig.planner.installers.common import Site, Wish, with_parameters
from gpurig.planner.installers.python import environment_step, python_recipe
from gpurig.planner.pypi import broken_limit


def recipes(wish: Wish) -> dict[str, Recipe]:
    made = frameworks.recipes(wish) | theano.recipes(wish) | workbench.recipes(wish)
    for name, wanted in wish.spec.software.environments.items():
        if not workbench.has(name):
            made[f"env-{name}"] = python_recipe(name, f"{PREFIXES}/env-{name}", wanted)
    return made


def check(wish: Wish, findings: Findings) -> None:
    for part in (frameworks, theano, workbench):
        part.check(wish, findings)
    for step, recipe in wish.software.recipes.items():
        if broken := broken_limit(recipe.pypi_pins):
            findings.add("error", "software", f"In the lock's packages for {step}, {broken}", toolkit.RELOCK)


def steps(site: Site) -> list[Step]:
    made = [*frameworks.steps(site), *theano.steps(site), *workbench.steps(site)]
    for name in site.spec.software.environments:
        if not workbench.has(name):
            made.append(environment_step(f"env-{name}", site))
    # Plain `python` is the first one's.
    return [with_parameters(step, IS_DEFAULT="yes") for step in made[:1]] + made[1:]
