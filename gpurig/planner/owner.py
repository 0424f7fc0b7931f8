"""Puts the deployment's identity on what a plan makes."""

from dataclasses import replace

from gpurig.found import Facts
from gpurig.names import vm_name
from gpurig.ownership import OWNER_LABEL
from gpurig.plan import Plan, Step


def with_owner(plan: Plan, facts: Facts) -> Plan:
    workers = tuple(_node(worker, facts.of_node(worker.rank)) for worker in plan.workers)
    return _node(plan, facts)._replace(workers=workers)


def _node(plan: Plan, facts: Facts) -> Plan:
    if plan.host:
        owner = facts.owner or (facts.host and facts.host.owner) or ""
        steps = tuple(_marking(step, owner) if step.name == "ready" else step for step in plan.steps)
        return plan._replace(steps=steps, host=plan.host._replace(owner=owner))
    kept = facts.vm.id.rpartition("/")[2] if facts.vm and not plan.vm.must_replace else None
    name = (kept or vm_name(plan.name)) if plan.machine.cloud == "gcp" else None
    account = facts.project if plan.machine.cloud == "aws" else None
    labels = {**plan.vm.labels, OWNER_LABEL: facts.owner} if facts.owner else plan.vm.labels
    return plan._replace(vm=plan.vm._replace(name=name, labels=labels, account=account))


def _marking(step: Step, owner: str) -> Step:
    return replace(step, parameters={**step.parameters, "OWNER": owner})
