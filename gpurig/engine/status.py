"""Finds a stack's current status. Takes no lock and changes no state, so it works during an `up`."""

from gpurig.engine.node_status import ask_the_machine, inspect_nodes
from gpurig.engine.power import jobs_when_stopped
from gpurig.engine.reading import reach
from gpurig.engine.stack_status import Status
from gpurig.plan.gke import COMPONENT_TYPE as GKE_TYPE
from gpurig.sandbox import stack as sandbox
from gpurig.state import State
from gpurig.state.holdings import Billed, Holding, holdings, recorded_cloud
from gpurig.state.target import Kind, Target, own_state

_HOST_TYPE = "gpurig:host:Machine"


def status_of(target: Target) -> Status:
    """Returns the status, or raises Refused. Whatever may be billed is looked up anew, and never remembered."""
    state = None
    if not target.cloud.provider and target.kind != Kind.REHEARSAL:
        state = reach(target).state
    if state is None or recorded_cloud(state) or state.of_type(GKE_TYPE):
        status, state = _from_backend(target)
    else:
        _fill_without_cloud(status := _blank(target, state), state)
    if status.state == "stopped":
        status.jobs = jobs_when_stopped(target, state) or None
    return status


def _blank(target: Target, state: State) -> Status:
    cloud = "host" if state.of_type(_HOST_TYPE) else recorded_cloud(state) or target.cloud.name
    return Status(target, cloud, is_stand_in=target.is_stand_in(state))


def _from_backend(target: Target) -> tuple[Status, State]:
    from gpurig.engine import calls, cloud_status, workspace  # loads Pulumi

    with calls.engine_errors(), workspace.open_with_state(target) as (stack, read):
        status = _blank(target, state := own_state(target, read))
        if not cloud_status.fill_status(status, stack, state):
            _fill_without_cloud(status, state)
    return status, state


def _fill_without_cloud(status: Status, state: State) -> None:
    target = status.target
    if target.kind == Kind.SANDBOX:
        _in_the_sandbox(status, state)
    elif state.of_type(_HOST_TYPE) or (target.component and not target.can_power_off):
        inspect_nodes(status, holdings(state), _inspect_host)


def _inspect_host(status: Status, held: Holding) -> None:
    if held.state.machine:
        ask_the_machine(status, held.state)
        status.state = "running" if status.seen else "unknown"


def _in_the_sandbox(status: Status, state: State) -> None:
    held = holdings(state, sandbox.look_up(status.target.name))
    status.billed = [
        Billed("data disk", disk.id, f"{disk.size_gb} GB, {disk.id}", 0, node=one.rank if len(held) > 1 else None)
        for one in held
        for disk in one.facts.data_disks
    ]
    inspect_nodes(status, held, _inspect_guest)


def _inspect_guest(status: Status, held: Holding) -> None:
    if (guest := sandbox.guest_of(status.target.name, held.rank)).exists:
        status.state = "running" if guest.supervisor() else "stopped"
    if status.state == "running":
        ask_the_machine(status, held.state)
