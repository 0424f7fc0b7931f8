"""Chooses the Python environment that gets Ray, and the one whose torchrun verifies the cluster.

Both are the stack's own where it has one that fits. Otherwise the cluster gets one more, with a PyTorch.
"""

from collections.abc import Mapping
from dataclasses import replace

from gpurig.base.versions import at_least, between
from gpurig.catalog import catalog
from gpurig.compat.judge import judge
from gpurig.compat.request import VersionRequest
from gpurig.compat.rules import minimum_driver
from gpurig.plan import PREFIXES, Recipe, Toolkit
from gpurig.planner.installers import frameworks
from gpurig.planner.installers.common import SoftwareRequest
from gpurig.planner.installers.python import PROJECT, python_recipe
from gpurig.spec.environments import Environment, Framework

OWN_STEP, OWN_NAME = "cluster-python", "cluster"
# In a recipe that adds to an environment, the parameter that names that environment's step.
ADDED_TO = "ADDED_TO"
# The first PyTorch release that has torchrun.
_TORCHRUN_FROM = "1.10"


def ray_environment_step(recipes: Mapping[str, Recipe]) -> str | None:
    """Returns the step of the first environment that can run Ray, in the order of preference for plain `python`."""
    steps = (
        PROJECT,
        *catalog().wheels,
        "env-nlp",
        *sorted(name for name in recipes if name.startswith("env-")),
        OWN_STEP,
    )
    pythons = {name: recipes[name].python for name in steps if name in recipes}
    return next((name for name, python in pythons.items() if python and between(python, catalog().ray.pythons)), None)


def torchrun_environment_step(recipes: Mapping[str, Recipe]) -> str:
    torches = ((step, recipes[step].parameters) for step in (PROJECT, "pytorch") if step in recipes)
    fitting = (
        step for step, has in torches if has.get("MODULE") == "torch" and at_least(has["VERSION"], _TORCHRUN_FROM)
    )
    return next(fitting, OWN_STEP)


def own_environment(request: SoftwareRequest) -> Recipe:
    """Returns the recipe of the cluster's extra environment. It has no NAME, so that no build installs into it."""
    if request.machine.gpu and (recipe := _for_the_gpu(request)):
        prefix = f"{PREFIXES}/{OWN_NAME}-{recipe.parameters['VERSION']}-py{recipe.python}"
        parameters = {key: value for key, value in recipe.parameters.items() if key != "NAME"}
        return replace(recipe, parameters=parameters | {"PREFIX": prefix})
    recipe = python_recipe(OWN_NAME, f"{PREFIXES}/{OWN_NAME}", Environment())
    conda = (*recipe.conda, *catalog().ray.cpu_torch)
    return replace(recipe, parameters={"PREFIX": recipe.parameters["PREFIX"]}, conda=conda)


def has_cuda(recipe: Recipe) -> bool:
    return "OWN_CUDA" in recipe.parameters


def _for_the_gpu(request: SoftwareRequest) -> Recipe | None:
    """Returns the recipe of the newest PyTorch that fits the driver which the stack has already chosen."""
    software = request.software
    driver = software.driver.version or (request.host and request.host.driver) or minimum_driver(software.cuda)
    values = {"gpu": str(request.machine.gpu), "os": request.machine.os, "driver": driver, "pytorch": "latest"}
    solution = judge(VersionRequest(values, frozenset(request.spec.ignore_rules))).solution
    choice = next((one for one in solution.choices if one.framework == "pytorch"), None) if solution else None
    if not (choice and choice.version and at_least(choice.version, _TORCHRUN_FROM)):
        return None
    chosen = replace(software, frameworks={"pytorch": choice.version}, toolkits={"pytorch": Toolkit(choice.cuda, None)})
    recipe = frameworks.framework_recipe("pytorch", Framework(), request._replace(software=chosen))
    return recipe if recipe and ray_environment_step({OWN_STEP: recipe}) else None
