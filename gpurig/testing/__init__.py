"""Unit tests for stack files and for programs with gpurig's components, on Pulumi's mocks; see docs/pulumi.md.

    run = run_stack("gcp-t4-exla", "machine.gpu=L4", account=Account(kept_disk_gb=100))
    assert run.resources["data"].import_id
    assert run.hourly_cost < 2 and not run.open_to_world

A run needs no network, credentials or passphrase. `gpurig.testing.fixtures` has fixtures for pytest.
"""

from gpurig.testing.account import Account
from gpurig.testing.mocks import Mocks
from gpurig.testing.mocks.aws import AwsMocks
from gpurig.testing.mocks.gcp import GcpMocks
from gpurig.testing.ports import OpenPort
from gpurig.testing.resource import UNKNOWN, Resource
from gpurig.testing.results import Run
from gpurig.testing.running import Refusal, run_program, run_stack, stack_files

__all__ = [
    "UNKNOWN",
    "Account",
    "AwsMocks",
    "GcpMocks",
    "Mocks",
    "OpenPort",
    "Refusal",
    "Resource",
    "Run",
    "run_program",
    "run_stack",
    "stack_files",
]
