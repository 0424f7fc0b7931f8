"""Finds the updates that would delete the only copy of someone's work. The program and `gpurig` both refuse them."""

from gpurig.base.names import node_name
from gpurig.base.problems import Problem
from gpurig.base.secret import reveal_secrets
from gpurig.clouds import cloud_named
from gpurig.plan import Plan
from gpurig.plan.facts import Facts
from gpurig.plan.gke import CLUSTER, COMPONENT_TYPE
from gpurig.plan.loss import what_is_lost
from gpurig.planner.targets import gke_changes
from gpurig.planner.targets.changes import GUEST_KEYS, with_change_since
from gpurig.state import State

# Gives consent under bare Pulumi. `gpurig` sets it for --replace.
REPLACE_VARIABLE = "GPURIG_REPLACE"
_NETWORK = "gcp:compute/network:Network"


def unsaved_losses(plan: Plan, facts: Facts, state: State | None, how_to_agree: str) -> list[Problem]:
    """Returns an error for each loss of work. If the state is unreadable (None), any VM counts as in use."""
    if plan.gke:
        change = gke_changes.change_since(deployed_gke_settings(state), plan.vm.settings) if state else None
        if change and change.effect == "replace":
            return [Problem("error", "data-loss", change.key, change.message, f"Undo the edit, or {how_to_agree}.")]
        return []
    problems = []
    for rank in () if plan.host else (0, *sorted(facts.workers), *range(1, plan.node_count)):
        name = node_name(plan.name, rank)
        which = f"node {rank}" if rank or plan.workers else "the machine"
        doing = _what_deletes(plan, rank, facts.of_node(rank), state)
        if doing and (lost := unsaved_on(name, facts.of_node(rank), state)):
            path = "machine.nodes" if rank >= plan.node_count else "machine"
            fix = f"Copy off what you need, and {how_to_agree}. Or undo the edit."
            problems.append(Problem("error", "data-loss", path, f"This {doing} {which}, with {lost}.", fix))
    return list(dict.fromkeys(problems))


def unsaved_on(name: str, node: Facts, state: State | None) -> str | None:
    """Returns what work would be lost with the node of this resource name, or None if a data disk holds it all."""
    if state and not has_been_verified(name, state):
        return None
    prepare = state.parameters_of(f"{name}-prepare") if state else None
    # A disk can be attached although `prepare` refused to mount it over the files in /data.
    has_disk = prepare.get("DATA_GB") if prepare else any(disk.attached for disk in node.data_disks)
    is_home_unsaved = bool(state and state.has_home_on_boot_disk(name))
    return None if has_disk and not is_home_unsaved else what_is_lost(bool(has_disk), is_home_unsaved)


def has_been_verified(name: str, state: State) -> bool:
    """Returns whether `verify` ever passed; until then a node holds no work. A later failure leaves that run listed."""
    return state.named(f"{name}-verify") is not None


def _what_deletes(plan: Plan, rank: int, node: Facts, state: State | None) -> str | None:
    is_guest = cloud_named(plan.machine.cloud).runs_local_guests
    guest = guest_settings(node_name(plan.name, rank), state) if state and is_guest else {}
    if not (guest or node.vm):
        return None
    if rank >= plan.node_count:
        return "deletes"
    planned = with_change_since(guest, plan) if guest else plan.nodes[rank]
    return "replaces" if planned.vm.must_replace else None


def guest_settings(name: str, state: State) -> dict[str, str]:
    """Returns what the sandbox's guest of this name was made from, by the stack's key. Empty without a guest."""
    triggers = reveal_secrets(guest["inputs"])["triggers"] if (guest := state.named(f"{name}-guest")) else ()
    return {f"machine.{key}": value for key, value in zip(GUEST_KEYS, triggers, strict=False)}


def deployed_gke_settings(state: State) -> dict[str, str]:
    """Returns the cluster's settings, if any. A failed update records its settings too, so the resources prevail."""
    if not (clusters := state.of_type(CLUSTER)):
        return {}
    recorded = [one.get("outputs", {}).get("settings", {}) for one in state.of_type(COMPONENT_TYPE)]
    mtu = next((network["inputs"].get("mtu") for network in state.of_type(_NETWORK)), None)
    actual = {"machine.zones": clusters[0]["inputs"].get("location"), "network.mtu": mtu}
    known = {key: str(value) for key, value in actual.items() if value}
    return {gke_changes.WORKLOAD_IDENTITY: "", **next(iter(recorded), {}), **known}
