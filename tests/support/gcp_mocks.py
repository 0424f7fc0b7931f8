"""What the GCP provider answers under Pulumi's mocks."""

import json
import re
from dataclasses import dataclass, field

import pulumi

API = "https://www.googleapis.com/compute/v1/"
_USUAL_BUCKET = {
    "getBucket": {"uniformBucketLevelAccess": True},
    "getBucketIamPolicy": {"policyData": json.dumps({})},
    "getBucketObjects": {"bucketObjects": []},
}


def rank_in(name):
    found = re.search(r"--([0-9]+)(-data)?$", name)
    return int(found[1]) if found else 0


@dataclass
class GcpMocks(pulumi.runtime.Mocks):
    # The answers of getDisk and getInstance, by zone. A string is an error.
    disks: dict = field(default_factory=dict)
    vms: dict = field(default_factory=dict)
    # Those of a worker, by its rank and then by zone.
    worker_disks: dict = field(default_factory=dict)
    worker_vms: dict = field(default_factory=dict)
    lookup_error: str = ""
    # What each poll for the host key gets; the last one repeats.
    attributes: list = field(default_factory=lambda: [[{"key": "ssh-ed25519", "value": "AAAAhost"}]])
    # The key that sshd offers; None where its port cannot be reached.
    offered: str | None = "ssh-ed25519 AAAAhost"
    # The creationTimestamp of each VM.
    created: str | None = None
    # By "BUCKET FUNCTION", the answers unlike those of a private bucket with uniform access. A string is an error.
    storage: dict = field(default_factory=dict)
    # Each function's name and arguments.
    asked: list = field(default_factory=list)

    def new_resource(self, args):
        computed = {
            "gcp:compute/address:Address": {"address": "203.0.113.9", "networkTier": "PREMIUM"},
            "gcp:compute/disk:Disk": {"selfLink": "link/to/disk"},
            "gcp:compute/instance:Instance": {
                "instanceId": "8675309",
                "project": "test",
                "creationTimestamp": self.created,
            },
            "gcp:compute/resourcePolicy:ResourcePolicy": {"selfLink": f"link/to/{args.name}"},
            "gcp:compute/subnetwork:Subnetwork": {"project": "test"},
            "gcp:serviceaccount/account:Account": {
                "email": f"{args.inputs.get('accountId')}@test.iam.gserviceaccount.com"
            },
            "command:local:Command": {"stdout": "198.51.100.4/32"},
            "command:remote:Command": {"stdout": 'result: {"status": "verified"}'},
        }
        outputs = computed.get(args.typ, {}) | args.inputs
        if "networkInterfaces" in outputs:
            rank = rank_in(outputs["name"])
            nics = enumerate(outputs["networkInterfaces"], 1)
            outputs["networkInterfaces"] = [nic | {"networkIp": f"10.{place}.2.{3 + rank}"} for place, nic in nics]
            outputs["instanceId"] = str(int(outputs["instanceId"]) + rank)
        return f"{args.name}-id", outputs

    def call(self, args):
        function, asked = args.token.rpartition(":")[2], args.args
        if function == "run":
            return {"stdout": f"{asked['command']} {self.offered}"} if self.offered else ({}, [("", "exit status 1")])
        self.asked.append((function, asked))
        if function == "getInstanceGuestAttributes":
            return {"queryValues": self.attributes.pop(0) if len(self.attributes) > 1 else self.attributes[0]}
        answer = self.lookup_error or self._answer(function, asked)
        return ({}, [("", answer)]) if isinstance(answer, str) else answer

    def _answer(self, function, asked):
        if function in _USUAL_BUCKET:
            return self.storage.get(f"{asked.get('bucket') or asked['name']} {function}", _USUAL_BUCKET[function])
        zones = {"us-central1-a", "us-central1-b", *self.disks, *self.vms}
        zones = zones.union(*self.worker_disks.values(), *self.worker_vms.values())
        if function == "getRegions":
            return {"names": sorted({zone[:-2] for zone in zones})}
        if function == "getZones":
            return {"names": [zone for zone in zones if zone[:-2] == asked["region"]]}
        if function == "getSubnetwork":
            if asked["name"] == "missing":
                return "projects/{project}/regions/{region}/subnetworks/{name} not found".format_map(asked)
            return {"network": f"{API}projects/{asked['project']}/global/networks/shared"}
        kind, known = ("disks", self.disks) if function == "getDisk" else ("instances", self.vms)
        if rank := rank_in(asked["name"]):
            known = (self.worker_disks if kind == "disks" else self.worker_vms).get(rank, {})
        return known.get(asked["zone"], f"projects/test/zones/{asked['zone']}/{kind}/{asked['name']} not found")


class GkeMocks(GcpMocks):
    authority = "Q0E="

    def new_resource(self, args):
        resource_id, outputs = super().new_resource(args)
        if args.name.endswith("-gke"):
            outputs |= {"endpoint": "203.0.113.7", "masterAuth": {"clusterCaCertificate": self.authority}}
        return resource_id, outputs
