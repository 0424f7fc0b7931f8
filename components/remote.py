"""One command on a machine, over whichever SSH client can reach it."""

import sys
from collections.abc import Sequence
from typing import Any

import pulumi
from pulumi_command import local, remote

from gpurig.remote.command import ACCESS_VARIABLE

from .machine import Access

# The provider pauses 5 s between dials: five minutes if connections are refused, ten if packets are dropped.
DIAL_ERROR_LIMIT = 70
DIAL_SECONDS = 4

Command = remote.Command | local.Command


def run_on(
    name: str,
    access: Access,
    command: str,
    *,
    triggers: Sequence[Any],
    opts: pulumi.ResourceOptions,
    stdin: pulumi.Input[str] | None = None,
) -> Command:
    """Declares a command with no delete. It reruns only when `triggers` change, at the machine's current address."""
    job: dict[str, Any] = {
        "create": command,
        "stdin": stdin,
        "add_previous_output_in_env": False,
        "triggers": list(triggers),
    }
    if access.private_key is None or access.jump_host:
        # The provider reads no ssh_config or known_hosts, and behind a jump host it cannot retry a login.
        options = opts.merge(pulumi.ResourceOptions(ignore_changes=["interpreter", "environment"]))
        return local.Command(name, options, interpreter=openssh("step"), environment=access_environment(access), **job)
    connection = remote.ConnectionArgs(
        host=access.address,
        port=access.port,
        user=access.user,
        private_key=access.private_key,
        host_key=access.host_key,
        dial_error_limit=DIAL_ERROR_LIMIT,
        per_dial_timeout=DIAL_SECONDS,
    )
    options = opts.merge(pulumi.ResourceOptions(ignore_changes=["connection"]))
    return remote.Command(name, options, connection=connection, **job)


def python_interpreter(module: str, *arguments: str) -> list[str]:
    """Returns an interpreter for the module. The state stores this Python; `gpurig down` overrides it if it moved."""
    # It runs in the project's folder, where without -P the user's modules would shadow gpurig's libraries.
    return ["/bin/sh", "-c", f'exec "${{GPURIG_PYTHON:-$0}}" -P -m {module} "$@"', sys.executable, *arguments]


def openssh(mode: str) -> list[str]:
    return python_interpreter("gpurig.remote.command", mode)


def access_environment(access: Access) -> dict[str, pulumi.Output[str]]:
    """Returns the access as an environment variable, which is secret whenever it holds a private key."""
    return {ACCESS_VARIABLE: pulumi.Output.json_dumps(access.as_dict())}
