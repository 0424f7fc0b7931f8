"""Runs `up` and `start`, and reads the state for other commands."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pulumi import automation

from gpurig.base.problems import refuse
from gpurig.clouds import providers
from gpurig.engine import component_vms, moving
from gpurig.engine.calls import Say, count_changes
from gpurig.engine.present import refreshed_state
from gpurig.engine.update import Choices, Update
from gpurig.engine.workspace import open_stack, open_with_state
from gpurig.gke import kubeconfig
from gpurig.machine.remembered import forget
from gpurig.sandbox import stack as sandbox
from gpurig.state import State
from gpurig.state.target import Kind, Target, own_state


@dataclass(frozen=True)
class Outcome:
    changes: int
    outputs: dict[str, Any] = field(default_factory=dict)
    state: State = field(default_factory=lambda: State({}))
    has_started: bool = False


def up(
    target: Target,
    say: Say,
    approve: Callable[[], bool] | None,
    before: Callable[[State | None], None],
    choices: Choices,
) -> Outcome:
    """Updates the stack. With `approve`, previews and asks first. `before` gets the state, or None before any step."""
    forget(target)
    with open_stack(target, create=True) as stack:
        assert stack is not None
        update = Update(stack, target, say, choices)
        return _outcome(update, update.run(approve, before))


def _outcome(update: Update, result: automation.UpResult) -> Outcome:
    outputs = {name: "[secret]" if name == kubeconfig.OUTPUT else one.value for name, one in result.outputs.items()}
    return Outcome(
        count_changes(result.summary), outputs, state=update.finished(result), has_started=update.has_started
    )


def start(target: Target, say: Say, choices: Choices) -> Outcome:
    if not target.can_power_off:
        message = "gpurig does not start or stop an existing host."
        raise refuse("unsupported", "machine.cloud", message, "Switch it on yourself.")
    forget(target)
    if target.kind == Kind.SANDBOX:
        target.require_own_folder()
        if not (guests := sandbox.guests_of(target.name).values()):
            raise target.not_up()
        stopped = [guest for guest in guests if not guest.supervisor()]
        for guest in stopped:
            guest.start()
        return Outcome(len(stopped))
    if component := target.component:
        if not component.state.machine:
            raise target.not_up()
        return Outcome(component_vms.start(target, component, say), state=component.state)
    with open_stack(target) as stack:
        state = moving.settle(stack, target, refreshed_state(stack, target, say), say) if stack else State({})
        urns = [power["urn"] for cloud in providers().values() for power in state.of_type(cloud.power)]
        if not stack or not urns:
            raise target.not_up()
        update = Update(stack, target, say, choices)
        return _outcome(update, update.start(urns, state))


def discard_rehearsal(target: Target) -> None:
    forget(target)
    for resource_id in target.stand_in.ids():
        target.stand_in.remove(resource_id)
    shutil.rmtree(target.folder, ignore_errors=True)


def state_of(target: Target) -> State:
    with open_with_state(target) as (_, state):
        return own_state(target, state)
