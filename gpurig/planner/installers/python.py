"""What all Python environments share: a conda prefix with a Python, filled by uv."""

from collections.abc import Iterable

from gpurig.base.versions import at_least, between, format_range, leading
from gpurig.catalog import catalog
from gpurig.catalog.models.base import Range
from gpurig.catalog.models.software import Release
from gpurig.compat.framework_rules import release
from gpurig.compat.request import known_versions
from gpurig.plan import Recipe, Step
from gpurig.plan.findings import Findings
from gpurig.planner.installers.common import PACKAGE_FILES, StepContext, install_parameters
from gpurig.spec import Spec
from gpurig.spec.environments import Environment, PythonEnvironment

DEFAULT_PYTHON = "3.12"
# The oldest Python for a framework of the stack file, and for a build.
OLDEST_PYTHON = "3.8"
ENVIRONMENT_FILES = (*PACKAGE_FILES, "lib/environment.sh")
# The step and the name of the project's environment.
PROJECT = "project"
# The parameter of a recipe whose pins are those of the project's own lock.
FROM_OWN_LOCK = "OWN_LOCK"
CPU_RULE, IMPORTS_RULE = "cpu-build", "imports"


def release_like(name: str, version: str) -> Release:
    """Returns the catalog's entry for a version. An unknown version is assumed to be like the newest."""
    if known_versions(name, version):
        return release(name, version)
    return release(name, known_versions(name)[0]).model_copy(update={"python": None, "pypi_cuda": None})


def is_too_old(name: str, version: str) -> bool:
    pythons = release_like(name, version).python
    return pythons is not None and not at_least(pythons[1], OLDEST_PYTHON)


def is_ready_made(name: str) -> bool:
    return name == "nlp" or name in catalog().research


def own_environments(spec: Spec) -> list[PythonEnvironment]:
    """Returns the environments that hold packages of the user's, apart from the ready-made ones."""
    software, found = spec.software, []
    if software.project and software.project.dependencies.has_python:
        found.append(PythonEnvironment(PROJECT, "software.project", software.project, software.project.dependencies))
    sections: list[tuple[str, str, Environment | None, str | None]] = [
        (name, f"frameworks.{name}", getattr(software.frameworks, name), name) for name in catalog().wheels
    ]
    sections += [(f"env-{name}", f"environments.{name}", one, None) for name, one in software.environments.items()]
    for step, key, section, framework in sections:
        if section and (section.packages or section.requirements) and not is_ready_made(step.removeprefix("env-")):
            found.append(PythonEnvironment(step, f"software.{key}", section, section.dependencies, framework))
    return [one._replace(resolved=spec.resolved.get(one.step)) for one in found]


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
    files = (*ENVIRONMENT_FILES, "lib/xla.sh", "lib/python-packages.sh", "lib/wheels.sh")
    return Step(step, 45, parameters, files, after=("prepare",), script="steps/environment.sh")
