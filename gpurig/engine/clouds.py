"""What the operations need to know about each cloud's resources."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from gpurig import aws_provider

Value = TypeVar("Value")


class CloudResources(NamedTuple):
    vm: str
    # The VM's output that tells whether it runs, and its value then.
    running: tuple[str, str]
    # What to update in order to start the VM.
    power: str
    disk: str
    disk_zone: str
    # What is billed, or has a fixed name, within one region.
    regional: tuple[str, ...] = ()

    def runs(self, vm: dict[str, Any]) -> bool:
        return bool(vm["outputs"].get(self.running[0]) == self.running[1])


_GCP_VM = "gcp:compute/instance:Instance"
# By the name of the cloud, which is also that of its provider's config and of its folder of components.
CLOUDS = {
    "gcp": CloudResources(
        _GCP_VM,
        ("currentStatus", "RUNNING"),
        _GCP_VM,
        "gcp:compute/disk:Disk",
        "zone",
        ("gcp:compute/address:Address", "gcp:compute/subnetwork:Subnetwork"),
    ),
    "aws": CloudResources(
        aws_provider.INSTANCE,
        ("instanceState", "running"),
        aws_provider.POWER,
        aws_provider.VOLUME,
        "availabilityZone",
        (aws_provider.ADDRESS,),
    ),
}


def provider_config(config: Mapping[str, Value], cloud: str) -> dict[str, Value]:
    return {key: value for key, value in config.items() if key.startswith(f"{cloud}:")}
