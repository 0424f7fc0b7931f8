"""What every kind of machine offers to the bootstrap."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol, cast

import pulumi

from gpurig.base.names import OWNER_LABEL
from gpurig.base.ssh_keys import public_key_of
from gpurig.clouds import cloud_named
from gpurig.plan import LOGIN_USER, Plan, SshLogin
from gpurig.plan.facts import Facts
from gpurig.spec import Spec


@dataclass(frozen=True)
class Access:
    """How to connect over SSH. On an existing host, None defers to the user's ssh_config, known_hosts and keys."""

    address: pulumi.Input[str]
    port: pulumi.Input[int] | None
    host_key: pulumi.Input[str] | None
    private_key: pulumi.Input[str] | None
    user: str | pulumi.Output[str] | None = LOGIN_USER
    jump_host: SshLogin | None = None

    def as_dict(self) -> dict[str, Any]:
        values = vars(self) | {"jump_host": self.jump_host and self.jump_host._asdict()}
        return {key: value for key, value in values.items() if value is not None}


class Machine(pulumi.ComponentResource):
    # Changes whenever the machine is recreated, even under the same name and address.
    identity: pulumi.Output[str]
    access: Access
    # What must exist before a step can connect.
    prerequisites: list[pulumi.Resource]
    # Set where the data disk's path is not known until the disk exists.
    data_device: pulumi.Output[str] | None = None
    # Set where the login user is not known until the machine exists.
    login_user: pulumi.Output[str] | None = None
    # The address at which a cluster's other nodes reach this machine.
    private_address: pulumi.Output[str]

    def register_access(self, access: Access, rank: int = 0) -> None:
        """Stores the access in the state for `gpurig ssh`, since a failed first `up` leaves no stack outputs.

        Pass `rank` for a node whose name does not show it.
        """
        self.access = access
        outputs = {"identity": self.identity, "access": access.as_dict()}
        self.register_outputs(outputs | ({"rank": rank} if rank else {}))


class CloudComponents(Protocol):
    """The exports of the module that `Cloud.components` names."""

    def look_up(self, stack: str, spec: Spec, draft: Plan, offline: Facts) -> Facts:
        """Returns what exists already. `draft` was planned with the `offline` facts."""

    def declare(
        self, plan: Plan, key: pulumi.Output[str] | None, opts: pulumi.ResourceOptions, stack: str | None, head: Any
    ) -> Machine:
        """Declares one node. `key` is None on an existing host, and `head` is the machine that a worker joins."""


def components_of(cloud: str) -> CloudComponents:
    """Returns the cloud's module, imported on demand so that each stack loads only its own cloud's SDK."""
    return cast(CloudComponents, import_module(cloud_named(cloud).components, __package__))


def owner_label(plan: Plan) -> dict[str, str]:
    return {key: value for key, value in plan.vm.labels.items() if key == OWNER_LABEL}


def public_key(private_key: pulumi.Output[str]) -> pulumi.Output[str]:
    return pulumi.Output.unsecret(private_key.apply(public_key_of))
