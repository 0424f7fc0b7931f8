"""A project of Google's real size, and Compute Engine's aggregated lists of it, after the discovery document."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from support.cloud_servers import google_error

REGIONS = ["us-central1", "us-east1", "europe-west4", "me-central2", *(f"zz-north{number}" for number in range(1, 40))]
ZONES = ["us-central1-f", *(f"{region}-{letter}" for region in REGIONS for letter in "abc")]
_EMPTY = {"warning": {"code": "NO_RESULTS_ON_PAGE"}}


def zones_answer(function, arguments):
    """The provider's answer to getRegions or getZones, and None to any other function."""
    if function == "getZones":
        return {"names": [zone for zone in ZONES if zone[:-2] == arguments["region"]]}
    return {"names": REGIONS} if function == "getRegions" else None


@dataclass
class Lists:
    # Returns the kind, name and zone of everything in the project.
    held: Callable
    # By scope, the warning that takes the place of what is there.
    warnings: dict = field(default_factory=dict)
    # Scopes that are left out, and named only on the last page.
    unreachables: list = field(default_factory=list)
    # What every page also has.
    extra: dict = field(default_factory=dict)
    # It counts resources before the filter, so a page can be empty and still have a successor.
    page_size: int = 500

    def serve(self, server):
        for kind in ("disks", "instances"):
            server.replies[f"/aggregated/{kind}"] = partial(self._page, kind)
        return self

    def _page(self, kind, request):
        if not (pattern := re.fullmatch(r'name eq "(.*)"', request.values["filter"])):
            return google_error(400, "Invalid list filter expression.")
        every = sorted((zone, name) for its_kind, name, zone in self.held() if its_kind == kind)
        start = int(request.values.get("pageToken", 0))
        scopes = [*(f"zones/{zone}" for zone in ZONES), *(f"regions/{one}" for one in REGIONS if kind == "disks")]
        items = dict.fromkeys(scopes, _EMPTY)
        for zone, name in every[start : start + self.page_size]:
            if re.fullmatch(pattern[1], name):
                items[f"zones/{zone}"] = {kind: [*items[f"zones/{zone}"].get(kind, []), {"name": name}]}
        items |= {scope: {"warning": {"code": code}} for scope, code in self.warnings.items()}
        page = {
            "kind": f"compute#{kind.removesuffix('s')}AggregatedList",
            "items": {scope: held for scope, held in items.items() if scope not in self.unreachables},
        }
        if start + self.page_size < len(every):
            page["nextPageToken"] = str(start + self.page_size)
        elif self.unreachables:
            page |= {"unreachables": self.unreachables, "warning": {"code": "PARTIAL_SUCCESS"}}
        return _masked(page | self.extra, kind, request.values["fields"].split(","))


def _masked(page, kind, fields):
    """Google sends only the fields that a request names."""
    inner = {key for key in (kind, "warning") if any(one.startswith(f"items/*/{key}") for one in fields)}
    items = {scope: {key: held[key] for key in held.keys() & inner} for scope, held in page["items"].items()}
    return {key: page[key] for key in page if key in fields} | {"items": items}
