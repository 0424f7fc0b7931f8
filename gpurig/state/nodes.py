"""Selects the nodes that a command acts on, and runs work on them in parallel."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from gpurig.base.names import ACROSS_NODES, NODE_MARK
from gpurig.base.problems import Problem, refuse
from gpurig.remote.ssh import Access
from gpurig.state import Node, State, aside

if TYPE_CHECKING:
    from gpurig.state.target import Target

Item = TypeVar("Item")
Answer = TypeVar("Answer")
# A jump host's sshd starts to drop logins when more than ten are under way.
AT_ONCE = 8
_STEP_PARENTS = ("gpurig:index:Bootstrap", "gpurig:index:Mtu", "gpurig:gke:Verify")


def chosen_nodes(target: "Target", state: State, rank: int | None = None) -> list[Node]:
    """Returns all nodes, or the one that --node names."""
    # Rolling back a move deletes the new machine's disks, so nobody may work there until it is verified.
    if record := aside.open_move(state):
        raise refuse("unfinished", target.name, *unfinished_move(target, record))
    if not any(node.state.machine for node in state.nodes):
        raise target.not_up()
    if not (found := [node for node in state.nodes if rank in (None, node.rank)]):
        last = state.nodes[-1].rank
        fix = f"Its nodes are 0 to {last}." if last else "It is a single machine, node 0."
        raise refuse("usage", "--node", f"{target.name} has no node {rank}.", fix)
    return found


def access_to(target: "Target", node: Node) -> Access:
    if (access := node.state.access) is None:
        raise refuse("no-machine", f"node {node.rank}", "It has no machine.", f"Run `{target.up_command}`.")
    return access


def in_parallel(work: Callable[[Item], Answer], items: Sequence[Item]) -> list[Answer]:
    if len(items) == 1:
        return [work(items[0])]
    pool = ThreadPoolExecutor(AT_ONCE)
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)


def problem_on_node(rank: int, problem: Problem) -> Problem:
    name = f"node {rank}"
    return problem if problem.path.startswith(name) else replace(problem, path=f"{name}: {problem.path}".rstrip(": "))


def node_names(ranks: Sequence[int]) -> str:
    return f"node{'s' * (len(ranks) != 1)} {', '.join(map(str, ranks))}"


def split_name(prefix: str, name: str) -> tuple[str, str]:
    """Splits a resource's name into its node's mark (a rank, a host's digest, or "" for the head) and the rest."""
    if not name.startswith(prefix + NODE_MARK):
        return "", name.removeprefix(f"{prefix}-")
    mark, _, own = name.removeprefix(prefix + NODE_MARK).partition("-")
    return mark, own


def is_step(types: Sequence[str], own_name: str) -> bool:
    """Returns whether a resource is a step. `types` are its parents' types and its own, as in its URN."""
    return types[-1].startswith("command:") and (own_name == ACROSS_NODES or any(one in _STEP_PARENTS for one in types))


def unfinished_move(target: "Target", record: aside.Move) -> tuple[str, str]:
    """Returns the message and the fix for an unfinished move."""
    kept = "The old VM, stopped, and its disks" if record.had_vm else "The original disks"
    message = f"The move out of {record.origin} is not finished. {kept} are kept, with any snapshot, and billed."
    back = f" `gpurig start {target.arguments}` goes back to the old VM." if record.had_vm else ""
    return message, f"`{target.up_command}` continues the move.{back * (not record.is_final)}"
