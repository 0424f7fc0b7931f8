"""The planner knows more machines and software than the components and steps can build. This is the line between."""

from gpurig.catalog import catalog
from gpurig.clouds import cloud_named
from gpurig.config.defaults import GUEST_SUITES
from gpurig.plan import MachinePlan, SoftwarePlan
from gpurig.plan.findings import Findings
from gpurig.spec import Spec


def note_unbuildable(spec: Spec, machine: MachinePlan, software: SoftwarePlan, findings: Findings) -> None:
    recipes, systems = software.recipes, [name for name, system in catalog().os.items() if system.recipe]
    cloud = cloud_named(machine.cloud)
    if cloud.runs_local_guests:
        systems = list(GUEST_SUITES)
    if machine.os not in systems and (not cloud.uses_existing_machines or software.driver.source != "preinstalled"):
        findings.cannot_build("machine.os", machine.os, f"Write {' or '.join(systems)}.")
    elif "driver" not in recipes:
        fix = f"It installs branch {catalog().drivers.pinning_from} or later from there."
        findings.cannot_build("software.driver", f"driver {software.driver.version} from NVIDIA's repository", fix)
