"""Compares a stack's base and head. Sentences are plain text, with `backticks` around names."""

from dataclasses import dataclass, field
from typing import Literal

from gpurig.base.problems import Problem
from gpurig.plan import Cost
from gpurig.planner.cost import BUDGET_KEY, describe_hourly_cost
from gpurig.review import effects
from gpurig.review.effects import DataChange, MachineChange
from gpurig.review.nodes import NodesChange, nodes_change, with_nodes
from gpurig.review.sections import ports_in
from gpurig.review.sides import Planned, Side
from gpurig.review.steps import StepChange, step_changes
from gpurig.review.values import Row, access_changes, changed_rows, section_values, values_of, versions_of

# "unknown" means that the base cannot be planned, so nothing is known about the stack's machine.
Status = Literal["unchanged", "changed", "new", "deleted", "refused", "unknown"]
_NEW_STACK_ROWS = ("cloud", "nodes", "fabric", "GPU", "type", "zone", "system", "boot disk", "data disk")


@dataclass
class Review:
    stack: str
    status: Status
    cloud: str | None = None
    machine: MachineChange = field(default_factory=lambda: MachineChange("keep"))
    data: DataChange = field(default_factory=lambda: DataChange(False, "", ""))
    has_data_disk: bool = False
    rows: list[Row] = field(default_factory=list)
    same_versions: dict[str, str] = field(default_factory=dict)
    cost_before: Cost | None = None
    cost_after: Cost | None = None
    over_budget: bool = False
    steps: list[StepChange] = field(default_factory=list)
    access: list[str] = field(default_factory=list)
    # Problems that the base does not have. If the stack changes, also the errors that it shares with the base.
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    nodes: NodesChange | None = None
    # Whether a step that reruns on the existing machine can reboot it.
    may_reboot: bool = False
    # Sentences on the services that start, restart or stop on a machine that keeps running.
    services: str = ""
    # Whether the steps that run only set variables or services up, and check the machine.
    installs_nothing: bool = False


def compare(stack: str, base: Side | None, head: Side | None) -> Review:
    if head is None:
        return _deleted(stack, base.plan if base else None)
    known = base.problems if base else []
    problems = [one for one in head.problems if one.severity == "error" or one not in known]
    before, after = base.buildable if base else None, head.buildable
    if after is None:
        if base and (base.config, base.problems) == (head.config, head.problems):
            return Review(stack, "unchanged", notes=["`up` refuses this stack, as it did before."])
        return _refused(stack, head, problems)
    if base and before:
        review = changed(stack, before, after)
        keys = [key for key in head.config | base.config if head.config.get(key) != base.config.get(key)]
        # Only the keys are shown, since a value may be a credential.
        if settings := [f"`{key}`" for key in keys if not key.startswith("gpurig:") and key != "gcp:project"]:
            review.notes.append(f"Only a preview can tell all that follows from the change in {', '.join(settings)}.")
    else:
        review = _without_base(stack, base, after)
    review.problems = problems
    if review.nodes and review.nodes.removed:
        # The planner repeats this warning for each removed node, and the report already covers them.
        review.problems = [one for one in review.problems if one.path != "machine.nodes" or one.severity == "error"]
    if review.status == "changed" and _is_empty(review, known):
        review = Review(stack, "unchanged", after.cloud)
    elif after.host:
        review.notes.append("The host was not inspected; its driver and GPUs may lead to other versions.")
    review.over_budget = any(one.path == BUDGET_KEY and one.severity == "error" for one in problems)
    review.has_data_disk = bool((before or after).data_disk)
    return review


def _is_empty(review: Review, known: list[Problem]) -> bool:
    assert review.cost_before and review.cost_after
    return (
        not (review.rows or review.steps or review.access or review.notes or review.nodes)
        and review.machine.effect == "keep"
        and all(problem in known for problem in review.problems)
        and review.cost_before.items == review.cost_after.items
    )


def changed(stack: str, base: Planned, head: Planned) -> Review:
    machine = effects.machine_change(base, head)
    steps = step_changes(None if machine.effect == "replace" else base, head)
    if machine.effect == "keep" and base.is_stopped:
        machine = MachineChange("start")
    if machine.effect != "replace" and not base.gke:
        notes = effects.reboot_notes(head, steps, machine) + effects.driver_note(base, head)
        if machine.effect == "keep":
            notes.insert(0, "It keeps running.")
            notes += effects.pause_note(head, steps) if ports_in(base.parameters) else []
        if head.boot_disk_gb > base.boot_disk_gb and head.machine["zone"]:
            notes.append("The larger boot disk is used from the next boot.")
        machine = machine._replace(why=" ".join([machine.why, *notes]).strip())
    nodes = nodes_change(base, head, machine.effect == "replace")
    old, new = versions_of(base), versions_of(head)
    return Review(
        stack,
        "changed",
        head.cloud,
        machine,
        with_nodes(effects.data_change(base, head, machine), nodes, base, head),
        rows=changed_rows(values_of(base), values_of(head)),
        same_versions={name: version for name, version in new.items() if old.get(name) == version},
        cost_before=base.cost,
        cost_after=head.cost,
        steps=steps,
        access=access_changes(base, head),
        nodes=nodes,
        may_reboot=machine.effect != "replace" and bool(effects.rebooting(head, steps)),
        services=effects.service_change(base, head, steps) if machine.effect == "keep" else "",
        installs_nothing=effects.installs_nothing(head, steps),
    )


def _without_base(stack: str, base: Side | None, head: Planned) -> Review:
    values = {name: value for name, value in values_of(head).items() if name in _NEW_STACK_ROWS} | versions_of(head)
    values = {name: value for name, value in values.items() if name != "nodes" or head.workers} | section_values(head)
    review = Review(stack, "new", head.cloud, rows=changed_rows({}, values), cost_after=head.cost)
    review.access = access_changes(None, head)
    if base is None:
        review.machine, review.steps = MachineChange("create"), step_changes(None, head)
    else:
        review.status = "unknown"
        review.notes = [f"In the base: {problem}" for problem in base.problems if problem.severity == "error"]
    return review


def _refused(stack: str, head: Side, problems: list[Problem]) -> Review:
    review = Review(stack, "refused", problems=problems)
    # If the stack would plan from scratch, the edit was refused to protect the boot disk or the data disk.
    if head.plans_afresh and head.plan is None and any(problem.path != "disks.boot" for problem in problems):
        review.data = DataChange(True, "It would lose the data disk.", "Safe, because `up` changes nothing.")
    return review


def _deleted(stack: str, base: Planned | None) -> Review:
    left = "what gpurig installed stays on the host" if base and base.host else "a machine goes on running"
    left += f", at {describe_hourly_cost(base.cost)}" if base and base.cost.judged_hourly else ""
    note = f"Deleting the file destroys nothing: {left}. Run `gpurig down {stack}` while the file is still there."
    review = Review(stack, "deleted", cost_before=base.cost if base else None, notes=[note])
    if base and base.data_disk:
        review.data = DataChange(False, "", f"The data disk is billed until `gpurig down {stack} --delete-data`.")
    return review
