"""Reports the systems and drivers that the planner knows but the components and steps cannot install."""

from gpurig.catalog import catalog
from gpurig.clouds import cloud_named
from gpurig.config.defaults import GUEST_SUITES
from gpurig.plan import MachinePlan, SoftwarePlan
from gpurig.plan.findings import Findings
from gpurig.spec import Spec


def note_unbuildable(spec: Spec, machine: MachinePlan, software: SoftwarePlan, findings: Findings) -> None:
    cloud, with_recipe = cloud_named(machine.cloud), [name for name, system in catalog().os.items() if system.recipe]
    systems = list(GUEST_SUITES) if cloud.runs_local_guests else with_recipe
    if machine.os not in systems and (not cloud.uses_existing_machines or software.driver.source != "preinstalled"):
        findings.cannot_build("machine.os", machine.os, f"Choose one of: {', '.join(systems)}.")
    elif "driver" not in software.recipes:
        fix = f"Choose branch {catalog().drivers.pinning_from} or later."
        findings.cannot_build("software.driver", f"driver {software.driver.version} from NVIDIA's repository", fix)
