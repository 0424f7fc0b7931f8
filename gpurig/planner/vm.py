"""A cloud VM's options, within what its family allows."""

import math
import re

from gpurig.base.problems import Problem
from gpurig.base.secret import is_marker
from gpurig.catalog import catalog
from gpurig.catalog.models.clouds import CloudEntry
from gpurig.clouds import cloud_named, vm_cloud
from gpurig.clouds.prices import LOCAL_SSD_GB
from gpurig.plan import LOGIN_USER, MachinePlan, SoftwarePlan, VmPlan
from gpurig.plan.findings import Findings
from gpurig.planner.installers.buckets import access_to
from gpurig.spec import Machine, Spec

# AWS allows 50 tags, and we use some.
_MAX_LABELS = 35


def login_user(wanted: Machine) -> str:
    if not (wanted.os_login and "machine.osLogin" in cloud_named(wanted.cloud).keys):
        return LOGIN_USER
    return wanted.os_login.user or re.sub(r"[^a-z0-9]", "_", wanted.os_login.email.lower())[:32]


def plan_vm(spec: Spec, machine: MachinePlan, software: SoftwarePlan, findings: Findings) -> VmPlan:
    wanted, cloud = spec.machine, vm_cloud(spec.machine.cloud)
    _check_labels(wanted, findings)
    _note_gpu_memory(machine, findings)
    reservation = _reservation(wanted, findings)
    local_ssds = _local_ssds(spec.disks.scratch, machine, cloud.catalog, findings)
    is_block = bool(wanted.reservation and wanted.reservation.capacity_block)
    is_bound = reservation is not None and (is_block or machine.type in cloud.catalog.reservation_bound)
    vm = VmPlan(labels=wanted.labels, reservation=reservation, reservation_bound=is_bound, local_ssds=local_ssds)
    has_scratch = bool(local_ssds or cloud.catalog.family_of(str(machine.type)).bundled_local_ssd)
    buckets = {folder: one for folder, one in spec.buckets.items() if access_to(one, spec) == "identity"}
    return cloud.plan_vm(spec, machine, software, vm._replace(has_scratch=has_scratch, buckets=buckets), findings)


def _note_gpu_memory(machine: MachinePlan, findings: Findings) -> None:
    """Notes the GPU's memory apart from the RAM, because people try to fix a full GPU by buying more RAM."""
    model = catalog().gpus.get(machine.gpu or "")
    if model and model.memory:
        size = " or ".join(map(str, model.memory))
        findings.reasons["gpu"] = f"{size} GB of GPU memory{' each' * (machine.gpu_count > 1)}, apart from the RAM"


def _check_labels(wanted: Machine, findings: Findings) -> None:
    if len(wanted.labels) > _MAX_LABELS:
        findings.error("invalid-value", "machine.labels", "There are too many.", f"Keep at most {_MAX_LABELS}.")
    findings.problems += filter(None, (label_problem(wanted.cloud, *label) for label in wanted.labels.items()))


def label_problem(cloud: str, key: str, value: str) -> Problem | None:
    key_pattern, value_pattern, allowed = vm_cloud(cloud).label_rules
    if key == "Name" or key.startswith("gpurig"):
        return Problem(
            "error", "invalid-value", "machine.labels", f"{key!r} is one of gpurig's own.", "Choose another key."
        )
    if re.fullmatch(key_pattern, key) and (is_marker(value) or re.fullmatch(value_pattern, value)):
        return None
    return Problem(
        "error", "invalid-value", "machine.labels", f"{key!r}: {value!r} would be refused.", f"Use {allowed}."
    )


def _reservation(wanted: Machine, findings: Findings) -> str | None:
    path, name = "machine.reservation", wanted.reservation.name if wanted.reservation else None
    if wanted.provisioning != "reservation":
        if name:
            message = "This would not be used."
            findings.error("unused-key", path, message, "Add `provisioning: reservation`, or remove it.")
        return None
    if name is None:
        message = "A reserved machine needs the reservation's name."
        findings.unbuildable.append(Problem("error", "missing-key", path, message, "Add it."))
    return name


def _local_ssds(scratch_gb: int | None, machine: MachinePlan, cloud: CloudEntry, findings: Findings) -> int:
    path, family = "disks.scratch", cloud.family_of(str(machine.type))
    if family.bundled_local_ssd:
        findings.reasons["scratch"] = "the type's own NVMe disks; wiped by a stop"
    if family.bundled_local_ssd or not scratch_gb:
        return 0
    counts = [count for count in family.local_ssds if count >= min(machine.gpu_count, max(family.local_ssds))]
    if family.local_ssds_per_gpu:
        counts = [family.local_ssds_per_gpu * machine.gpu_count]
    if not counts:
        findings.warn("unused-key", path, f"{machine.type} has no local disks, so there is no /scratch.")
        return 0
    count = min((count for count in counts if count >= math.ceil(scratch_gb / LOCAL_SSD_GB)), default=0)
    if not count:
        most = max(counts) * LOCAL_SSD_GB
        message = f"{machine.type} takes at most {most} GB of Local SSD."
        findings.error("invalid-value", path, message, "Ask for no more.")
    findings.reasons["scratch"] = f"{count} x {LOCAL_SSD_GB} GB of Local SSD; wiped by a stop"
    return count
