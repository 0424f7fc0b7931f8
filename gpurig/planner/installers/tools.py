"""Programs from conda-forge."""

from gpurig.plan import PREFIXES, Recipe, Step
from gpurig.plan.findings import Findings
from gpurig.planner.installers.common import PACKAGE_FILES, SoftwareRequest, StepContext, install_parameters

# The prefix `tools` is that of the installers.
_PREFIX = f"{PREFIXES}/programs"
STEP = "programs"


def recipes(request: SoftwareRequest) -> dict[str, Recipe]:
    tools = request.spec.software.tools
    return {STEP: Recipe({"PREFIX": _PREFIX}, conda=tools)} if tools else {}


def check(request: SoftwareRequest, findings: Findings) -> None:
    pass


def steps(context: StepContext) -> list[Step]:
    if not context.spec.software.tools:
        return []
    parameters = install_parameters(context.recipes[STEP], context.spec.mirrors)
    return [Step(STEP, 20, parameters, (*PACKAGE_FILES, "tools/link_programs.py"), after=("prepare",))]
