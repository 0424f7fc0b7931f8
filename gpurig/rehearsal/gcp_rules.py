"""How the GCP provider handles changed inputs, and the defaults that Google adds to a VM."""

import copy
import re
from collections.abc import Iterator
from typing import Any

from gpurig.catalog import catalog
from gpurig.catalog.offers import offers
from gpurig.rehearsal.server import Properties

API = "https://www.googleapis.com/compute/v1/"
_IMAGE = "bootDisk.initializeParams.image"
# For each kind, the input paths whose change forces a replacement. A path includes everything below it.
_REPLACED_BY = {
    "networks": ("name", "description", "autoCreateSubnetworks", "networkProfile"),
    "resourcePolicies": ("name", "region", "groupPlacementPolicy", "description"),
    "subnetworks": ("name", "region", "network", "description"),
    "firewalls": ("name", "project", "direction"),
    "addresses": ("name", "region", "networkTier", "description"),
    "disks": ("name", "zone", "type", "description", "snapshot"),
    "snapshots": ("name", "zone", "sourceDisk"),
    "sshPublicKeys": ("user", "key", "project"),
    "instances": (
        *("name", "zone", "guestAccelerators", "scratchDisks", "reservationAffinity", "networkInterfaces.0.nicType"),
        *(_IMAGE, "bootDisk.initializeParams.type", "resourcePolicies"),
        *("scheduling.preemptible", "scheduling.provisioningModel", "scheduling.maxRunDuration"),
    ),
}
_STOPPED_FOR = ("machineType", "serviceAccount", "shieldedInstanceConfig", "networkInterfaces.0.subnetwork")
# These inputs keep their value when they are omitted.
_COMPUTED = (
    *("guestAccelerators", "shieldedInstanceConfig", "reservationAffinity", "scheduling.provisioningModel"),
    *("networkTier", "networkInterfaces.0.accessConfigs.0.networkTier", "networkInterfaces.0.subnetworkProject"),
    "networkInterfaces.0.networkIp",
)


def diff(kind: str, old_inputs: Properties, inputs: Properties, actual: Properties) -> tuple[list[str], list[str]]:
    """Returns the top-level keys that change, and the subset of them that forces a replacement."""
    changed = _changed_paths(old_inputs, inputs, actual)
    replacing = [path for path in changed if _is_within(path, _REPLACED_BY.get(kind, ("name",)))]
    if kind == "disks" and inputs["size"] < old_inputs["size"]:
        replacing.append("size")
    return _top_keys(changed), _top_keys(replacing)


def needs_a_stop(actual: Properties, inputs: Properties) -> bool:
    return any(_is_within(path, _STOPPED_FOR) for path in _changed_paths(actual, inputs, actual))


def _changed_paths(old_inputs: Properties, inputs: Properties, actual: Properties) -> list[str]:
    old, new, built = dict(_leaves(old_inputs)), dict(_leaves(inputs)), dict(_leaves(actual))

    def is_same(path: str) -> bool:
        if _is_within(path, _COMPUTED):
            return path not in new or new[path] == old.get(path, built.get(path))
        return old.get(path) == new.get(path) or (
            path == _IMAGE and _image_matches(old.get(path, ""), new.get(path, ""))
        )

    return [path for path in old | new if not is_same(path)]


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not str(key).startswith("__"):
                yield from _leaves(item, f"{path}.{key}" if path else str(key))
    else:
        yield path, value


def _is_within(path: str, parents: tuple[str, ...]) -> bool:
    return any(f"{path}.".startswith(f"{parent}.") for parent in parents)


def _top_keys(paths: list[str]) -> list[str]:
    return sorted({path.partition(".")[0] for path in paths})


def _image_matches(link: str, wanted: str) -> bool:
    """Returns whether the family's name is in the image's. Like the provider, fails on -amd64 in mid-name."""
    image, family = link.rpartition("/")[2], wanted.rpartition("/")[2]
    if not link.startswith(API):
        return False
    has_same_arch = ("-amd64" in image) == family.endswith("-amd64")
    return image == family or (family.removesuffix("-amd64") in image and has_same_arch)


def _resolve_image(wanted: str, project: str, newest: str) -> str:
    *path, name = wanted.removeprefix(API).removeprefix("projects/").split("/")
    owner = path[0] if path and path[0] not in ("global", "family") else project
    return f"{API}projects/{owner}/global/images/{name if re.search(r'-v[0-9]{8}', name) else f'{name}-{newest}'}"


def as_built(inputs: Properties, before: Properties | None, project: str, newest_image: str, ip: str) -> Properties:
    """Returns the VM as the API reports it. `before` is the previous report, or None for a new VM."""
    vm = copy.deepcopy(inputs)
    boot, interface = vm["bootDisk"]["initializeParams"], vm["networkInterfaces"][0]
    old_interface = before["networkInterfaces"][0] if before else {}
    image = (before or inputs)["bootDisk"]["initializeParams"]["image"]
    boot["image"] = _resolve_image(image, project, newest_image)
    interface["networkIp"] = old_interface.get("networkIp", ip)
    interface.setdefault("subnetworkProject", old_interface.get("subnetworkProject", project))
    for config in interface.get("accessConfigs", []):
        config.setdefault("networkTier", (old_interface.get("accessConfigs") or [{}])[0].get("networkTier", "PREMIUM"))
    for key in ("guestAccelerators", "shieldedInstanceConfig", "reservationAffinity"):
        if before and key in before:
            vm.setdefault(key, before[key])
    listed = offers("gcp").machine_types.get(vm["machineType"])
    if listed and listed.gpu:
        # This is not Google's name for the GPU model, but nothing here reads it.
        vm["guestAccelerators"] = [{"type": listed.gpu.lower(), "count": listed.gpu_count}]
    if catalog().clouds["gcp"].family_of(vm["machineType"]).bundled_local_ssd:
        vm["scratchDisks"] = [{"interface": "NVME"}]
    return vm
