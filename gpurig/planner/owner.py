"""Puts the deployment's identity on what a plan makes."""

from gpurig.base.names import OWNER_LABEL
from gpurig.clouds import cloud_named
from gpurig.clouds.interface import VmCloud
from gpurig.plan import Plan
from gpurig.plan.facts import Facts
from gpurig.planner.identity import with_bucket_identity
from gpurig.planner.installers.common import with_parameters


def with_owner(plan: Plan, facts: Facts) -> Plan:
    if cloud_named(plan.machine.cloud).has_vms:
        plan = with_bucket_identity(plan, facts)
    workers = tuple(_node(worker, facts.of_node(worker.rank)) for worker in plan.workers)
    return _node(plan, facts)._replace(workers=workers)


def _node(plan: Plan, facts: Facts) -> Plan:
    if plan.host:
        owner = facts.owner or (facts.host and facts.host.owner) or ""
        steps = tuple(with_parameters(step, OWNER=owner) if step.name == "ready" else step for step in plan.steps)
        return plan._replace(steps=steps, host=plan.host._replace(owner=owner))
    cloud = cloud_named(plan.machine.cloud)
    vm = cloud.with_identity(plan, facts) if isinstance(cloud, VmCloud) else plan.vm
    labels = {**plan.vm.labels, OWNER_LABEL: facts.owner} if facts.owner else plan.vm.labels
    return plan._replace(vm=vm._replace(labels=labels))
