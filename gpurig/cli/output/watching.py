"""Shows an update as it runs: a line for each event, and on a terminal a live table of what is under way."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from pulumi import automation
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from gpurig.base.names import ACROSS_NODES, NODE_MARK
from gpurig.base.problems import JSON_MARK
from gpurig.cli.output.report import Report, duration, printable
from gpurig.clouds import provider_of_type
from gpurig.engine.calls import Watch
from gpurig.plan.payload import RESULT_MARK
from gpurig.state.nodes import is_step, node_names, split_name

# The words printed at the start and at the end of each operation that is shown.
_WORDS = {
    "create": ("creating", "created"),
    "create-replacement": ("creating", "created"),
    "update": ("updating", "updated"),
    "import": ("reattaching", "reattached"),
    "import-replacement": ("reattaching", "reattached"),
    "delete": ("deleting", "deleted"),
    "delete-replaced": ("deleting", "deleted"),
}
_STEP_WORDS = ("started", "done")
# The resources that each node has one of, besides its steps.
_PER_NODE = ("vm", "guest", "data", "address")
_MAX_NODES_NAMED = 4


@dataclass
class _Operation:
    name: str
    since: float
    doing: str
    ending: str
    # None on a single machine, and for resources that the nodes share.
    node: int | None = None

    @property
    def title(self) -> str:
        return self.name if self.node is None else f"[node {self.node}] {self.name}"


def _is_data(work: _Operation, message: str) -> bool:
    """Returns whether a command printed this for gpurig to read. A guest's command answers with bare JSON."""
    return message.startswith((RESULT_MARK, JSON_MARK)) or (work.name == "guest" and message.startswith("{"))


def _is_shown(kind: str, name: str, is_delete: bool) -> bool:
    """Returns whether an operation on a resource other than a step gets a line."""
    if provider := provider_of_type(kind):
        # Pulumi reports a delete when a data disk only leaves the state.
        return not (is_delete and kind == provider.disk)
    return name == "guest" or (is_delete and name == "installation")


class Watcher:
    """Turns the engine's events into lines."""

    def __init__(self, prefix: str, say: Callable[[str], None], every_line: bool, nodes: Sequence[str] = ()) -> None:
        """`nodes` are the planned nodes' names, by rank."""
        self._prefix, self._say, self._every_line = prefix, say, every_line
        self._ranks = {name.removeprefix(prefix + NODE_MARK): rank for rank, name in enumerate(nodes) if rank}
        self._under_way: dict[str, _Operation] = {}
        self._warned: set[str] = set()
        self._lock = threading.Lock()
        self.step_seconds: dict[str, float] = {}
        self.seconds_by_node = {0: self.step_seconds}

    def __call__(self, event: automation.EngineEvent) -> None:
        if event.resource_pre_event:
            self._begin(event.resource_pre_event.metadata)
        elif event.res_outputs_event:
            self._end(event.res_outputs_event.metadata, failed=False)
        elif event.res_op_failed_event:
            self._end(event.res_op_failed_event.metadata, failed=True)
        elif diagnostic := event.diagnostic_event:
            self._on_diagnostic(diagnostic.urn or "", diagnostic.severity, diagnostic.message.strip())

    def _begin(self, resource: automation.StepEventMetadata) -> None:
        *_, types, full_name = resource.urn.split("::", 3)
        (mark, name), words = split_name(self._prefix, full_name), _WORDS.get(resource.op.value)
        if is_step(types.split("$"), name):
            words = _STEP_WORDS if words and words[0] != "deleting" else None
        elif not (words and _is_shown(resource.type, name, is_delete=words[0] == "deleting")):
            words = None
        if not words:
            return
        node = int(mark) if mark.isdigit() else self._ranks.get(mark)
        if self._ranks and not mark and name != ACROSS_NODES and (words is _STEP_WORDS or name in _PER_NODE):
            node = 0
        work = _Operation(name, time.monotonic(), *words, node)
        with self._lock:
            self._under_way[resource.urn] = work
        if self._every_line:
            self._say(f"{work.title}: {words[0]}")

    def _end(self, resource: automation.StepEventMetadata, failed: bool) -> None:
        with self._lock:
            work = self._under_way.pop(resource.urn, None) if resource.op.value in _WORDS else None
        if work:
            seconds = time.monotonic() - work.since
            self._say(f"{work.title}: {'failed after' if failed else f'{work.ending} in'} {duration(seconds)}")
            if work.ending == _STEP_WORDS[1]:
                spent = self.seconds_by_node.setdefault(work.node or 0, {})
                spent[work.name] = round(spent.get(work.name, 0) + seconds, 1)

    def _on_diagnostic(self, urn: str, severity: str, message: str) -> None:
        """Prints a warning or a step's progress. Errors are reported at the end, with their remedy."""
        work = self._under_way.get(urn)
        if severity == "warning":
            if message not in self._warned:
                self._say(f"warning: {message.removeprefix('warning: ')}")
            self._warned.add(message)
        elif work and message and severity.startswith("info") and not _is_data(work, message):
            work.doing = printable(message.splitlines()[-1])
            if self._every_line and not message.startswith("|"):
                self._say(f"{work.title}: {work.doing}")

    def table(self) -> Table:
        """Returns the live table. A step that runs on several nodes has one row, with the earliest node's progress."""
        table, by_name = Table.grid(padding=(0, 2)), dict[str, list[_Operation]]()
        with self._lock:
            for work in self._under_way.values():
                by_name.setdefault(work.name, []).append(work)
        for first, *others in by_name.values():
            ranks = sorted(work.node for work in (first, *others) if work.node is not None)
            where = node_names(ranks) if len(ranks) <= _MAX_NODES_NAMED else f"{len(ranks)} nodes"
            name = Text(f"[{where}] {first.name}" if ranks else first.name)
            doing = Text(first.doing, no_wrap=True, overflow="ellipsis")
            table.add_row(name, duration(time.monotonic() - first.since), doing)
        return table


class _LiveLines:
    """Draws the live table only while work is under way, so that a prompt can be shown in between."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self.live: Live | None = None

    def say(self, line: str) -> None:
        self.console.print(Text(line), soft_wrap=True)

    def follow(self, watcher: Watcher) -> None:
        if not watcher.table().row_count:
            self.stop()
        elif self.live is None:
            self.live = Live(get_renderable=watcher.table, console=self.console, transient=True)
            self.live.start()

    def stop(self) -> None:
        if self.live:
            self.live.stop()
            self.live = None


@contextmanager
def watching(report: Report, prefix: str, times_steps: bool = True) -> Iterator[Watch]:
    """Yields a handler for engine events. With `times_steps`, adds each step's duration to the report on exit."""
    stream = sys.stderr if report.as_json else sys.stdout
    lines = _LiveLines(Console(file=stream)) if stream.isatty() else None
    nodes = report.fields.get("nodes", [])
    watcher = Watcher(prefix, lines.say if lines else report.say, lines is None, [node["name"] for node in nodes])

    def watch(event: automation.EngineEvent) -> None:
        watcher(event)
        if lines:
            lines.follow(watcher)

    try:
        yield watch
    finally:
        if lines:
            lines.stop()
        if times_steps:
            report.fields["step_seconds"] = watcher.step_seconds
        for node in nodes:
            node["step_seconds"] = watcher.seconds_by_node.get(node["node"], {})
