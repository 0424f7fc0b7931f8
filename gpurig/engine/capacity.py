"""When to ask a cloud about its quota."""

from pulumi import automation

from gpurig.engine.clouds import provider_config
from gpurig.engine.target import Target
from gpurig.plan import Facts, Plan
from gpurig.problems import Problem, unless_errors


def require_quota(target: Target, config: automation.ConfigMap, plan: Plan, facts: Facts) -> list[Problem]:
    """Raises Refused where it is lacking, and returns warnings. A stand-in has no client library to ask."""
    if plan.rehearsal or not needs_capacity(plan, facts):
        return []
    from gpurig.cloud_apis.quota import check_quota

    settings = {key: value.value for key, value in provider_config(config, target.cloud_name).items()}
    return unless_errors(check_quota(plan, settings, facts))


def needs_capacity(plan: Plan, facts: Facts) -> bool:
    """Whether this plan starts, resizes or makes a VM."""
    return any(_needs_capacity(node, facts.of_node(node.rank)) for node in plan.nodes)


def _needs_capacity(plan: Plan, facts: Facts) -> bool:
    if facts.vm is None or facts.vm_stopped or plan.vm.must_replace:
        return True
    return facts.vm.settings.get("type") != plan.machine.type
