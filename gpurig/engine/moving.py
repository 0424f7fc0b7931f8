"""Begins, concludes and rolls back a move. The old machine and its disks stay until the new machine is verified."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pulumi import automation

from gpurig.base.problems import Problem, Refused
from gpurig.clouds import providers
from gpurig.clouds.api_calls import CloudApiError
from gpurig.config.stackfile import project_name
from gpurig.engine import move, recovery, strays
from gpurig.engine.calls import Say, cause_of, destroy_only, was_interrupted
from gpurig.engine.erase import erase_disks
from gpurig.engine.facts import look_up, spec_of
from gpurig.engine.present import refreshed_state, vms
from gpurig.engine.stack_status import Status
from gpurig.engine.stop import CloudStop
from gpurig.engine.workspace import config_values
from gpurig.machine import spending
from gpurig.plan.facts import Facts
from gpurig.planner.machine import lies_in
from gpurig.state import State, aside, ownership, pulumi_errors
from gpurig.state.aside import Move
from gpurig.state.holdings import billed_together, holdings, recorded_vms
from gpurig.state.nodes import unfinished_move
from gpurig.state.target import Target
from gpurig.state.target_backend import backend_of


def begin(stack: automation.Stack, target: Target, state: State, facts: Facts, zones: list[str], say: Say) -> Move:
    """Stops the old machine, so that its disks are copied at rest, and sets it aside. `state` is freshly refreshed."""
    # A VM that was just created, beside one that was denied, holds nothing and accepts no login to stop it.
    fresh = [node for node in state.nodes if not (node.state.machine or node.state.steps)]
    if unused := [urn for node in fresh for urn in vms(node.state)]:
        destroy_only(stack, unused)
        state = State.of(stack)
    if any(vm.power != "stopped" for vm in recorded_vms(state).values()):
        stopped = CloudStop(stack, target, say).run(state, lambda lost: say(f"Its stop loses {' and '.join(lost)}."))
        if stopped.state == "unknown":
            not_moved = Problem("error", "cloud-error", target.name, "It was not moved.", "Try again.")
            raise Refused([*stopped.problems, not_moved])
    spending.update_ledger(target, state := State.of(stack))
    erase_disks(target, stack.get_all_config(), [one for one in facts.together.data_disks if not one.ever_attached])
    held = list(facts.used_disks.values())
    record = Move(
        began=int(time.time()),
        count=max(state.moves, *(node.vm.moves if node.vm else 0 for node in facts.nodes)) + 1,
        origin=str(held[0].zone if held else facts.together.vm_zone),
        zones=zones,
        had_vm=bool(vms(state)),
        disks=[disk.id for disk in ownership.disks_in(facts)],
        originals=[str(disk.serial) for disk in held],
    )
    recovery.write_state(stack, aside.set_aside(state if state.resources else _empty(target, state), record))
    return record


def _empty(target: Target, state: State) -> State:
    """Returns a state that lists only the stack itself, which is missing after `down`."""
    project = project_name(target.file.project)
    urn = f"urn:pulumi:{target.name}::{project}::pulumi:pulumi:Stack::{project}-{target.name}"
    return State(state.deployment | {"resources": [{"urn": urn, "type": "pulumi:pulumi:Stack", "custom": False}]})


@contextmanager
def rollback_on_failure(stack: automation.Stack, target: Target, say: Say) -> Iterator[None]:
    """Rolls the move back after any failure except in the new VM's setup, since a scarce GPU is worth a retry."""
    try:
        yield
    except BaseException as error:
        try:
            if record := aside.open_move(state := State.of(stack)):
                if vms(state) and not _ends_the_move(error):
                    say(" ".join(unfinished_move(target, record)))
                else:
                    say("Going back. Ctrl-C leaves that to the next command.")
                    roll_back(stack, target, say)
        except (automation.CommandError, Refused) as failure:
            say(f"Could not go back: {cause_of(failure)} `gpurig start {target.arguments}` tries again.")
        raise


def _ends_the_move(error: BaseException) -> bool:
    if isinstance(error, automation.CommandError):
        return was_interrupted(error) or pulumi_errors.was_denied(str(error))
    return isinstance(error, KeyboardInterrupt)


