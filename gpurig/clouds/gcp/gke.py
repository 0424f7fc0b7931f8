"""Google Kubernetes Engine. Its nodes are planned as GCP VMs; see gpurig.planner.targets.gke."""

from collections.abc import Mapping
from typing import Any

from gpurig.base.problems import Problem
from gpurig.clouds import cloud_named
from gpurig.clouds.gcp.cloud import Gcp
from gpurig.clouds.interface import Cloud


class Gke(Cloud):
    title = "GKE"
    components = ".gke.cluster"
    provider = Gcp.provider
    manages_nodes = True

    def default_zone(self, config: Mapping[str, Any]) -> str | None:
        return cloud_named("gcp").default_zone(config)

    def missing_account(self, config: Mapping[str, Any]) -> Problem | None:
        return cloud_named("gcp").missing_account(config)
