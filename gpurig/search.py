"""What passes between `gpurig` and the Pulumi programs that it runs."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import TypeAdapter

from gpurig.plan import Facts

# How `gpurig up` names the zone to try after a stock-out.
ZONE_VARIABLE = "GPURIG_FALLBACK_ZONE"
# Set by `gpurig allow`, whose update must go through while the VM is stopped or has edits waiting.
FIREWALL_ONLY_VARIABLE = "GPURIG_FIREWALL_ONLY"
# The providers give a snapshot 10 or 20 minutes, and a full disk of some terabytes takes hours.
COPY_TIME_LIMIT = "24h"


class Search(NamedTuple):
    # The zones, or on AWS regions, to ask first.
    places: Sequence[str]
    subnet: str | None = None
    machine_type: str | None = None
    # Asks the others even when the VM has been found, for the sake of disks left there.
    everywhere: bool = False
    nodes: int = 1


def facts_text(facts: Facts) -> str:
    return TypeAdapter(Facts).dump_json(facts).decode()


def facts_in(text: str) -> Facts:
    return TypeAdapter(Facts).validate_json(text)
