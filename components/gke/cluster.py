"""A zonal cluster on a network of its own, its two pools, and the proof that a GPU node computes."""

import secrets
from typing import Any

import pulumi
from pulumi_gcp import compute, container

from gpurig.base.names import NODE_MARK
from gpurig.gke import kubeconfig
from gpurig.plan import Plan
from gpurig.plan.facts import Facts
from gpurig.plan.gke import COMPONENT_TYPE, GkePlan
from gpurig.planner import held_versions
from gpurig.spec import Spec

from ..deployment import origin_output
from ..gcp.lookup import configured
from ..intents import Intents
from ..policy_inputs import policy_inputs
from ..stored_values import allowed_sources, store_once
from . import pools
from .verify import Verify

# Room for a thousand nodes, each with a /24 for its Pods.
_NODES, _PODS, _SERVICES = "10.0.0.0/22", "10.4.0.0/14", "10.8.0.0/20"


def look_up(stack: str, spec: Spec, draft: Plan, offline: Facts) -> Facts:
    return offline._replace(project=configured("project"))


class GkeCluster(pulumi.ComponentResource):
    """Names are fixed so that the resources of a killed `up` can be found. Two of one name cannot coexist."""

    def __init__(self, plan: Plan) -> None:
        intents = Intents(store_once(f"{plan.name}-mark", secrets.token_hex(), None))
        noting = pulumi.ResourceOptions(transformations=[intents.note])
        super().__init__(COMPONENT_TYPE, plan.name, policy_inputs(plan), noting)
        assert plan.gke
        self.plan = plan
        self.cluster = self._cluster(plan, plan.gke, self._subnet(plan))
        system = pools.system_pool(plan, plan.gke, self.cluster, self)
        gpu = pools.gpu_pool(plan, plan.gke, self.cluster, self, after=system)

        endpoint = self.cluster.endpoint
        # There is no certificate where `--target` left the cluster out.
        certificate = self.cluster.master_auth.apply(lambda auth: (auth and auth.cluster_ca_certificate) or "")
        verify = Verify(plan, endpoint, certificate, [system, gpu], pulumi.ResourceOptions(parent=self))
        config = pulumi.Output.all(self.cluster.name, endpoint, certificate).apply(lambda a: kubeconfig.kubeconfig(*a))
        self.outputs: dict[str, Any] = {
            kubeconfig.OUTPUT: pulumi.Output.secret(config),
            "gke": {"cluster": self.cluster.name, "zone": self.cluster.location, "endpoint": endpoint},
            "versions": plan.software.versions(),
            "verify": verify.report,
        }
        kept = {"settings": dict(plan.vm.settings), held_versions.OUTPUT: plan.held}
        self.register_outputs(kept | intents.outputs | origin_output())

    def _subnet(self, plan: Plan) -> compute.Subnetwork:
        # A machine's network has another name, since both exist for a while when a stack switches between gcp and gke.
        name = f"{plan.name}{NODE_MARK}gke"
        self.network = compute.Network(
            f"{plan.name}-network",
            name=name,
            auto_create_subnetworks=False,
            mtu=plan.network.mtu,
            # The provider would change the MTU in place, under running nodes.
            opts=pulumi.ResourceOptions(parent=self, delete_before_replace=True, replace_on_changes=["mtu"]),
        )
        return compute.Subnetwork(
            f"{plan.name}-subnet",
            name=name,
            region=plan.machine.region,
            network=self.network.id,
            ip_cidr_range=_NODES,
            secondary_ip_ranges=[
                {"range_name": "pods", "ip_cidr_range": _PODS},
                {"range_name": "services", "ip_cidr_range": _SERVICES},
            ],
            private_ip_google_access=True,
            opts=pulumi.ResourceOptions(parent=self, delete_before_replace=True),
        )

    def _cluster(self, plan: Plan, gke: GkePlan, subnet: compute.Subnetwork) -> container.Cluster:
        sources = allowed_sources(plan, self)
        return container.Cluster(
            f"{plan.name}-gke",
            name=gke.cluster,
            location=plan.machine.zone,
            network=self.network.id,
            subnetwork=subnet.id,
            networking_mode="VPC_NATIVE",
            ip_allocation_policy={"cluster_secondary_range_name": "pods", "services_secondary_range_name": "services"},
            # Pods inherit the network's MTU under Dataplane V2. Without it, network policy brings Calico and 1460.
            datapath_provider="ADVANCED_DATAPATH",
            master_authorized_networks_config={
                "cidr_blocks": [{"cidr_block": source} for source in sources],
                # Otherwise any Google Cloud customer's VM could connect.
                "gcp_public_cidrs_access_enabled": False,
            },
            workload_identity_config={"workload_pool": f"{configured('project')}.svc.id.goog"},
            release_channel={"channel": gke.channel},
            resource_labels=pools.labels(plan),
            deletion_protection=False,
            # A cluster starts with a default pool, which could not be changed without replacing the cluster.
            initial_node_count=1,
            remove_default_node_pool=True,
            node_config=container.ClusterNodeConfigArgs(**pools.node_basics(plan, gke.system)),
            opts=pulumi.ResourceOptions(parent=self, delete_before_replace=True, ignore_changes=["nodeConfig"]),
        )
