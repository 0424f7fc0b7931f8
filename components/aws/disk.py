"""The data volume, which outlives the instance and the stack."""

import pulumi
from pulumi_aws import ebs, ec2

from gpurig.clouds.aws.resources import EBS_DEVICE_PREFIX, data_volume_tags, volume_serial
from gpurig.plan import DataDiskPlan, Plan

from ..machine import owner_label

# Pulumi refuses to import a volume that differs from the declared one, and backup tools add tags of their own.
NOT_COMPARED = ["tags", "tagsAll"]


class DataDisk(pulumi.ComponentResource):
    def __init__(self, plan: Plan, disk: DataDiskPlan, vm: ec2.Instance, opts: pulumi.ResourceOptions) -> None:
        super().__init__("gpurig:aws:DataDisk", disk.name, None, opts)
        volume = ebs.Volume(
            disk.name,
            region=plan.machine.region,
            availability_zone=str(plan.machine.zone),
            type=disk.type or plan.machine.disk_type,
            size=disk.size_gb,
            encrypted=True,
            tags={"Name": disk.name} | data_volume_tags(plan.name) | owner_label(plan),
            opts=pulumi.ResourceOptions(
                parent=self,
                # Created after the instance, so that a stock-out leaves no volume that ties the stack to its zone.
                depends_on=[vm],
                # Retained, not protected: with `protect`, `destroy` would delete nothing, not even the billed VM.
                retain_on_delete=True,
                import_=disk.existing_id,
                ignore_changes=NOT_COMPARED,
            ),
        )
        self.attachment = ec2.VolumeAttachment(
            f"{plan.name}-attachment",
            region=plan.machine.region,
            device_name="/dev/sdf",
            instance_id=vm.id,
            volume_id=volume.id,
            # Terminating shuts the system down and frees the volume. Detaching would need a stop first, which can fail.
            skip_destroy=True,
            opts=pulumi.ResourceOptions(parent=self, delete_before_replace=True),
        )
        self.device = device_of(volume)
        self.register_outputs({})


def device_of(volume: ebs.Volume) -> pulumi.Output[str]:
    # There is no id where `--target` left the volume out.
    return volume.id.apply(lambda volume_id: EBS_DEVICE_PREFIX + volume_serial(volume_id or ""))
