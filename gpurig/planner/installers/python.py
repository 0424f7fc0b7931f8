"""What all Python environments share: a conda prefix with a Python, filled by uv."""

from collections.abc import Iterable

from gpurig.base.versions import between, format_range, leading
from gpurig.catalog.models.base import Range
from gpurig.plan import Recipe, Step
from gpurig.plan.findings import Findings
from gpurig.planner.installers.common import PACKAGE_FILES, StepContext, install_parameters
from gpurig.spec.environments import Environment

DEFAULT_PYTHON = "3.12"
# uv runs no older Python.
OLDEST_PYTHON = "3.8"
ENVIRONMENT_FILES = (*PACKAGE_FILES, "lib/environment.sh")


def python_recipe(
    name: str, prefix: str, wanted: Environment, packages: Iterable[str] = (), python: str = DEFAULT_PYTHON
) -> Recipe:
    """Returns the recipe of the environment that the user activates as `name`, with their packages and ours."""
    python = wanted.python if wanted.python and wanted.python != "latest" else python
    return Recipe(
        {"NAME": name, "PREFIX": f"{prefix}-py{leading(python, 2)}"},
        conda=(f"python={python}",),
        pypi=tuple(dict.fromkeys((*packages, "ipykernel", *wanted.wanted))),
        python=leading(python, 2),
    )


def check_python(path: str, release: str, wanted: Environment, pythons: Range | None, findings: Findings) -> None:
    if wanted.python not in (None, "latest") and pythons and not between(str(wanted.python), pythons):
        findings.error(
            "incompatible", f"{path}.python", f"{release} runs on Python {format_range(pythons)}.", "Write one."
        )


def environment_step(step: str, context: StepContext) -> Step:
    recipe, mirrors = context.recipes[step], context.spec.mirrors
    parameters = {"NAME": step, **install_parameters(recipe, mirrors), "LOGIN_USER": context.plan.login_user}
    files = (*ENVIRONMENT_FILES, "lib/xla.sh")
    return Step(step, 45, parameters, files, after=("prepare",), script="steps/environment.sh")
