"""Carries the driver's kernel module to a machine before its `driver` step, and back from it afterwards."""

import json
from collections.abc import Sequence
from typing import Any

import pulumi
from pulumi_command import local

from .machine import Machine
from .remote import access_environment, python_interpreter


class KeptModule(pulumi.ComponentResource):
    def __init__(self, name: str, machine: Machine, opts: pulumi.ResourceOptions | None) -> None:
        super().__init__("gpurig:index:KeptModule", name, None, opts)
        self._prefix, self._machine = name, machine
        self.register_outputs({})

    def carry(
        self,
        direction: str,
        result: pulumi.Input[dict[str, Any]],
        trigger: pulumi.Output[str],
        after: Sequence[pulumi.Resource],
    ) -> local.Command:
        """Declares the transfer that follows a step with this result."""
        return local.Command(
            f"{self._prefix}-module-{direction}",
            interpreter=python_interpreter("gpurig.remote.modules"),
            create=direction,
            stdin=pulumi.Output.from_input(result).apply(json.dumps),
            environment=access_environment(self._machine.access),
            triggers=[self._machine.identity, trigger],
            add_previous_output_in_env=False,
            opts=pulumi.ResourceOptions(
                parent=self, depends_on=list(after), ignore_changes=["interpreter", "environment", "stdin"]
            ),
        )
