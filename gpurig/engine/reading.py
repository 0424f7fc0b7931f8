"""Reads a stack's state for a command that works on its machine. Loads Pulumi's SDK only if it has to."""

from gpurig.machine import remembered
from gpurig.state import State
from gpurig.state.target import Target, own_state
from gpurig.state.target_backend import try_export


def state_of(target: Target) -> State:
    """Returns the whole state, from the backend."""
    if target.component:
        return target.component.state
    if (exported := try_export(target)).deployment:
        return own_state(target, exported)
    # The slower way can explain what went wrong.
    from gpurig.engine import calls, operations

    with calls.engine_errors():
        return operations.state_of(target)


def reach(target: Target) -> remembered.Reached:
    return remembered.reach(target, lambda: state_of(target))


def daily_state(target: Target) -> State:
    """Returns enough of the state to work on the machine, and shares the connection to it. Seldom runs Pulumi."""
    return reach(target).state
