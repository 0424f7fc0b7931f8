"""Finds a stack's current status. Takes no lock and changes no state, so it works during an `up`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from pulumi import automation

from gpurig.base.problems import Refused
from gpurig.clouds import cloud_named, providers
from gpurig.clouds.api_calls import CloudApiError, Settings
from gpurig.engine import component_vms, gke, moving, spot
from gpurig.engine.facts import look_up
from gpurig.engine.power import jobs_when_stopped
from gpurig.engine.stack_status import Status
from gpurig.engine.throwaway import unencrypted_provider_config
from gpurig.engine.workspace import backend_of, config_values, open_with_state
from gpurig.machine import spending
from gpurig.machine.jobs import folder_of, idle_state, list_jobs
from gpurig.machine.services import list_services
from gpurig.machine.usage import read_usage
from gpurig.plan.facts import Facts
from gpurig.plan.gke import COMPONENT_TYPE as GKE_TYPE
from gpurig.plan.payload import MAC_SCRIPTS
from gpurig.plan.program_inputs import skipping_note
from gpurig.sandbox import stack as sandbox
from gpurig.state import State, ownership, pulumi_errors
from gpurig.state.component import Component
from gpurig.state.holdings import Billed, Holding, billed_together, holdings, recorded_cloud, recorded_vm
from gpurig.state.nodes import in_parallel
from gpurig.state.target import Kind, Target, own_state

# A cluster's state is the first of these that any of its nodes is in.
_STATES = ("running", "unknown", "stopped", "absent")
_NOT_ASKED = "The cloud could not be asked, so the billed resources are taken from the state"


def status_of(target: Target) -> Status:
    with open_with_state(target) as (stack, read):
        state = own_state(target, read)
        is_host = bool(state.of_type("gpurig:host:Machine"))
        status = Status(target, "host" if is_host else recorded_cloud(state) or target.cloud.name)
        status.is_stand_in = target.is_stand_in(state)
        if stack and state.of_type(GKE_TYPE):
            gke.fill_status(status, state, stack.get_all_config())
        elif status.cloud in providers() and target.component:
            _on_a_cloud_with(
                status, state, _read_vms(status, target.component), component_vms.settings_of(target.component)
            )
        elif status.cloud in providers() and stack:
            _on_a_cloud(status, moving.as_status_shows(state), stack.get_all_config())
            moving.add_move_to_status(status, state)
            status.problems += spot.warnings(stack, target, state)
        elif status.cloud in providers() and target.kind == Kind.BACKEND:
            _never_deployed(status)
        elif target.kind == Kind.SANDBOX:
            _in_the_sandbox(status, state)
        elif is_host or (target.component and not target.can_power_off):
            _inspect_nodes(status, holdings(state), _inspect_host)
    if status.state == "stopped":
        status.jobs = jobs_when_stopped(target, state) or None
    return status


def _never_deployed(status: Status) -> None:
    """Searches the cloud, since the state may be lost. Hides a failure, since the user may have no account yet."""
    asked = replace(status, problems=[])
    _on_a_cloud(asked, State({}), unencrypted_provider_config(status.target))
    if asked.state != "unknown":
        vars(status).update(vars(asked))
    status.is_in_backend = False


def _inspect_nodes(status: Status, held: list[Holding], inspect: Callable[[Status, Holding], None]) -> list[Status]:
    """Fills in the status from its nodes, and returns a status for each of `held`."""
    if len(held) == 1:
        inspect(status, held[0])
        return [status]
    every = [Status(status.target, status.cloud, rank=one.rank) for one in held]
    in_parallel(lambda index: inspect(every[index], held[index]), range(len(held)))
    # Any other node has left the cluster, and only its disks remain.
    pairs = zip(every, held, strict=True)
    nodes = [node for node, one in pairs if one.rank == 0 or one.state.resources or node.state != "absent"]
    for name in ("type", "zone", "seen", "jobs", "services", "idle", "has_told_idle", "silence"):
        setattr(status, name, getattr(nodes[0], name))
    status.state = min((node.state for node in nodes), key=_STATES.index)
    status.nodes = nodes if len(nodes) > 1 else []
    for node in status.nodes:
        _warn_if_down(node, status.state)
    status.problems += [problem for node in nodes for problem in node.problems]
    return every


def _warn_if_down(node: Status, whole: str) -> None:
    """Warns of a node that is stopped or gone, unless all nodes are, or the node has a warning already."""
    if node.state in ("stopped", "absent") and node.state != whole and not node.problems:
        message = "It was stopped or killed." if node.state == "stopped" else "Its machine is gone."
        node.warn("stopped" if node.state == "stopped" else "no-machine", message, _restore_fix(node.target))


def _restore_fix(target: Target) -> str:
    return f"{target.how_to_restore_node}."


def _inspect_host(status: Status, held: Holding) -> None:
    if held.state.machine:
        _ask_the_machine(status, held.state)
        status.state = "running" if status.seen else "unknown"


def _in_the_sandbox(status: Status, state: State) -> None:
    held = holdings(state, sandbox.look_up(status.target.name))
    status.billed = [
        Billed("data disk", disk.id, f"{disk.size_gb} GB, {disk.id}", 0, node=one.rank if len(held) > 1 else None)
        for one in held
        for disk in one.facts.data_disks
    ]
    _inspect_nodes(status, held, _inspect_guest)


def _inspect_guest(status: Status, held: Holding) -> None:
    if (guest := sandbox.guest_of(status.target.name, held.rank)).exists:
        status.state = "running" if guest.supervisor() else "stopped"
    if status.state == "running":
        _ask_the_machine(status, held.state)


def _on_a_cloud(status: Status, state: State, config: automation.ConfigMap) -> None:
    _on_a_cloud_with(status, state, _looked_up(status, state, config), config_values(config))


def _read_vms(status: Status, component: Component) -> Facts | None:
    with _warn_on_error(status, _NOT_ASKED):
        head, *workers = holdings(component_vms.refreshed(component))
        return head.facts._replace(workers={one.rank: one.facts for one in workers})
    return None


def _on_a_cloud_with(status: Status, state: State, found: Facts | None, settings: Settings) -> None:
    held, runs = holdings(state, found), dict[int, spending.Runs]()

    def inspect(node: Status, one: Holding) -> None:
        _inspect_vm(node, one, was_looked_up=found is not None)
        vm, runs[one.rank] = recorded_vm(one.state), node.seen.boots if node.seen else []
        if vm and node.state == "stopped" and not node.target.is_stand_in(one.state):
            # Only the cloud knows when idle stop or a preemption ended the last run.
            with suppress(CloudApiError):
                runs[one.rank] = [providers()[vm.cloud].last_run(vm, settings)]

    nodes = _inspect_nodes(status, held, inspect)
    pairs = zip(held, nodes, strict=True)
    held = [one._replace(facts=one.facts._replace(vm_stopped=False)) if node.seen else one for one, node in pairs]
    status.billed = billed_together(status.cloud, held)
    with _warn_on_error(status, "Cost so far is not known"):
        status.ledger = spending.record_nodes(status.target, status.cloud, [(one, runs[one.rank]) for one in held])
        for one, node in zip(held, nodes, strict=True):
            vm = recorded_vm(one.state)
            # The state says "running" again after any start.
            saw_it_stop = vm and node.state == vm.power == "stopped" and status.ledger.stopped_vm(one.rank) == vm.id
            status.is_undercounted |= one.facts.vm is not None and not (runs[one.rank] or saw_it_stop)


def _inspect_vm(status: Status, held: Holding, was_looked_up: bool) -> None:
    facts = held.facts
    if facts.vm and not (was_looked_up and facts.vm_stopped):
        _ask_the_machine(status, held.state)
    if status.seen:
        status.state = "running"
    elif not was_looked_up:
        status.state = "unknown"
    elif facts.vm:
        status.state = "stopped" if facts.vm_stopped else "running"
    status.type, status.zone = facts.vm.settings.get("type") if facts.vm else None, facts.vm_zone
    if was_looked_up and bool(facts.vm) != bool(recorded_vm(held.state)):
        message = "The cloud has a VM that the state does not know." if facts.vm else "The state's VM no longer exists."
        ways = f"`{status.target.restore_command}` or `{status.target.down_command}`"
        status.warn("not-as-deployed", message, f"Unless an update is under way, run {ways}.")


def _looked_up(status: Status, state: State, config: automation.ConfigMap) -> Facts | None:
    """Returns what the cloud has, without another deployment's resources, or None if the lookup fails."""
    target = status.target
    if note := skipping_note():
        status.warn("not-checked", note)
    with _warn_on_error(status, _NOT_ASKED):
        facts, claim = look_up(target, config, also=[state.zone] if state.zone else []), backend_of(target).claim(state)
        if target.kind == Kind.REHEARSAL or not (others := ownership.foreign_resources(facts, claim)):
            return facts
        problem = ownership.belongs_to_another(target.name, others, f"down {target.name} --adopt", claim.owner)
        status.warn(problem.code, problem.message, problem.fix)
        return ownership.only_ours(facts, claim)
    return None


