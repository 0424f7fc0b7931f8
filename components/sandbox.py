"""A guest on this computer."""

import json
from collections import defaultdict
from typing import Any

import pulumi
from pulumi_command import local

from gpurig.base.names import key_of
from gpurig.plan import Plan
from gpurig.plan.facts import Facts
from gpurig.planner.targets.changes import GUEST_KEYS
from gpurig.sandbox import host
from gpurig.sandbox import stack as guests
from gpurig.sandbox.stack import IN_CLUSTER_VARIABLE, GuestRequest, Membership, image_for, link_of
from gpurig.spec import Spec

from .deployment import this_stack
from .machine import Access, Machine, public_key
from .pulumi_internals import is_mocked
from .remote import python_interpreter


def look_up(stack: str, spec: Spec, draft: Plan, offline: Facts) -> Facts:
    if not is_mocked():
        host.require_linux()
    return guests.look_up(stack)


def declare(plan: Plan, key: Any, opts: pulumi.ResourceOptions, stack: str | None, head: Any) -> Machine:
    return SandboxMachine(plan, key, opts, stack)


class SandboxMachine(Machine):
    def __init__(
        self,
        plan: Plan,
        private_key: pulumi.Output[str],
        opts: pulumi.ResourceOptions | None = None,
        stack: str | None = None,
    ) -> None:
        super().__init__("gpurig:sandbox:Machine", plan.name, None, opts)
        stack, key = stack or this_stack(), public_key(private_key)
        image, warning = image_for(stack, plan.machine.image, plan.rank)
        if warning and plan.rank == 0:
            pulumi.warn(str(warning))

        def request(key: str) -> str:
            return GuestRequest(
                stack=key_of(stack),
                backend=plan.machine.backend,
                public_key=key,
                boot_gb=plan.boot_disk_gb,
                data_gb=plan.data_disk.size_gb if plan.data_disk else None,
                mtu=plan.network.mtu or 1500,
                image=image,
                rank=plan.rank,
                system=plan.machine.os,
            ).as_json()

        ignored = ["interpreter", "environment"]
        guest = local.Command(
            f"{plan.name}-guest",
            interpreter=python_interpreter("gpurig.sandbox.stack"),
            create="apply",
            delete="remove",
            stdin=key.apply(request),
            environment={IN_CLUSTER_VARIABLE: "yes"} if plan.node_count > 1 else None,
            triggers=[*(getattr(plan.machine, name) for name in GUEST_KEYS), key],
            add_previous_output_in_env=False,
            opts=pulumi.ResourceOptions(parent=self, delete_before_replace=True, ignore_changes=ignored),
        )
        # There is no output under plain mocks, and where `--target` left the guest out.
        found = guest.stdout.apply(lambda stdout: defaultdict(str, json.loads(stdout or "{}")))
        self.identity = found["id"]
        self.prerequisites = [guest]
        self.private_address = pulumi.Output.from_input(link_of(stack, plan.rank).address)
        if plan.node_count > 1:
            self.prerequisites.append(self._link(plan, stack))
        self.register_access(Access(found["address"], found["port"], found["hostKey"], private_key))

    def _link(self, plan: Plan, stack: str) -> pulumi.Resource:
        return local.Command(
            f"{plan.name}-link",
            interpreter=python_interpreter("gpurig.sandbox.stack"),
            create="join",
            delete="leave",
            stdin=Membership(stack=key_of(stack), rank=plan.rank).model_dump_json(),
            triggers=[self.identity],
            add_previous_output_in_env=False,
            opts=pulumi.ResourceOptions(parent=self, delete_before_replace=True, ignore_changes=["interpreter"]),
        )
