"""A cloud VM's options, within what its family allows."""

import math
import re

from gpurig.catalog import catalog
from gpurig.catalog.models.clouds import Cloud
from gpurig.plan import LOGIN_USER, MachinePlan, SoftwarePlan, VmPlan
from gpurig.planner.findings import Findings
from gpurig.planner.machine import limits_of
from gpurig.secret import is_marker
from gpurig.spec import Machine, Spec

LOCAL_SSD_GB = 375
_FLEX_START_MINUTES = (10, 7 * 24 * 60)
# Of a key, of a value, and what to say of them.
_LABEL_RULES = {
    "gcp": (r"[a-z][a-z0-9_-]{0,62}", r"[a-z0-9_-]{0,63}", "lower-case letters, digits, _ and -, up to 63"),
    "aws": (r"(?!aws:)[\w .:/=+@-]{1,128}", r"[\w .:/=+@-]{0,256}", "letters, digits, spaces and _.:/=+@-"),
}
# AWS allows 50 tags, and we use some.
_MAX_LABELS = 35


def login_user(wanted: Machine) -> str:
    if not (wanted.os_login and wanted.cloud == "gcp"):
        return LOGIN_USER
    return wanted.os_login.user or re.sub(r"[^a-z0-9]", "_", wanted.os_login.email.lower())[:32]


def plan_vm(spec: Spec, machine: MachinePlan, software: SoftwarePlan, findings: Findings) -> VmPlan:
    wanted, cloud = spec.machine, limits_of(spec.machine)
    _check_labels(wanted, findings)
    _note_gpu_memory(machine, findings)
    reservation = _reservation(wanted, findings)
    local_ssds = _local_ssds(spec.disks.scratch, machine, cloud, findings)
    is_block = bool(wanted.reservation and wanted.reservation.capacity_block)
    is_bound = reservation is not None and (is_block or machine.type in cloud.reservation_bound)
    if wanted.cloud == "aws":
        return VmPlan(
            labels=wanted.labels,
            reservation=reservation,
            reservation_bound=is_bound,
            instance_profile=wanted.instance_profile,
        )
    _check_gcp_options(wanted, machine, software, findings)
    return VmPlan(
        labels=wanted.labels,
        reservation=reservation,
        reservation_bound=is_bound,
        local_ssds=local_ssds,
        max_run_seconds=_max_run_seconds(wanted, findings),
        network_tags=tuple(dict.fromkeys(wanted.tags)),
        nic_type=_nic_type(spec, machine, cloud, findings),
        os_login_email=wanted.os_login.email if wanted.os_login else None,
        scopes=(wanted.scopes or ("cloud-platform",)) if wanted.service_account else (),
        service_account=wanted.service_account,
        shielded=wanted.shielded,
    )


def _note_gpu_memory(machine: MachinePlan, findings: Findings) -> None:
    """People answer a full GPU by buying more RAM, so the plan shows the two apart."""
    model = catalog().gpus.get(machine.gpu or "")
    if model and model.memory:
        size = " or ".join(map(str, model.memory))
        findings.reasons["gpu"] = f"{size} GB of GPU memory{' each' * (machine.gpu_count > 1)}, apart from the RAM"


def _check_labels(wanted: Machine, findings: Findings) -> None:
    key_pattern, value_pattern, allowed = _LABEL_RULES[wanted.cloud]
    if len(wanted.labels) > _MAX_LABELS:
        findings.add("error", "machine.labels", "There are too many.", f"Keep at most {_MAX_LABELS}.")
    for key, value in wanted.labels.items():
        if key == "Name" or key.startswith("gpurig"):
            findings.add("error", "machine.labels", f"{key!r} is one of gpurig's own.", "Choose another key.")
        elif not (re.fullmatch(key_pattern, key) and (is_marker(value) or re.fullmatch(value_pattern, value))):
            findings.add("error", "machine.labels", f"{key!r}: {value!r} would be refused.", f"Use {allowed}.")


def _reservation(wanted: Machine, findings: Findings) -> str | None:
    path, name = "machine.reservation", wanted.reservation.name if wanted.reservation else None
    if wanted.provisioning != "reservation":
        if name:
            findings.add("error", path, "This would not be used.", "Add `provisioning: reservation`, or remove it.")
        return None
    if name is None:
        findings.cannot_build(path, "a reserved machine without the reservation's name", "Add it.")
    elif wanted.cloud == "aws" and not name.startswith("cr-"):
        findings.add("error", path, f"{name} is not a capacity reservation's id.", "Write cr-… as AWS does.")
    return name


