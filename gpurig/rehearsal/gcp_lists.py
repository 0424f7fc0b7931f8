"""Compute Engine's aggregated lists of a stand-in project's disks and VMs, with only their names."""

from gpurig.clouds.gcp.index import PAGE_KINDS, Page
from gpurig.rehearsal.cloud import StandInCloud
from gpurig.rehearsal.gcp_conditions import INACCESSIBLE_ZONES


def aggregated(cloud: StandInCloud, project: str) -> dict[str, list[Page]]:
    """Returns the pages by kind. The closed zones are unreachable, which is the worst that Google could say of them."""
    held: dict[str, dict[str, list[Page]]] = {kind: {} for kind in PAGE_KINDS}
    for resource_id in cloud.ids(f"{project}/zones/"):
        *_, zone, kind, name = resource_id.split("/")
        # A VM has a boot disk of its own name.
        for listed in {"instances": ("instances", "disks"), "disks": ("disks",)}.get(kind, ()):
            held[listed].setdefault(f"zones/{zone}", []).append({"name": name})
    closed = [f"zones/{zone}" for zone in INACCESSIBLE_ZONES]

    def page(kind: str) -> Page:
        items = {scope: {kind: names} for scope, names in held[kind].items()}
        return {"kind": PAGE_KINDS[kind], "items": items, "unreachables": closed}

    return {kind: [page(kind)] for kind in PAGE_KINDS}
