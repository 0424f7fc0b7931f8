"""Reads a running machine's usage: its GPUs, its boots, and the work that a stop would interrupt."""

import re
import shlex
from datetime import UTC, datetime
from typing import NamedTuple

from gpurig.base import paths
from gpurig.remote.ssh import Access, Connection, last_error_line

_TIMEOUT_SECONDS = 60
_LOG_BYTES = 1_000_000


class GpuUse(NamedTuple):
    name: str
    # These are None for a GPU that is split by MIG.
    utilization_percent: int | None
    memory_used_mib: int | None
    memory_total_mib: int | None


class OverdueUpdates(NamedTuple):
    """The held kernel or driver is over 30 days old, and is not known to be current."""

    days: int
    # The packages that have a newer version. Empty if apt's lists are too old to tell.
    newer: list[str]

    def __str__(self) -> str:
        age = f"The kernel and driver are held, and have had no security update for {self.days} days."
        if not self.newer:
            return f"{age} apt has not looked for one in a month."
        more = f" and {len(self.newer) - 3} more" if len(self.newer) > 3 else ""
        return f"{age} A newer version is waiting for {', '.join(self.newer[:3])}{more}."


class MachineUsage(NamedTuple):
    gpus: list[GpuUse]
    # Each boot's start and end, in seconds since the epoch. The last is the current boot.
    boots: list[tuple[float, float]]
    # Such as "step driver".
    busy_with: list[str]
    has_scratch_files: bool
    overdue: OverdueUpdates | None = None


def read_usage(access: Access, is_host: bool = False) -> MachineUsage:
    """Returns the machine's usage, or raises ConnectionError."""
    script = (paths.BOOTSTRAP / "tools" / "glance.sh").read_text(encoding="utf-8")
    return parse_usage(run_with_timeout(access, "bash -s" if is_host else "sudo -n bash -s ours", script))


def run_with_timeout(access: Access, command: str, stdin: str = "") -> str:
    """Returns the output of a command that has a short timeout. Raises ConnectionError on any failure."""
    done = Connection(access).run(command, stdin, _TIMEOUT_SECONDS)
    if done.returncode != 0:
        raise ConnectionError(last_error_line(done))
    return done.stdout


def tail_command(logs: list[str]) -> str:
    return shlex.join(["tail", "-c", str(_LOG_BYTES), "--", *logs])


def parse_usage(output: str) -> MachineUsage:
    def marked(kind: str) -> list[str]:
        return re.findall(rf"gpurig\|{kind}\|(.*)", output)

    if not marked("time"):
        raise ConnectionError("its answer was cut short")
    now = float(marked("time")[0])
    # The table's layout differs between versions of systemd, but each row has a first and a last entry.
    rows = (re.findall(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", row) for row in marked("boot"))
    boots = [(_seconds(row[0]), _seconds(row[1])) for row in rows if len(row) == 2]
    if boots:
        boots[-1] = (boots[-1][0], now)
    else:
        boots = [(now - float(uptime), now) for uptime in marked("uptime")]
    # Without a driver, nvidia-smi prints a sentence in place of the table.
    tables = [row for row in (line.split(", ", 3) for line in marked("gpu")) if len(row) == 4]
    gpus = [GpuUse(row[3], *(int(cell) if cell.isdigit() else None for cell in row[:3])) for row in tables]
    return MachineUsage(gpus, boots, marked("busy"), bool(marked("scratch")), _overdue(marked("overdue")))


def _overdue(lines: list[str]) -> OverdueUpdates | None:
    rows = re.findall(r"(?m)^(\d+) (\S+) (newer|unknown)$", "\n".join(lines))
    newer = [row for row in rows if row[2] == "newer"]
    days = [int(row[0]) for row in newer or rows]
    return OverdueUpdates(max(days), sorted(row[1] for row in newer)) if rows else None


def _seconds(utc: str) -> float:
    return datetime.fromisoformat(utc).replace(tzinfo=UTC).timestamp()
