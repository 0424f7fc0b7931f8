"""Plans made from the shipped stack files."""

from gpurig.config import stackfile
from gpurig.config.parse import parse_spec
from gpurig.planner import draft_plan, make_plan


def plan_of(*overrides, stack="gcp-t4-exla", facts=None):
    return make_plan(stack, parse_spec(stackfile.load(stack, overrides, shipped_too=True).config), facts)


def rehearsal_plan(*overrides):
    return plan_of("rehearsal.sshPort=22", *overrides)


def spec_of(machine, **sections):
    return parse_spec({f"gpurig:{key}": value for key, value in {"machine": machine, **sections}.items()})


def draft(machine, **sections):
    """What `gpurig plan` shows for a stack file with these sections."""
    return draft_plan("test", spec_of(machine, **sections))
