"""A host key that is never trusted on first use.

cloud-init presets an ECDSA host key. Any process on the VM can read user data, so that key is used for only one
connection, which generates an Ed25519 key on the VM. The first step then deletes the preset key.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import pulumi
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from pulumi_command import local, remote

from gpurig.base.ssh_keys import public_key_of
from gpurig.plan.payload import SUDO_UNLESS_ROOT

from .machine import Access
from .remote import Command, run_on

# Safe to run again after a dropped connection. Restarting sshd leaves open sessions alone.
MAKE_HOST_KEY = f"""{SUDO_UNLESS_ROOT} sh -ec '
if command -v cloud-init >/dev/null; then cloud-init status --wait >/dev/null || true; fi
key=/etc/ssh/ssh_host_ed25519_key
[ -s $key ] || {{ rm -f $key; ssh-keygen -q -t ed25519 -N "" -C "" -f $key; sync; }}
systemctl try-restart ssh.service
ssh-keygen -y -f $key'"""
_ALL_BUT_TRIGGERS = ["create", "stdin", "addPreviousOutputInEnv"]


def new_preset_key() -> str:
    key = ec.generate_private_key(ec.SECP256R1())
    return key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode()


def cloud_config(user: str, public_key: str, preset_key: str, boot_command: str) -> dict[str, Any]:
    """Returns the settings for cloud-init that create the login user and install the preset key."""
    login = {"name": user, "shell": "/bin/bash", "sudo": "ALL=(ALL) NOPASSWD:ALL", "ssh_authorized_keys": [public_key]}
    return {
        "users": ["default", login],
        "bootcmd": [boot_command],
        "ssh_deletekeys": True,
        "ssh_keys": {"ecdsa_private": preset_key, "ecdsa_public": public_key_of(preset_key)},
    }


def cloud_init_text(config: Mapping[str, Any]) -> str:
    return f"#cloud-config\n{json.dumps(config)}\n"


def learn_host_key(
    name: str, preset: Access, identity: pulumi.Output[str], parent: pulumi.Resource, after: Sequence[pulumi.Resource]
) -> pulumi.Output[str]:
    """Returns the VM's own host key. It is read once per VM, since a later read would fail without the preset key."""
    direct, jumped = f"{name}-host-key", f"{name}-jump-host-key"
    options = pulumi.ResourceOptions(parent=parent, depends_on=list(after), ignore_changes=_ALL_BUT_TRIGGERS)
    read = run_on(jumped if preset.jump_host else direct, preset, MAKE_HOST_KEY, triggers=[identity], opts=options)

    # A jump host changes the command's type, so adding or removing one would create a new command and read again.
    # To prevent that, a command of the other type exists from the start, with nothing to run.
    idle: Command
    options = pulumi.ResourceOptions(parent=parent, depends_on=[read])
    if preset.jump_host:
        options.ignore_changes = [*_ALL_BUT_TRIGGERS, "connection"]
        idle = remote.Command(direct, connection={"host": preset.address}, triggers=[identity], opts=options)
    else:
        options.ignore_changes = [*_ALL_BUT_TRIGGERS, "interpreter", "environment"]
        idle = local.Command(jumped, triggers=[identity], opts=options)
    return pulumi.Output.unsecret(pulumi.Output.all(read.stdout, idle.stdout).apply(_printed_key))


def _printed_key(outputs: Sequence[str | None]) -> str:
    # A login script may print too.
    keys = re.findall(r"^ssh-ed25519 \S+", "\n".join(filter(None, outputs)), re.MULTILINE)
    return keys[-1] if keys else ""
