"""What to tell someone whose stack file names a cloud in which gpurig creates no machines."""

import re

_GPU_HOST = "create the server with its own Pulumi provider and pass it to gpurig.components.GpuHost"
_HOST = "write `cloud: host` with its address"
ANY_OTHER = "For another provider's server, see GpuHost in docs/pulumi.md."
_WITH_A_PROVIDER = ("azure", "nebius", "hetzner", "hcloud", "oci", "oracle", "digitalocean", "scaleway")
_OTHERS = ("lambda", "vultr", "linode", "ovh", "paperspace", "crusoe", "coreweave", "hyperstack", "datacrunch")
# These rent out containers, which have no systemd and cannot install a driver.
_WITH_CONTAINERS = ("runpod", "vast")


def advice_for(cloud: str) -> str | None:
    """Returns the way to use this cloud, or None if the name is not known either."""
    name = re.sub(r"[^a-z]", "", cloud.lower()).removeprefix("microsoft")
    if name.startswith(_WITH_A_PROVIDER):
        where = "docs/pulumi.md and examples/azure" if name.startswith("azure") else "docs/pulumi.md"
        return f"In a program of your own, {_GPU_HOST}; see {where}. For a server that exists, {_HOST}."
    if name.startswith(_OTHERS):
        return f"Start the server there, and {_HOST}. If a Pulumi program creates it, see GpuHost in docs/pulumi.md."
    if name.startswith(_WITH_CONTAINERS):
        return f"Rent the container there, and {_HOST}; see docs/hosts.md."
    return None
