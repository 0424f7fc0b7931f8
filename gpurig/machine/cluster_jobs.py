"""Jobs that have one part on each node of a cluster. The parts end together; see bootstrap/jobs/peers.py."""

import queue
import secrets
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from gpurig.base.problems import Refused, refuse
from gpurig.machine import jobs
from gpurig.machine.jobs import Job
from gpurig.remote.ssh import Access
from gpurig.state import State
from gpurig.state.nodes import AT_ONCE, Answer, in_parallel

# How long to wait for a lost or disconnected node after all other parts have ended.
LOST_NODE_TIMEOUT_SECONDS = 5
_LONGEST_LINE = 1 << 16
# The job's state is the first of these that any part has.
_STATES = ("running", "waiting", "failed", "interrupted", "cancelled", "succeeded")

Failure = ConnectionError | Refused
Event = Job | jobs.Output | jobs.ConnectionLost | Failure


class JobNode(NamedTuple):
    rank: int
    access: Access
    folder: str | None = None


class NodesFailed(Exception):
    def __init__(self, failures: Mapping[int, Failure]) -> None:
        self.failures = failures


@dataclass(frozen=True)
class ClusterJob:
    # By rank. A part is missing if its node did not answer, or has since been replaced.
    parts: Mapping[int, Job]

    @property
    def job(self) -> Job:
        """Returns the parts merged into one job, whose `ended_by` is the node that failed or was lost."""
        parts = list(self.parts.values())
        if parts[0].node_count == 1:
            return parts[0]
        state = min(map(_overall_state, parts), key=_STATES.index)
        whole = replace(parts[0], state=state, exit_status=None, ended=None, ended_by=None)
        if not whole.is_over:
            return whole
        culprit = self._culprit(state) if state in ("failed", "interrupted") else None
        decisive = parts[0] if culprit is None else self.parts.get(culprit)
        ended = max((part.ended for part in parts if part.ended), default=None)
        return replace(whole, exit_status=decisive.exit_status if decisive else None, ended=ended, ended_by=culprit)

    def _culprit(self, state: str) -> int:
        """Returns the node that failed first. One failure causes others; the head tells every node which was first."""
        agreeing = {rank: part for rank, part in self.parts.items() if _overall_state(part) == state}
        blamed = Counter(part.ended_by for part in agreeing.values() if part.ended_by is not None)
        return blamed.most_common(1)[0][0] if blamed else min(agreeing, key=lambda rank: agreeing[rank].ended or 0)

    @property
    def fields(self) -> dict[str, Any]:
        nodes = [
            {"node": rank, "state": part.state, "exit_status": part.exit_status} for rank, part in self.parts.items()
        ]
        return asdict(self.job) | {"nodes": nodes}


def _overall_state(part: Job) -> str:
    return "failed" if part.state == "cancelled" and part.ended_by is not None else part.state


def merge_job_lists(listed: Mapping[int, Sequence[Job]]) -> list[ClusterJob]:
    """Returns the cluster's jobs, oldest first, merged from each node's own list."""
    found: dict[tuple[int, int], dict[int, Job]] = {}
    for rank in sorted(listed):
        for part in listed[rank]:
            found.setdefault((part.id, rank if part.node_count == 1 else -1), {})[rank] = part
    return [ClusterJob(found[key]) for key in sorted(found)]


def jobs_named(wholes: Sequence[ClusterJob], which: str | None) -> list[ClusterJob]:
    if not wholes:
        raise refuse("not-found", "JOB", "The cluster has no jobs.", "Start one with `gpurig run`.")
    if not (found := [whole for whole in wholes if which in (None, str(whole.job.id), whole.job.name)]):
        raise refuse("not-found", "JOB", f"There is no job {which!r}.", f"The latest are: {choices(wholes)}.")
    return found


def choices(wholes: Sequence[ClusterJob]) -> str:
    return ", ".join(f"{whole.job.id} ({whole.job.name})" for whole in wholes[-10:])


def ask_each(
    nodes: Sequence[JobNode], ask: Callable[[JobNode], Answer]
) -> tuple[dict[int, Answer], dict[int, Failure]]:
    """Runs `ask` on the nodes in parallel. Returns the answers and the failures, each by rank."""

    def attempt(node: JobNode) -> Answer | Failure:
        try:
            return ask(node)
        except (ConnectionError, Refused) as failure:
            return failure

    results = dict(zip((node.rank for node in nodes), in_parallel(attempt, nodes), strict=True))
    failures = {rank: one for rank, one in results.items() if isinstance(one, ConnectionError | Refused)}
    return {rank: one for rank, one in results.items() if not isinstance(one, ConnectionError | Refused)}, failures


def job_nodes(state: State) -> list[JobNode]:
    """Returns every node that has a machine."""
    return [JobNode(rank, own.access, jobs.folder_of(own)) for rank, _, own in state.nodes if own.access]


