"""What `GpuMachine` and `GpuHost` share: a Rig as one resource of someone else's Pulumi program."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pulumi

from gpurig.base.problems import Problem, Refused, refuse
from gpurig.plan import Plan
from gpurig.plan.lock import Lock, read_lock
from gpurig.spec import Spec

from .awaited import Awaited
from .policy_inputs import policy_inputs
from .program import report_findings
from .providers import provider_in, using
from .rig import Rig


class Embedded(pulumi.ComponentResource):
    plan: Plan
    address: pulumi.Output[str]
    # On an existing host, these four are None where your own SSH settings decide.
    port: pulumi.Output[int | None]
    user: str | pulumi.Output[str] | None
    host_key: pulumi.Output[str | None]
    private_key: pulumi.Output[str | None]
    # The `status` and `checks` of the last step. In a cluster, it is the head's, and waits for every node.
    verify: pulumi.Output[dict[str, Any]]
    # One for each node, the head first.
    addresses: list[pulumi.Output[str]]
    private_addresses: list[pulumi.Output[str]]

    def __init__(
        self,
        kind: str,
        name: str,
        sections: Mapping[str, Any],
        opts: pulumi.ResourceOptions | None,
        lock: str | Path | None,
        folder: str | Path,
    ) -> None:
        # Stands in for the stack name, from which every cloud resource's name is derived. It must never change.
        stack = f"{pulumi.get_project()}/{pulumi.get_stack()}/{name}"
        try:
            awaited = Awaited.of(sections, lock=lock, folder=folder)
            spec = awaited.spec(Path(folder).resolve())
            provider = provider_in(opts or pulumi.ResourceOptions(), spec.machine.cloud)
            with using(provider):
                self.plan = self._plan(stack, spec, _read_lock(lock))
                super().__init__(kind, name, policy_inputs(self.plan), opts)
                if self.get_provider(f"{spec.machine.cloud}:index:Any") is not provider:
                    message = "A transformation changed the provider after the machine's disk was looked up."
                    raise refuse("unsupported", "opts", message, "Pass that provider in opts.")
                report_findings(self.plan, self)
                rig = self._rig(stack, awaited.options(spec, self.plan).merge(pulumi.ResourceOptions(parent=self)))
        except Refused as refused:
            refused.problems = tuple(map(self._reworded, refused.problems))
            raise pulumi.RunError(f"{name}: {Refused(refused.problems)}") from None
        self._expose(rig)
        # For the `gpurig` command, which has no stack file to read. These names are a stored format.
        recorded = {
            "sections": pulumi.Output.secret(json.dumps(awaited.without_secrets(), default=str)),
            "folder": os.path.relpath(folder),
            "lock": lock and os.path.relpath(lock),
        }
        self.register_outputs({"address": self.address, "verify": self.verify, **recorded})

    def _plan(self, stack: str, spec: Spec, lock: Lock | None) -> Plan:
        raise NotImplementedError

    def _rig(self, stack: str, opts: pulumi.ResourceOptions) -> Rig:
        return Rig(self.plan, opts, stack)

    def _reworded(self, problem: Problem) -> Problem:
        """Returns the problem in terms of this resource's arguments, where those differ from a stack file's keys."""
        return problem

    def _expose(self, rig: Rig) -> None:
        access = rig.machine.access
        self.addresses = [pulumi.Output.from_input(machine.access.address) for machine in rig.machines]
        self.private_addresses = [machine.private_address for machine in rig.machines]
        self.address = self.addresses[0]
        self.port = pulumi.Output.from_input(access.port)
        self.user = access.user
        self.host_key = pulumi.Output.from_input(access.host_key)
        self.private_key = pulumi.Output.from_input(access.private_key)
        self.verify = pulumi.Output.all(rig.bootstrap.report, rig.outputs.get("cluster")).apply(lambda both: both[0])


def _read_lock(lock: str | Path | None) -> Lock | None:
    if lock is not None and not Path(lock).is_file():
        raise refuse("not-found", "lock", f"There is no {lock}.", "Write one with `gpurig lock`, or fix the path.")
    return None if lock is None else read_lock(Path(lock))
