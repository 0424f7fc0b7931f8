"""Asks from outside about a machine that ssh does not reach: whether it is stopped, why, and how its jobs ended.

Every daily command imports this, so Pulumi is loaded only where a cloud is asked.
"""

from contextlib import suppress
from typing import Literal

from gpurig.base import paths
from gpurig.base.problems import Refused
from gpurig.clouds import providers
from gpurig.clouds.api_calls import CloudApiError, Settings
from gpurig.machine.jobs import Job
from gpurig.machine.last_known import LastKnown, after_stop
from gpurig.rehearsal.cloud import StandInCloud
from gpurig.sandbox import stack as sandbox
from gpurig.sandbox.guest import Guest
from gpurig.state import State
from gpurig.state.holdings import recorded_vm, recorded_vms
from gpurig.state.target import Kind, Target

Power = Literal["running", "stopped", "gone", "unknown"]


def power_of(target: Target) -> dict[int, Power]:
    """Returns each node's power by rank. It takes no lock, and changes no state."""
    if target.kind == Kind.SANDBOX:
        guests = sandbox.guests_of(target.name).items()
        return {0: "gone", **{rank: "running" if guest.supervisor() else "stopped" for rank, guest in guests}}
    return _power_in_cloud(target) if target.cloud.has_vms else {0: "unknown"}


def _power_in_cloud(target: Target) -> dict[int, Power]:
    from pulumi import automation

    from gpurig.engine import component_vms
    from gpurig.engine.facts import look_up
    from gpurig.engine.workspace import open_stack

    if target.component:
        with suppress(automation.CommandError, Refused, OSError):
            vms = recorded_vms(state := component_vms.refreshed(target.component))
            powers: dict[int, Power] = {
                rank: "running" if vm.power == "running" else "stopped" for rank, vm in vms.items()
            }
            return {node.rank: powers.get(node.rank, "gone") for node in state.nodes}
    else:
        with suppress(automation.CommandError, Refused, OSError), open_stack(target) as stack:
            if stack and (state := State.of(stack)).zone:
                found = look_up(target, stack.get_all_config(), also=[state.zone])
                nodes = ((node.rank, found.of_node(node.rank)) for node in state.nodes)
                return {rank: ("stopped" if one.vm_stopped else "running") if one.vm else "gone" for rank, one in nodes}
    return {0: "unknown"}


def stopped_ranks(target: Target) -> list[int]:
    return [rank for rank, power in power_of(target).items() if power == "stopped"]


def was_preempted(target: Target, state: State, ranks: list[int]) -> bool:
    """Returns whether the cloud stopped all these nodes, and not a person. Raises CloudApiError."""
    if target.is_stand_in(state):
        return True
    vms = [vm for rank, vm in recorded_vms(state).items() if rank in ranks]
    return all(providers()[vm.cloud].was_preempted(vm, _settings(target)) for vm in vms)


def channel_for_ends(target: Target, state: State) -> str | None:
    """Returns where the machine is to leave its jobs' ends. A guest must never ask a metadata address."""
    if not target.can_power_off:
        return None
    vm = recorded_vm(state)
    return providers()[vm.cloud].ends_channel if vm and not target.is_stand_in(state) else "console"


def jobs_when_stopped(target: Target, state: State) -> list[Job]:
    told, vm = "", recorded_vm(state)
    with suppress(CloudApiError, OSError):
        if guest := _guest_of(target, state):
            told = (guest.folder / "console.log").read_text(encoding="utf-8", errors="replace")
        elif vm and not target.is_stand_in(state):
            told = providers()[vm.cloud].told_ends(vm, _settings(target))
    known = LastKnown(state)
    # The next boot empties a console.
    known.note_jobs(found := after_stop(known.jobs(), told))
    return found


def _guest_of(target: Target, state: State) -> Guest | None:
    if target.kind == Kind.SANDBOX:
        return sandbox.guest_of(target.name)
    if not ((vm := recorded_vm(state)) and target.is_stand_in(state)):
        return None
    folder = target.stand_in.folder if target.kind == Kind.REHEARSAL else paths.stand_in_cloud_folder(vm.cloud)
    [resource] = state.nodes[0].state.of_type(providers()[vm.cloud].vm)
    return StandInCloud(folder).guest(resource["id"]) if folder else None


def _settings(target: Target) -> Settings:
    from gpurig.engine import component_vms
    from gpurig.engine.workspace import config_values, open_stack

    if target.component:
        return component_vms.settings_of(target.component)
    with open_stack(target) as stack:
        return config_values(stack.get_all_config()) if stack else {}
