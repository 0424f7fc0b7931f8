"""Compute Engine and Kubernetes Engine, as planning sees them."""

import re
from collections.abc import Mapping
from typing import Any

from gpurig.base.names import vm_name
from gpurig.base.problems import Problem
from gpurig.catalog import catalog
from gpurig.catalog.models.clouds import CloudEntry
from gpurig.catalog.models.nvidia import AptRecipe
from gpurig.clouds.gcp import identity
from gpurig.clouds.gcp.provider import GcpProvider
from gpurig.clouds.gcp.resources import NO_PROJECT, gcp_place, gcp_setting
from gpurig.clouds.interface import VM_KEYS, Cloud, VmCloud
from gpurig.clouds.provider import Provider
from gpurig.plan import MachinePlan, Plan, SoftwarePlan, VmPlan
from gpurig.plan.facts import BUCKETS_ACCOUNT, DiskFacts, Facts
from gpurig.plan.findings import Findings
from gpurig.plan.identity import IdentityPlan
from gpurig.spec import Machine, Spec

_FLEX_START_MINUTES = (10, 7 * 24 * 60)


class _InAProject(Cloud):
    provider: Provider = GcpProvider()

    def default_zone(self, config: Mapping[str, Any]) -> str | None:
        zone, region = (config.get(f"gcp:{key}") for key in ("zone", "region"))
        return gcp_place(*(value if isinstance(value, str) else None for value in (zone, region)))

    def missing_account(self, config: Mapping[str, Any]) -> Problem | None:
        return None if gcp_setting("project", config.get("gcp:project")) else NO_PROJECT


class Gke(_InAProject):
    """Its nodes are planned as GCP VMs; see gpurig.planner.targets.gke."""

    title = "GKE"
    components = ".gke.cluster"
    manages_nodes = True


class Gcp(_InAProject, VmCloud):
    components, fabric_module = ".gcp.machine", "gpurig.clouds.gcp.fabric"
    bucket_scheme, identity_word = "gs", "service account"
    keys = VM_KEYS | {
        *("machine.tags", "machine.shielded", "machine.serviceAccount", "machine.scopes", "machine.osLogin"),
        *("machine.maxRunDuration", "network.tier", "network.nic"),
    }
    provisioning = (*VmCloud.provisioning, "flex-start")
    lists_zones = network_has_mtu = local_disks_block_stop = True
    scratch_devices = "/dev/disk/by-id/google-local-nvme-ssd-* /dev/disk/by-id/google-local-ssd-*"
    label_rules = (r"[a-z][a-z0-9_-]{0,62}", r"[a-z0-9_-]{0,63}", "lower-case letters, digits, _ and -, up to 63")

    def plain_image(self, os: str, recipe: AptRecipe) -> str | None:
        return recipe.gcp_image

    def delete_disk_command(self, disk: DiskFacts) -> str:
        project, _, name = disk.id.removeprefix("projects/").partition(f"/zones/{disk.zone}/disks/")
        return f"gcloud compute disks delete {name} --zone {disk.zone} --project {project}"

    def stop_command(self, vm: str, zone: str, account: str | None, discard_local_disks: bool) -> str:
        discard = " --discard-local-ssd=true" if discard_local_disks else ""
        return f"gcloud compute instances stop {vm} --zone {zone} --project {account}{discard}"

    def can_attach(self, machine_type: str, disk_type: str) -> bool:
        return disk_type in self.catalog.family_of(machine_type).disk_types

    def plan_vm(
        self, spec: Spec, machine: MachinePlan, software: SoftwarePlan, vm: VmPlan, findings: Findings
    ) -> VmPlan:
        wanted = spec.machine
        _check_options(wanted, machine, software, findings)
        if wanted.service_account and wanted.scopes:
            identity.check_scopes(vm.buckets, wanted.scopes, findings)
        return vm._replace(
            max_run_seconds=_max_run_seconds(wanted, findings),
            network_tags=tuple(dict.fromkeys(wanted.tags)),
            nic_type=_nic_type(spec, machine, self.catalog, findings),
            os_login_email=wanted.os_login.email if wanted.os_login else None,
            scopes=(wanted.scopes or ("cloud-platform",)) if wanted.service_account else (),
            service_account=wanted.service_account,
            shielded=wanted.shielded,
        )

    def with_identity(self, plan: Plan, facts: Facts) -> VmPlan:
        kept = facts.vm.id.rpartition("/")[2] if facts.vm and not plan.vm.must_replace else None
        return plan.vm._replace(name=kept or vm_name(plan.name))

    def plan_bucket_identity(self, plan: Plan, facts: Facts, findings: Findings) -> IdentityPlan | None:
        return identity.plan_identity(plan, facts, findings)

    def vm_settings(self, plan: Plan) -> dict[str, object]:
        machine, vm = plan.machine, plan.vm
        named = vm.service_account and " ".join((vm.service_account, *sorted(vm.scopes)))
        return {
            "gpu": machine.gpu and f"{machine.gpu}:{machine.gpu_count}",
            "max-run": vm.max_run_seconds,
            "account": named or (vm.buckets and BUCKETS_ACCOUNT),
            "shielded": vm.shielded and " ".join(name for name, is_on in vm.shielded if is_on),
            "boot-type": machine.disk_type,
            "local-ssds": vm.local_ssds,
            "nic": vm.nic_type,
            "mtu": None if plan.network.subnet else plan.network.mtu,
        }

    def can_resize(self, before: str, machine: MachinePlan) -> bool:
        family = self.catalog.family_of(str(machine.type))
        return family.resizable and family is self.catalog.family_of(before)


