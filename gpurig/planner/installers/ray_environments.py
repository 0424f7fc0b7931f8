"""Which Python environment gets Ray, and which has the torchrun that proves the cluster.

Both are the stack's own where it has one that fits. Otherwise the cluster gets one more, with a PyTorch.
"""

from collections.abc import Mapping
from dataclasses import replace

from gpurig.base.versions import at_least, between
from gpurig.catalog import catalog
from gpurig.compat.judge import judge
from gpurig.compat.request import VersionRequest
from gpurig.compat.rules import driver_floor
from gpurig.plan import PREFIXES, Recipe, Toolkit
from gpurig.planner.installers import frameworks
from gpurig.planner.installers.common import SoftwareRequest
from gpurig.planner.installers.python import python_recipe
from gpurig.spec.environments import Environment, Framework

OWN_STEP, OWN_NAME = "cluster-python", "cluster"
# In a recipe that adds to an environment, the parameter that names that environment's step.
ADDED_TO = "ADDED_TO"
# The first PyTorch with the command.
_TORCHRUN_FROM = "1.10"


def home_of_ray(recipes: Mapping[str, Recipe]) -> str | None:
    """In the order in which one becomes plain `python`."""
    steps = (*catalog().wheels, "env-nlp", *sorted(name for name in recipes if name.startswith("env-")), OWN_STEP)
    pythons = {name: recipes[name].python for name in steps if name in recipes}
    return next((name for name, python in pythons.items() if python and between(python, catalog().ray.pythons)), None)


def home_of_torchrun(recipes: Mapping[str, Recipe]) -> str:
    has_it = "pytorch" in recipes and at_least(recipes["pytorch"].parameters["VERSION"], _TORCHRUN_FROM)
    return "pytorch" if has_it else OWN_STEP


def own_environment(request: SoftwareRequest) -> Recipe:
    """It has no NAME, by which a build would take it for one of the stack's."""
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
    """The newest PyTorch for the driver that the stack has chosen without it."""
    software = request.software
    driver = software.driver.version or (request.host and request.host.driver) or driver_floor(software.cuda)
    values = {"gpu": str(request.machine.gpu), "os": request.machine.os, "driver": driver, "pytorch": "latest"}
    solution = judge(VersionRequest(values, frozenset(request.spec.ignore_rules))).solution
    choice = next((one for one in solution.choices if one.framework == "pytorch"), None) if solution else None
    if not (choice and choice.version and at_least(choice.version, _TORCHRUN_FROM)):
        return None
    chosen = replace(software, frameworks={"pytorch": choice.version}, toolkits={"pytorch": Toolkit(choice.cuda, None)})
    recipe = frameworks.framework_recipe("pytorch", Framework(), request._replace(software=chosen))
    return recipe if recipe and home_of_ray({OWN_STEP: recipe}) else None
