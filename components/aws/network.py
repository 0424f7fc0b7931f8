"""The machine's own network, or a place in an existing one. Only SSH is open to the outside."""

from collections.abc import Mapping

import pulumi
from pulumi_aws import ec2

from gpurig.plan import Plan

from ..stored_values import allowed_sources

# Clear of the default VPC's 172.31.0.0/16, and of the ranges that Docker takes.
_RANGE = "10.71.0.0/24"
_ANYWHERE = "0.0.0.0/0"
_GATEWAY_MTU = 1500


class Network(pulumi.ComponentResource):
    subnet_id: pulumi.Input[str]
    zone: pulumi.Input[str]

    def __init__(self, plan: Plan, tags: Mapping[str, str], opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("gpurig:aws:Network", plan.name, None, opts)
        # The resources that internet traffic depends on.
        self.routing: list[pulumi.Resource] = []
        vpc_id: pulumi.Input[str]
        if found := plan.network.found_subnet:
            vpc_id, self.subnet_id, self.zone = found.network_id, found.id, str(found.zone)
        else:
            vpc_id = self._own_network(plan, tags)
        self.firewall = ec2.SecurityGroup(
            f"{plan.name}-firewall",
            region=plan.machine.region,
            vpc_id=vpc_id,
            # A change of this text would replace the group.
            description="SSH to a gpurig machine",
            # Inline rules change in place, and a rule that was added by hand shows as a change.
            ingress=self._ingress(plan),
            egress=_egress(plan),
            tags=tags,
            opts=pulumi.ResourceOptions(parent=self),
        )
        self.register_outputs({})

    def _own_network(self, plan: Plan, tags: Mapping[str, str]) -> pulumi.Output[str]:
        name, region, child = plan.name, plan.machine.region, pulumi.ResourceOptions(parent=self)
        vpc = ec2.Vpc(f"{name}-network", region=region, cidr_block=_RANGE, tags=tags, opts=child)
        gateway = ec2.InternetGateway(f"{name}-gateway", region=region, vpc_id=vpc.id, tags=tags, opts=child)
        # The VPC's own table needs no association, and is deleted with the VPC.
        routes = ec2.DefaultRouteTable(
            f"{name}-routes",
            region=region,
            default_route_table_id=vpc.default_route_table_id,
            routes=[ec2.DefaultRouteTableRouteArgs(cidr_block=_ANYWHERE, gateway_id=gateway.id)],
            tags=tags,
            opts=child,
        )
        subnet = ec2.Subnet(
            f"{name}-subnet",
            region=region,
            vpc_id=vpc.id,
            availability_zone=plan.machine.zone,
            cidr_block=_RANGE,
            tags=tags,
            # A replacement in another zone needs the same address range.
            opts=pulumi.ResourceOptions(parent=self, delete_before_replace=True),
        )
        self.subnet_id, self.zone, self.routing = subnet.id, subnet.availability_zone, [gateway, routes]
        return vpc.id

    def _ingress(self, plan: Plan) -> list[ec2.SecurityGroupIngressArgs]:
        network, rules = plan.network, []
        if sources := allowed_sources(plan, self):
            # EC2 refuses a source that is given twice, and the deployer may also be listed explicitly.
            cidrs = pulumi.Output.all(*sources).apply(lambda ranges: list(dict.fromkeys(ranges)))
            port = network.ssh_port
            rules.append(ec2.SecurityGroupIngressArgs(protocol="tcp", from_port=port, to_port=port, cidr_blocks=cidrs))
        if (network.mtu or 0) > _GATEWAY_MTU:
            # For ICMP the ports are type and code: "fragmentation needed", from any router on the way.
            rules.append(ec2.SecurityGroupIngressArgs(protocol="icmp", from_port=3, to_port=4, cidr_blocks=[_ANYWHERE]))
        if plan.node_count > 1 or plan.fabric.nics:
            # By membership and not by range, since an existing subnet has other tenants.
            rules.append(ec2.SecurityGroupIngressArgs(protocol="-1", from_port=0, to_port=0, self=True))
        return rules


def _egress(plan: Plan) -> list[ec2.SecurityGroupEgressArgs]:
    # EFA's traffic is not IP, so no range covers it. The peers share the range's rule, as EC2 reports them.
    to_peers = True if plan.fabric.nics else None
    return [ec2.SecurityGroupEgressArgs(protocol="-1", from_port=0, to_port=0, cidr_blocks=[_ANYWHERE], self=to_peers)]
