"""The user data, which creates the login user and presets a host key."""

import base64
import json

import pulumi

from gpurig.plan.boot_script import boot_script

from ..preset_key import cloud_config, cloud_init_text, new_preset_key


def new_user_data(user: str, public_key: str) -> str:
    """Returns user data in base64. Of plain text, some versions of the provider would store only a hash."""
    # Runs at every boot. EC2 stops an instance that powers itself off, unless it was told to terminate it.
    config = cloud_config(user, public_key, new_preset_key(), boot_script())
    return base64.b64encode(cloud_init_text(config).encode()).decode()


def preset_host_key(user_data: pulumi.Output[str]) -> pulumi.Output[str]:
    """Returns the preset key from the instance's own user data. This run's data is used only by a new instance."""

    def public_half(encoded: str | None) -> str:
        # There is no user data where `--target` left the instance out.
        if not encoded:
            return ""
        config = json.loads(base64.b64decode(encoded).partition(b"\n")[2])
        return str(config["ssh_keys"]["ecdsa_public"])

    return pulumi.Output.unsecret(user_data.apply(public_half))
