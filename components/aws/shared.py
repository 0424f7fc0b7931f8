"""The resources that the head creates and all nodes use: the network, the key pair, the role and the fabric."""

from collections.abc import Mapping

import pulumi
from pulumi_aws import ec2

from gpurig.base.problems import refuse
from gpurig.clouds.aws.resources import STACK_TAG
from gpurig.plan import Plan

from ..errors import reporting_refusals
from ..providers import explicit_provider
from .identity import Identity
from .lookup import Account
from .network import Network
from .provider import make_provider


def tags_of(plan: Plan) -> Mapping[str, str]:
    return {"Name": plan.name, **plan.vm.labels, STACK_TAG: plan.name}


class Shared:
    """Not a component, since a single machine has these resources as its direct children."""

    def __init__(self, plan: Plan, key: pulumi.Output[str], head: pulumi.Resource) -> None:
        name, region, tags = plan.name, str(plan.machine.region), tags_of(plan)
        if plan.machine.zone == region:
            message = f"No zone of {region} offers {plan.machine.type}."
            raise pulumi.RunError(refuse("unsupported", "machine.zones", message, "Name another region.").handed_over())
        self.provider = explicit_provider("aws") or make_provider(f"{name}-aws", region, head, plan.vm.account)
        self.image = _image(plan, Account(self.provider))
        self.network = Network(plan, tags, pulumi.ResourceOptions(parent=head, providers=[self.provider]))
        child = pulumi.ResourceOptions(parent=head, provider=self.provider)
        self.identity = Identity(plan, plan.vm.identity, tags, child) if plan.vm.identity else None
        # The fixed name also stops a second state from deploying under this stack's name and taking the volume.
        self.key_pair = ec2.KeyPair(
            f"{name}-key-pair",
            region=region,
            key_name=name,
            public_key=key,
            tags=tags,
            # In a move, both the key pair and the subnet delete the instance first. In parallel, one would not wait.
            opts=child.merge(pulumi.ResourceOptions(delete_before_replace=True, depends_on=[self.network])),
        )
        later = child.merge(pulumi.ResourceOptions(depends_on=[self.key_pair]))
        self.placement = _placement_group(plan, tags, later) if plan.fabric.compact else None
        self.template = _interfaces_template(plan, self.network, tags, later) if plan.fabric.nics else None


def _image(plan: Plan, account: Account) -> str:
    region = str(plan.machine.region)
    with reporting_refusals():
        ami = account.resolve_image(str(plan.machine.image), region)
        # An instance outlives the AMI that it was made from, and need not fit a newer one.
        if not all(node.vm.keeps_image for node in plan.nodes):
            account.require_bootable(ami, region, plan.boot_disk_gb)
    return ami


def _placement_group(plan: Plan, tags: Mapping[str, str], opts: pulumi.ResourceOptions) -> ec2.PlacementGroup:
    """Declares a group for this zone, since a group is tied to the zone of its first instance."""
    region, zone = plan.machine.region, plan.machine.zone
    label, name = f"{plan.name}-placement-{zone}", f"{plan.name}-{zone}"
    return ec2.PlacementGroup(label, region=region, name=name, strategy="cluster", tags=tags, opts=opts)


def _interfaces_template(
    plan: Plan, network: Network, tags: Mapping[str, str], opts: pulumi.ResourceOptions
) -> ec2.LaunchTemplate:
    """Declares a launch template: an EFA must be attached at launch, and the provider has no other way to do so."""

    def interface(kind: str, card: int, device: int) -> ec2.LaunchTemplateNetworkInterfaceArgsDict:
        return {
            "interface_type": kind,
            "network_card_index": card,
            "device_index": device,
            "subnet_id": network.subnet_id,
            "security_groups": [network.firewall.id],
            "delete_on_termination": "true",
        }

    first = interface("interface", 0, 0)
    if not plan.network.public_address:
        first["associate_public_ip_address"] = "false"
    return ec2.LaunchTemplate(
        f"{plan.name}-interfaces",
        region=plan.machine.region,
        name=plan.name,
        # Never device 0, on any card: the provider would mistake that interface for the primary one.
        network_interfaces=[first, *(interface(nic.type, nic.card, 1) for nic in plan.fabric.nics)],
        # Instances follow the default version. Any change that creates a new version replaces them anyway.
        update_default_version=True,
        tags=tags,
        opts=opts.merge(pulumi.ResourceOptions(delete_before_replace=True)),
    )
