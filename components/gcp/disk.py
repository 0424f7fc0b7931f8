"""The data disk, which outlives the VM and the stack."""

from collections.abc import Sequence

import pulumi
from pulumi_gcp import compute

from gpurig.plan import DataDiskPlan, MachinePlan


def import_options(disk_id: str | None, ignore_labels: bool = True) -> pulumi.ResourceOptions:
    # A disk restored from a snapshot names it, and the provider would replace the disk to clear that field.
    # An import reads no labels, and an older Pulumi refuses an import over any difference.
    return pulumi.ResourceOptions(import_=disk_id, ignore_changes=["snapshot", *(["labels"] if ignore_labels else [])])


class DataDisk(pulumi.ComponentResource):
    def __init__(
        self,
        plan: DataDiskPlan,
        machine: MachinePlan,
        labels: dict[str, str],
        opts: pulumi.ResourceOptions,
        after: Sequence[pulumi.Resource] = (),
    ) -> None:
        super().__init__("gpurig:gcp:DataDisk", plan.name, None, opts)
        # Retained, not protected: with `protect`, `destroy` would delete nothing, not even the billed VM.
        kept = pulumi.ResourceOptions(parent=self, retain_on_delete=True, depends_on=list(after))
        # No description, since changing it replaces the disk.
        self.disk = compute.Disk(
            plan.name,
            name=plan.name,
            zone=machine.zone,
            type=plan.type or machine.disk_type,
            size=plan.size_gb,
            labels=labels if labels and not plan.existing_id else None,
            opts=import_options(plan.existing_id).merge(kept),
        )
        self.register_outputs({})
