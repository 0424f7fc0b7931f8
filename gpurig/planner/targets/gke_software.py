"""GKE installs the driver alone. CUDA and the frameworks are what the user's images hold, and are only checked."""

from dataclasses import replace
from typing import Any

from gpurig.base.problems import Refused, refuse
from gpurig.base.versions import at_least
from gpurig.catalog import catalog
from gpurig.config.defaults import with_values
from gpurig.plan import MachinePlan, SoftwarePlan
from gpurig.plan.findings import Findings
from gpurig.planner.software import plan_software
from gpurig.planner.solving import Incompatible
from gpurig.spec import Spec

PATH = "software.driver"


def driver_mode(branch: str) -> str:
    """Returns GKE's name for a driver branch. A lock may hold a branch that GKE no longer offers."""
    modes = catalog().gke.drivers
    return next((mode for known, mode in modes.items() if at_least(known, branch)), list(modes.values())[-1])


def plan_gke_software(spec: Spec, machine: MachinePlan | None, findings: Findings) -> SoftwarePlan:
    branches, wanted = list(catalog().gke.drivers), spec.software.driver.version
    if wanted not in (*branches, "latest"):
        fix = "Write " + " or ".join(f'"{branch}"' for branch in branches) + ", or no version."
        message = f"GKE installs its default driver or its latest, and cannot be asked for {wanted}."
        raise refuse("unsupported", PATH, message, fix)
    branch = branches[-1] if wanted == "latest" else str(wanted)
    try:
        software = _solved(spec, machine, branch, findings)
    except Refused as refused:
        # The solver does not know which drivers GKE installs.
        remedy: dict[str, Any] = {}
        if working := next((other for other in branches if other != branch and _works(spec, machine, other)), None):
            remedy = {"path": PATH, "fix": f'Set {PATH} to "{working}".'}
        elif isinstance(refused, Incompatible) and "driver" in refused.nearest:
            remedy = {"fix": "None of GKE's drivers fits: choose other versions, or `cloud: gcp`."}
        raise Refused(replace(one, **remedy) if one.severity == "error" else one for one in refused.problems) from None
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
