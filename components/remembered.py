"""Values that are worked out once and then kept in the state."""

import sys
from collections.abc import Sequence

import pulumi
from pulumi_command import local

from gpurig.plan import Plan


def remember(
    name: str,
    value: pulumi.Input[str],
    parent: pulumi.Resource,
    *,
    secret: bool = False,
    until_changed: Sequence[pulumi.Input[str]] = (),
) -> pulumi.Output[str]:
    """The first value ever given. A Command with nothing to run only stores its input."""
    options = pulumi.ResourceOptions(
        parent=parent, ignore_changes=["stdin"], additional_secret_outputs=["stdin"] if secret else None
    )
    kept = local.Command(name, stdin=value, triggers=list(until_changed), opts=options)
    return kept.stdin.apply(str)


def deployer_address(name: str, service: str, parent: pulumi.Resource) -> pulumi.Output[str]:
    """Asked for when this resource is made: never in a preview, and again only when `gpurig allow` replaces it."""
    lookup = local.Command(
        name,
        interpreter=[sys.executable, "-m", "gpurig.deployer_address"],
        create=service,
        add_previous_output_in_env=False,
        opts=pulumi.ResourceOptions(parent=parent, ignore_changes=["interpreter", "create"]),
    )
    return lookup.stdout.apply(str.strip)


def allowed_sources(plan: Plan, parent: pulumi.Resource) -> list[pulumi.Input[str]]:
    """The ranges of `network.sshFrom`, with the deployer's for `auto`."""
    service = plan.network.address_service
    own = [deployer_address(f"{plan.name}-deployer-address", service, parent)] if service else []
    return [*plan.network.ssh_from, *own]
