"""The GCP stand-in with clusters and pools, which are only records. `cluster.json` names the control plane."""

import json
import sys
import time
from importlib.metadata import version
from pathlib import Path

from gpurig.plan.gke import CLUSTER
from gpurig.rehearsal import gcp_rules
from gpurig.rehearsal.cloud import StandInCloud
from gpurig.rehearsal.gcp import GcpStandIn
from gpurig.rehearsal.server import serve

# Of the inputs that gpurig sets, those that the provider marks ForceNew.
gcp_rules._REPLACED_BY |= {
    "clusters": ("name", "location", "network", "subnetwork"),
    "nodePools": (
        *("name", "location", "cluster", "nodeConfig.guestAccelerators", "nodeConfig.spot"),
        *("nodeConfig.serviceAccount", "nodeConfig.oauthScopes", "nodeConfig.reservationAffinity"),
    ),
}


class GkeStandIn(GcpStandIn):
    def create(self, resource, inputs):
        resource_id, outputs = super().create(resource, inputs)
        if resource.type != CLUSTER:
            return resource_id, outputs
        record = self.cloud.get(resource_id)
        record["computed"] |= json.loads((self.cloud.folder / "cluster.json").read_text())
        self.cloud.put(resource_id, record)
        while (self.cloud.folder / "hold-cluster").exists():
            time.sleep(0.1)
        return resource_id, outputs | record["computed"]


if __name__ == "__main__":
    serve(GkeStandIn(StandInCloud(Path(sys.argv[1]))), version("pulumi-gcp"), sys.argv[-1])
