"""What growing or shrinking a cluster does."""

from typing import NamedTuple

from gpurig.clouds import cloud_named
from gpurig.plan.loss import what_is_lost
from gpurig.review.effects import DataChange
from gpurig.review.sides import Planned
from gpurig.state.nodes import node_names


class NodesChange(NamedTuple):
    # The nodes' ranks, or the hosts' addresses.
    added: list[str]
    removed: list[str]
    # A sentence for the verdict.
    brief: str
    detail: str


def nodes_change(base: Planned, head: Planned, is_replaced: bool) -> NodesChange | None:
    added = [worker for worker in head.workers if worker not in base.workers]
    removed = [worker for worker in base.workers if worker not in head.workers]
    if not (added or removed):
        return None
    before, after = len(base.workers) + 1, len(head.workers) + 1
    brief = f"{'Grows' if after > before else 'Shrinks'} from {before} to {after} node{'s' * (after > 1)}."
    sentences = [f"Adds {_named(added, head)}, where every step runs."] if added else []
    if removed and base.host:
        sentences.append(f"gpurig is removed from {_named(removed, base)}.")
    elif removed:
        sentences.append(f"Deletes {_named(removed, base)}, with {what_is_lost(bool(base.data_gb))}.")
    if not is_replaced:
        sentences.append("On the nodes that stay, only the steps below run.")
    return NodesChange(added, removed, brief if before != after else "Changes the hosts.", " ".join(sentences))


def with_nodes(data: DataChange, change: NodesChange | None, base: Planned, head: Planned) -> DataChange:
    if change is None or base.host or base.gke:
        return data
    if change.removed and not base.data_gb:
        detail = f"There are no data disks, so `/data` of {_named(change.removed, base)} is lost. Copy it off first."
        return DataChange(True, data.brief or "The data of the removed nodes is lost.", f"{data.detail} {detail}")
    if change.removed and base.asked.get("assumes_disk"):
        detail = f"The file names no data disks. `/data` of {_named(change.removed, base)} is lost if made without one."
        brief = data.brief or "The data of a removed node is lost if it has no data disk."
        return DataChange(True, brief, f"{data.detail} {detail} Run a preview to check.")
    if change.removed:
        billed = "" if cloud_named(base.cloud).runs_local_guests else ", and billed on top of the cost shown"
        more = f"The disks of {_named(change.removed, base)} are kept{billed}, until `gpurig down --delete-data`."
        return data._replace(brief=data.brief or "No data disk is deleted.", detail=f"{data.detail} {more}")
    more = " Each new node gets its own, or reattaches the one that it had." if head.data_gb else ""
    return data._replace(detail=data.detail + more)


def _named(workers: list[str], plan: Planned) -> str:
    if plan.host:
        return ", ".join(f"`{worker}`" for worker in workers)
    return f"nodes {workers[0]} to {workers[-1]}" if len(workers) > 2 else node_names(list(map(int, workers)))
