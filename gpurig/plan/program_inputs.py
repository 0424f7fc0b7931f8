"""What passes between `gpurig` and the Pulumi programs that it runs."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import TypeAdapter

from gpurig.plan.facts import Facts

# How `gpurig up` names the zone to try after a stock-out.
ZONE_VARIABLE = "GPURIG_FALLBACK_ZONE"
# How it names the GPU to try, as MODEL[:COUNT], if the stack allows several.
GPU_VARIABLE = "GPURIG_FALLBACK_GPU"
# Set by `gpurig allow`, whose update must go through while the VM is stopped or has edits waiting.
FIREWALL_ONLY_VARIABLE = "GPURIG_FIREWALL_ONLY"
# Regions, or `all`, that the user leaves out of the search beyond a stack's own regions. Not a key of the stack file:
# what is skipped could hide a data disk, so it should not outlast the outage that called for it.
SKIP_VARIABLE = "GPURIG_SKIP_REGIONS"
# The output in which a component records what it is about to create. Its name must not change.
INTENTS_OUTPUT = "intents"
# The providers give a snapshot 10 or 20 minutes, and a full disk of some terabytes takes hours.
COPY_TIME_LIMIT = "24h"


class Search(NamedTuple):
    # The zones, or on AWS regions, to ask first.
    places: Sequence[str]
    subnet: str | None = None
    machine_type: str | None = None
    # Searches the other places even after the VM is found, in case disks were left there.
    everywhere: bool = False
    nodes: int = 1
    # Also finds the kept disks of nodes that left the cluster long ago. Used together with `everywhere`.
    every_node: bool = False


def skipped_regions() -> list[str]:
    return os.environ.get(SKIP_VARIABLE, "").lower().replace(",", " ").split()


def is_skipped(region: str = "all") -> bool:
    """Returns whether the region is skipped. Without a region, whether all are, so that none need be listed."""
    return not {region, "all"}.isdisjoint(skipped_regions())


def skipping_note() -> str | None:
    """Returns the warning to show after a search that skipped regions, or None if none are skipped."""
    if not (regions := skipped_regions()):
        return None
    where = "beyond the stack's own regions" if is_skipped() else f"in {', '.join(regions)}"
    return f"{SKIP_VARIABLE} is set, so a VM or a data disk {where} would not be found."


def how_to_skip(region: str = "all") -> str:
    """Returns the remedy for a failed lookup beyond the stack's own regions."""
    where = "in another region" if region == "all" else f"in {region}"
    value = ",".join([*skipped_regions(), region])
    return f"Nothing was changed. Try later; or, if this stack has nothing {where}, set {SKIP_VARIABLE}={value}."


def facts_to_json(facts: Facts) -> str:
    return TypeAdapter(Facts).dump_json(facts).decode()


def facts_from_json(text: str) -> Facts:
    return TypeAdapter(Facts).validate_json(text)
