"""Reads a stack's state, inspects its machine and plans its file, overlapping the slow parts."""

from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from gpurig.base.problems import refuse
from gpurig.doctor.live.gather import gather
from gpurig.plan.facts import FABRIC_SETTING
from gpurig.remote.ssh import Access
from gpurig.state import State
from gpurig.state.holdings import recorded_facts
from gpurig.state.target import Target, own_state
from gpurig.state.target_backend import try_export

if TYPE_CHECKING:
    from gpurig.doctor.live.case import Case


def read_state(target: Target) -> State:
    if target.component:
        return target.component.state
    with ThreadPoolExecutor() as pool:
        exporting = pool.submit(try_export, target)
        # This import takes as long as the export, so the two are overlapped.
        import gpurig.doctor.live.desired  # noqa: F401
    if exporting.result().deployment:
        return own_state(target, exporting.result())
    from gpurig.engine import calls, operations

    # The usual, slower way can explain what went wrong.
    with calls.engine_errors():
        return operations.state_of(target)


def require_access(state: State, target: Target) -> Access:
    if (access := state.access) is None:
        fix = f"Run `{target.up_command}`"
        fix += ", or check the host as it is with `gpurig doctor --host`." if target.is_host else "."
        raise refuse("no-machine", target.name, "There is no machine.", fix)
    return access


def inspect_deployed(target: Target, state: State, rank: int | None) -> "Case":
    """Inspects the machine and returns the input for the checks. For a cluster, `state` is the node's own state."""
    from gpurig.doctor.live.case import Case
    from gpurig.doctor.live.desired import DesiredStack
    from gpurig.doctor.live.facts import Facts

    vm, jobs = recorded_facts(state).vm, {job["step"]: job for job in state.jobs.values()}
    desired = DesiredStack(target, rank, vm is not None and FABRIC_SETTING in vm.settings, state.resources)
    with ThreadPoolExecutor() as pool:
        gathering = pool.submit(gather, require_access(state, target), desired.request(jobs))
        # A host's plan depends on the gathered facts, so only a host has to wait for them here.
        stack = desired.stack(jobs, gathering.result().get("host") if target.is_host else None)
        Facts.model_rebuild()
        return Case(Facts.model_validate(gathering.result()), stack)
