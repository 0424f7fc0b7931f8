"""The login user, and a host key that is never trusted on first use.

cloud-init presets an ECDSA host key. Any process on the VM can read user data, so that key is used for only one
connection, which generates an Ed25519 key on the VM. The first step then deletes the preset key.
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
    """Returns user data in base64. Of plain text, some versions of the provider would store only a hash."""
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
    """Returns the preset key from the instance's own user data. This run's data is used only by a new instance."""

    def public_half(encoded: str | None) -> str:
        # There is no user data where `--target` left the instance out.
        if not encoded:
            return ""
        config = json.loads(base64.b64decode(encoded).partition(b"\n")[2])
        return str(config["ssh_keys"]["ecdsa_public"])

    return pulumi.Output.unsecret(user_data.apply(public_half))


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
