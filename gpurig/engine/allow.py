"""Allows a new address by updating only the firewall, through Pulumi, so that a later `pulumi up` agrees."""

import ipaddress
from collections.abc import Iterable
from typing import Any, NamedTuple

from pulumi import automation

from gpurig.base.problems import refuse
from gpurig.base.secret import holds_secret, is_marker, reveal_secrets
from gpurig.clouds.aws import resources as aws
from gpurig.engine.calls import Say, count_changes, restore_outputs, run_to_completion
from gpurig.engine.workspace import open_stack
from gpurig.plan.gke import CLUSTER
from gpurig.plan.program_inputs import FIREWALL_ONLY_VARIABLE
from gpurig.spec import Network
from gpurig.state import State
from gpurig.state.target import Target, own_state

_FIREWALLS = ("gcp:compute/firewall:Firewall", aws.SECURITY_GROUP, CLUSTER)


class Allowed(NamedTuple):
    address: str
    before: list[str]
    after: list[str]
    changes: int


def covers(ranges: Iterable[str], address: str) -> bool:
    known = (one for one in ranges if not is_marker(one))
    return any(ipaddress.IPv4Network(address).subnet_of(ipaddress.IPv4Network(one)) for one in known)


def allowed_ranges(state: State) -> list[str]:
    return _ssh_ranges(firewall) if (firewall := _firewall(state)) else []


def has_secret_ranges(state: State) -> bool:
    return holds_secret((_firewall(state) or {}).get("inputs"))


def allow_address(target: Target, network: Network, address: str, say: Say) -> Allowed:
    with open_stack(target) as stack:
        before = own_state(target, State.of(stack))
        if not stack or not (firewall := _firewall(before)):
            raise target.not_up()
        ranges = _ssh_ranges(firewall)
        if covers(ranges, address):
            return Allowed(address, ranges, ranges, 0)
        is_auto = "auto" in network.ssh_from
        is_listed = covers((one for one in network.ssh_from if one != "auto"), address)
        if not (is_auto or is_listed or any(map(is_marker, network.ssh_from))):
            line = f"sshFrom: [{', '.join([*network.ssh_from, address])}]"
            fix = f"Write `{line}` under gpurig:network, and run this again."
            raise refuse("invalid-value", "network.sshFrom", "This list contains neither auto nor your address.", fix)

        say(f"Updating the firewall for {address}.")
        lookup = _lookup_urn(firewall["urn"])
        # The new lookup is created before the old one is deleted, so a failed lookup leaves the rule as it is.
        # Someone whose address is listed leaves auto to the colleague who has it.
        takes_auto = is_auto and not is_listed
        replace = [lookup] if takes_auto and before.urn_ending(lookup) else []
        targets = [firewall["urn"], *([lookup] if is_auto else [])]
        changes = _update_only(stack, targets, replace, before)
        after = State.of(stack)
    remembered = next((one for one in after.resources if takes_auto and one["urn"] == lookup), None)
    address = reveal_secrets(remembered["outputs"])["stdout"].strip() if remembered else address
    return Allowed(address, ranges, _ssh_ranges(_firewall(after) or firewall), changes)


def _update_only(stack: automation.Stack, targets: list[str], replace: list[str], before: State) -> int:
    """Updates only the targets. Shows no output, since the program warns of edits that are not being applied."""
    stack.workspace.env_vars = {**stack.workspace.env_vars, FIREWALL_ONLY_VARIABLE: "1"}
    scope: dict[str, Any] = {"target": targets, "replace": replace, "color": "never"}
    if not _can_update_alone(stack, scope):
        fix = f"Undo that edit for now, or run `gpurig up {stack.name}` first."
        message = "The stack file has an edit, such as another network, that cannot be left out."
        raise refuse("not-as-deployed", stack.name, message, fix)
    try:
        result = run_to_completion(stack, lambda: stack.up(show_secrets=False, **scope))
    except automation.CommandError as error:
        # While another run holds the stack, the state belongs to that run.
        if not isinstance(error, automation.ConcurrentUpdateError):
            restore_outputs(stack, before)
        raise
    restore_outputs(stack, before)
    return count_changes(result.summary)


def _can_update_alone(stack: automation.Stack, scope: dict[str, Any]) -> bool:
    try:
        return stack.preview(**scope).change_summary.get(automation.OpType.REPLACE, 0) <= len(scope["replace"])
    except automation.CommandError as error:
        # CLI 3.125 says "registered twice" if the file has dropped a resource that others depend on.
        if "registered twice" in str(error) or "not specified in --target" in str(error):
            return False
        raise


def _firewall(state: State) -> dict[str, Any] | None:
    """Returns the SSH firewall, which serves every node. A cluster has other firewalls between its nodes."""
    walls = (one for one in state.resources if one["type"] in _FIREWALLS and not one.get("pendingReplacement"))
    name = f"::{state.nodes[0].name}-firewall"
    return min(walls, key=lambda one: not one["urn"].endswith(name), default=None)


def _ssh_ranges(firewall: dict[str, Any]) -> list[str]:
    declared = reveal_secrets(firewall["inputs"])
    if firewall["type"] == CLUSTER:
        return [block["cidrBlock"] for block in declared["masterAuthorizedNetworksConfig"]["cidrBlocks"]]
    rules = [rule for rule in declared.get("ingress") or [] if rule["protocol"] == "tcp"]
    return [*(declared.get("sourceRanges") or []), *(block for rule in rules for block in rule.get("cidrBlocks") or [])]


def _lookup_urn(firewall_urn: str) -> str:
    """Returns the URN of the address lookup, the firewall's sibling. The state lacks it if `auto` was just added."""
    parents, _, name = firewall_urn.rpartition("::")
    return f"{parents.rpartition('$')[0]}$command:local:Command::{name.rpartition('-')[0]}-deployer-address"
