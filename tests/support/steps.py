"""Shortcuts for tests of single steps."""

from dataclasses import replace

from gpurig.plan.payload import build_payloads
from gpurig.planner import make_plan
from support.plans import spec_of

_ENVIRONMENT_ALONE = """
source lib/common.sh
source lib/tools.sh
install -d -o "$LOGIN_USER" /data
mkdir -p "$GPURIG/env.d"
place tools/activate.sh "$GPURIG/activate.sh"
place tools/env.sh "$GPURIG/env.sh"
cache_variables | write_env
"""
_TOOLS = """
source lib/apt.sh
apt_update
apt_install curl
make_tools_python
install_tools
"""


def sandbox_plan(**sections):
    return make_plan("test", spec_of({"cloud": "sandbox", "backend": "qemu"}, **sections))


def step_of(plan, name):
    return next(step for step in plan.steps if step.name == name)


def hashes(plan):
    return {name: payload.inputs_hash for name, payload in build_payloads(plan.steps).items()}


def prepare_lightly(machine, installers=False, **sections):
    """`prepare` without the disk, the compilers and the kernel's headers, which take most of its time."""
    plan = sandbox_plan(**sections)
    texts = {"steps/prepare.sh": _ENVIRONMENT_ALONE + (_TOOLS if installers else "")}
    steps = tuple(replace(step, texts=texts) if step.name == "prepare" else step for step in plan.steps)
    machine.step(plan._replace(steps=steps), "prepare")