def settle(stack: automation.Stack, target: Target, state: State, say: Say, may_continue: bool = False) -> State:
    """Ends a move that an earlier run left, unless this run is to continue it. `state` is freshly refreshed."""
    if not (record := aside.move_in(state)):
        return state
    if record.is_final:
        return conclude(stack, target, state, say)
    if may_continue and vms(state) and _is_wanted(target, state):
        if not _has_run_since(stack, target, aside.former(state), record):
            return state
        say(f"The old VM in {record.origin} has run since its disk was copied, so the copy is out of date.")
    say("A move was left unfinished. Going back.")
    return roll_back(stack, target, say)


def _is_wanted(target: Target, state: State) -> bool:
    wanted = spec_of(target).machine
    return not wanted.zones or lies_in(wanted, state.zone, wanted.zones)


def _has_run_since(stack: automation.Stack, target: Target, former: State, record: Move) -> bool:
    """Returns whether the old VM has run since the move began, as after a start from the cloud's console."""
    for vm in recorded_vms(former).values():
        if vm.power != "stopped":
            return True
        if target.is_stand_in(former):
            continue
        with suppress(CloudApiError):
            if providers()[vm.cloud].last_run(vm, config_values(stack.get_all_config()))[0] > record.began:
                return True
    return False


def clear_new(stack: automation.Stack, target: Target, record: Move, say: Say) -> None:
    """Deletes what an attempt has created. No command logs in to the new machine, so its disks hold no new work."""
    state = strays.adopt(stack, target, refreshed_state(stack, target, say), say)
    spending.update_ledger(target, state)
    destroy_only(stack, [one["urn"] for one in aside.own_in_cloud(state)])
    config = stack.get_all_config()
    facts = look_up(target, config, also=aside.zones_of(state), nearby=True)
    new = [disk for disk in ownership.disks_in(facts) if disk.zone in record.zones and disk.id not in record.disks]
    own = ownership.own_disks(facts, backend_of(target).claim(state))
    erase_disks(target, config, [disk for disk in new if disk in own])


def roll_back(stack: automation.Stack, target: Target, say: Say) -> State:
    record = aside.move_in(State.of(stack))
    assert record
    clear_new(stack, target, record, say)
    _delete_snapshots(stack, target, record, say)
    recovery.write_state(stack, (before := aside.former(State.of(stack))).deployment)
    if vms(before):
        stopped = f" `gpurig start {target.arguments}` starts it." * (not all(vms(before).values()))
        say(f"The machine is in {record.origin} as before, with all its files.{stopped}")
    return State.of(stack)


def conclude(stack: automation.Stack, target: Target, state: State, say: Say) -> State:
    """Deletes the move's snapshots and record, once the update that made the new machine has deleted the old one."""
    if not (record := aside.move_in(state)) or aside.has_former(state):
        return state
    _delete_snapshots(stack, target, record, say)
    recovery.write_state(stack, aside.without_record(state))
    return State.of(stack)


def before_down(stack: automation.Stack, target: Target, state: State, say: Say) -> State:
    """Deletes a move's copies and snapshots, which `destroy` misses. No failure may keep `down` from a billed VM."""
    try:
        if (record := aside.move_in(state)) and record.is_final:
            _delete_snapshots(stack, target, record, say)
        elif record:
            return settle(stack, target, state, say)
    except (automation.CommandError, Refused) as failure:
        if isinstance(failure, automation.CommandError) and was_interrupted(failure):
            raise
        say(f"Could not undo the move: {cause_of(failure)}")
        return State.of(stack)
    return state


def as_status_shows(state: State) -> State:
    return aside.former(state) if aside.open_move(state) and not vms(state) else state


def add_move_to_status(status: Status, state: State) -> None:
    """Adds an unfinished move's warning and resources to the status, since a lookup finds only the newer VM."""
    if not (record := aside.move_in(state)):
        return
    status.warn("unfinished", *unfinished_move(status.target, record))
    for other in (state, aside.former(state)):
        known = {item.id for item in status.billed}
        status.billed += [item for item in billed_together(status.cloud, holdings(other)) if item.id not in known]


def _delete_snapshots(stack: automation.Stack, target: Target, record: Move, say: Say) -> None:
    zones = [record.origin, *record.zones]
    move.delete_snapshots(target, stack.get_all_config(), record.originals, record.began, zones, say)
