"""The order of what a fail-over does, with the engine and the cloud left out."""

import signal
import subprocess
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from pulumi import automation
from support.plans import refused_with
from support.ssh import NOWHERE

from gpurig.config import stackfile
from gpurig.engine import failover, move, moving, update
from gpurig.engine.calls import run_to_completion
from gpurig.plan.facts import DiskFacts, Facts, VmFacts
from gpurig.remote.ssh import Connection
from gpurig.state import State
from gpurig.state.target import Target

A, B, C = "us-central1-a", "us-central1-b", "us-central1-f"
STOCK_OUT = "The zone does not have enough resources available"
DROP = "wait: remote command exited without exit status or exit signal"


def error(text):
    return automation.CommandError(automation.CommandResult("", f"error: {text}", 1))


def interrupted(text):
    def operation(**_):
        signal.raise_signal(signal.SIGINT)
        raise error(text)

    return operation


def disk(zone, day=1, **more):
    return DiskFacts(zone, zone, 100, False, True, "pd-balanced", created=f"2026-12-0{day}T00:00:00Z")._replace(**more)


@pytest.fixture
def target():
    machine = f"machine={{cloud: gcp, gpu: T4, zones: [{A}, {B}, {C}]}}"
    return Target(stackfile.load("gcp-t4-exla", [machine, "disks.data=100GB"]), "cloud", use_lock=False)


@pytest.fixture
def stack():
    return Mock(**{"export_stack.return_value.deployment": {}, "workspace.env_vars": {}})


@pytest.fixture
def run(monkeypatch, stack, target):
    run = SimpleNamespace(facts=Facts(data_disks=(disk(A),)), said=[], copy=Mock(), clear=Mock(), attempt=Mock())
    monkeypatch.setattr(failover, "look_up", lambda *_, **__: run.facts)
    monkeypatch.setattr(failover, "refreshed_state", lambda *_: State({}))
    for name in ("begin", "clear_new", "roll_back"):
        monkeypatch.setattr(moving, name, Mock())
    monkeypatch.setattr(failover.Failover, "_clear", run.clear)
    monkeypatch.setattr(move, "copier", lambda *_: nullcontext(run.copy))
    one = failover.Failover(stack, target, run.said.append, lambda _: True, check_quota=False, had_vm=True)
    run.after = lambda failure: one.after(failure, run.attempt)
    return run


def test_after_ctrl_c_no_other_zone_is_tried(run, stack):
    with pytest.raises(automation.CommandError) as raised:
        run_to_completion(stack, interrupted(STOCK_OUT))
    with pytest.raises(automation.CommandError):
        run.after(raised.value)
    run.attempt.assert_not_called()


def test_a_zone_without_room_for_the_copy_is_passed_over(run):
    run.copy.side_effect = [error(STOCK_OUT), disk(C)]
    run.after(error(STOCK_OUT))
    run.attempt.assert_called_once_with(C)


def test_a_disk_of_this_run_is_not_copied_even_if_the_cloud_calls_it_attached(run, stack, target):
    fresh = failover.Failover(stack, target, run.said.append, Mock(), False, had_vm=False, starts_empty=True)
    fresh.after(error(STOCK_OUT), run.attempt)
    run.attempt.assert_called_once_with(B)
    run.copy.assert_not_called()
    assert not run.clear.call_args.args[0].data_disks[0].ever_attached


@pytest.mark.parametrize(("starts_empty", "keeps_disk"), [(True, False), (False, True)])
def test_a_new_instance_that_gets_no_address_is_deleted(run, stack, target, starts_empty, keeps_disk):
    run.facts = Facts(data_disks=(disk(A, attached=True),), vm=VmFacts({}, 50), vm_zone=A)
    first = failover.Failover(stack, target, run.said.append, Mock(), False, had_vm=False, starts_empty=starts_empty)
    with pytest.raises(automation.CommandError):
        first.after(error("api error AddressLimitExceeded"), run.attempt)
    assert run.clear.call_args.args[0].data_disks[0].ever_attached == keeps_disk
    run.clear.reset_mock()
    with pytest.raises(automation.CommandError):
        run.after(error("api error AddressLimitExceeded"))
    run.clear.assert_not_called()


def test_giving_up_names_the_disk_that_is_still_billed(run):
    run.attempt.side_effect = error(STOCK_OUT)
    with refused_with("stock-out", "machine.zones"):
        run.after(error(STOCK_OUT))
    assert run.said[-1] == f"The data disk is kept in {A}, and billed."


@pytest.mark.parametrize("vm", [None, VmFacts({}, 50)], ids=["any VM", "another state's VM"])
def test_a_disk_that_a_vm_outside_the_state_writes_to_is_not_copied(run, vm):
    run.facts = Facts(data_disks=(disk(A, attached=True),), vm=vm, vm_zone=vm and A)
    with refused_with("conflict", "disks.data", "attached"):
        run.after(error(STOCK_OUT))
    run.copy.assert_not_called()
    run.clear.assert_not_called()


@pytest.fixture
def updating(monkeypatch, stack, target):
    monkeypatch.setattr(update, "refreshed_state", lambda *_: State({}))
    monkeypatch.setattr(update, "look_up", Mock(side_effect=error("no credentials")))
    return update.Update(stack, target, print, update.Choices(note=Mock()))


def test_a_failed_look_beforehand_costs_the_quota_check_and_not_the_update(updating, stack):
    assert updating.run(None, lambda _: None) is stack.up.return_value
    [warning] = updating.choices.note.call_args.args[0]
    assert (warning.code, warning.message) == ("not-checked", "Quota was not checked: no credentials")


def test_after_ctrl_c_a_dropped_connection_is_not_made_again(updating, stack):
    stack.up.side_effect = interrupted(DROP)
    with pytest.raises(automation.CommandError):
        updating.run(None, lambda _: None)
    assert stack.up.call_count == 1


@pytest.mark.parametrize("steps", [{}, {"verify": ("urn", "hash")}])
def test_only_a_verified_machine_finishes_a_move(monkeypatch, updating, steps):
    state = SimpleNamespace(machine=True, access=NOWHERE, has_moved_disk=True, steps=steps, of_type=lambda _: [])
    state.nodes = [SimpleNamespace(rank=0, state=state)]
    monkeypatch.setattr(State, "of", lambda _: state)
    monkeypatch.setattr(update, "look_up", Mock())
    monkeypatch.setattr(update, "spending", Mock())
    monkeypatch.setattr(move, "finish", finish := Mock())
    updating.finished(Mock(**{"summary.resource_changes": {"update": 1}}))
    assert finish.called == bool(steps)


def test_originals_are_deleted_one_by_one_from_the_oldest(monkeypatch, target):
    deleted = []
    monkeypatch.setattr(Connection, "run", lambda *_: subprocess.CompletedProcess([], 0, "1700000000\n3\n"))
    monkeypatch.setattr(
        move, "erase_disks", lambda _target, _config, disks: deleted.append([one.zone for one in disks])
    )
    facts = Facts(data_disks=(disk(C, 3, copy_of="2"),), vm_zone=C, superseded_disks=(disk(A, 2), disk(B, 1)))
    move.finish(target, {}, facts, NOWHERE, print)
    assert deleted == [[B], [A]]
