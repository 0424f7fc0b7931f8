"""Takes over the resources that a lost state, or another state, has created."""

from collections.abc import Callable

from gpurig.base.problems import Refused
from gpurig.engine import moving, strays
from gpurig.engine.calls import Say
from gpurig.engine.down import remove_guests
from gpurig.engine.erase import mark_disks
from gpurig.engine.facts import look_up, places_of, plan_with
from gpurig.engine.present import refreshed_state
from gpurig.engine.remains import remains_of
from gpurig.engine.workspace import open_stack
from gpurig.plan.facts import Facts
from gpurig.sandbox import stack as sandbox
from gpurig.state import ownership
from gpurig.state.placement import place_conflict, place_named, place_of
from gpurig.state.target import Kind, Target
from gpurig.state.target_backend import backend_of


def take_over(target: Target, say: Say, agree: Callable[[list[str], Facts], None]) -> None:
    """Prepares `up --adopt`. Deletes a VM that the state does not list, since only the other state has its key."""
    with open_stack(target, create=True) as stack:
        assert stack is not None
        state = strays.adopt(stack, target, refreshed_state(stack, target, say), say)
        state = moving.settle(stack, target, state, say, may_continue=True)
        if problem := place_conflict(target.name, place_of(state), place_named(target.cloud.name, target.file.config)):
            raise Refused([problem])
        config = stack.get_all_config()
    if target.kind == Kind.SANDBOX:
        if not state.machine and (guests := sandbox.guests_of(target.name)):
            agree([str(guest.folder) for guest in guests.values()], sandbox.look_up(target.name))
            remove_guests(target.name)
    elif target.cloud.provider:
        facts = look_up(target, config) if target.cloud.has_vms else Facts()
        if any(vm.id not in state.ids for vm in ownership.vms_in(facts)) or not state.ids:
            # Plans first, so that the VM is not deleted for an update that would then be refused.
            zone = target.file.default_zone(target.cloud.name)
            plan_with(target, facts.with_each(Facts.without_vm)._replace(default_zone=zone))
        with remains_of(target, config, facts, places_of(target), state.ids) as remains:
            if remains.ids:
                agree(remains.ids, facts)
                remains.delete(say)
        for disk in (disks := ownership.disks_in(facts)):
            say(f"Taking over the data disk {disk.id} ({disk.size_gb} GB).")
        mark_disks(target, config, disks, backend_of(target).owner)
