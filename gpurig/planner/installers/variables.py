"""The stack's variables."""

from gpurig.plan import Recipe, Step
from gpurig.plan.findings import Findings
from gpurig.planner.installers.common import SoftwareRequest, StepContext


def recipes(request: SoftwareRequest) -> dict[str, Recipe]:
    return {}


def check(request: SoftwareRequest, findings: Findings) -> None:
    pass


def steps(context: StepContext) -> list[Step]:
    return []
