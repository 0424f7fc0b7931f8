"""How the GCP provider finds its settings and names things, for code that must not import its SDK."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from gpurig.base.problems import Problem
from gpurig.plan.gke import CLUSTER, NODE_POOL

# `pulumi config set` fails until Pulumi has a stack of that name.
_ADD_PROJECT = "Add the line `gcp:project: YOUR_PROJECT_ID` under `config:` in the stack file."
NO_PROJECT = Problem("error", "missing-key", "gcp:project", "No project is set.", _ADD_PROJECT)
GCP_COLLECTIONS = {
    "gcp:compute/network:Network": "global/networks",
    "gcp:compute/firewall:Firewall": "global/firewalls",
    "gcp:compute/snapshot:Snapshot": "global/snapshots",
    "gcp:compute/image:Image": "global/images",
    "gcp:compute/subnetwork:Subnetwork": "regions/{region}/subnetworks",
    "gcp:compute/address:Address": "regions/{region}/addresses",
    "gcp:compute/resourcePolicy:ResourcePolicy": "regions/{region}/resourcePolicies",
    "gcp:compute/disk:Disk": "zones/{zone}/disks",
    "gcp:compute/instance:Instance": "zones/{zone}/instances",
    CLUSTER: "locations/{location}/clusters",
    NODE_POOL: "locations/{location}/clusters/{cluster}/nodePools",
}
TYPES = {kind.rpartition(":")[2]: kind for kind in GCP_COLLECTIONS}
# The kinds that have a description.
MARKED = GCP_COLLECTIONS.keys() - {NODE_POOL}
ACCOUNT = "gcp:serviceaccount/account:Account"
BUCKET_MEMBER = "gcp:storage/bucketIAMMember:BucketIAMMember"
RDMA_NIC = "MRDMA"
# The suffix of the network tag that a cluster's VMs carry.
NODES_TAG = "--nodes"
# The provider's own fallbacks, in its order.
_GCP_VARIABLES = {
    "project": ("GOOGLE_PROJECT", "GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT", "CLOUDSDK_CORE_PROJECT"),
    "zone": ("GOOGLE_ZONE", "GCLOUD_ZONE", "CLOUDSDK_COMPUTE_ZONE"),
}
_SUBNET = (
    r"(?:(?:(?:https://[^/]+/compute/[^/]+/)?projects/(?P<project>[^/]+)/)?regions/(?P<region>[^/]+)/subnetworks/)?"
    r"(?P<name>[a-z][-a-z0-9]*)"
)


def gcp_id(resource_type: str, project: str, inputs: Mapping[str, Any]) -> str:
    """Returns the id that the provider gives a resource with these inputs."""
    collection = GCP_COLLECTIONS[resource_type].format_map(inputs)
    return f"projects/{inputs.get('project') or project}/{collection}/{inputs['name']}"


def shared_rule_names(name: str, project: str) -> tuple[str, str]:
    """Returns the SSH rule's name and the node rule's stem, made unique among the projects of a Shared VPC."""
    unique = f"{name}-{hashlib.sha256(project.encode()).hexdigest()[:8]}"
    return unique, f"{name[:47]}-{hashlib.sha256(unique.encode()).hexdigest()[:8]}"


def mark_text(digest: str, owner: str | None = None) -> str:
    """Returns the description that tells a deployment's resources from another state's. It must never change."""
    return f"Made by gpurig, deployment {digest[:16]}." + (f" Its owner is {owner}." if owner else "")


def owner_in(description: object) -> str | None:
    """Returns the owner that a description names. Networks, rules and subnets take no labels."""
    found = re.search(r"Its owner is ([0-9a-f]{16})\.", str(description))
    return found[1] if found else None


def marks_in(descriptions: Iterable[object]) -> set[str]:
    return {mark for text in descriptions for mark in re.findall(r"gpurig, deployment ([0-9a-f]{16})", str(text))}


def subnet_parts(typed: str, project: str, region: str) -> dict[str, str] | None:
    """Parses a subnet's name, path or self link. `project` and `region` are the defaults."""
    if not (found := re.fullmatch(_SUBNET, typed)):
        return None
    return {"project": found["project"] or project, "region": found["region"] or region, "name": found["name"]}


def move_snapshot_name(disk_number: str, now: int) -> str:
    """Returns a name that identifies the original, since a copy records its snapshot. It must never change."""
    return f"gpurig-move-{disk_number}-{now}"


def original_in(snapshot: str) -> str | None:
    found = re.fullmatch(r"gpurig-move-([0-9]+)-[0-9]+", snapshot.rpartition("/")[2])
    return found[1] if found else None


def gcp_place(zone: str | None, region: str | None) -> str | None:
    """Returns the default zone or region of a stack. `gcp:zone` and `gcp:region` both override the environment."""
    found = gcp_setting("zone", zone)
    return found if zone or not region or (found and found.startswith(f"{region}-")) else region


def gcp_setting(key: str, configured: str | None) -> str | None:
    return configured or next(filter(None, map(os.environ.get, _GCP_VARIABLES[key])), None)
