"""Facts about AWS's Elastic Fabric Adapter. Only the plan of a cluster on AWS loads them."""

from functools import cache
from pathlib import Path

import tomli

from gpurig.catalog.models.base import Entry, Sourced


class Installer(Sourced):
    version: str
    url: str
    sha256: str
    # Those for which it has NCCL's plugin.
    systems: list[str]


class Cards(Entry):
    first: int = 0
    count: int
    types: list[str]


class EfaFacts(Entry):
    installer: Installer
    cards: list[Cards]

    def cards_of(self, instance_type: str) -> range:
        """The network cards that take an EFA."""
        found = (range(one.first, one.first + one.count) for one in self.cards if instance_type in one.types)
        return next(found, range(0))


@cache
def efa_facts() -> EfaFacts:
    text = (Path(__file__).parent / "tables" / "efa.toml").read_text(encoding="utf-8")
    return EfaFacts.model_validate(tomli.loads(text))
