"""What the first node makes, and the others join."""

from collections.abc import Mapping

import pulumi
from pulumi_aws import ec2

from gpurig.base.problems import Refused
from gpurig.clouds.aws.resources import STACK_TAG
from gpurig.plan import Plan

from .fabric import interfaces_template, placement_group
from .lookup import Account
from .network import Network
from .provider import make_provider


def tags_of(plan: Plan) -> Mapping[str, str]:
    return {"Name": plan.name, **plan.vm.labels, STACK_TAG: plan.name}


class Shared:
    """No component, since a single machine has these as its own children."""

    def __init__(self, plan: Plan, key: pulumi.Output[str], head: pulumi.Resource) -> None:
        name, region, tags = plan.name, str(plan.machine.region), tags_of(plan)
        if plan.machine.zone == region:
            raise pulumi.RunError(
                f"machine.zones: No zone of {region} offers {plan.machine.type}. Name another region."
            )
        self.provider = make_provider(f"{name}-aws", region, head, plan.vm.account)
        self.image = _image(plan, Account(self.provider))
        self.network = Network(plan, tags, pulumi.ResourceOptions(parent=head, providers=[self.provider]))
        child = pulumi.ResourceOptions(parent=head, provider=self.provider)
        # Its fixed name also keeps a second state from building, and taking the volume, under this stack's name.
        self.key_pair = ec2.KeyPair(
            f"{name}-key-pair",
            region=region,
            key_name=name,
            public_key=key,
            tags=tags,
            # In a move, this and the subnet both delete the instance first. Side by side, one would not wait for that.
            opts=child.merge(pulumi.ResourceOptions(delete_before_replace=True, depends_on=[self.network])),
        )
        later = child.merge(pulumi.ResourceOptions(depends_on=[self.key_pair]))
        self.placement = placement_group(plan, tags, later) if plan.fabric.compact else None
        self.template = interfaces_template(plan, self.network, tags, later) if plan.fabric.nics else None


def _image(plan: Plan, account: Account) -> str:
    region = str(plan.machine.region)
    try:
        ami = account.resolve_image(str(plan.machine.image), region)
        # An instance outlives the AMI that it was made from, and need not fit a newer one.
        if not all(node.vm.keeps_image for node in plan.nodes):
            account.require_bootable(ami, region, plan.boot_disk_gb)
    except Refused as refused:
        raise pulumi.RunError(str(refused)) from None
    return ami