def _ask_the_machine(status: Status, state: State) -> None:
    if (access := state.access) is None:
        return
    is_host = cloud_named(status.cloud).uses_existing_machines
    fixes = [_restore_fix(status.target)] if status.rank is not None and not is_host else []
    if status.cloud in providers() and status.target.kind == Kind.BACKEND:
        fixes.append(status.target.how_to_allow)
    try:
        status.seen = read_usage(access, is_host)
    except (Refused, OSError) as error:
        status.silence = str(error).rstrip(".")
        status.warn("unreachable", f"ssh could not connect: {status.silence}.", " ".join(fixes))
    if status.seen and status.seen.overdue:
        status.warn("insecure", str(status.seen.overdue), f"Run `gpurig upgrade {status.target.arguments}`.")
    if status.seen is None or any(step.get("script", "").startswith(MAC_SCRIPTS) for step in state.jobs.values()):
        return
    with _warn_on_error(status, "Its jobs could not be listed"):
        status.jobs = list_jobs(access, folder_of(state))
    with _warn_on_error(status, "Its services could not be asked"):
        status.services = list_services(state)
    if not is_host:
        with _warn_on_error(status, "Idle stop could not be asked"):
            status.idle, status.has_told_idle = idle_state(access), True


@contextmanager
def _warn_on_error(status: Status, what: str) -> Iterator[None]:
    try:
        yield
    except automation.CommandError as error:
        status.warn("not-checked", f"{what}: {pulumi_errors.explain(str(error))[0]}")
    except (Refused, OSError) as error:
        status.warn("not-checked", f"{what}: {str(error).rstrip('.')}.")
