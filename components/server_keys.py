"""The keys of a server that does not exist yet, and the cloud-init text that installs them."""

import base64
import re
from collections.abc import Mapping
from typing import Any

import pulumi

from gpurig.base.ssh_keys import new_private_key, public_key_of
from gpurig.plan import LOGIN_USER

from . import preset_key
from .machine import public_key
from .stored_values import store_once

# A new server on an old boot disk gets the preset key again, which the last one's first step told sshd not to serve.
_SERVE_PRESET_KEY = "cloud-init-per instance gpurig-host-key rm -f /etc/ssh/sshd_config.d/10-gpurig-host-key.conf"
_JOINED = ("users", "bootcmd")


class ServerKeys(pulumi.ComponentResource):
    """Generates a login key and a host key, once. Give `cloud_init` to the server, and this resource to `GpuHost`.

    `cloud_config` holds more settings for cloud-init, such as `mounts`. Its `users` and `bootcmd` are added to ours.
    """

    # The login user that `cloud_init` creates, with sudo, and its key pair. The private key is secret.
    user: str
    public_key: pulumi.Output[str]
    private_key: pulumi.Output[str]
    # The public half of the host key that the server starts with.
    host_key: pulumi.Output[str]
    # Secret, since they hold the private half.
    cloud_init: pulumi.Output[str]
    cloud_init_base64: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        opts: pulumi.ResourceOptions | None = None,
        *,
        user: str = LOGIN_USER,
        cloud_config: Mapping[str, Any] | None = None,
    ) -> None:
        more = {} if cloud_config is None else cloud_config
        if mistake := _mistake_in(user, more):
            raise pulumi.RunError(f"{name}: {mistake}")
        super().__init__("gpurig:index:ServerKeys", name, {"user": user}, opts)
        self.user = user
        self.private_key = self._kept(f"{name}-login-key", new_private_key())
        preset = self._kept(f"{name}-preset-host-key", preset_key.new_preset_key())
        self.public_key, self.host_key = public_key(self.private_key), public_key(preset)
        self.cloud_init = pulumi.Output.all(self.private_key, preset, dict(more)).apply(
            lambda known: cloud_init(user, public_key_of(known[0]), known[1], known[2])
        )
        self.cloud_init_base64 = self.cloud_init.apply(lambda text: base64.b64encode(text.encode()).decode())
        self.register_outputs({"publicKey": self.public_key, "hostKey": self.host_key})

    def _kept(self, name: str, key: str) -> pulumi.Output[str]:
        return pulumi.Output.secret(store_once(name, pulumi.Output.secret(key), self, secret=True))


def cloud_init(user: str, login_key: str, preset: str, more: Mapping[str, Any]) -> str:
    """Returns the text. It is stored data: most providers replace a server when a single byte of it changes."""
    config = preset_key.cloud_config(user, login_key, preset, _SERVE_PRESET_KEY)
    if user == "root":
        config["disable_root"] = False
    joined = {key: [*config[key], *(one for one in more.get(key, ()) if one != "default")] for key in _JOINED}
    return preset_key.cloud_init_text({**config, **more, **joined})


def _mistake_in(user: object, more: object) -> str | None:
    if not (isinstance(user, str) and re.fullmatch(r"[a-z_][a-z0-9_-]{0,31}", user)):
        return "user: This is not a name for a new user. Write a plain one in lower case, such as ada."
    if not isinstance(more, Mapping):
        return "cloud_config: This is not a mapping. Give cloud-init's settings as a dict."
    if "ssh_keys" in more:
        return "cloud_config.ssh_keys: This would replace the generated host key. Remove it."
    for key in _JOINED:
        if not isinstance(more.get(key, []), list | tuple):
            return f"cloud_config.{key}: This is not a list. Write a plain list, whose items may be Outputs."
    return None
