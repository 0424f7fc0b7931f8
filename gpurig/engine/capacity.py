"""Decides when to check a cloud's quota."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pulumi import automation

from gpurig.base.problems import Problem, raise_on_errors
from gpurig.clouds import provider_of_type
from gpurig.clouds.quota import Need
from gpurig.clouds.quota_check import check_quota
from gpurig.config.parse import parse_spec
from gpurig.engine.facts import spec_of
from gpurig.engine.other_gpus import other_gpus
from gpurig.engine.workspace import config_values
from gpurig.plan import Plan
from gpurig.plan.facts import Facts
from gpurig.planner import draft_plan
from gpurig.planner.baking import helper_stack
from gpurig.planner.gpus.explain import with_price
from gpurig.state import State
from gpurig.state.target import Target


def require_quota(
    target: Target, config: automation.ConfigMap, plan: Plan, facts: Facts, state: State
) -> list[Problem]:
    """Raises Refused if quota is lacking, and otherwise returns warnings. Another GPU of the stack's may have quota."""
    if not needs_capacity(plan, facts):
        return []
    settings, made = config_values(config, target.cloud.name), networking_in(state)
    problems = check_quota(plan, settings, facts, made)
    if target.gpu is None and _has_errors(problems):
        for other in other_gpus(target, plan, facts).usable:
            if other.plan and not _has_errors(check_quota(other.plan, settings, facts, made)):
                # The cloud then refuses the first GPU at once, and fail-over takes it from there.
                then = f"When the cloud refuses it, gpurig goes on to {with_price(other)}."
                return [
                    replace(one, severity="warning", fix=f"{then} {one.fix}") if one.severity == "error" else one
                    for one in problems
                ]
    return raise_on_errors(problems)


def _has_errors(problems: list[Problem]) -> bool:
    return any(problem.severity == "error" for problem in problems)


def require_quota_to_bake(target: Target, config: automation.ConfigMap, helper: Mapping[str, Any]) -> list[Problem]:
    """Checks the quota for `helper`, the stack of the VM that scrubs a copy of the boot disk as its data disk."""
    spec = parse_spec({**helper, "gpurig:disks": {"data": str(spec_of(target).disks.boot)}})
    plan = draft_plan(helper_stack(target.name), spec)
    return raise_on_errors(check_quota(plan, config_values(config, target.cloud.name), Facts(), subject="A bake"))


def networking_in(state: State) -> list[Need]:
    """Returns the quota that the state's networks and addresses use. No lookup finds them; they outlast a failed VM."""
    held = []
    for resource in state.resources:
        region = str(resource.get("outputs", {}).get("region"))
        if (provider := provider_of_type(resource["type"])) and (rules := provider.quota()):
            need = {provider.network: rules.network_need, provider.address: rules.address_need}.get(resource["type"])
            held += [need(region)] if need else []
    return held


def needs_capacity(plan: Plan, facts: Facts) -> bool:
    """Returns whether this plan starts, resizes or creates a VM."""
    return any(_needs_capacity(node, facts.of_node(node.rank)) for node in plan.nodes)


def _needs_capacity(plan: Plan, facts: Facts) -> bool:
    if facts.vm is None or facts.vm_stopped or plan.vm.must_replace:
        return True
    return facts.vm.settings.get("type") != plan.machine.type
