"""Plans a cluster's workers. They share the head's machine and software, but have their own disks and history."""

from gpurig.base.names import node_name
from gpurig.base.problems import raise_on_errors, refuse
from gpurig.clouds import cloud_named, vm_cloud
from gpurig.plan import Plan
from gpurig.plan.facts import Facts
from gpurig.plan.findings import Findings
from gpurig.plan.loss import lost_with
from gpurig.planner.changes import with_changes
from gpurig.planner.disks import plan_data_disk, warn_superseded_disks
from gpurig.planner.steps import is_fresh, steps_of
from gpurig.spec import Spec


def with_workers(stack: str, spec: Spec, head: Plan, facts: Facts) -> Plan:
    findings = Findings(list(head.problems))
    runs_guests = head.rehearsal or cloud_named(head.machine.cloud).runs_local_guests
    if spec.machine.backend == "qemu" and head.node_count > 1 and runs_guests:
        message = "A cluster's guests run as containers."
        findings.error("unsupported", "machine.backend", message, "Write nspawn, or remove it.")
    for rank, disk in facts.left_behind.items():
        if rank < head.node_count:
            message = f"The data disk of node {rank} is in {disk.zone}, but the cluster's are in {head.machine.zone}."
            raise refuse("unfinished", "disks.data", message, f"Let `gpurig up {stack} --move` copy it over.")
    ranks = range(1, head.node_count)
    workers = tuple(_worker(stack, spec, head, rank, facts.of_node(rank), findings) for rank in ranks)
    for rank in sorted(facts.workers):
        if rank >= head.node_count:
            _note_departure(stack, head, rank, facts.of_node(rank), findings)
    # The head's only possible error is being over budget, which still leaves a plan to show.
    raise_on_errors([problem for problem in findings.problems if problem not in head.problems])
    return head._replace(workers=workers, problems=tuple(findings.problems))


def _worker(stack: str, spec: Spec, head: Plan, rank: int, facts: Facts, findings: Findings) -> Plan:
    data_disk = plan_data_disk(stack, spec.disks, head.machine, facts, findings, rank)
    vm = head.vm._replace(keeps_image=False, change=None)
    plan = head._replace(name=node_name(head.name, rank), rank=rank, data_disk=data_disk, vm=vm, problems=())
    plan = plan._replace(is_fresh=is_fresh(spec, facts))
    if cloud_named(head.machine.cloud).has_vms:
        plan = plan._replace(vm=with_changes(stack, plan, facts, findings))
    return plan if head.unbuildable else plan._replace(steps=steps_of(spec, plan))


def _note_departure(stack: str, head: Plan, rank: int, facts: Facts, findings: Findings) -> None:
    if facts.vm:
        message = f"This deletes node {rank}, with {lost_with(facts)}."
        findings.warn("machine-change", "machine.nodes", message, "Undo the edit to keep it.")
    warn_superseded_disks(head.machine.cloud, facts, findings)
    for disk in facts.data_disks:
        message = f"The data disk of node {rank} is kept for when the cluster grows again"
        if cloud_named(head.machine.cloud).runs_local_guests:
            fix = f"`gpurig down {stack} --delete-data` deletes all."
            findings.info("limitation", "machine.nodes", f"{message}.", fix)
        else:
            fix = f"To delete it once the node is gone, run: {vm_cloud(head.machine.cloud).delete_disk_command(disk)}"
            findings.warn("still-billed", "machine.nodes", f"{message}, and is billed.", fix)
