"""Lists the jobs that run on a deployed stack, and would end with its machines."""

from collections.abc import Collection

from gpurig.machine import cluster_jobs
from gpurig.sandbox import stack as sandbox
from gpurig.state import Node, State
from gpurig.state.consent import has_been_verified
from gpurig.state.holdings import recorded_vm
from gpurig.state.target import Kind, Target


def running_jobs(target: Target, state: State, ranks: Collection[int]) -> list[str]:
    """Describes the running jobs, assuming some if a running node cannot list them. `state` is freshly refreshed."""
    nodes = {node.rank: node for node in state.nodes if node.rank in ranks and _runs(target, node)}
    wholes, failures = cluster_jobs.list_everywhere([one for one in cluster_jobs.job_nodes(state) if one.rank in nodes])
    named = [f"job {whole.job.id} ({whole.job.name})" for whole in wholes if not whole.job.is_over]
    return named + [
        f"any job {f'on node {rank}' if len(state.nodes) > 1 else 'there'} (none could be listed: {why})"
        for rank, failure in failures.items()
        if has_been_verified(nodes[rank].name, state) and (why := str(failure).rstrip(". "))
    ]


def _runs(target: Target, node: Node) -> bool:
    if target.kind == Kind.SANDBOX:
        return bool(sandbox.guest_of(target.name, node.rank).supervisor())
    if vm := recorded_vm(node.state):
        return vm.power == "running"
    return bool(node.state.of_type("gpurig:host:Machine"))
