"""compute_api.py with GKE's API beside Compute's, held to its own discovery document. It too only stores."""

import json
import re
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))
import compute_api

_DONE = {"name": "operation", "status": "DONE"}
# What GKE fills in and the provider takes for granted.
_OF_A_CLUSTER = {
    "status": "RUNNING",
    "endpoint": "203.0.113.7",
    "masterAuth": {"clusterCaCertificate": "Q0E="},
    "legacyAbac": {},
    "networkPolicy": {},
}


class Gke:
    def __init__(self, stored):
        self.stored = stored
        self.gke = json.loads(Path(sys.argv[1]).with_name("container.v1.json").read_bytes())
        clusters = self.gke["resources"]["projects"]["resources"]["locations"]["resources"]["clusters"]
        self.calls = [*clusters["methods"].values(), *clusters["resources"]["nodePools"]["methods"].values()]

    def answer(self, verb, path, query, body):
        shapes = ((m, re.sub(r"\{\w+\}", "[^/:]+", "/" + m["flatPath"])) for m in self.calls if m["httpMethod"] == verb)
        if not (method := next((m for m, shape in shapes if re.fullmatch(shape, path)), None)):
            return 400, f"{verb} {path} is not in the discovery document"
        request = method.get("request")
        if found := request and list(compute_api.faults(body, request, self.gke["schemas"], request["$ref"])):
            return 400, "; ".join(found)
        return self._act(method["id"].partition(".locations.")[2], path.removeprefix("/v1/"), body)

    def _act(self, call, path, body):
        if call == "clusters.create":
            cluster, place = body["cluster"], path.split("/")[3]
            links = {key: cluster[key] for key in ("network", "subnetwork")}
            cluster["networkConfig"] = cluster.get("networkConfig", {}) | links
            self.stored[f"{path}/{cluster['name']}"] = cluster | _OF_A_CLUSTER | {"location": place, "zone": place}
            self._add_pool(f"{path}/{cluster['name']}/nodePools", {"name": "default-pool", "config": {}})
        elif call == "clusters.nodePools.create":
            self._add_pool(path, body["nodePool"])
        elif call == "clusters.nodePools.list":
            return 200, {"nodePools": [pool for at, pool in self.stored.items() if at.startswith(f"{path}/")]}
        elif path not in self.stored:
            return 404, f"Not found: {path}"
        elif call.endswith(".get"):
            return 200, self.stored[path]
        elif call.endswith(".delete"):
            del self.stored[path]
        return 200, _DONE

    def _add_pool(self, path, pool):
        self.stored[f"{path}/{pool['name']}"] = {"status": "RUNNING", "management": {}} | pool


if __name__ == "__main__":
    sys.exit(compute_api.main(*sys.argv[1:], more=lambda stored: {"v1": Gke(stored)}))