def _max_run_seconds(wanted: Machine, findings: Findings) -> int | None:
    path, (least, most) = "machine.maxRunDuration", _FLEX_START_MINUTES
    if wanted.provisioning != "flex-start":
        if wanted.max_run_duration:
            findings.add("error", path, "This belongs to flex-start.", "Add `provisioning: flex-start`, or remove it.")
        return None
    minutes = wanted.max_run_duration or most
    if not least <= minutes <= most:
        findings.add("error", path, "Flex-start does not allow this duration.", "Write one from 10m to 7d.")
    message = f"Google ends a flex-start VM after {minutes / 60:g} hours."
    findings.add("info", "machine.provisioning", message, "Keep your work on the data disk.")
    return minutes * 60


def _nic_type(spec: Spec, machine: MachinePlan, cloud: Cloud, findings: Findings) -> str | None:
    if cloud.family_of(str(machine.type)).needs_gvnic:
        if spec.network.nic == "virtio":
            findings.add("error", "network.nic", f"{machine.type} has only gVNIC.", "Write gvnic, or remove this key.")
        return "GVNIC"
    return {"gvnic": "GVNIC", "virtio": "VIRTIO_NET", None: None}[spec.network.nic]


def _local_ssds(scratch_gb: int | None, machine: MachinePlan, cloud: Cloud, findings: Findings) -> int:
    path, family = "disks.scratch", cloud.family_of(str(machine.type))
    if family.bundled_local_ssd:
        findings.reasons["scratch"] = "the type's own NVMe disks; wiped by a stop"
    if family.bundled_local_ssd or not scratch_gb:
        return 0
    counts = [count for count in family.local_ssds if count >= min(machine.gpu_count, max(family.local_ssds))]
    if family.local_ssds_per_gpu:
        counts = [family.local_ssds_per_gpu * machine.gpu_count]
    if not counts:
        findings.add("warning", path, f"{machine.type} has no local disks, so there is no /scratch.", "")
        return 0
    count = min((count for count in counts if count >= math.ceil(scratch_gb / LOCAL_SSD_GB)), default=0)
    if not count:
        most = max(counts) * LOCAL_SSD_GB
        findings.add("error", path, f"{machine.type} takes at most {most} GB of Local SSD.", "Ask for no more.")
    findings.reasons["scratch"] = f"{count} x {LOCAL_SSD_GB} GB of Local SSD; wiped by a stop"
    return count


def _check_gcp_options(wanted: Machine, machine: MachinePlan, software: SoftwarePlan, findings: Findings) -> None:
    for tag in wanted.tags:
        if not re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", tag):
            findings.add("error", "machine.tags", f"{tag!r} would be refused.", "Use letters, digits and -, up to 63.")
    if wanted.scopes and not wanted.service_account:
        findings.add("error", "machine.scopes", "Scopes belong to an account.", "Add machine.serviceAccount.")
    if wanted.os_login and not wanted.os_login.user and wanted.os_login.email.endswith(".gserviceaccount.com"):
        message = "A service account's POSIX name does not follow from its address."
        findings.add("error", "machine.osLogin.user", message, "Write sa_ and the account's unique id.")
    shielded = wanted.shielded
    if shielded and shielded.integrity_monitoring and not shielded.vtpm:
        findings.add(
            "error", "machine.shielded", "Integrity monitoring needs the vTPM.", "Switch both on, or both off."
        )
    if shielded and shielded.secure_boot and machine.gpu and software.driver.source != "preinstalled":
        message = "Secure Boot would refuse the driver's module, which is built on the machine and so is unsigned."
        fix = "Write `image: accelerator`, whose module is signed, or switch Secure Boot off."
        findings.add("error", "machine.shielded.secureBoot", message, fix)
    if str(machine.type).startswith("g2-") and "deeplearning" in (machine.image or ""):
        message = "Google does not support deep-learning images on g2, though they are reported to work."
        findings.add("warning", "machine.image", message, "`image: accelerator` is supported.")
