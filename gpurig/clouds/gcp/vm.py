"""The options that only a GCP VM has."""

import re

from gpurig.catalog.models.clouds import CloudEntry
from gpurig.plan import MachinePlan, SoftwarePlan, VmPlan
from gpurig.plan.findings import Findings
from gpurig.spec import Machine, Spec

_FLEX_START_MINUTES = (10, 7 * 24 * 60)


def with_options(
    spec: Spec, machine: MachinePlan, software: SoftwarePlan, vm: VmPlan, cloud: CloudEntry, findings: Findings
) -> VmPlan:
    wanted = spec.machine
    _check_options(wanted, machine, software, findings)
    return vm._replace(
        max_run_seconds=_max_run_seconds(wanted, findings),
        network_tags=tuple(dict.fromkeys(wanted.tags)),
        nic_type=_nic_type(spec, machine, cloud, findings),
        os_login_email=wanted.os_login.email if wanted.os_login else None,
        scopes=(wanted.scopes or ("cloud-platform",)) if wanted.service_account else (),
        service_account=wanted.service_account,
        shielded=wanted.shielded,
    )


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


def _nic_type(spec: Spec, machine: MachinePlan, cloud: CloudEntry, findings: Findings) -> str | None:
    if cloud.family_of(str(machine.type)).needs_gvnic:
        if spec.network.nic == "virtio":
            findings.add("error", "network.nic", f"{machine.type} has only gVNIC.", "Write gvnic, or remove this key.")
        return "GVNIC"
    return {"gvnic": "GVNIC", "virtio": "VIRTIO_NET", None: None}[spec.network.nic]


def _check_options(wanted: Machine, machine: MachinePlan, software: SoftwarePlan, findings: Findings) -> None:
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
