"""An EC2 instance with its network and volumes."""

from dataclasses import replace
from typing import Any

import pulumi
from pulumi_aws import ec2
from pulumi_aws.ec2transitgateway import InstanceState

from gpurig.clouds.aws.resources import SPOT_TAG
from gpurig.plan import SETTING_PREFIX, Plan

from ..machine import Access, Machine, public_key
from ..preset_key import learn_host_key
from .disk import DataDisk
from .login import new_user_data, preset_host_key
from .lookup import look_up as look_up
from .shared import Shared, tags_of


class AwsMachine(Machine):
    """Every resource names its region. Otherwise a change of the provider's region would lose track of them."""

    def __init__(
        self,
        plan: Plan,
        private_key: pulumi.Output[str],
        opts: pulumi.ResourceOptions | None = None,
        stack: str | None = None,
        head: "AwsMachine | None" = None,
    ) -> None:
        super().__init__("gpurig:aws:Machine", plan.name, None, opts)
        name, region, key = plan.name, str(plan.machine.region), public_key(private_key)
        self.shared: Shared = head.shared if head else Shared(plan, key, self)
        network = self.shared.network

        self.vm = self._vm(plan, key)
        self.identity, self.private_address = self.vm.id, self.vm.private_ip
        self.prerequisites = [self.vm, network.firewall, *network.routing]
        if plan.machine.provisioning == "spot":
            self._tag_spot_request(plan)
        address = self._public_address(plan) if plan.network.public_address else self.vm.private_ip

        instance_id = self.vm.id
        if plan.data_disk:
            part = pulumi.ResourceOptions(parent=self, providers=[self.shared.provider])
            data = DataDisk(plan, plan.data_disk, self.vm, part)
            self.data_device = data.device
            # The steps wait for the power state, and this makes the power state wait for the volume.
            instance_id = data.attachment.instance_id
        options = self._child(pulumi.ResourceOptions(depends_on=list(self.prerequisites)))
        power = InstanceState(f"{name}-power", region=region, instance_id=instance_id, state="running", opts=options)
        self.prerequisites.append(power)

        first_key = preset_host_key(self.vm.user_data_base64)
        preset = Access(address, plan.network.ssh_port, first_key, private_key, plan.login_user, plan.network.jump_host)
        host_key = learn_host_key(name, preset, self.identity, self, self.prerequisites)
        self.register_access(replace(preset, host_key=host_key))

    def _child(self, options: pulumi.ResourceOptions) -> pulumi.ResourceOptions:
        return options.merge(pulumi.ResourceOptions(parent=self, provider=self.shared.provider))

    def _tag_spot_request(self, plan: Plan) -> None:
        """Tags the spot request, which outlives an instance terminated by hand, so it can be found without state."""
        ec2.Tag(
            f"{plan.name}-spot-tag",
            region=plan.machine.region,
            resource_id=self.vm.spot_instance_request_id,
            key=SPOT_TAG,
            value=pulumi.Output.concat(plan.name, "/", self.vm.id),
            opts=self._child(pulumi.ResourceOptions(retain_on_delete=True)),
        )

    def _public_address(self, plan: Plan) -> pulumi.Output[str]:
        """Returns an Elastic IP that outlives a replaced instance. It is created last, so a stock-out leaves none."""
        region, has_several_interfaces = plan.machine.region, bool(plan.fabric.nics)
        after = [*self.shared.network.routing, *([self.vm] if has_several_interfaces else [])]
        eip = ec2.Eip(
            f"{plan.name}-address",
            region=region,
            domain="vpc",
            instance=None if has_several_interfaces else self.vm.id,
            tags=tags_of(plan),
            opts=self._child(pulumi.ResourceOptions(depends_on=after)),
        )
        self.prerequisites.append(eip)
        if has_several_interfaces:
            # EC2 then needs the interface. Set on the Eip itself, it would be sent along with the old instance's id.
            association = ec2.EipAssociation(
                f"{plan.name}-association",
                region=region,
                allocation_id=eip.id,
                network_interface_id=self.vm.primary_network_interface_id,
                # A killed run may have created the association already.
                allow_reassociation=True,
                opts=self._child(pulumi.ResourceOptions(delete_before_replace=True)),
            )
            self.prerequisites.append(association)
        return eip.public_ip

    def _vm(self, plan: Plan, key: pulumi.Output[str]) -> ec2.Instance:
        machine, vm, shared = plan.machine, plan.vm, self.shared
        options = pulumi.ResourceOptions(
            # Two instances would need twice the quota, and could not share the volume.
            delete_before_replace=True,
            # New user data would stop the instance, and cloud-init would not read it. A new instance gets it.
            ignore_changes=["userDataBase64", "associatePublicIpAddress", *(["ami"] if vm.keeps_image else [])],
            replace_on_changes=["tags"] if vm.must_replace else None,
            additional_secret_outputs=["userData", "userDataBase64"],
            # The grants exist before anything is billed, and outlive the instance's last uploads.
            depends_on=shared.identity.resources if shared.identity else None,
        )
        user_data: pulumi.Input[str] = key.apply(lambda key: new_user_data(plan.login_user, key))
        return ec2.Instance(
            f"{plan.name}-vm",
            region=machine.region,
            ami=shared.image,
            instance_type=machine.type,
            **_connection(plan, shared),
            placement_group=shared.placement.name if shared.placement else None,
            key_name=shared.key_pair.key_name,
            user_data_base64=pulumi.Output.secret(user_data),
            iam_instance_profile=shared.identity.profile.name if shared.identity else vm.instance_profile,
            # A container is one more hop away from the metadata service.
            metadata_options=ec2.InstanceMetadataOptionsArgs(
                http_endpoint="enabled", http_tokens="required", http_put_response_hop_limit=2
            ),
            root_block_device=ec2.InstanceRootBlockDeviceArgs(
                volume_type=machine.disk_type, volume_size=plan.boot_disk_gb, encrypted=True, delete_on_termination=True
            ),
            instance_market_options=_market(plan),
            capacity_reservation_specification=_reservation(plan),
            tags={**tags_of(plan), **{SETTING_PREFIX + key: value for key, value in vm.settings.items()}},
            opts=self._child(options),
        )


declare = AwsMachine


def _connection(plan: Plan, shared: Shared) -> dict[str, Any]:
    network = shared.network
    if shared.template:
        # The zone is a dependency on the subnet, so the engine deletes the instance before it replaces the subnet.
        return {"launch_template": {"id": shared.template.id}, "availability_zone": network.zone}
    return {
        "subnet_id": network.subnet_id,
        "vpc_security_group_ids": [network.firewall.id],
        # Never true: a stopped instance reads false, and would be replaced. False overrides the subnet's setting.
        "associate_public_ip_address": None if plan.network.public_address else False,
    }


def _market(plan: Plan) -> ec2.InstanceInstanceMarketOptionsArgsDict | None:
    if plan.machine.provisioning == "spot":
        # A one-time request could not be stopped, and an interruption would delete the boot disk.
        return {
            "market_type": "spot",
            "spot_options": {"spot_instance_type": "persistent", "instance_interruption_behavior": "stop"},
        }
    return {"market_type": "capacity-block"} if plan.vm.reservation_bound else None


def _reservation(plan: Plan) -> ec2.InstanceCapacityReservationSpecificationArgsDict | None:
    if not plan.vm.reservation:
        return None
    return {"capacity_reservation_target": {"capacity_reservation_id": plan.vm.reservation}}
