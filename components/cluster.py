"""What a cluster adds to its machines: a parent for each worker, and the values that nodes need from each other."""

import secrets
from collections.abc import Sequence

import pulumi

from gpurig.base.names import NODE_TYPE
from gpurig.base.secret import RAY_TOKEN
from gpurig.plan import LateParameter, Plan
from gpurig.plan.payload import digest

from .bootstrap import Late
from .machine import Machine
from .stored_values import store_once


class Node(pulumi.ComponentResource):
    """The parent of a worker's own resources. The head's resources stay where a single machine has them."""

    def __init__(self, plan: Plan, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(NODE_TYPE, plan.name, None, opts)
        self.register_outputs({})


def late_values_of_nodes(machines: Sequence[Machine], rig: pulumi.Resource, name: str) -> list[Late]:
    """Returns each machine's late values, in rank order."""
    if len(machines) == 1:
        return [{}]
    # There are no values where `--target` left a VM out.
    addresses = [machine.private_address.apply(lambda address: address or "") for machine in machines]
    shared = {
        LateParameter.NODE_ADDRESSES: pulumi.Output.all(*addresses).apply(" ".join),
        LateParameter.NODE_IDENTITIES: pulumi.Output.all(*(machine.identity for machine in machines)).apply(digest),
        LateParameter.HEAD_ADDRESS: addresses[0],
        LateParameter.HEAD_IDENTITY: machines[0].identity,
        RAY_TOKEN: store_once(f"{name}-ray-token", pulumi.Output.secret(secrets.token_hex()), rig, secret=True),
    }
    return [shared | {LateParameter.OWN_ADDRESS: address} for address in addresses]
