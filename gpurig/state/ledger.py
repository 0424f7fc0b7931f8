"""Records when each of a stack's resources was billed, and at what list price. Pure, except for `read` and `write`."""

import math
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from gpurig.base.files import replace_file
from gpurig.base.problems import refuse
from gpurig.clouds.inventory import MACHINE
from gpurig.state.holdings import Billed


class Span(BaseModel):
    what: str
    id: str
    hourly: float | None
    # Seconds since the epoch.
    start: float
    end: float

    @property
    def hours(self) -> float:
        return (self.end - self.start) / 3600


class Ledger(BaseModel):
    format: Literal[1] = 1
    spans: list[Span] = []
    # The id of the VM whose last run is recorded up to its stop.
    seen_stopping: str | None = None
    # The same for a cluster's other nodes, by rank.
    workers_seen_stopping: dict[int, str | None] = {}

    @classmethod
    def read(cls, path: Path) -> "Ledger":
        try:
            return cls.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return cls()
        except ValidationError:
            message = "This record of costs is damaged, or from a newer gpurig."
            fix = "Use the gpurig that wrote it, or delete it to restart the count."
            raise refuse("stored-data", str(path), message, fix) from None

    def write(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        replace_file(path, self.model_dump_json(indent=1).encode())

    def add(self, item: Billed, start: float, end: float) -> None:
        """Adds a billed period. Time that is already recorded keeps its price, so this is idempotent."""
        # An image's journal may hold the boots of the machine that it was made from.
        start = max(start, item.since or start)
        own = (span for span in self.spans if span.id == item.id and _same_kind(span, item))
        known = sorted(own, key=lambda span: span.start)
        touching = [span for span in known if span.start < end and start < span.end]
        # A type changes only across a stop, so the rest of a boot costs what its beginning did.
        hourly = touching[0].hourly if touching and item.what == MACHINE else item.hourly
        before = next((span for span in known if span.end == start), None)
        for span in [*touching, None]:
            gap_end = span.start if span else end
            if start < gap_end and before and (before.hourly, before.what) == (hourly, item.what):
                before.end = gap_end
            elif start < gap_end:
                self.spans.append(Span(what=item.what, id=item.id, hourly=hourly, start=start, end=gap_end))
            if span:
                start, before = max(start, span.end), span

    def stopped_vm(self, rank: int) -> str | None:
        return self.workers_seen_stopping.get(rank) if rank else self.seen_stopping

    def note_stopped_vm(self, rank: int, vm_id: str | None) -> None:
        if rank:
            self.workers_seen_stopping[rank] = vm_id
        else:
            self.seen_stopping = vm_id

    @property
    def running_hours(self) -> float:
        """Returns the hours during which any node ran."""
        seconds, reached = 0.0, -math.inf
        for span in sorted((span for span in self.spans if span.what == MACHINE), key=lambda span: span.start):
            seconds += max(0, span.end - max(span.start, reached))
            reached = max(reached, span.end)
        return seconds / 3600

    @property
    def unpriced(self) -> list[str]:
        return sorted({span.what for span in self.spans if span.hourly is None})

    @property
    def total(self) -> float | None:
        """Returns the cost so far, or None if the machine's own price is unknown."""
        return None if MACHINE in self.unpriced else sum(span.hours * (span.hourly or 0) for span in self.spans)


def _same_kind(span: Span, item: Billed) -> bool:
    """Returns whether both or neither are the machine. A boot disk has its VM's id; a disk's `what` can change."""
    return (span.what == MACHINE) == (item.what == MACHINE)
