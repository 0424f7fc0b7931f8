"""The two ends of the Pulumi program: from the stack's config to a Plan, and from a Rig to outputs."""

import os
from typing import Any, Protocol

import pulumi

from gpurig.base.problems import Problem, Refused
from gpurig.clouds import cloud_named
from gpurig.clouds.price_cache import cached_prices
from gpurig.plan import Plan
from gpurig.plan.facts import Facts
from gpurig.plan.lock import Lock
from gpurig.plan.program_inputs import FIREWALL_ONLY_VARIABLE, ZONE_VARIABLE
from gpurig.planner import plan_before_lookup
from gpurig.planner.cost import describe_cost
from gpurig.spec import Spec
from gpurig.state.consent import REPLACE_VARIABLE, unsaved_losses

from . import moving
from .config import this_spec
from .deployment import as_owner, last_state, note_account, running_cli, this_stack
from .errors import reporting_refusals
from .machine import components_of
from .providers import cloud_config
from .pulumi_internals import is_mocked
from .versions import Versions, this_lock, with_settled_gpu


def plan_this_stack() -> Plan:
    stack = this_stack()
    with reporting_refusals():
        spec, lock = this_spec(), this_lock(stack)
        plan = plan_with_lookup(stack, spec, lock, f"Run `gpurig start {stack}`.")
    note_account(spec)
    moving.keep_record()
    report_findings(plan)
    return plan


def plan_with_lookup(stack: str, spec: Spec, lock: Lock | None, how_to_start: str) -> Plan:
    """Returns the plan, given what already exists under this name."""
    spec = with_settled_gpu(stack, spec)
    # Offline first, so that a mistake in the file is reported without credentials.
    cloud, versions = cloud_named(spec.machine.cloud), Versions(stack, spec, lock)
    offline = Facts(default_zone=cloud.default_zone(cloud_config()), prices=cached_prices(cloud.name))
    draft = plan_before_lookup(stack, spec, offline, versions.lock(offline))
    if problem := moving.unfinished_move(stack):
        raise Refused([problem])
    if no_account := cloud.missing_account(cloud_config()):
        _refuse_unless_preview(no_account)
    facts = offline if no_account else components_of(cloud.name).look_up(stack, spec, draft, offline)
    facts = as_owner(stack, cloud.name, moving.without_old_vms(facts))
    facts = facts._replace(has_home_on_boot_disk=last_state().has_home_on_boot_disk(draft.name), prices=offline.prices)
    plan = versions.plan(draft, facts._replace(fallback_zone=os.environ.get(ZONE_VARIABLE) or None))
    plan = moving.with_moves(plan, facts)
    # `gpurig up` and `gpurig start` refresh first, so their update starts the machine.
    touches_vm = not os.environ.get(FIREWALL_ONLY_VARIABLE)
    stopped = [node.rank for node in plan.nodes if facts.of_node(node.rank).vm_stopped]
    if touches_vm and stopped and not os.environ.get("GPURIG_STARTS_MACHINE"):
        which = f"Node {stopped[0]}" if len(stopped) < plan.node_count else "The machine"
        _refuse_unless_preview(Problem("error", "stopped", "machine", f"{which} is stopped.", how_to_start))
    if touches_vm and (problem := next(filter(None, (node.vm.stop_first for node in plan.nodes)), None)):
        _refuse_unless_preview(problem)
    if touches_vm and os.environ.get(REPLACE_VARIABLE) != "1":
        # An inline program of the Automation API has a state, and cannot read it. Mocks have none.
        state = last_state() if running_cli() or is_mocked() else None
        if losses := unsaved_losses(plan, facts, state, f"set {REPLACE_VARIABLE}=1 (with `gpurig`, pass --replace)"):
            _refuse_unless_preview(*losses)
    return plan


def report_findings(plan: Plan, resource: pulumi.Resource | None = None) -> None:
    if plan.cost.as_of:
        pulumi.info(describe_cost(plan.cost), resource)
    if plan.idle_minutes:
        pulumi.info(f"The machine powers off after {plan.idle_minutes} idle minutes; see limits.idleStop.", resource)
    for problem in plan.problems:
        (pulumi.warn if problem.severity == "warning" else pulumi.info)(str(problem), resource)


class _HasOutputs(Protocol):
    outputs: dict[str, Any]


def export(rig: _HasOutputs) -> None:
    for name, value in rig.outputs.items():
        pulumi.export(name, value)


def _refuse_unless_preview(*problems: Problem) -> None:
    """Raises Refused in an update. A preview can still show something useful, so it only warns."""
    if not pulumi.runtime.is_dry_run():
        raise Refused(problems)
    for problem in problems:
        pulumi.warn(str(problem))
