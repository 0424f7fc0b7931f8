"""Narrows the search of a project. The provider cannot list disks or VMs, so Google is asked where they are.

The token comes from the provider's settings and not from its getClientConfig, whose answer `pulumi -v=9` would log.
"""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pulumi

from gpurig.clouds.api_calls import CloudApiError, Settings, as_api_errors
from gpurig.clouds.gcp.index import Index
from gpurig.clouds.gcp.rehearsal import STAND_IN_LISTS
from gpurig.plan.program_inputs import is_skipped, skipping_note

from ..providers import cloud_config, explicit_provider
from ..pulumi_internals import is_mocked, state_of
from .invoke import Answer, ask_each, lookup_failed


class Project(NamedTuple):
    id: str
    # The stack's own zones, which must answer.
    zones: Sequence[str]
    # Without an index, anything can be in any of the `regions`.
    known: Index | None = None
    regions: Sequence[str] = ()

    def is_home(self, region: str) -> bool:
        """Returns whether the stack has a zone in this region. A stock-out can have moved it to any zone there."""
        return region in map(region_of, self.zones)

    def may_hold(self, kind: str, name: str, zone: str) -> bool:
        return not (self.known and self.known.rules_out(kind, name, zone))

    def indexed(self, prefix: str) -> "Project":
        """Returns the project with its regions and, if it can be listed, its disks and VMs with this prefix."""
        [answer] = _answers("getRegions", [{"project": self.id}])
        return self._replace(known=_index(self.id, prefix, answer), regions=answer.get("names") or ())

    @property
    def listed(self) -> list[tuple[str, str]]:
        """Returns the name and zone of everything in the index, except in the regions that the user skips."""
        places = self.known.places if self.known else ()
        return sorted((name, zone) for _, name, zone in places if self._is_searched(region_of(zone)))

    def unlisted_zones(self) -> list[str]:
        """Returns the zones that must be asked one by one. The catalog's would not do, as it has only GPU zones."""
        if note := skipping_note():
            pulumi.warn(note)
        regions = filter(self._is_searched, sorted(self.known.silent if self.known else self.regions))
        answers = _answers("getZones", ({"project": self.id, "region": region} for region in regions))
        return sorted(zone for answer in answers for zone in answer.get("names") or [])

    def _is_searched(self, region: str) -> bool:
        return self.is_home(region) or not is_skipped(region)


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]


def _answers(function: str, questions: Iterable[dict[str, str]]) -> list[Answer]:
    answers = []
    for answer in ask_each(function, questions):
        if isinstance(answer, Exception):
            raise lookup_failed("the project's zones", answer)
        answers.append(answer)
    return answers


def _index(project: str, prefix: str, regions: Answer) -> Index | None:
    """Connects to Google only after a real provider has answered: not a mock, a stand-in or an unconfigured one."""
    if STAND_IN_LISTS in regions:
        return Index.of(regions[STAND_IN_LISTS], prefix)
    if is_mocked() or not regions:
        return None
    # Imported late, since most runs find their VM at once.
    from gpurig.clouds.gcp.client import Google

    try:
        with as_api_errors():
            return Google(_provider_settings(), project).index(prefix)
    except CloudApiError as error:
        pulumi.info(f"Asking each zone, which is slower, because the disks and VMs could not be listed: {error}.")
        return None


def _provider_settings() -> Settings:
    if not (provider := explicit_provider("gcp")):
        return cloud_config()
    # Its outputs would not do: they lack every setting that is not a string, such as externalCredentials.
    if not (state := state_of(provider)):
        raise CloudApiError("the provider's settings are not known")
    return {f"gcp:{key}": one if isinstance(one, str) else json.dumps(one) for key, one in state.items() if one}
