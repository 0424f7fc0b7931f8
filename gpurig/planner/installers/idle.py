"""Idle stop: a timer on the machine that powers it off."""

from gpurig.clouds import cloud_named, vm_cloud
from gpurig.plan import MachinePlan, Recipe, Step
from gpurig.plan.findings import Findings
from gpurig.planner.installers.common import SoftwareRequest, StepContext
from gpurig.spec.limits import Limits

DEFAULT_MINUTES = 60
_PATH = "limits.idleStop"
_MODULES = ("decide", "hold", "observe", "scratch", "services", "watch")
_FILES = (*(f"idle/{name}.py" for name in _MODULES), "lib/units.sh")
_CLUSTER_FILES = ("idle/peers.py", "idle/ray_work.py", "idle/together.py")


def idle_minutes(limits: Limits, machine: MachinePlan) -> int | None:
    if "idle_stop" in limits.model_fields_set:
        cloud = cloud_named(machine.cloud)
        return None if cloud.uses_existing_machines or cloud.uses_declared_servers else limits.idle_stop
    # A stop would save nothing on a reservation.
    is_expensive = cloud_named(machine.cloud).has_vms and machine.gpu and machine.provisioning != "reservation"
    return DEFAULT_MINUTES if is_expensive else None


def recipes(request: SoftwareRequest) -> dict[str, Recipe]:
    return {}


def check(request: SoftwareRequest, findings: Findings) -> None:
    machine, asked = request.machine, request.spec.limits.idle_stop
    if asked and cloud_named(machine.cloud).uses_existing_machines:
        findings.warn("unused-key", _PATH, "gpurig never powers off an existing host.", "Remove this key.")
    if asked and cloud_named(machine.cloud).uses_declared_servers:
        findings.warn("unused-key", _PATH, "gpurig never powers off another provider's server.", "Remove this key.")
    if not cloud_named(machine.cloud).has_vms:
        return
    scarcity = _scarcity(machine)
    if not idle_minutes(request.spec.limits, machine):
        findings.reasons["idle stop"] = f"once it is verified, the machine never stops itself; see {_PATH}"
    elif not asked:
        findings.reasons["idle stop"] = "; ".join(filter(None, [f"the default, unless {_PATH} is off", scarcity]))
    elif request.spec.rehearsal:
        return
    elif machine.provisioning == "reservation":
        findings.warn("still-billed", _PATH, "A reservation is billed whether or not its machine runs.", "Write off.")
    elif scarcity:
        findings.warn("limitation", _PATH, f"{scarcity}.", "To hold on to them, run `gpurig snooze` or write off.")


def _scarcity(machine: MachinePlan) -> str:
    cloud, is_standard = vm_cloud(machine.cloud).catalog, machine.provisioning == "standard"
    if not machine.gpu or (is_standard and machine.gpu not in cloud.scarce_gpus):
        return ""
    kind = machine.gpu if is_standard else f"{machine.provisioning} {machine.gpu}"
    return f"{kind} capacity is scarce on {cloud.title}, so a stopped machine may not get its GPUs back"


def steps(context: StepContext) -> list[Step]:
    minutes = idle_minutes(context.spec.limits, context.plan.machine)
    if not minutes:
        return []
    # Before the long steps, so that a machine on which one of them fails still stops.
    files = _FILES if context.plan.node_count == 1 else (*_FILES, *_CLUSTER_FILES)
    parameters = {"MINUTES": str(minutes), "SCRATCH": "disposable" * context.spec.disks.scratch_disposable}
    return [Step("idle", 5, parameters, files, after=context.present("prepare", "cluster"))]
