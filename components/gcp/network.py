"""The VM's networking: its own network or an existing subnet, an address, and the firewall rules."""

import hashlib
from collections.abc import Sequence
from typing import Any

import pulumi
from pulumi_gcp import compute

from gpurig.clouds.gcp.resources import NODES_TAG, shared_rule_names
from gpurig.plan import Plan

from ..stored_values import allowed_sources
from . import lookup


def _subnet_range(region: str | None) -> str:
    """Returns a range that differs by region, because the old and new subnets share the network during a move."""
    first, second, *_ = hashlib.sha256(str(region).encode()).digest()
    # 10.128.0.0/9 is what GCP's automatic networks use.
    return f"10.{first % 128}.{second}.0/24"


def _project_of(resource_id: str) -> str:
    return resource_id.split("/")[1]


class Network(pulumi.ComponentResource):
    """Names are fixed so that the resources of a killed `up` can be found. Two of one name cannot coexist."""

    subnet_id: pulumi.Input[str]
    subnet_project: pulumi.Input[str] | None = None
    # Set only for the stack's own network.
    mtu: pulumi.Output[int] | None = None
    firewall: compute.Firewall | None = None
    between_nodes: compute.Firewall | None = None
    # The network tags that make the firewall rules apply to the VM.
    tags: tuple[str, ...] = ()

    def __init__(
        self,
        plan: Plan,
        opts: pulumi.ResourceOptions | None = None,
        head: "Network | None" = None,
        after: Sequence[pulumi.Resource] = (),
    ) -> None:
        """A worker shares its `head`'s network and rules, and declares only an address, which waits for `after`."""
        super().__init__("gpurig:gcp:Network", plan.name, None, opts)
        if head:
            self.subnet_id, self.subnet_project, self.mtu = head.subnet_id, head.subnet_project, head.mtu
            self.firewall, self.between_nodes, self.tags = head.firewall, head.between_nodes, head.tags
        elif found := plan.network.found_subnet:
            unique, shorter = shared_rule_names(plan.name, str(lookup.configured("project")))
            self.subnet_id, self.subnet_project, self.tags = found.id, _project_of(found.id), (unique,)
            self._open_ports(plan, unique, shorter, found.network_id, _project_of(found.network_id))
        elif plan.network.subnet:
            # A preview without a project, which cannot learn the subnet's network.
            self.subnet_id = plan.network.subnet
        else:
            self._open_ports(plan, f"{plan.name}-ssh", plan.name, self._own_network(plan).id)
        self.address = self._address(plan, after) if plan.network.public_address else None
        self.register_outputs({})

    def _own_network(self, plan: Plan) -> compute.Network:
        network = compute.Network(
            f"{plan.name}-network",
            name=plan.name,
            auto_create_subnetworks=False,
            mtu=plan.network.mtu,
            opts=pulumi.ResourceOptions(parent=self, delete_before_replace=True),
        )
        subnet = compute.Subnetwork(
            f"{plan.name}-subnet",
            name=plan.name,
            region=plan.machine.region,
            network=network.id,
            ip_cidr_range=_subnet_range(plan.machine.region),
            # Only a new region replaces it, and GCP would refuse to delete it while the old VM uses it.
            opts=pulumi.ResourceOptions(parent=self, delete_before_replace=False),
        )
        self.subnet_id, self.subnet_project, self.mtu = subnet.id, subnet.project, network.mtu
        return network

    def _address(self, plan: Plan, after: Sequence[pulumi.Resource]) -> compute.Address:
        tier = plan.network.tier
        return compute.Address(
            f"{plan.name}-address",
            # An address that the VM holds cannot be deleted, so each tier needs its own name.
            name=f"{plan.name}-{tier.lower()}"[:63] if tier else plan.name,
            region=plan.machine.region,
            network_tier=tier,
            opts=pulumi.ResourceOptions(parent=self, delete_before_replace=False, depends_on=list(after)),
        )

    def _open_ports(
        self, plan: Plan, ssh_name: str, nodes_stem: str, network: pulumi.Input[str], project: str | None = None
    ) -> None:
        def rule(label: str, **own: Any) -> compute.Firewall:
            # The provider would try to move a rule to another network in place.
            options = pulumi.ResourceOptions(parent=self, delete_before_replace=True, replace_on_changes=["network"])
            return compute.Firewall(
                f"{plan.name}-{label}", project=project, network=network, direction="INGRESS", opts=options, **own
            )

        ssh, sources = [{"protocol": "tcp", "ports": [str(plan.network.ssh_port)]}], allowed_sources(plan, self)
        targets = list(self.tags) or None
        self.firewall = rule("firewall", name=ssh_name, allows=ssh, source_ranges=sources, target_tags=targets)
        if plan.node_count > 1:
            # The rule matches a tag, which a running VM can be given and which the subnet's other VMs lack.
            tag = nodes_stem + NODES_TAG
            self.tags += (tag,)
            anything = [{"protocol": "all"}]
            self.between_nodes = rule("between-nodes", name=tag, allows=anything, source_tags=[tag], target_tags=[tag])