def list_everywhere(nodes: Sequence[JobNode]) -> tuple[list[ClusterJob], dict[int, Failure]]:
    lists, failures = ask_each(nodes, lambda node: jobs.list_jobs(node.access, node.folder))
    return merge_job_lists(lists), failures


def next_number(nodes: Sequence[JobNode]) -> tuple[int, dict[int, Failure]]:
    """Returns a job number that no reachable node has used, and the failures of the other nodes."""
    last, failures = ask_each(nodes, lambda node: jobs.last_number(node.access, node.folder))
    return max(last.values(), default=0) + 1, failures


def start_everywhere(nodes: Sequence[JobNode], wanted: Mapping[str, Any]) -> ClusterJob:
    """Starts the job on every node, or raises NodesFailed. No part runs its command until all have started."""
    number, failures = next_number(nodes)
    if failures:
        raise NodesFailed(failures)
    shared = {"size": len(nodes), "token": secrets.token_hex(16), "port": None}
    parts: dict[int, Job] = {}

    def start(node: JobNode) -> int | None:
        own = {"number": number, "cluster": shared | {"rank": node.rank}}
        # A worker without the head's folder must not fall back to its home. Hosts are exempt, as their homes differ.
        own |= {"workdir": parts[0].workdir} if node.rank and not node.folder else {}
        parts[node.rank], port = jobs.start_part(node.access, node.folder, {**wanted, **own})
        return port

    ports, failures = ask_each(nodes[:1], start)
    if not failures:
        shared["port"] = ports[0]
        failures = ask_each(nodes[1:], start)[1]
    if failures:
        cancel_parts([node for node in nodes if node.rank in parts], number)
        raise NodesFailed(failures)
    return ClusterJob(dict(sorted(parts.items())))


def cancel_parts(nodes: Sequence[JobNode], number: int) -> tuple[dict[int, Job], dict[int, Failure]]:
    return ask_each(nodes, lambda node: jobs.cancel_jobs(node.access, node.folder, str(number))[-1])


def read_parts(nodes: Sequence[JobNode], number: int, follow: bool, tail: int | None) -> Iterator[tuple[int, Event]]:
    """Yields the events of `read_job` from every node as they arrive. A node's failure is its last event."""
    events: queue.Queue[tuple[int, Event | None]] = queue.Queue(maxsize=256)
    logins, is_over = threading.Semaphore(AT_ONCE), threading.Event()

    def read(node: JobNode) -> None:
        try:
            reading = jobs.read_job(node.access, node.folder, str(number), follow, tail)
            with logins, suppress(StopIteration):
                events.put((node.rank, next(reading)))
            for event in reading:
                # Each failed try would otherwise start the wait for a lost node anew.
                if not (is_over.is_set() and isinstance(event, jobs.ConnectionLost) and not event.is_first):
                    events.put((node.rank, event))
        except (ConnectionError, Refused) as failure:
            events.put((node.rank, failure))
        finally:
            events.put((node.rank, None))

    for node in nodes:
        threading.Thread(target=read, args=(node,), daemon=True).start()
    reading_from, lost, given_up = {node.rank for node in nodes}, set[int](), set[int | None]()
    while reading_from:
        try:
            rank, event = events.get(
                timeout=LOST_NODE_TIMEOUT_SECONDS if is_over.is_set() and reading_from <= lost | given_up else None
            )
        except queue.Empty:
            yield from ((rank, ConnectionError("it no longer answers")) for rank in sorted(reading_from))
            return
        if event is None:
            reading_from.remove(rank)
            continue
        (lost.add if isinstance(event, jobs.ConnectionLost) else lost.discard)(rank)
        if isinstance(event, Job) and event.is_over:
            is_over.set()
            given_up.add(event.ended_by if event.state == "interrupted" else None)
        yield rank, event


class LinePrefixer:
    """Prefixes each line of a stream, and buffers a line until it is complete."""

    def __init__(self, prefix: str) -> None:
        self._prefix, self._partial, self._ended_in_return = prefix.encode(), b"", False

    def add(self, data: bytes) -> bytes:
        """Returns the completed lines. A carriage return also ends a line, so that a progress bar shows as it runs."""
        rest_of_ending = b"\n" if self._ended_in_return and data.startswith(b"\n") else b""
        self._ended_in_return = data.endswith(b"\r")
        lines = (self._partial + data.removeprefix(rest_of_ending)).splitlines(keepends=True)
        self._partial = lines.pop() if lines and not lines[-1].endswith((b"\n", b"\r")) else b""
        whole = rest_of_ending + b"".join(self._prefix + line for line in lines)
        return whole + (self.rest() if len(self._partial) > _LONGEST_LINE else b"")

    def rest(self) -> bytes:
        line, self._partial = self._partial, b""
        return line and self._prefix + line + b"\n"
