"""Lists the billed kinds of resource in a GCP project."""

from typing import Any

from gpurig.base.names import NODE_MARK
from gpurig.clouds.api_calls import CloudApiError
from gpurig.clouds.gcp.client import Google
from gpurig.clouds.inventory import Records

_COMMON = "name,selfLink,description,labels,creationTimestamp"
# Only these fields are requested, since a large project's full VM records would take megabytes.
FIELDS = {
    "instances": f"{_COMMON},id,zone,status,machineType,guestAccelerators,scheduling,metadata,disks",
    "disks": f"{_COMMON},zone,region,type,sizeGb",
    "addresses": f"{_COMMON},region,address,addressType,networkTier,users",
    "snapshots": f"{_COMMON},sourceDisk,storageBytes,storageLocations",
    "images": f"{_COMMON},archiveSizeBytes,storageLocations",
    "networks": "name",
}
_AGGREGATED = ("instances", "disks", "addresses")
_INCOMPLETE = ("UNREACHABLE", "PARTIAL_SUCCESS")


class GoogleLister(Google):
    def records(self) -> tuple[Records, list[str]]:
        """Returns the records, and a sentence for each gap in them. Raises CloudApiError without a login."""
        _ = self.token
        found: Records = {}
        missing: dict[str, list[str]] = {}

        def add(kind: str) -> None:
            found[kind], silent = [], set[str]()
            try:
                # If a page fails, the records from earlier pages are kept.
                self._once("listing", lambda: self._list(kind, found[kind], silent))
            except CloudApiError as error:
                missing.setdefault(str(error), []).append(kind)
            if silent:
                missing.setdefault(f"Google did not hear from {', '.join(sorted(silent))}", []).append(kind)

        for kind in FIELDS:
            add(kind)
        # Most projects have GKE's API off, or no access to it. A cluster of ours always has its network.
        is_unsure = any("networks" in kinds for kinds in missing.values())
        if is_unsure or any(one["name"].endswith(f"{NODE_MARK}gke") for one in found["networks"]):
            add("clusters")
        billed = {why: [kind for kind in kinds if kind != "networks"] for why, kinds in missing.items()}
        return found, [f"Its {', '.join(kinds)} are not all listed: {why}." for why, kinds in billed.items() if kinds]

    def _list(self, kind: str, found: list[dict[str, Any]], silent: set[str]) -> None:
        if kind == "clusters":
            reply = self._clusters.list(parent=f"projects/{self.project}/locations/-").execute()
            found += reply.get("clusters", [])
            silent.update(reply.get("missingZones", []))
            return
        method, fields = "list", f"nextPageToken,warning,items({FIELDS[kind]})"
        if kind in _AGGREGATED:
            method = "aggregatedList"
            fields = f"nextPageToken,warning,unreachables,items/*/warning,items/*/{kind}({FIELDS[kind]})"
        for page in self._pages(kind, method, fields=fields):
            scopes = page.get("items", {}) if kind in _AGGREGATED else {"global": {kind: page.get("items", [])}}
            found += [one for scope in scopes.values() for one in scope.get(kind, [])]
            for name, scope in (scopes | {"some places": page}).items():
                if scope.get("warning", {}).get("code") in _INCOMPLETE and not scope.get("unreachables"):
                    silent.add(name.rpartition("/")[2])
            silent.update(name.rpartition("/")[2] for name in page.get("unreachables", []))
