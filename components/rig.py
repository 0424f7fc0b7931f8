"""The machines and their bootstrap: everything that one Plan describes."""

from collections.abc import Callable
from typing import Any

import pulumi

from gpurig.base.names import OWNER_LABEL, node_host
from gpurig.base.ssh_keys import new_private_key
from gpurig.clouds import cloud_named
from gpurig.plan import Plan
from gpurig.planner import held_versions

from . import moving
from .bootstrap import Bootstrap
from .cluster import Node, late_values_of_nodes
from .deployment import origin_output
from .intents import Intents
from .machine import Machine, components_of, public_key
from .policy_inputs import policy_inputs
from .stored_values import store_once


class Rig(pulumi.ComponentResource):
    def __init__(
        self,
        plan: Plan,
        opts: pulumi.ResourceOptions | None = None,
        stack: str | None = None,
        server: Callable[[pulumi.ResourceOptions], Machine] | None = None,
    ) -> None:
        """`stack` is the name that the plan was made under, where that is not the Pulumi stack's.

        `server` declares a machine that another provider creates, and that brings its own key.
        """
        super().__init__("gpurig:index:Rig", plan.name, policy_inputs(plan), opts)
        self.plan = plan
        child = pulumi.ResourceOptions(parent=self)
        # The parent of the `mtu` step: one MTU for the cloud's network, the machine's interface and Docker.
        mtu = pulumi.ComponentResource("gpurig:index:Mtu", plan.name, None, child)
        mtu.register_outputs({"value": plan.network.mtu})
        key = None
        if not (plan.host or server):
            key = store_once(f"{plan.name}-ssh-key", pulumi.Output.secret(new_private_key()), self, secret=True)
        intents = Intents(public_key(key) if key is not None else "", plan.vm.labels.get(OWNER_LABEL))
        noted = child.merge(
            pulumi.ResourceOptions(transformations=[*moving.rename_transformations(plan), intents.note])
        )
        cloud = components_of(plan.machine.cloud)
        self.machine = server(noted) if server else cloud.declare(plan, key, noted, stack, None)
        parents = [pulumi.ResourceOptions(parent=Node(worker, noted)) for worker in plan.workers]
        workers = list(zip(plan.workers, parents, strict=True))
        self.machines = [self.machine, *(cloud.declare(one, key, under, stack, self.machine) for one, under in workers)]

        late = late_values_of_nodes(self.machines, self, plan.name)
        self.bootstrap = Bootstrap(
            plan.name, plan.steps, self.machine, child, {"mtu": mtu}, late[0], None, plan.is_fresh
        )
        others = [
            Bootstrap(
                one.name, one.steps, self.machines[one.rank], under, None, late[one.rank], self.bootstrap, one.is_fresh
            )
            for one, under in workers
        ]
        self.bootstrap.run_across([self.bootstrap, *others], self)

        rehearsal = " --rehearsal" if plan.rehearsal else ""
        self.outputs: dict[str, Any] = {
            "address": self.machine.access.address,
            "sshCommand": f"gpurig ssh {pulumi.get_stack()}{rehearsal}",
            "hostKey": self.machine.access.host_key,
            "versions": plan.software.versions(),
            "verify": self.bootstrap.report,
        }
        if plan.workers:
            self.outputs["cluster"] = self._cluster(plan, [self.bootstrap, *others])
        if plan.data_disk:
            delete = f"gpurig down {pulumi.get_stack()}{rehearsal} --delete-data"
            self.outputs["dataDisk"] = {"name": plan.data_disk.name, "keptAfterDestroy": True, "deleteWith": delete}
            if cloud_named(plan.machine.cloud).provider:
                # Printed now, because `pulumi destroy` runs no program.
                end = f"delete {plan.data_disk.name} yourself" if stack else f"run `{delete}`"
                pulumi.info(f"The data disk outlives `destroy`, and is billed until you {end}.", self)
        # Stored on this component, because `destroy` deletes it last, so it survives one that fails half way.
        records = intents.outputs | origin_output() | moving.outputs(plan) | {held_versions.OUTPUT: plan.held}
        self.register_outputs(records)

    def _cluster(self, plan: Plan, bootstraps: list[Bootstrap]) -> dict[str, Any]:
        nodes = [
            {
                "name": node_host(node.rank),
                "address": machine.access.address,
                "privateAddress": machine.private_address,
                "hostKey": machine.access.host_key,
                "dataDisk": node.data_disk and node.data_disk.name,
                "verify": bootstrap.report,
            }
            for node, machine, bootstrap in zip(plan.nodes, self.machines, bootstraps, strict=True)
        ]
        # A rehearsal can skip this step.
        checked = self.bootstrap.result("cluster-verify") if "cluster-verify" in self.bootstrap.commands else None
        return {"nodes": nodes, "verify": checked}
