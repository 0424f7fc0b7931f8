"""GKE installs the driver alone. CUDA and the frameworks are what the user's images hold, and are only checked."""

from dataclasses import replace

from gpurig.base.problems import Problem, Refused, refuse
from gpurig.base.versions import at_least
from gpurig.catalog import catalog
from gpurig.config.defaults import with_values
from gpurig.plan import MachinePlan, SoftwarePlan
from gpurig.plan.findings import Findings
from gpurig.planner.software import plan_software
from gpurig.spec import Spec

PATH = "software.driver"


def driver_mode(branch: str) -> str:
    """A lock may hold a branch that GKE has since left behind."""
    modes = catalog().gke.drivers
    return next((mode for known, mode in modes.items() if at_least(known, branch)), list(modes.values())[-1])


def plan_gke_software(spec: Spec, machine: MachinePlan | None, findings: Findings) -> SoftwarePlan:
    branches, wanted = list(catalog().gke.drivers), spec.software.driver.version
    if wanted not in (*branches, "latest"):
        fix = "Write " + " or ".join(f'"{branch}"' for branch in branches) + ", or no version."
        raise refuse(PATH, f"GKE installs its default driver or its latest, and cannot be asked for {wanted}.", fix)
    branch = branches[-1] if wanted == "latest" else str(wanted)
    try:
        software = _solved(spec, machine, branch, findings)
    except Refused as refused:
        working = next((other for other in branches if other != branch and _works(spec, machine, other)), None)
        raise Refused(_within_reach(problem, working) for problem in refused.problems) from None
    for name in ("cuda", "cudnn", *software.frameworks):
        findings.reasons[name] = f"for your images, not installed; {findings.reasons[name]}"
    return software


def _solved(spec: Spec, machine: MachinePlan | None, branch: str, findings: Findings) -> SoftwarePlan:
    return plan_software(with_values(spec, driver={"version": branch, "source": "preinstalled"}), machine, findings)


def _works(spec: Spec, machine: MachinePlan | None, branch: str) -> bool:
    try:
        _solved(spec, machine, branch, Findings())
    except Refused:
        return False
    return True


def _within_reach(problem: Problem, working: str | None) -> Problem:
    """The solver does not know which drivers GKE installs."""
    if problem.severity == "error" and working:
        return replace(problem, path=PATH, fix=f'Set {PATH} to "{working}".')
    if problem.severity == "error" and PATH in problem.fix:
        return replace(problem, fix="None of GKE's drivers fits: choose other versions, or `cloud: gcp`.")
    return problem
