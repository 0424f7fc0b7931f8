"""The part of a status that Pulumi finds out: what the cloud has, and bills, at this moment."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from pulumi import automation

from gpurig.clouds import providers
from gpurig.clouds.api_calls import CloudApiError, Settings
from gpurig.engine import component_vms, gke, moving, spot
from gpurig.engine.facts import look_up
from gpurig.engine.node_status import ask_the_machine, inspect_nodes, warn_on_error
from gpurig.engine.stack_status import Status
from gpurig.engine.throwaway import unencrypted_provider_config
from gpurig.engine.workspace import config_values
from gpurig.machine import spending
from gpurig.plan.facts import Facts
from gpurig.plan.gke import COMPONENT_TYPE as GKE_TYPE
from gpurig.plan.program_inputs import skipping_note
from gpurig.state import State, ownership, pulumi_errors
from gpurig.state.component import Component
from gpurig.state.holdings import Holding, billed_together, holdings, recorded_vm
from gpurig.state.target import Kind
from gpurig.state.target_backend import backend_of

_NOT_ASKED = "The cloud could not be asked, so the billed resources are taken from the state"


def fill_status(status: Status, stack: automation.Stack | None, state: State) -> bool:
    """Returns False, and leaves the status as it is, for a stack that is on no cloud."""
    target = status.target
    if stack and state.of_type(GKE_TYPE):
        gke.fill_status(status, state, stack.get_all_config())
    elif status.cloud not in providers():
        return False
    elif component := target.component:
        _on_a_cloud_with(status, state, _read_vms(status, component), component_vms.settings_of(component))
    elif stack:
        _on_a_cloud(status, moving.as_status_shows(state), stack.get_all_config())
        moving.add_move_to_status(status, state)
        status.problems += spot.warnings(stack, target, state)
    elif target.kind == Kind.BACKEND:
        _never_deployed(status)
    return True


def _never_deployed(status: Status) -> None:
    """Searches the cloud, since the state may be lost. Hides a failure, since the user may have no account yet."""
    asked = replace(status, problems=[])
    _on_a_cloud(asked, State({}), unencrypted_provider_config(status.target))
    if asked.state != "unknown":
        vars(status).update(vars(asked))
    status.is_in_backend = False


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

    nodes = inspect_nodes(status, held, inspect)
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
        ask_the_machine(status, held.state)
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


@contextmanager
def _warn_on_error(status: Status, what: str) -> Iterator[None]:
    try:
        with warn_on_error(status, what):
            yield
    except automation.CommandError as error:
        status.warn("not-checked", f"{what}: {pulumi_errors.explain(str(error))[0]}")
