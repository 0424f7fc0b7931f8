"""Python environments: one for each framework, and any others that the stack names."""

from gpurig.plan import PREFIXES, Recipe, Step
from gpurig.plan.findings import Findings
from gpurig.planner.installers import frameworks, theano, toolkit, workbench
from gpurig.planner.installers.common import SoftwareRequest, StepContext, with_parameters
from gpurig.planner.installers.python import environment_step, python_recipe
from gpurig.planner.pypi import broken_limit


def recipes(request: SoftwareRequest) -> dict[str, Recipe]:
    made = frameworks.recipes(request) | theano.recipes(request) | workbench.recipes(request)
    for name, wanted in request.spec.software.environments.items():
        if not workbench.is_ready_made(name):
            made[f"env-{name}"] = python_recipe(name, f"{PREFIXES}/env-{name}", wanted)
    return made


def check(request: SoftwareRequest, findings: Findings) -> None:
    for installer in (frameworks, theano, workbench):
        installer.check(request, findings)
    for step, recipe in request.software.recipes.items():
        if broken := broken_limit(recipe.pypi_pins):
            findings.error("lock", "software", f"In the lock's packages for {step}, {broken}", toolkit.RELOCK)


def steps(context: StepContext) -> list[Step]:
    made = [*frameworks.steps(context), *theano.steps(context), *workbench.steps(context)]
    for name in context.spec.software.environments:
        if not workbench.is_ready_made(name):
            made.append(environment_step(f"env-{name}", context))
    # The first environment provides plain `python`.
    return [with_parameters(step, IS_DEFAULT="yes") for step in made[:1]] + made[1:]
