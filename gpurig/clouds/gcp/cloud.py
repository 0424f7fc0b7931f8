"""Compute Engine, as planning sees it."""

from collections.abc import Mapping
from typing import Any

from gpurig.base.names import vm_name
from gpurig.base.problems import Problem
from gpurig.catalog.models.nvidia import AptRecipe
from gpurig.clouds.gcp.provider import GcpProvider
from gpurig.clouds.gcp.resources import NO_PROJECT, gcp_place, gcp_setting
from gpurig.clouds.gcp.vm import with_options
from gpurig.clouds.interface import VM_KEYS, VmCloud
from gpurig.plan import FabricPlan, MachinePlan, Plan, SoftwarePlan, Step, VmPlan
from gpurig.plan.facts import Facts, FoundDisk
from gpurig.plan.findings import Findings
from gpurig.spec import Spec


class Gcp(VmCloud):
    title = "GCP"
    components = ".gcp.machine"
    provider = GcpProvider()
    keys = VM_KEYS | {
        *("machine.tags", "machine.shielded", "machine.serviceAccount", "machine.scopes", "machine.osLogin"),
        *("machine.maxRunDuration", "network.tier", "network.nic"),
    }
    provisioning = (*VmCloud.provisioning, "flex-start")
    lists_zones = network_has_mtu = local_disks_block_stop = True
    scratch_devices = "/dev/disk/by-id/google-local-nvme-ssd-* /dev/disk/by-id/google-local-ssd-*"
    label_rules = (r"[a-z][a-z0-9_-]{0,62}", r"[a-z0-9_-]{0,63}", "lower-case letters, digits, _ and -, up to 63")

    def default_zone(self, config: Mapping[str, Any]) -> str | None:
        zone, region = (config.get(f"gcp:{key}") for key in ("zone", "region"))
        return gcp_place(*(value if isinstance(value, str) else None for value in (zone, region)))

    def missing_account(self, config: Mapping[str, Any]) -> Problem | None:
        return None if gcp_setting("project", config.get("gcp:project")) else NO_PROJECT

    def plain_image(self, os: str, recipe: AptRecipe) -> str | None:
        return recipe.gcp_image

    def delete_disk_command(self, disk: FoundDisk) -> str:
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
        return with_options(spec, machine, software, vm, self.catalog, findings)

    def with_identity(self, plan: Plan, facts: Facts) -> VmPlan:
        kept = facts.vm.id.rpartition("/")[2] if facts.vm and not plan.vm.must_replace else None
        return plan.vm._replace(name=kept or vm_name(plan.name))

    def vm_settings(self, plan: Plan) -> dict[str, object]:
        machine, vm = plan.machine, plan.vm
        return {
            "gpu": machine.gpu and f"{machine.gpu}:{machine.gpu_count}",
            "max-run": vm.max_run_seconds,
            "account": vm.service_account and " ".join((vm.service_account, *sorted(vm.scopes))),
            "shielded": vm.shielded and " ".join(name for name, is_on in vm.shielded if is_on),
            "boot-type": machine.disk_type,
            "local-ssds": vm.local_ssds,
            "nic": vm.nic_type,
            "mtu": None if plan.network.subnet else plan.network.mtu,
        }

    def can_resize(self, before: str, machine: MachinePlan) -> bool:
        family = self.catalog.family_of(str(machine.type))
        return family.resizable and family is self.catalog.family_of(before)

    def plan_fabric(self, spec: Spec, machine: MachinePlan, findings: Findings) -> FabricPlan:
        from gpurig.clouds.gcp import fabric  # only a cluster's plan loads it

        return fabric.plan_fabric(machine, findings)

    def fabric_steps(self, plan: Plan, after: tuple[str, ...]) -> list[Step]:
        from gpurig.clouds.gcp import fabric

        return fabric.steps(plan, after)
