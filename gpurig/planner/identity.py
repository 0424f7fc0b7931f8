"""Decides how a cloud's VMs reach the stack's buckets, given what the lookups found of them."""

from collections.abc import Sequence

from gpurig.clouds import vm_cloud
from gpurig.plan import Plan
from gpurig.plan.facts import Facts
from gpurig.plan.findings import Findings
from gpurig.plan.identity import Grant


def with_bucket_identity(plan: Plan, facts: Facts) -> Plan:
    """Returns the plan with one identity on every node, and with what there is to say about it."""
    cloud, findings = vm_cloud(plan.machine.cloud), Findings(list(plan.problems))
    for folder, bucket in plan.vm.buckets.items():
        if facts.bucket(bucket.url.name).access == "missing":
            message = f"There is no bucket {bucket.url._replace(prefix='')}."
            fix = "Correct its name, or create it first. gpurig never creates or deletes a bucket."
            findings.error("not-found", f"buckets.{folder}", message, fix)
    if named := plan.vm.service_account or plan.vm.instance_profile:
        if wanted := [Grant(bucket.url, bucket.writable) for bucket in plan.vm.buckets.values()]:
            message = f"The VM uses the stack's own {named}, to which gpurig grants nothing."
            findings.info("limitation", "buckets", message, f"It must already be able to {_in_words(wanted)}.")
        return plan._replace(problems=tuple(findings.problems))
    identity = cloud.plan_bucket_identity(plan, facts, findings)
    if identity and identity.grants:
        message = f"The VM gets the {cloud.identity_word} {identity.name}, which may {_in_words(identity.grants)}."
        findings.info("limitation", "buckets", message)
    head, *workers = (node._replace(vm=node.vm._replace(identity=identity)) for node in plan.nodes)
    return head._replace(workers=tuple(workers), problems=tuple(findings.problems))


def _in_words(grants: Sequence[Grant]) -> str:
    verbs = {"read": False, "read and write": True}
    urls = {verb: [str(one.url) for one in grants if one.writable == writable] for verb, writable in verbs.items()}
    return ", and ".join(f"{verb} {', '.join(dict.fromkeys(named))}" for verb, named in urls.items() if named)
