"""Plans made from the shipped stack files, and how to expect their problems."""

import re
from contextlib import contextmanager

import pytest

from gpurig.base.problems import Refused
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


def codes_of(problems):
    return [(problem.code, problem.path) for problem in problems]


@contextmanager
def refused_with(code, path, match=""):
    """Expects a refusal that has a problem with this code and path. A path of None stands for any.

    `match` is a regular expression for a value in that problem's text, or for what tells it from others of its code.
    """
    with pytest.raises(Refused) as refused:
        yield refused
    problems = refused.value.problems
    found = [one for one in problems if one.code == code and path in (None, one.path) and re.search(match, str(one))]
    assert found, f"expected {code} at {path!r}, matching {match!r}, and got {problems}"
