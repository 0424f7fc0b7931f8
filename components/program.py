"""The two ends of the Pulumi program: from the stack's config to a Plan, and from a Rig to outputs."""

import os
from typing import Any, Protocol

import pulumi
from pulumi.runtime.mocks import MockMonitor
from pulumi.runtime.settings import get_monitor

from gpurig.aws_provider import aws_region
from gpurig.consent import REPLACE_VARIABLE, unsaved_losses
from gpurig.engine import aside
from gpurig.found import Facts
from gpurig.gcp_provider import NO_PROJECT, gcp_place
from gpurig.lock import Lock
from gpurig.plan import Plan
from gpurig.planner import plan_unseen
from gpurig.planner.cost import describe_cost
from gpurig.planner.regions import gcp_zones
from gpurig.problems import Problem, Refused
from gpurig.sandbox import host
from gpurig.sandbox import stack as sandbox
from gpurig.search import FIREWALL_ONLY_VARIABLE, ZONE_VARIABLE
from gpurig.spec import Spec

from . import moving
from .account import note_account
from .config import this_spec
from .deployment import as_owner, last_state, running_cli, this_stack
from .host import look_at_hosts
from .versions import Versions, this_lock


def plan_this_stack() -> Plan:
    stack = this_stack()
    try:
        spec, lock = this_spec(), this_lock(stack)
        plan = plan_found(stack, spec, lock, f"Run `gpurig start {stack}`.")
    except Refused as refused:
        raise pulumi.RunError(str(refused)) from None
    note_account(spec)
    moving.keep_record()
    say_findings(plan)
    return plan


def plan_found(stack: str, spec: Spec, lock: Lock | None, how_to_start: str) -> Plan:
    """The plan, given what exists already under this name."""
    # Offline first, so that a mistake in the file is reported without credentials.
    offline, versions = _offline_facts(spec), Versions(stack, spec, lock)
    draft = plan_unseen(stack, spec, offline, versions.lock(offline))
    if problem := moving.unfinished_move(stack):
        raise Refused([problem])
    facts = as_owner(stack, spec.machine.cloud, moving.without_former(_look_up(stack, spec, draft, offline)))
    facts = facts._replace(has_home_on_boot_disk=last_state().has_home_on_boot_disk(draft.name))
    plan = versions.plan(draft, facts._replace(fallback_zone=os.environ.get(ZONE_VARIABLE) or None))
    plan = moving.with_moves(plan, facts)
    # `gpurig up` and `gpurig start` refresh first, so their update starts the machine.
    touches_vm = not os.environ.get(FIREWALL_ONLY_VARIABLE)
    stopped = [node.rank for node in plan.nodes if facts.of_node(node.rank).vm_stopped]
    if touches_vm and stopped and not os.environ.get("GPURIG_STARTS_MACHINE"):
        which = f"Node {stopped[0]}" if len(stopped) < plan.node_count else "The machine"
        _stop_an_update(Problem("error", "machine", f"{which} is stopped.", how_to_start))
    if touches_vm and (problem := next(filter(None, (node.vm.stop_first for node in plan.nodes)), None)):
        _stop_an_update(problem)
    if touches_vm and os.environ.get(REPLACE_VARIABLE) != "1":
        # An inline program of the Automation API has a state, and cannot read it. Mocks have none.
        state = last_state() if running_cli() or isinstance(get_monitor(), MockMonitor) else None
        if losses := unsaved_losses(plan, facts, state, f"set {REPLACE_VARIABLE}=1 (with `gpurig`, pass --replace)"):
            _stop_an_update(*losses)
    return plan


def say_findings(plan: Plan, resource: pulumi.Resource | None = None) -> None:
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


def _stop_an_update(*problems: Problem) -> None:
    """A preview can still show something useful, so there it is only a warning."""
    if not pulumi.runtime.is_dry_run():
        raise Refused(problems)
    for problem in problems:
        pulumi.warn(str(problem))


def _offline_facts(spec: Spec) -> Facts:
    if spec.machine.cloud == "aws":
        return Facts(default_zone=aws_region(pulumi.Config("aws").get("region")))
    gcp = pulumi.Config("gcp")
    return Facts(default_zone=gcp_place(gcp.get("zone"), gcp.get("region")))


def _look_up(stack: str, spec: Spec, draft: Plan, offline: Facts) -> Facts:
    if spec.machine.cloud == "sandbox":
        host.require_linux()
        return sandbox.look_up(stack)
    if spec.machine.cloud == "host":
        return look_at_hosts(spec, draft)
    # Each stack imports its own cloud's SDK alone.
    if spec.machine.cloud == "aws":
        from .aws import lookup as aws

        return aws.look_up(stack, spec, draft)
    from .gcp import lookup as gcp

    project = gcp.configured("project")
    if project is None:
        _stop_an_update(NO_PROJECT)
        return offline
    if spec.machine.cloud == "gke":
        return offline._replace(project=project)
    zones = gcp_zones(spec.machine.zones) or [str(draft.machine.zone)]
    zones = list(dict.fromkeys([*zones, *aside.zones_of(last_state())]))
    return gcp.look_up(stack, zones, project, spec.network.subnet, nodes=draft.node_count)
