"""Reads Google's "GPU locations" page, as HTML or saved as Markdown."""

import html
import re
from collections import defaultdict
from dataclasses import dataclass

from gpurig.catalog.rebuild.sources import Credit, expect, expect_licence, parsing

NAME = 'Google Cloud documentation, "GPU locations"'
URL = "https://docs.cloud.google.com/compute/docs/regions-zones/gpu-regions-zones"

_REGION = r"[a-z]+-[a-z]+\d+"
_ZONE = rf"{_REGION}-(?:ai\d+)?[a-z]\b"
_HEADER = "Zone Location Zone type GPU machine type"
_NOTES = "Limited availability regions and zones"
# Matches a series' whole name, so that "A4X Max" is not taken for "A4".
_SERIES = r"\b[A-Z]\d+[A-Z]?(?:\+\w+)?(?: [A-Z][a-z]+| \([^)]*\))?"


@dataclass(frozen=True)
class Locations:
    credit: Credit
    by_series: dict[str, set[str]]
    # Types that the page's notes confine to fewer zones than their series has.
    by_type: dict[str, set[str]]


def read_locations(data: bytes) -> Locations:
    with parsing(NAME, data):
        text = _words(data.decode())
        updated = re.findall(r"Last updated (\d{4}-\d\d-\d\d)", text)
        expect(updated, 'it does not end with "Last updated" and a date')
        expect_licence(text, "Creative Commons Attribution 4.0")
        expect(_HEADER in text, f'it has no table headed "{_HEADER}"')
        rows, found, notes = text.partition(_HEADER)[2].partition(_NOTES)
        expect(found, f'"{_NOTES}" does not follow the table')
        credit = Credit(NAME, URL, updated[0], updated[0], "CC-BY-4.0", "Google")
        return Locations(credit, _by_series(rows), _by_type(notes))


def _words(page: str) -> str:
    """Returns the text without markup, so that HTML and Markdown parse alike and restyling the page breaks nothing."""
    return " ".join(re.sub(r"[|`•*]", " ", html.unescape(re.sub(r"<[^>]*>", " ", page))).split())


def _by_series(rows: str) -> dict[str, set[str]]:
    zones = defaultdict(set)
    cells = re.split(f"({_ZONE})", rows)[1:]
    expect(cells, "its table has no zones")
    for zone, row in zip(cells[::2], cells[1::2], strict=True):
        offered = re.findall(_SERIES, row)
        expect(offered, f"the row for {zone} names no machine series")
        for series in offered:
            zones[series].add(zone)
    return dict(zones)


def _by_type(notes: str) -> dict[str, set[str]]:
    zones = {}
    for name, places in re.findall(r"the (\S+) machine is only available in\b(.*?)(?= For | Feature |$)", notes):
        listed = re.findall(rf"({_REGION})-([a-z](?:,[a-z])*)\b", places)
        expect(listed, f"the note on {name} names no zones")
        zones[name] = {f"{region}-{letter}" for region, letters in listed for letter in letters.split(",")}
    return zones
