"""Wraps calls of Pulumi's operations, to handle Ctrl-C, stale locks, output and errors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from pulumi import automation

from gpurig.base.problems import Refused
from gpurig.engine import recovery
from gpurig.engine.workspace import INTERRUPTED, deferring_ctrl_c
from gpurig.state import State, pulumi_errors

T = TypeVar("T")
Say = Callable[[str], None]
Watch = Callable[[automation.EngineEvent], None]


def run_to_completion(stack: automation.Stack, operation: Callable[[], T]) -> T:
    """Runs the operation to its end. After Ctrl-C, raises KeyboardInterrupt: a cancelled run may report success."""
    with deferring_ctrl_c(keeps_errors=True):
        return recovery.retry_after_stale_lock(stack, operation)


def was_interrupted(error: automation.CommandError) -> bool:
    """Returns whether Ctrl-C was pressed. Pulumi finishes pending work first, so the error may show another cause."""
    return INTERRUPTED in getattr(error, "__notes__", ())


def cause_of(failure: automation.CommandError | Refused) -> str:
    return (failure.problems if isinstance(failure, Refused) else pulumi_errors.explain(str(failure)))[0].message


def display_options(say: Say) -> dict[str, Any]:
    return {"on_output": say, "color": "never", "suppress_progress": True, "suppress_outputs": True}


def count_changes(summary: automation.UpdateSummary) -> int:
    return sum(number for operation, number in (summary.resource_changes or {}).items() if operation != "same")


def destroy(stack: automation.Stack, say: Say, watch: Watch | None = None) -> int:
    """Deletes everything that the state lists, and returns the number of resources. `watch` replaces the output."""
    display = display_options(say)
    display.update(on_event=watch, on_output=None if watch else say)
    return count_changes(run_to_completion(stack, lambda: stack.destroy(show_secrets=False, **display)).summary)


def destroy_only(stack: automation.Stack, urns: list[str]) -> None:
    """Deletes these resources, if any, and what depends on them."""
    if urns:
        run_to_completion(stack, lambda: stack.destroy(target=urns, target_dependents=True, show_secrets=False))


def restore_outputs(stack: automation.Stack, before: State) -> None:
    """Restores the stack's and components' outputs. A targeted update stores them with edits that it did not apply."""
    kept = {one["urn"]: one["outputs"] for one in before.resources if not one.get("custom") and "outputs" in one}
    now = State.of(stack).deployment
    resources = [one | {"outputs": kept[one["urn"]]} if one["urn"] in kept else one for one in now["resources"]]
    if resources != now["resources"]:
        recovery.write_state(stack, now | {"resources": resources})


@contextmanager
def engine_errors() -> Iterator[None]:
    try:
        yield
    except automation.CommandError as error:
        if was_interrupted(error):
            raise KeyboardInterrupt from None
        raise Refused(pulumi_errors.explain(str(error))) from None
