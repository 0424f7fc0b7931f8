"""The stacks in stacks/, and what an existing host answers for those that name one."""

import os

from gpurig.base import paths
from gpurig.config import stackfile
from gpurig.plan.facts import HostFacts
from gpurig.testing import run_stack

STACKS = sorted(stackfile.name_of(path.name) for path in (paths.ROOT / "stacks").glob("Pulumi.*.yaml"))
# Made up: an old server with two T4s, on which we have no sudo.
SERVER = HostFacts(
    *("id", "ada", "ubuntu-20.04", "x86_64", "2.31", "5.4.0", False, "/home/ada/.gpurig/gpurig-stack", False, 500),
    gpus=("Tesla T4",) * 2,
    gpus_on_bus=2,
    driver="470.256.02",
)


def cloud_of(stack):
    return stackfile.load(stack).machine_value("cloud")


def declare_stack(mocks, *overrides, stack="gcp-t4-exla", **options):
    """Without a lock that a developer may have written, and with the variables that the test has set."""
    return run_stack(stack, *overrides, mocks=mocks, lock=False, env=dict(os.environ), **options)
