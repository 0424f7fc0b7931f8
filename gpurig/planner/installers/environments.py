"""Python environments: the project's, one for each framework, and any others that the stack names."""

from gpurig.plan import PREFIXES, Recipe, Step
from gpurig.plan.findings import Findings
from gpurig.planner.installers import frameworks, theano, toolkit, workbench
from gpurig.planner.installers.common import SoftwareRequest, StepContext, with_parameters
from gpurig.planner.installers.python import (
    FROM_OWN_LOCK,
    PROJECT,
    environment_step,
    is_ready_made,
    own_environments,
    python_recipe,
)
from gpurig.planner.pypi import broken_limit


def recipes(request: SoftwareRequest) -> dict[str, Recipe]:
    made = frameworks.recipes(request) | theano.recipes(request) | workbench.recipes(request)
    for name, wanted in request.spec.software.environments.items():
        if not is_ready_made(name):
            made[f"env-{name}"] = python_recipe(name, f"{PREFIXES}/env-{name}", wanted)
    for environment in own_environments(request.spec):
        from gpurig.planner.installers.own_packages import own_recipe  # most plans are spared the import

        is_due = environment.step not in request.software.recipes
        if is_due and (recipe := own_recipe(environment, made.get(environment.step), request)):
            made[environment.step] = recipe
    return made


def check(request: SoftwareRequest, findings: Findings) -> None:
    for installer in (frameworks, theano, workbench):
        installer.check(request, findings)
    for step, recipe in request.software.recipes.items():
        if broken := broken_limit(recipe.pypi_pins):
            fix = "Lock the project again with that limit." if FROM_OWN_LOCK in recipe.parameters else toolkit.RELOCK
            findings.error("lock", "software", f"In the lock's packages for {step}, {broken}", fix)
        is_old_jax = recipe.parameters.get("MODULE") == "jax" and recipe.parameters.get("OWN_CUDA") == "conda"
        if is_old_jax and not (recipe.options or FROM_OWN_LOCK in recipe.parameters):
            fix = "Its CUDA build is not on PyPI. Take a later release, or give --find-links in a requirements file."
            findings.cannot_build("software", f"JAX {recipe.parameters['VERSION']} for a GPU", fix)
    sections = {
        f"environments.{name}": one for name, one in request.spec.software.environments.items() if is_ready_made(name)
    }
    for key, section in (sections | {"frameworks.theano": request.spec.software.frameworks.theano}).items():
        if section and section.requirements and not section.requirements.is_plain_list:
            fix = "Leave out options, addresses and paths, or use an environment of your own."
            findings.cannot_build(f"software.{key}.requirements", "more than a plain list of packages here", fix)
    if request.spec.software.project and PROJECT in request.spec.software.environments:
        message = "The environment of software.project has this name."
        findings.error("conflict", f"software.environments.{PROJECT}", message, "Rename it.")
    for environment in own_environments(request.spec):
        from gpurig.planner.installers.own_steps import check_own

        check_own(environment, request, findings)


def steps(context: StepContext) -> list[Step]:
    own = {environment.step: environment for environment in own_environments(context.spec)}
    made = [environment_step(PROJECT, context)] if PROJECT in own else []
    made += [*frameworks.steps(context), *theano.steps(context), *workbench.steps(context)]
    made += [
        environment_step(f"env-{name}", context)
        for name in context.spec.software.environments
        if not is_ready_made(name)
    ]
    if own:
        from gpurig.planner.installers.own_steps import own_step

        made = [own_step(step, own[step.name], context) if step.name in own else step for step in made]
    # The first environment provides plain `python`.
    return [with_parameters(step, IS_DEFAULT="yes") for step in made[:1]] + made[1:]
