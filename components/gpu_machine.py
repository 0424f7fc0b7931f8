"""A verified GPU machine or cluster, as one resource of someone else's Pulumi program."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

import pulumi

from gpurig.base.problems import refuse
from gpurig.clouds import cloud_named
from gpurig.config.secret_keys import key_at
from gpurig.plan import Plan
from gpurig.plan.lock import Lock
from gpurig.spec import Spec

from .args import GpuMachineArgs
from .embedded import Embedded
from .program import plan_with_lookup


class GpuMachine(Embedded):
    """Plans the machine, creates it, installs its software and verifies it.

    The sections of a stack file, without `gpurig:`, are given as keyword arguments or in the mapping `config`. The
    files that they name are looked for in `folder`. `lock` is a file from `gpurig lock`. Any error raises
    `pulumi.RunError`, which names each key and its fix.

    The data disk outlives the machine, and is found again by the names of the project, the stack and this resource.
    """

    user: str | None

    def __init__(
        self,
        name: str,
        config: Mapping[str, Any] | None = None,
        opts: pulumi.ResourceOptions | None = None,
        *,
        lock: str | Path | None = None,
        folder: str | Path = ".",
        **sections: Unpack[GpuMachineArgs],
    ) -> None:
        if not isinstance(config, Mapping | None):
            raise pulumi.RunError(f"{name}: config: This is not a mapping. Give a dict of sections, and opts by name.")
        if twice := [key for key in config or {} if key_at((key,)) in {key_at((one,)) for one in sections}]:
            raise pulumi.RunError(f"{name}: {twice[0]}: This is given both in config and by keyword. Keep one of them.")
        self._how_to_start = f"Run `gpurig start {pulumi.get_stack()}/{name}`."
        super().__init__("gpurig:index:GpuMachine", name, {**(config or {}), **sections}, opts, lock, folder)

    def _plan(self, stack: str, spec: Spec, lock: Lock | None) -> Plan:
        if cloud_named(spec.machine.cloud).manages_nodes:
            message = "GpuMachine cannot create a GKE cluster."
            raise refuse("unsupported", "machine.cloud", message, "Give it a stack file of its own.")
        return plan_with_lookup(stack, spec, lock, self._how_to_start)
