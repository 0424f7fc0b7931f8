"""gpurig:env and gpurig:secrets. No step that installs is built on this one, so a new value reinstalls nothing."""

from gpurig.base.secret import is_marker
from gpurig.plan import Recipe, Step
from gpurig.plan.findings import Findings
from gpurig.planner.installers.common import SoftwareRequest, StepContext
from gpurig.spec.variables import as_file

STEP = "variables"


def recipes(request: SoftwareRequest) -> dict[str, Recipe]:
    return {}


def check(request: SoftwareRequest, findings: Findings) -> None:
    for name in sorted(request.spec.env.keys() & request.spec.secrets.keys()):
        findings.error("conflict", f"env.{name}", "This is under gpurig:secrets too.", "Keep one of them.")


def steps(context: StepContext) -> list[Step]:
    if not (variables := context.spec.env | context.spec.secrets):
        return []
    secret_names = " ".join(sorted(name for name, value in variables.items() if is_marker(value)))
    parameters = {"LOGIN_USER": context.plan.login_user, "SECRET_NAMES": secret_names}
    texts = {"variables": as_file(variables)}
    return [Step(STEP, 5, parameters, ("tools/with-variables.sh",), after=("prepare",), texts=texts)]
