"""Values that are computed once and then kept in the state."""

import sys
from collections.abc import Sequence
from typing import Any

import pulumi
from pulumi_command import local

from gpurig.plan import Plan

from .secret_inputs import as_output


def store_once(
    name: str, value: pulumi.Input[str], parent: pulumi.Resource | None, *, secret: bool = False
) -> pulumi.Output[str]:
    """Returns the first value ever given. A Command with nothing to run only stores its input."""
    options = pulumi.ResourceOptions(
        parent=parent, ignore_changes=["stdin"], additional_secret_outputs=["stdin"] if secret else None
    )
    return local.Command(name, stdin=value, triggers=[], opts=options).stdin.apply(str)


def store_once_or_fail(
    name: str,
    value: pulumi.Output[str],
    error: pulumi.Output[str],
    parent: pulumi.Resource,
    until_changed: Sequence[pulumi.Input[str]],
) -> pulumi.Output[str]:
    """Returns the stored value. If there is none yet, which a program cannot tell, an `error` fails the create."""
    failing = [sys.executable, "-c", "import sys; sys.exit('error: ' + sys.argv[1])"]
    interpreter: pulumi.Output[Any] = error.apply(lambda text: [*failing, text] if text else None)
    create: pulumi.Output[Any] = error.apply(lambda text: "fail" if text else None)
    kept = local.Command(
        name,
        stdin=value,
        interpreter=interpreter,
        create=create,
        triggers=list(until_changed),
        opts=pulumi.ResourceOptions(parent=parent, ignore_changes=["stdin", "interpreter", "create"]),
    )
    return kept.stdin.apply(str)


def deployer_address(name: str, service: str, parent: pulumi.Resource) -> pulumi.Output[str]:
    """Returns this computer's public IP range, fetched on create: never in a preview, and again by `gpurig allow`."""
    lookup = local.Command(
        name,
        interpreter=[sys.executable, "-P", "-m", "gpurig.deployer_address"],
        create=service,
        add_previous_output_in_env=False,
        opts=pulumi.ResourceOptions(parent=parent, ignore_changes=["interpreter", "create"]),
    )
    return lookup.stdout.apply(lambda text: (text or "").strip())


def allowed_sources(plan: Plan, parent: pulumi.Resource) -> list[pulumi.Input[str]]:
    """Returns the ranges of `network.sshFrom`, with the deployer's address for `auto`."""
    service = plan.network.address_service
    own = [deployer_address(f"{plan.name}-deployer-address", service, parent)] if service else []
    return [*listed_sources(plan), *own]


def listed_sources(plan: Plan) -> list[pulumi.Input[str]]:
    hidden = plan.secret_sources
    return [as_output(hidden[source]) if source in hidden else source for source in plan.network.ssh_from]
