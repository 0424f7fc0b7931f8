"""What the clouds offer, apart from prices and zones."""

import re
from datetime import date
from typing import Literal

from gpurig.catalog.models.base import Entry, Sourced


class Attachable(Entry):
    accelerator_type: str
    max_cpus: dict[int, int]
    max_memory: dict[int, int]


class Retirement(Sourced):
    kind: Literal["gpu", "type", "image"]
    names: list[str]
    successor: str
    # The date of an announced retirement. None means that the retirement has already happened.
    ends: date | None = None


class Family(Sourced):
    """The machine types whose names start with one of `prefixes`."""

    prefixes: list[str]
    # Disk types that work for both boot and data disks. The first is the default.
    disk_types: list[str]
    needs_gvnic: bool = False
    # Whether a stopped VM can become another type of the family.
    resizable: bool = True
    bundled_local_ssd: bool = False
    # Optional Local SSDs: a fixed number per GPU, or else a count from `local_ssds`, with at least one per GPU.
    local_ssds_per_gpu: int = 0
    local_ssds: list[int] = []


class ArmTypes(Sourced):
    """The machine types with Arm processors whose names start with a match of `pattern`."""

    pattern: str


class DriverImage(Sourced):
    """An image that comes with a driver."""

    kind: Literal["accelerator", "deep-learning"]
    os: str
    name: str
    driver: str | None = None


class CloudEntry(Sourced):
    title: str
    default_zone: str
    zone_pattern: str
    default_cpus: int = 0
    default_memory: int = 0
    mtu_range: tuple[int, int]
    disk_range: tuple[int, int]
    disk_type: str
    default_mtu: int
    families: list[Family]
    arm_types: list[ArmTypes] = []
    driver_images: list[DriverImage]
    reservation_bound: list[str] = []
    not_on_demand: list[str] = []
    scarce_gpus: list[str] = []
    attachable: dict[str, Attachable] = {}
    retirements: list[Retirement]

    @property
    def attachable_by_accelerator(self) -> dict[str, str]:
        return {entry.accelerator_type: model for model, entry in self.attachable.items()}

    def region_of(self, place: str) -> str | None:
        """Returns the region of a zone or region, or None if the place is not in this cloud."""
        found = re.fullmatch(self.zone_pattern, place)
        return found[1] if found else None

    def is_arm(self, machine_type: str) -> bool:
        return any(re.match(types.pattern, machine_type) for types in self.arm_types)

    def family_of(self, machine_type: str) -> Family:
        """Returns the type's family. The last family has an empty prefix, so it matches every remaining type."""
        return next(family for family in self.families if machine_type.startswith(tuple(family.prefixes)))


class Gke(Sourced):
    hourly_fee: float
    system_types: list[str]
    most_authorized_ranges: int
    verify_image: str
    # By branch, oldest first: the value of gpu_driver_version that installs it.
    drivers: dict[str, str]
    # Keyed by machine type, or else by GPU.
    accelerators: dict[str, str]
