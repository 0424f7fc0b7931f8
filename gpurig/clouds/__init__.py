"""The registry of clouds. Code outside this package asks what a cloud can do, and never what it is called."""

from functools import cache
from pkgutil import resolve_name

from gpurig.clouds.interface import Cloud, VmCloud
from gpurig.clouds.provider import Provider

# Every value of `machine.cloud`. A class is imported when it is first asked for.
REGISTRY = {
    "gcp": "gpurig.clouds.gcp.cloud:Gcp",
    "aws": "gpurig.clouds.aws.cloud:Aws",
    "gke": "gpurig.clouds.gcp.cloud:Gke",
    "host": "gpurig.clouds.host:Host",
    "sandbox": "gpurig.clouds.sandbox:Sandbox",
}
# What `GpuHost` plans with. A stack file that names it can be planned and locked but not deployed, so none is told to.
SERVER = "server"
UNLISTED = {SERVER: "gpurig.clouds.server:Server"}


@cache
def cloud_named(name: str) -> Cloud:
    """Returns the registered cloud, or for an unknown name one that has no capabilities."""
    known = REGISTRY | UNLISTED
    cloud: Cloud = resolve_name(known[name])(name) if name in known else Cloud(name)
    return cloud


def vm_cloud(name: str) -> VmCloud:
    """Returns a cloud that the caller knows to have VMs."""
    cloud = cloud_named(name)
    assert isinstance(cloud, VmCloud), name
    return cloud


@cache
def providers() -> dict[str, Provider]:
    """Returns the provider of each cloud that has VMs, by the name that the two share."""
    return {name: vm_cloud(name).provider for name in REGISTRY if cloud_named(name).has_vms}


def provider_of_type(resource_type: str) -> Provider | None:
    return providers().get(resource_type.partition(":")[0])
