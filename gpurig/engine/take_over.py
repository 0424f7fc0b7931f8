"""Takes over what a lost or another state has made."""

from collections.abc import Callable

from gpurig import ownership
from gpurig.engine import moving, strays
from gpurig.engine.calls import Say
from gpurig.engine.clouds import CLOUDS
from gpurig.engine.down import remove_guests
from gpurig.engine.erase import mark_disks
from gpurig.engine.facts import look_up, places_of, plan_with
from gpurig.engine.placement import moved, place_named, place_of
from gpurig.engine.present import present_state
from gpurig.engine.remains import remains_of
from gpurig.engine.target import Target
from gpurig.engine.workspace import backend_of, open_stack
from gpurig.found import Facts
from gpurig.problems import Refused
from gpurig.sandbox import stack as sandbox


def take_over(target: Target, say: Say, agree: Callable[[list[str], Facts], None]) -> None:
    """Before `up --adopt`. A VM that the state does not list is deleted, since only the other state has its key."""
    with open_stack(target, create=True) as stack:
        assert stack is not None
        state = strays.adopt(stack, target, present_state(stack, target, say), say)
        state = moving.settle(stack, target, state, say, may_go_on=True)
        if problem := moved(target.name, place_of(state), place_named(target.cloud_name, target.file.config)):
            raise Refused([problem])
        config = stack.get_all_config()
    if target.kind == "sandbox":
        if not state.machine and (guests := sandbox.guests_of(target.name)):
            agree([str(guest.folder) for guest in guests.values()], sandbox.look_up(target.name))
            remove_guests(target.name)
    elif target.cloud_name in (*CLOUDS, "gke"):
        facts = look_up(target, config) if target.cloud_name in CLOUDS else Facts()
        if any(vm.id not in state.ids for vm in ownership.vms_in(facts)) or not state.ids:
            # What would be refused afterwards must not cost the VM first.
            plan_with(
                target,
                facts.with_each(Facts.without_vm)._replace(default_zone=target.file.default_zone(target.cloud_name)),
            )
        with remains_of(target, config, facts, places_of(target), state.ids) as remains:
            if remains.ids:
                agree(remains.ids, facts)
                remains.delete(say)
        for disk in (disks := ownership.disks_in(facts)):
            say(f"Taking over the data disk {disk.id} ({disk.size_gb} GB).")
        mark_disks(target, config, disks, backend_of(target).owner)
