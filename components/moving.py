"""The program's part in a move to another zone, where it makes a second machine beside the one that is set aside."""

import os

import pulumi

from gpurig.base.names import other_name
from gpurig.base.problems import Problem
from gpurig.clouds import cloud_named
from gpurig.clouds.aws import resources as aws
from gpurig.clouds.gcp.resources import MARKED, TYPES
from gpurig.plan import Plan
from gpurig.plan.facts import MOVES_SETTING, Facts
from gpurig.plan.program_inputs import FIREWALL_ONLY_VARIABLE, ZONE_VARIABLE
from gpurig.state import aside

from .deployment import last_state

# By type, the input with a name that two zones of a region cannot both have.
_FIXED_NAMES = dict.fromkeys(MARKED - {TYPES["Instance"], TYPES["Disk"]}, "name")
_FIXED_NAMES |= {aws.KEY_PAIR: "key_name", aws.TEMPLATE: "name"}


def unfinished_move(stack: str) -> Problem | None:
    """Only `gpurig` checks that the copies are whole, and that the old VM has not run since."""
    record = aside.open_move(last_state())
    if not record or os.environ.get(ZONE_VARIABLE) or os.environ.get(FIREWALL_ONLY_VARIABLE):
        return None
    fix = f"Run `gpurig up {stack}`, or `gpurig start {stack}` to go back."
    return Problem("error", "machine.zones", f"The move out of {record.origin} is not finished.", fix)


def without_former(facts: Facts) -> Facts:
    if not (record := aside.move_in(last_state())):
        return facts
    return facts.with_each(lambda node: node.without_vm() if node.vm and node.vm.moves < record.count else node)


def with_moves(plan: Plan, facts: Facts) -> Plan:
    """Each VM records how many moves it has behind it, by which a look-up tells the newer of two."""
    record = aside.move_in(state := last_state())
    count = record.count if record else max(state.moves, *(node.vm.moves if node.vm else 0 for node in facts.nodes))
    if not count or not cloud_named(plan.machine.cloud).has_vms:
        return plan
    noted = {MOVES_SETTING: str(count)}
    head, *workers = (one._replace(vm=one.vm._replace(settings={**one.vm.settings, **noted})) for one in plan.nodes)
    return head._replace(workers=tuple(workers))


def keep_record() -> None:
    """The update would delete it with the old machine, and `gpurig` has yet to delete the snapshots."""
    if record := aside.move_in(last_state()):
        pulumi.ComponentResource(aside.MOVE_TYPE, aside.MOVE_NAME).register_outputs(record.model_dump())


def outputs(plan: Plan) -> dict[str, int]:
    return {MOVES_SETTING: int(plan.vm.settings[MOVES_SETTING])} if MOVES_SETTING in plan.vm.settings else {}


def naming(plan: Plan) -> list[pulumi.ResourceTransformation]:
    """Moves alternate between two sets of names, since the old network is there while the new one is made."""
    return [_with_other_name] * (outputs(plan).get(MOVES_SETTING, 0) % 2)


def _with_other_name(args: pulumi.ResourceTransformationArgs) -> pulumi.ResourceTransformationResult | None:
    if not (key := _FIXED_NAMES.get(args.type_)):
        return None
    props = dict(args.props)
    return pulumi.ResourceTransformationResult(props | {key: other_name(str(props[key]))}, args.opts)
