"""The login user, and a host key that is trusted without trusting a first contact.

cloud-init presets an ECDSA host key. Any process on the VM can read user data, so that key serves for one
connection, which has the VM make an Ed25519 key. The first step then deletes the preset one.
"""

import base64
import json
import re
from collections.abc import Sequence

import pulumi
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from pulumi_command import local, remote

from gpurig.base.ssh_keys import public_key_of
from gpurig.plan.boot_script import boot_script

from ..machine import Access
from ..remote import Command, run_on

# Safe to run again after a dropped connection. Restarting sshd leaves open sessions alone.
MAKE_HOST_KEY = """sudo -n sh -ec '
if command -v cloud-init >/dev/null; then cloud-init status --wait >/dev/null || true; fi
key=/etc/ssh/ssh_host_ed25519_key
[ -s $key ] || { rm -f $key; ssh-keygen -q -t ed25519 -N "" -C "" -f $key; sync; }
systemctl try-restart ssh.service
ssh-keygen -y -f $key'"""
_ALL_BUT_TRIGGERS = ["create", "stdin", "addPreviousOutputInEnv"]


def new_user_data(user: str, public_key: str) -> str:
    """In base64, which every version of the provider reads back as it was given; of text, some keep only a hash."""
    preset = ec.generate_private_key(ec.SECP256R1())
    private = preset.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode()
    login = {"name": user, "shell": "/bin/bash", "sudo": "ALL=(ALL) NOPASSWD:ALL", "ssh_authorized_keys": [public_key]}
    config = {
        "users": ["default", login],
        # Runs at every boot. EC2 stops an instance that powers itself off, unless it was told to terminate it.
        "bootcmd": [boot_script()],
        "ssh_deletekeys": True,
        "ssh_keys": {"ecdsa_private": private, "ecdsa_public": public_key_of(private)},
    }
    return base64.b64encode(f"#cloud-config\n{json.dumps(config)}\n".encode()).decode()


def preset_host_key(user_data: pulumi.Output[str]) -> pulumi.Output[str]:
    """From the instance's own user data: this run's is thrown away unless it makes the instance."""

    def public_half(encoded: str | None) -> str:
        # There is none where `--target` left the instance out.
        if not encoded:
            return ""
        config = json.loads(base64.b64decode(encoded).partition(b"\n")[2])
        return str(config["ssh_keys"]["ecdsa_public"])

    return pulumi.Output.unsecret(user_data.apply(public_half))


def learn_host_key(
    name: str, preset: Access, identity: pulumi.Output[str], parent: pulumi.Resource, after: Sequence[pulumi.Resource]
) -> pulumi.Output[str]:
    """The VM's own key, asked for once in its life: later the preset key is gone, and asking would fail."""
    direct, jumping = f"{name}-host-key", f"{name}-jump-host-key"
    options = pulumi.ResourceOptions(parent=parent, depends_on=list(after), ignore_changes=_ALL_BUT_TRIGGERS)
    asked = run_on(jumping if preset.jump_host else direct, preset, MAKE_HOST_KEY, triggers=[identity], opts=options)

    # A jump host changes the command's type, so adding or dropping one would make a new command, and that would ask.
    # Hence the other type is there from the start, with nothing to run.
    idle: Command
    options = pulumi.ResourceOptions(parent=parent, depends_on=[asked])
    if preset.jump_host:
        options.ignore_changes = [*_ALL_BUT_TRIGGERS, "connection"]
        idle = remote.Command(direct, connection={"host": preset.address}, triggers=[identity], opts=options)
    else:
        options.ignore_changes = [*_ALL_BUT_TRIGGERS, "interpreter", "environment"]
        idle = local.Command(jumping, triggers=[identity], opts=options)
    return pulumi.Output.unsecret(pulumi.Output.all(asked.stdout, idle.stdout).apply(_printed_key))


def _printed_key(outputs: Sequence[str | None]) -> str:
    # A login script may print too.
    keys = re.findall(r"^ssh-ed25519 \S+", "\n".join(filter(None, outputs)), re.MULTILINE)
    return keys[-1] if keys else ""
