"""Handles two spot cases that the provider does not: a request that has lost its instance, and too early a start."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from pulumi import automation

from gpurig.base.names import NODE_MARK, resource_name
from gpurig.base.problems import Problem, refuse
from gpurig.clouds.api_calls import CloudApiError
from gpurig.clouds.aws import resources as aws
from gpurig.engine.calls import Say, was_interrupted
from gpurig.engine.workspace import config_values
from gpurig.state import State
from gpurig.state.target import Target

if TYPE_CHECKING:
    from gpurig.clouds.aws.spot import SpotMarket, SpotRequest

T = TypeVar("T")
# How long a request gets to register its instance's stop, and the pause between two attempts to start.
FOLLOW_SECONDS, PAUSE_SECONDS = 300, 15
_NOT_STARTABLE = "IncorrectSpotRequestState"
_INTERRUPTED = ("instance-stopped-no-capacity", "instance-stopped-by-price", "capacity-not-available", "price-too-low")


def cancel_stray_requests(stack: automation.Stack, target: Target, state: State, say: Say) -> None:
    """Cancels requests whose instance is gone. Call it before a refresh. A failure must not block `down`."""
    try:
        for market, stray in _strays(stack, target, state):
            say(f"The instance of spot request {stray.id} is gone. Cancelling it, so that it launches no other.")
            for instance in market.end(stray.id):
                say(f"Terminated {instance}, which it had launched.")
    except CloudApiError as unanswered:
        say(f"Could not cancel any spot request that has lost its instance: {unanswered}. See docs/aws.md.")


def warnings(stack: automation.Stack, target: Target, state: State) -> list[Problem]:
    try:
        strays = [stray for _, stray in _strays(stack, target, state)]
    except CloudApiError as unanswered:
        return [Problem("warning", "not-checked", target.name, f"Its spot requests could not be listed: {unanswered}.")]
    fix = f"`{target.up_command}` or `gpurig down {target.arguments}` ends both."
    return [Problem("warning", "still-billed", target.name, _what_it_does(stray), fix) for stray in strays]


def _what_it_does(stray: "SpotRequest") -> str:
    has_launched = stray.instance and stray.instance != stray.made_for
    another = f"has launched {stray.instance}" if has_launched else "will launch another"
    return f"Spot request {stray.id} has lost its instance and {another}, which is billed and has no idle stop."


def retry_until_startable(stack: automation.Stack, target: Target, say: Say, update: Callable[[], T]) -> T:
    """Retries an update until the spot request has registered the instance's stop. Does not retry an interruption."""
    deadline = None
    while True:
        try:
            return update()
        except automation.CommandError as error:
            if _NOT_STARTABLE not in str(error) or was_interrupted(error):
                raise
            statuses = _statuses(stack, target)
            deadline = deadline or time.monotonic() + FOLLOW_SECONDS
            if statuses.intersection(_INTERRUPTED) or (time.monotonic() > deadline and not statuses):
                raise
            if time.monotonic() > deadline:
                names = ", ".join(sorted(statuses))
                message = f"AWS does not let the spot instance start while its request is {names}."
                raise refuse("cloud-error", "machine.provisioning", message, "Try again in some minutes.") from None
        say("The spot request has not registered the instance's stop yet. Waiting.")
        time.sleep(PAUSE_SECONDS)


def _statuses(stack: automation.Stack, target: Target) -> set[str]:
    """Returns the statuses of the stack's spot requests, or none if AWS cannot be asked."""
    state = State.of(stack)
    with suppress(CloudApiError):
        ids = list(_recorded(state))
        return {request.status for market in _markets(stack, target, state) for request in market.requests(ids)}
    return set()


def _strays(stack: automation.Stack, target: Target, state: State) -> Iterator[tuple["SpotMarket", "SpotRequest"]]:
    """Yields the requests whose own instance is gone, so another deployment of this name keeps those that it uses."""
    recorded, name = _recorded(state), resource_name(target.name)
    wants_spot = str(target.file.machine_value("provisioning")).strip().lower() == "spot"
    if not (recorded or wants_spot or state.of_type(aws.TAG)):
        return
    for market in _markets(stack, target, state):
        found = market.requests(list(recorded), [f"{name}/*", f"{name}{NODE_MARK}*"])
        owned = {own: one._replace(made_for=own) for one in found if (own := recorded.get(one.id, one.made_for))}
        living = market.living(list(owned)) if owned else set()
        yield from ((market, request) for own, request in owned.items() if own not in living)


def _recorded(state: State) -> dict[str, str]:
    """Returns each spot instance's id, by the id of its request."""
    vms = state.of_type(aws.INSTANCE)
    return {request: vm["id"] for vm in vms if (request := vm.get("outputs", {}).get("spotInstanceRequestId"))}


def _markets(stack: automation.Stack, target: Target, state: State) -> list["SpotMarket"]:
    """Returns a market for each region with the stack's security group, without which a request cannot launch."""
    regions = {group["inputs"]["region"] for group in state.of_type(aws.SECURITY_GROUP)}
    if not regions or not has_client(target):
        return []
    from gpurig.clouds.aws.spot import SpotMarket

    settings = config_values(stack.get_all_config(), "aws")
    return [SpotMarket(settings, region) for region in sorted(regions)]


def has_client(target: Target) -> bool:
    """Returns whether to use a real client. For a stand-in, the real account would answer."""
    return not target.is_local
