"""Brings the state up to date before an operation, and finds the steps that must run again."""

from pulumi import automation

from gpurig.base.problems import Refused, refuse
from gpurig.clouds import providers
from gpurig.engine import recovery, spot, strays
from gpurig.engine.calls import Say
from gpurig.engine.orphan_processes import RUN_VARIABLE, end_orphans
from gpurig.plan.facts import DiskFacts, Facts, VmFacts
from gpurig.sandbox import stack as sandbox
from gpurig.state import Node, State, ownership
from gpurig.state.holdings import recorded_facts
from gpurig.state.nodes import in_parallel
from gpurig.state.placement import Place, place_conflict, place_of, with_account_guard
from gpurig.state.target import Kind, Target, own_state
from gpurig.state.target_backend import backend_of


def refreshed_state(stack: automation.Stack, target: Target, say: Say) -> State:
    """Adopts what a killed run left, refreshes the state from the cloud, and returns it."""
    end_orphans(stack.workspace.env_vars.get(RUN_VARIABLE, "none"))
    state = own_state(target, State.of(stack))
    if (guarded := with_account_guard(state)) and not state.deployment.get("pending_operations"):
        recovery.write_state(stack, guarded)
        state = State(guarded)
    spot.cancel_stray_requests(stack, target, state, say)
    if state.deployment.get("pending_operations"):
        # Only an operation takes the lock, and a live run's pending work must not be touched.
        recovery.retry_after_stale_lock(
            stack, lambda: stack.refresh(target=[state.resources[0]["urn"]], show_secrets=False)
        )
        # The run that left the pending operations may have continued until the lock was taken.
        state = State.of(stack)
        say("An earlier run was killed; adopting what it was making.")
        adopt(stack, target, state)
    elif (whole := recovery.without_half_replaced(state.deployment)) != state.deployment:
        recovery.write_state(stack, whole)
    elif target.kind == Kind.SANDBOX or not state.resources or (target.is_host and not vms(state)):
        return state
    recovery.retry_after_stale_lock(stack, lambda: stack.refresh(show_secrets=False))
    return State.of(stack)


def require_own(target: Target, state: State, command: str) -> None:
    """Refuses a freshly refreshed state that lists what another deployment has since taken over or recreated."""
    nodes = [recorded_facts(node.state) for node in state.nodes]
    marked: list[VmFacts | DiskFacts] = [node.vm for node in nodes if node.vm]
    marked = marked or [disk for node in nodes for disk in node.data_disks]
    if target.adopt or target.kind != Kind.BACKEND or not any(one.owner for one in marked):
        return
    owner = backend_of(target).owner
    if others := [one.id for one in marked if one.owner not in (None, owner)]:
        problem = ownership.belongs_to_another(target.name, others, f"{command} {target.name} --adopt", owner)
        forget = f"To leave it to them, run `pulumi stack rm --force --preserve-config {target.name}`."
        raise refuse("not-owner", problem.path, problem.message, f"{problem.fix} {forget}")


def require_no_conflict(target: Target, state: State, facts: Facts) -> None:
    """Makes the program's checks of place and ownership, before a move or a failover touches anything."""
    deployed, claim = place_of(state), backend_of(target).claim(state)
    wanted = Place(target.cloud.name, facts.project, deployed.login if deployed else None)
    problem = place_conflict(target.name, deployed, wanted)
    if problem or (not target.adopt and (problem := ownership.conflict(target.name, facts, claim))):
        raise Refused([problem])


def adopt(stack: automation.Stack, target: Target, state: State) -> None:
    """Adds to the state what its pending operations were creating. A refresh must follow."""
    config = stack.get_all_config()
    state = strays.without_foreign_creates(state, target, config)
    adopted = recovery.adopt_pending(state, recovery.pending_ids(state, target, config))
    recovery.write_state(stack, recovery.without_half_replaced(adopted))


def vms(state: State) -> dict[str, bool]:
    """Returns whether each cloud VM runs, by its URN."""
    return {vm["urn"]: cloud.runs(vm) for cloud in providers().values() for vm in state.of_type(cloud.vm)}


def what_to_redo(target: Target, state: State, say: Say) -> list[str]:
    return [urn for urns in in_parallel(lambda node: _to_redo_on(node, target, say), state.nodes) for urn in urns]


def _to_redo_on(node: Node, target: Target, say: Say) -> list[str]:
    state = node.state
    if target.kind == Kind.SANDBOX:
        guest = sandbox.guest_of(target.name, node.rank)
        if not (guest.exists and state.machine and state.machine["identity"] == guest.description.id):
            return [urn] if (urn := state.urn_ending("-guest")) else []
        guest.start()
    elif urn := recovery.unproved_host_key(state):
        return [urn]
    elif not (target.is_host or any(vms(state).values())):
        return []
    try:
        return recovery.stale_steps(state)
    except ConnectionError as error:
        say(f"Could not ask {f'node {node.rank}' if node.rank else 'the machine'} which steps it has finished: {error}")
        return []