def _max_run_seconds(wanted: Machine, findings: Findings) -> int | None:
    path, (least, most) = "machine.maxRunDuration", _FLEX_START_MINUTES
    if wanted.provisioning != "flex-start":
        if wanted.max_run_duration:
            fix = "Add `provisioning: flex-start`, or remove it."
            findings.error("unused-key", path, "This key applies only to flex-start.", fix)
        return None
    minutes = wanted.max_run_duration or most
    if not least <= minutes <= most:
        findings.error("invalid-value", path, "Flex-start does not allow this duration.", "Write one from 10m to 7d.")
    message = f"Google ends a flex-start VM after {minutes / 60:g} hours."
    findings.info("limitation", "machine.provisioning", message, "Keep your work on the data disk.")
    return minutes * 60


def _nic_type(spec: Spec, machine: MachinePlan, cloud: CloudEntry, findings: Findings) -> str | None:
    if cloud.family_of(str(machine.type)).needs_gvnic:
        if spec.network.nic == "virtio":
            message = f"{machine.type} has only gVNIC."
            findings.error("incompatible", "network.nic", message, "Write gvnic, or remove this key.")
        return "GVNIC"
    return {"gvnic": "GVNIC", "virtio": "VIRTIO_NET", None: None}[spec.network.nic]


def _check_options(wanted: Machine, machine: MachinePlan, software: SoftwarePlan, findings: Findings) -> None:
    for tag in wanted.tags:
        if not re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", tag):
            message = f"{tag!r} is not a valid tag."
            findings.error("invalid-value", "machine.tags", message, "Use letters, digits and -, up to 63.")
    if wanted.scopes and not wanted.service_account:
        findings.error("unused-key", "machine.scopes", "Scopes need a service account.", "Add machine.serviceAccount.")
    if wanted.os_login and not wanted.os_login.user and wanted.os_login.email.endswith(".gserviceaccount.com"):
        message = "A service account's POSIX name cannot be derived from its email address."
        findings.error("missing-key", "machine.osLogin.user", message, "Write sa_ and the account's unique id.")
    shielded = wanted.shielded
    if shielded and shielded.integrity_monitoring and not shielded.vtpm:
        message = "Integrity monitoring needs the vTPM."
        findings.error("invalid-value", "machine.shielded", message, "Switch both on, or both off.")
    if shielded and shielded.secure_boot and machine.gpu and software.driver.is_built:
        message = "Secure Boot would refuse the driver's module, which is built on the machine and so is unsigned."
        fix = f"{_way_to_signed_module(machine)}, or switch Secure Boot off."
        findings.error("incompatible", "machine.shielded.secureBoot", message, fix)
    if str(machine.type).startswith("g2-") and "deeplearning" in (machine.image or ""):
        message = "Google does not support deep-learning images on g2, though they are reported to work."
        findings.warn("limitation", "machine.image", message, "`image: accelerator` is supported.")


def _way_to_signed_module(machine: MachinePlan) -> str:
    if machine.gpu in catalog().drivers.signed.unfit_gpus:
        return "Write `image: accelerator`, whose module is signed"
    if (system := catalog().os.get(machine.os)) and system.signed_drivers:
        return "Set software.driver.source to signed"
    return "Set machine.os to ubuntu-24.04, which has signed modules"
