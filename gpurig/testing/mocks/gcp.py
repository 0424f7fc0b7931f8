"""What the GCP provider answers."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

import pulumi

from gpurig.testing.mocks.commands import HOST_KEY, Answer, CommandMocks, failure

API = "https://www.googleapis.com/compute/v1/"
# The `gcp:project` of a stack that names none.
PROJECT = "test"
_USUAL_BUCKET: dict[str, dict[str, Any]] = {
    "getBucket": {"uniformBucketLevelAccess": True},
    "getBucketIamPolicy": {"policyData": json.dumps({})},
    "getBucketObjects": {"bucketObjects": []},
}
# The answers of one function. A string is an error.
_Answers = dict[str, dict[str, Any] | str]


def is_key_scan(args: pulumi.runtime.MockCallArgs) -> bool:
    return args.token == "command:local:run" and "ssh-keyscan" in args.args.get("interpreter", ())


def _rank_in(name: str) -> int:
    found = re.search(r"--([0-9]+)(-data)?$", name)
    return int(found[1]) if found else 0


@dataclass
class GcpMocks(CommandMocks):
    """A GCP project in the provider's own terms, for what `Account` cannot say."""

    # The answers of getDisk and getInstance, by zone.
    disks: _Answers = field(default_factory=dict)
    vms: _Answers = field(default_factory=dict)
    # Those of a worker, by its rank and then by zone.
    worker_disks: dict[int, _Answers] = field(default_factory=dict)
    worker_vms: dict[int, _Answers] = field(default_factory=dict)
    # What every lookup fails with.
    lookup_error: str = ""
    # The names of the subnets that do not exist.
    missing_subnets: tuple[str, ...] = ()
    # What each poll for the host key gets; the last one repeats.
    attributes: list[list[dict[str, str]]] = field(
        default_factory=lambda: [[{"key": "ssh-ed25519", "value": "AAAAhost"}]]
    )
    # The key that sshd offers; None where its port cannot be reached.
    offered: str | None = HOST_KEY
    # The creationTimestamp of each VM. With a recent one or None, the program waits for the host key in real time.
    created: str | None = "2026-01-01T00:00:00Z"
    # The certificate of a GKE cluster, in base64.
    authority: str = "Q0E="
    # By "BUCKET FUNCTION", the answers unlike those of a private bucket with uniform access.
    storage: _Answers = field(default_factory=dict)
    # Each function's name and arguments, as they were asked.
    asked: list[tuple[str, dict[str, Any]]] = field(default_factory=list)

    def new_resource(self, args: pulumi.runtime.MockResourceArgs) -> tuple[str | None, dict[str, Any]]:
        resource_id, outputs = super().new_resource(args)
        computed: dict[str, dict[str, Any]] = {
            "gcp:compute/address:Address": {"address": "203.0.113.9", "networkTier": "PREMIUM"},
            "gcp:compute/disk:Disk": {"selfLink": "link/to/disk"},
            "gcp:compute/instance:Instance": {"project": PROJECT, "creationTimestamp": self.created},
            "gcp:compute/network:Network": {"selfLink": f"{API}projects/{PROJECT}/global/networks/{args.name}"},
            "gcp:compute/resourcePolicy:ResourcePolicy": {"selfLink": f"link/to/{args.name}"},
            "gcp:compute/subnetwork:Subnetwork": {"project": PROJECT},
            "gcp:container/cluster:Cluster": {
                "endpoint": "203.0.113.7",
                "masterAuth": {"clusterCaCertificate": self.authority},
            },
            "gcp:serviceaccount/account:Account": {
                "email": f"{args.inputs.get('accountId')}@{PROJECT}.iam.gserviceaccount.com"
            },
        }
        if args.typ.startswith(("gcp:compute/", "gcp:container/", "gcp:storage/")):
            # Pulumi names a resource that has no name.
            outputs = {"name": args.name} | outputs
        outputs = computed.get(args.typ, {}) | outputs
        if args.typ == "gcp:compute/instance:Instance":
            rank = _rank_in(outputs["name"])
            nics = enumerate(outputs.get("networkInterfaces", ()), 1)
            outputs["networkInterfaces"] = [nic | {"networkIp": f"10.{place}.2.{3 + rank}"} for place, nic in nics]
            outputs["instanceId"] = str(8675309 + rank)
        return resource_id, outputs

    def call(self, args: pulumi.runtime.MockCallArgs) -> Answer:
        function, asked = args.token.rpartition(":")[2], args.args
        if is_key_scan(args):
            return {"stdout": f"{asked['command']} {self.offered}"} if self.offered else failure("exit status 1")
        self.asked.append((function, asked))
        if function == "getInstanceGuestAttributes":
            return {"queryValues": self.attributes.pop(0) if len(self.attributes) > 1 else self.attributes[0]}
        answer = self.lookup_error or self._answer(function, asked)
        return failure(answer) if isinstance(answer, str) else answer

    def _answer(self, function: str, asked: dict[str, Any]) -> dict[str, Any] | str:
        zones = {"us-central1-a", "us-central1-b", *self.disks, *self.vms}
        zones = zones.union(*self.worker_disks.values(), *self.worker_vms.values())
        name, project = asked.get("name", ""), asked.get("project", PROJECT)
        match function:
            case "getRegions":
                return {"names": sorted({zone[:-2] for zone in zones})}
            case "getZones":
                return {"names": sorted(zone for zone in zones if zone[:-2] == asked.get("region", zone[:-2]))}
            case "getSubnetwork" if name in self.missing_subnets:
                return f"projects/{project}/regions/{asked.get('region')}/subnetworks/{name} not found"
            case "getSubnetwork":
                return {"network": f"{API}projects/{project}/global/networks/shared"}
            case "getDisk":
                known = self.worker_disks.get(rank, {}) if (rank := _rank_in(name)) else self.disks
                return known.get(asked.get("zone", ""), _not_found("disks", asked))
            case "getInstance":
                known = self.worker_vms.get(rank, {}) if (rank := _rank_in(name)) else self.vms
                return known.get(asked.get("zone", ""), _not_found("instances", asked))
        return self.storage.get(f"{asked.get('bucket') or name} {function}", _USUAL_BUCKET.get(function, {}))


def _not_found(kind: str, asked: dict[str, Any]) -> str:
    return f"projects/{asked.get('project', PROJECT)}/zones/{asked.get('zone')}/{kind}/{asked.get('name')} not found"
