"""The base classes of the catalog's entries."""

from datetime import date

from pydantic import BaseModel, ConfigDict

# The first and the last version, both included.
Range = tuple[str, str]


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Source(Entry):
    what: str
    date: date


class Sourced(Entry):
    # Keys of sources.toml.
    sources: list[str]
