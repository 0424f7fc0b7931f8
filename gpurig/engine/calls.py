"""How the engine's operations are called."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from pulumi import automation

from gpurig.base.problems import Refused
from gpurig.engine import recovery
from gpurig.state import State, pulumi_errors

T = TypeVar("T")
Say = Callable[[str], None]
_INTERRUPTED = "The user pressed Ctrl-C."


def to_the_end(stack: automation.Stack, operation: Callable[[], T]) -> T:
    """Ctrl-C reaches Pulumi too. Leaving before it has wound down would cut its output pipe and kill it.

    Raises KeyboardInterrupt after that, since a cancelled operation may report success.
    """
    caught: list[int] = []
    before = signal.signal(signal.SIGINT, lambda number, _: caught.append(number))
    try:
        result = recovery.past_dead_lock(stack, operation)
    except automation.CommandError as error:
        if caught:
            error.add_note(_INTERRUPTED)
        raise
    finally:
        signal.signal(signal.SIGINT, before)
    if caught:
        raise KeyboardInterrupt
    return result


def was_interrupted(error: automation.CommandError) -> bool:
    """Pulumi lets what is under way end first, so the error may read as a stock-out or a drop all the same."""
    return _INTERRUPTED in getattr(error, "__notes__", ())


def shown(say: Say) -> dict[str, Any]:
    return {"on_output": say, "color": "never", "suppress_progress": True, "suppress_outputs": True}


def count(summary: automation.UpdateSummary) -> int:
    return sum(count for operation, count in (summary.resource_changes or {}).items() if operation != "same")


def restore_outputs(stack: automation.Stack, before: State) -> None:
    """Even a targeted update stores the outputs of the stack and its components, with edits that it did not apply."""
    kept = {one["urn"]: one["outputs"] for one in before.resources if not one.get("custom") and "outputs" in one}
    now = State.of(stack).deployment
    resources = [one | {"outputs": kept[one["urn"]]} if one["urn"] in kept else one for one in now["resources"]]
    if resources != now["resources"]:
        stack.import_stack(automation.Deployment(3, now | {"resources": resources}))


@contextmanager
def engine_errors() -> Iterator[None]:
    try:
        yield
    except automation.CommandError as error:
        if was_interrupted(error):
            raise KeyboardInterrupt from None
        raise Refused(pulumi_errors.explain(str(error))) from None
