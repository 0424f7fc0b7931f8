"""The program's part in a move to another zone: it creates a second machine while the old one is set aside."""

import os

import pulumi

from gpurig.base.names import alternate_name
from gpurig.base.problems import Problem
from gpurig.clouds import cloud_named
from gpurig.clouds.aws import resources as aws
from gpurig.clouds.gcp.resources import MARKED, TYPES
from gpurig.plan import Plan
from gpurig.plan.facts import MOVES_SETTING, Facts
from gpurig.plan.program_inputs import FIREWALL_ONLY_VARIABLE, ZONE_VARIABLE
from gpurig.state import aside

from .deployment import last_state

# By type, the input that holds a name which must be unique across the zones of a region.
_FIXED_NAMES = dict.fromkeys(MARKED - {TYPES["Instance"], TYPES["Disk"]}, "name")
_FIXED_NAMES |= {aws.KEY_PAIR: "key_name", aws.TEMPLATE: "name"}


def unfinished_move(stack: str) -> Problem | None:
    """Returns an error mid-move. Only `gpurig` checks that the copies are whole and the old VM has not run since."""
    record = aside.open_move(last_state())
    if not record or os.environ.get(ZONE_VARIABLE) or os.environ.get(FIREWALL_ONLY_VARIABLE):
        return None
    fix = f"Run `gpurig up {stack}`, or `gpurig start {stack}` to go back."
    return Problem("error", "unfinished", "machine.zones", f"The move out of {record.origin} is not finished.", fix)


def without_old_vms(facts: Facts) -> Facts:
    if not (record := aside.move_in(last_state())):
        return facts
    return facts.with_each(lambda node: node.without_vm() if node.vm and node.vm.moves < record.count else node)


def with_moves(plan: Plan, facts: Facts) -> Plan:
    """Returns the plan with the number of moves recorded on each VM. A lookup uses it to tell the newer of two."""
    record = aside.move_in(state := last_state())
    count = record.count if record else max(state.moves, *(node.vm.moves if node.vm else 0 for node in facts.nodes))
    if not count or not cloud_named(plan.machine.cloud).has_vms:
        return plan
    noted = {MOVES_SETTING: str(count)}
    head, *workers = (one._replace(vm=one.vm._replace(settings={**one.vm.settings, **noted})) for one in plan.nodes)
    return head._replace(workers=tuple(workers))


def keep_record() -> None:
    """Keeps the move's record in the state, since `gpurig` still needs it to delete the snapshots."""
    if record := aside.move_in(last_state()):
        pulumi.ComponentResource(aside.MOVE_TYPE, aside.MOVE_NAME).register_outputs(record.model_dump())


def outputs(plan: Plan) -> dict[str, int]:
    return {MOVES_SETTING: int(plan.vm.settings[MOVES_SETTING])} if MOVES_SETTING in plan.vm.settings else {}


def rename_transformations(plan: Plan) -> list[pulumi.ResourceTransformation]:
    """Returns the renaming for every other move, since the old network still exists while the new one is created."""
    return [_with_other_name] * (outputs(plan).get(MOVES_SETTING, 0) % 2)


def _with_other_name(args: pulumi.ResourceTransformationArgs) -> pulumi.ResourceTransformationResult | None:
    if not (key := _FIXED_NAMES.get(args.type_)):
        return None
    props = dict(args.props)
    return pulumi.ResourceTransformationResult(props | {key: alternate_name(str(props[key]))}, args.opts)
