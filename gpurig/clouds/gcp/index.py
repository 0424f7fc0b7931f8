"""Where a project's disks and VMs are, according to Google's aggregated lists. Pure."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

from gpurig.clouds.api_calls import CloudApiError

Page = Mapping[str, Any]
PAGE_KINDS = {"disks": "compute#diskAggregatedList", "instances": "compute#instanceAggregatedList"}
_REGION_OF_SCOPE = r"(?:.*/)?([a-z]+(?:-[a-z]+)+[0-9]+)(?:-[a-z0-9]+)?"


class Index(NamedTuple):
    # The kind, name and zone of each resource.
    places: frozenset[tuple[str, str, str]]
    # The regions that Google did not hear from in full, which may hold more.
    silent: frozenset[str]

    @classmethod
    def of(cls, pages: Mapping[str, Iterable[Page]], prefix: str) -> Self:
        """Takes the pages by kind. Raises CloudApiError if they leave out something, and do not say where."""
        places, silent = set[tuple[str, str, str]](), set[str]()
        for kind, page_kind in PAGE_KINDS.items():
            for page in pages[kind]:
                if page["kind"] != page_kind:
                    raise CloudApiError(f"the reply is not a list of {kind}")
                silent.update(map(_region_of, _silent_scopes(page)))
                for scope, held in page.get("items", {}).items():
                    # A data disk is never regional.
                    if scope.startswith("zones/"):
                        names = (one["name"] for one in held.get(kind, []) if one["name"].startswith(prefix))
                        places.update((kind, name, scope.removeprefix("zones/")) for name in names)
        return cls(frozenset(places), frozenset(silent))

    def rules_out(self, kind: str, name: str, zone: str) -> bool:
        return (kind, name, zone) not in self.places and zone.rpartition("-")[0] not in self.silent


def _silent_scopes(page: Page) -> list[str]:
    scopes = [*page.get("unreachables", []), *(name for name, held in page.get("items", {}).items() if _warns(held))]
    if _warns(page) and not page.get("unreachables"):
        raise CloudApiError(f"Google warns of {page['warning'].get('code')}")
    return scopes


def _warns(part: Page) -> bool:
    # Besides UNREACHABLE, a filter can cause LIST_OVERHEAD_QUOTA_EXCEED, and Google adds codes.
    return "warning" in part and part["warning"].get("code") != "NO_RESULTS_ON_PAGE"


def _region_of(scope: str) -> str:
    if not (found := re.fullmatch(_REGION_OF_SCOPE, scope)):
        raise CloudApiError(f"Google did not hear from {scope}")
    return found[1]
