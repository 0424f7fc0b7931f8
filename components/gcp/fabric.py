"""What a cluster's VMs share besides their first network: a placement policy, and the networks of their GPUs."""

import hashlib

import pulumi
from pulumi_gcp import compute

from gpurig.base.names import NODE_MARK
from gpurig.clouds.gcp.resources import RDMA_NIC
from gpurig.plan import NicPlan, Plan

from . import lookup


class Fabric(pulumi.ComponentResource):
    """A regional or zonal resource has its location in its Pulumi name, so it is never replaced.

    A replaced resource would keep its cloud name until an `up` succeeds, and block a return after a stock-out.
    """

    def __init__(self, plan: Plan, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("gpurig:gcp:Fabric", plan.name, None, opts)
        self._plan, self._child = plan, pulumi.ResourceOptions(parent=self)
        self.placement = self._placement() if plan.fabric.compact else None
        self.firewalls: list[compute.Firewall] = []
        self.interfaces: list[compute.InstanceNetworkInterfaceArgsDict] = []
        rdma = [nic for nic in plan.fabric.nics if nic.type == RDMA_NIC]
        for nic in plan.fabric.nics:
            if nic not in rdma:
                self._add_ethernet(nic)
        if rdma:
            self._add_rdma(rdma)
        self.register_outputs({})

    def _cloud_name(self, ending: str) -> str:
        """Returns a resource's name in the cloud. The longest stack name leaves nine characters for the rest."""
        return f"{self._plan.name}{NODE_MARK}{ending}"

    def _placement(self) -> compute.ResourcePolicy:
        region = self._plan.machine.region
        return compute.ResourcePolicy(
            f"{self._plan.name}-placement-{region}",
            name=self._cloud_name("compact"),
            region=region,
            # With a count, no VM would start until all were requested, and the cluster could not grow.
            group_placement_policy=compute.ResourcePolicyGroupPlacementPolicyArgs(collocation="COLLOCATED"),
            opts=self._child,
        )

    def _add_ethernet(self, nic: NicPlan) -> None:
        label, name = f"{self._plan.name}-{nic.network}", self._cloud_name(nic.network)
        network = compute.Network(label, name=name, auto_create_subnetworks=False, mtu=nic.mtu, opts=self._child)
        self._add_interface(nic, network, label, name)
        # Only the nodes are in this subnet.
        rule = compute.Firewall(
            f"{label}-between-nodes",
            name=name,
            network=network.id,
            direction="INGRESS",
            allows=[compute.FirewallAllowArgs(protocol="all")],
            source_ranges=[nic.subnet],
            opts=self._child,
        )
        self.firewalls.append(rule)

    def _add_rdma(self, nics: list[NicPlan]) -> None:
        """Declares the RDMA network, which is zonal, takes no firewall rule, and allows all internal traffic."""
        zone = str(self._plan.machine.zone)
        label, mark = f"{self._plan.name}-rdma-{zone}", hashlib.sha256(zone.encode()).hexdigest()[:4]
        network = compute.Network(
            label,
            name=self._cloud_name(f"r-{mark}"),
            auto_create_subnetworks=False,
            mtu=nics[0].mtu,
            network_profile=f"projects/{lookup.configured('project')}/global/networkProfiles/{zone}-vpc-roce",
            opts=self._child,
        )
        for number, nic in enumerate(nics, 1):
            self._add_interface(nic, network, f"{label}-{number}", self._cloud_name(f"r{number}-{mark}"))

    def _add_interface(self, nic: NicPlan, network: compute.Network, label: str, name: str) -> None:
        region = self._plan.machine.region
        subnet = compute.Subnetwork(
            f"{label}-subnet-{region}",
            name=name,
            region=region,
            network=network.id,
            ip_cidr_range=nic.subnet,
            opts=self._child,
        )
        self.interfaces.append({"subnetwork": subnet.id, "subnetwork_project": subnet.project, "nic_type": nic.type})
