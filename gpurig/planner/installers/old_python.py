"""Environments whose Python is too old for uv. conda-forge fills them, and pip adds files that the catalog pins."""

import re
from collections.abc import Iterable

from gpurig.base.versions import leading
from gpurig.plan import Recipe, Step
from gpurig.plan.findings import Findings
from gpurig.planner.installers.common import StepContext, install_parameters, with_probe
from gpurig.planner.installers.python import ENVIRONMENT_FILES
from gpurig.spec.environments import Environment

PYTHON = "2.7"
_PLAIN = re.compile(r"([\w.-]+)\(?((?:(?:[=!~<>]=|[<>])[\w.*]+,?)*)\)?")


def python_of(wanted: Environment) -> str:
    return wanted.python if wanted.python and wanted.python not in ("latest", "2") else PYTHON


def old_recipe(name: str, prefix: str, wanted: Environment, conda: Iterable[str], pip: Iterable[str]) -> Recipe:
    python, theirs = python_of(wanted), filter(None, map(_for_conda, wanted.wanted))
    pins = "\n".join(pin.replace(" ", " --hash=sha256:") for pin in pip)
    return Recipe(
        {"NAME": name, "PREFIX": f"{prefix}-py{leading(python, 2)}", "PIP_PINS": pins},
        conda=tuple(dict.fromkeys((f"python={python}", "pip", "ipykernel", *conda, *theirs))),
    )


def _for_conda(requirement: str) -> str | None:
    if not (found := _PLAIN.fullmatch(re.sub(r"\s", "", requirement))):
        return None
    # conda writes a series without the operator.
    versions = re.sub(r"==(?=[\w.]+\*)", "", found[2].rstrip(","))
    return f"{found[1].lower()} {versions}".strip()


def check_packages(path: str, wanted: Environment, findings: Findings) -> None:
    for requirement in wanted.wanted:
        if not _for_conda(requirement):
            message = f"This environment's packages come from conda-forge, which cannot read {requirement}."
            fix = "Write a name and versions, with no extra or marker."
            findings.error("invalid-value", f"{path}.packages", message, fix)


def old_step(step: str, context: StepContext, script: str, *probe: str) -> Step:
    """Returns the step that creates an old environment. `probe` is a file under bootstrap/, and its arguments."""
    parameters = install_parameters(context.recipes[step], context.spec.mirrors)
    parameters |= {"PYPI_MIRROR": context.spec.mirrors.pypi or "", "LOGIN_USER": context.plan.login_user}
    files = (*ENVIRONMENT_FILES, "lib/old-python.sh")
    return with_probe(Step(step, 30, parameters, files, after=("prepare",), script=script), *probe)
