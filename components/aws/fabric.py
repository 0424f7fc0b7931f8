"""What a cluster's instances are launched with: a placement group, and a template that holds their interfaces."""

from collections.abc import Mapping

import pulumi
from pulumi_aws import ec2

from gpurig.plan import Plan

from .network import Network


def placement_group(plan: Plan, tags: Mapping[str, str], opts: pulumi.ResourceOptions) -> ec2.PlacementGroup:
    """A group keeps to the zone of its first instance, so another zone gets another group."""
    machine = plan.machine
    return ec2.PlacementGroup(
        f"{plan.name}-placement-{machine.zone}",
        region=machine.region,
        name=f"{plan.name}-{machine.zone}",
        strategy="cluster",
        tags=tags,
        opts=opts,
    )


def interfaces_template(
    plan: Plan, network: Network, tags: Mapping[str, str], opts: pulumi.ResourceOptions
) -> ec2.LaunchTemplate:
    """An EFA cannot be attached to a running instance, and the provider can ask for one at launch in no other way."""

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
        # Never device 0, on any card: the provider takes such an interface for the instance's first.
        network_interfaces=[first, *(interface(nic.type, nic.card, 1) for nic in plan.fabric.nics)],
        # Instances follow the default version. Whatever makes a new one replaces them anyway.
        update_default_version=True,
        tags=tags,
        opts=opts.merge(pulumi.ResourceOptions(delete_before_replace=True)),
    )
