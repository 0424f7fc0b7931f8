"""Asks the nodes of a stack what they are doing, for its status."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from gpurig.base.problems import Refused
from gpurig.clouds import cloud_named, providers
from gpurig.engine.stack_status import Status
from gpurig.machine.jobs import folder_of, idle_state, list_jobs
from gpurig.machine.services import list_services
from gpurig.machine.usage import read_usage
from gpurig.plan.payload import MAC_SCRIPTS
from gpurig.remote.ssh import Connection
from gpurig.state import State
from gpurig.state.holdings import Holding
from gpurig.state.nodes import in_parallel
from gpurig.state.target import Kind, Target

# A cluster's state is the first of these that any of its nodes is in.
_STATES = ("running", "unknown", "stopped", "absent")


def inspect_nodes(status: Status, held: list[Holding], inspect: Callable[[Status, Holding], None]) -> list[Status]:
    """Fills in the status from its nodes, and returns a status for each of `held`."""
    if len(held) == 1:
        inspect(status, held[0])
        return [status]
    every = [Status(status.target, status.cloud, rank=one.rank) for one in held]
    in_parallel(lambda index: inspect(every[index], held[index]), range(len(held)))
    # Any other node has left the cluster, and only its disks remain.
    pairs = zip(every, held, strict=True)
    nodes = [node for node, one in pairs if one.rank == 0 or one.state.resources or node.state != "absent"]
    for name in ("type", "zone", "seen", "jobs", "services", "idle", "has_told_idle", "silence"):
        setattr(status, name, getattr(nodes[0], name))
    status.state = min((node.state for node in nodes), key=_STATES.index)
    status.nodes = nodes if len(nodes) > 1 else []
    for node in status.nodes:
        _warn_if_down(node, status.state)
    status.problems += [problem for node in nodes for problem in node.problems]
    return every


def _warn_if_down(node: Status, whole: str) -> None:
    """Warns of a node that is stopped or gone, unless all nodes are, or the node has a warning already."""
    if node.state in ("stopped", "absent") and node.state != whole and not node.problems:
        message = "It was stopped or killed." if node.state == "stopped" else "Its machine is gone."
        node.warn("stopped" if node.state == "stopped" else "no-machine", message, _restore_fix(node.target))


def _restore_fix(target: Target) -> str:
    return f"{target.how_to_restore_node}."


def ask_the_machine(status: Status, state: State) -> None:
    if (access := state.access) is None:
        return
    is_host = cloud_named(status.cloud).uses_existing_machines
    fixes = [_restore_fix(status.target)] if status.rank is not None and not is_host else []
    if status.cloud in providers() and status.target.kind == Kind.BACKEND:
        fixes.append(status.target.how_to_allow)
    is_mac = any(step.get("script", "").startswith(MAC_SCRIPTS) for step in state.jobs.values())
    # A cluster's nodes are asked in parallel already, and a jump host admits only so many logins at once.
    pool = ThreadPoolExecutor(4 if status.rank is None else 1)
    usage = pool.submit(read_usage, access, is_host)
    # Only that request has a time limit, so the others wait for a sign of life.
    if not is_mac and (Connection(access).is_shared or not usage.exception()):
        jobs, services = pool.submit(list_jobs, access, folder_of(state)), pool.submit(list_services, state)
        idle = None if is_host else pool.submit(idle_state, access)
    pool.shutdown(wait=False)
    try:
        status.seen = usage.result()
    except (Refused, OSError) as error:
        status.silence = str(error).rstrip(".")
        status.warn("unreachable", f"ssh could not connect: {status.silence}.", " ".join(fixes))
    if status.seen and status.seen.overdue:
        status.warn("insecure", str(status.seen.overdue), f"Run `gpurig upgrade {status.target.arguments}`.")
    if status.seen is None or is_mac:
        return
    with warn_on_error(status, "Its jobs could not be listed"):
        status.jobs = jobs.result()
    with warn_on_error(status, "Its services could not be asked"):
        status.services = services.result()
    if idle:
        with warn_on_error(status, "Idle stop could not be asked"):
            status.idle, status.has_told_idle = idle.result(), True


@contextmanager
def warn_on_error(status: Status, what: str) -> Iterator[None]:
    try:
        yield
    except (Refused, OSError) as error:
        status.warn("not-checked", f"{what}: {str(error).rstrip('.')}.")
