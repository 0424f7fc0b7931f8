"""Which of a GCP project's resources are ours, and what each costs. Pure."""

import re
from collections.abc import Iterator
from datetime import datetime

from gpurig.base.names import OWNER_LABEL
from gpurig.catalog import catalog
from gpurig.catalog.offers import offers
from gpurig.clouds import inventory, vm_cloud
from gpurig.clouds.gcp.resources import marks_in
from gpurig.clouds.inventory import PREFIX, Item, Record, Records, gigabytes, stack_of_image, storage_price
from gpurig.plan import settings_in
from gpurig.plan.gke import POOL_LABEL, cluster_name

_STACK_LABEL = "gpurig"
# Where a snapshot goes by default, as the catalog spells it.
_MULTI_REGIONS = {"us": "us-multi", "eu": "europe-multi", "asia": "asia-multi"}
_STOPPED = ("TERMINATED", "STOPPED", "SUSPENDED")
_PROVISIONING = {"SPOT": "spot", "FLEX_START": "flex-start", "RESERVATION_BOUND": "reservation"}


class ProjectInventory:
    def __init__(self, records: Records, project: str) -> None:
        self._records, self._project = records, project

    def items(self) -> Iterator[Item]:
        yield from map(self._cluster, self._ours("clusters"))
        vms, booting = dict[str, Item](), dict[str | None, Item]()
        for record in self._ours("instances"):
            yield (vm := self._vm(record))
            vms[vm.id] = vm
            booting |= {_path(disk.get("source", "")): vm for disk in record.get("disks", []) if disk.get("boot")}
        for disk in self._records.get("disks", []):
            if (booted := booting.get(_path(disk["selfLink"]))) or _is_ours(disk):
                yield self._disk(disk, booted)
        for address in self._ours("addresses"):
            # Only an external address is billed, and ours are all regional.
            if address.get("addressType") != "INTERNAL" and address.get("region"):
                yield self._address(address, vms.get(_path(next(iter(address.get("users", [])), ""))))
        yield from map(self._snapshot, self._ours("snapshots"))
        yield from map(self._image, self._ours("images"))

    def _ours(self, kind: str) -> list[Record]:
        return list(filter(_is_ours, self._records.get(kind, [])))

    def _item(
        self, record: Record, what: str, place: str, detail: str, hourly: float | None, stack: str | None
    ) -> Item:
        """Returns the record as an Item. `stack` is used where no label names the stack."""
        labels, path = _labels(record), _path(record["selfLink"])
        created = record.get("creationTimestamp") or record.get("createTime")
        since = datetime.fromisoformat(created).timestamp() if created else None
        made_for, owner = labels.get(_STACK_LABEL, stack), labels.get(OWNER_LABEL)
        return Item(what, path, record["name"], place, detail, hourly, since, made_for, owner, _delete_command(path))

    def _cluster_id(self, place: str, name: str) -> str:
        return f"projects/{self._project}/locations/{place}/clusters/{name}"

    def _cluster(self, cluster: Record) -> Item:
        # GKE's own link has `zones` in it, unlike the provider's id.
        cluster = cluster | {"selfLink": self._cluster_id(cluster["location"], cluster["name"])}
        fee = catalog().gke.hourly_fee
        return self._item(cluster, inventory.CLUSTER, cluster["location"], "management fee", fee, cluster["name"])

    def _vm(self, vm: Record) -> Item:
        zone, labels = _last(vm["zone"]), _labels(vm)
        what, detail, hourly, monthly = inventory.describe_vm("gcp", _settings(vm), zone, vm.get("status") in _STOPPED)
        item = self._item(vm, what, zone, detail, hourly, vm["name"])._replace(month_price=monthly)
        if POOL_LABEL not in labels:
            return item._replace(part_of=vm.get("id"))
        # GKE would recreate a deleted node.
        cluster = self._cluster_id(zone, cluster_name(str(item.made_for)))
        return item._replace(part_of=cluster, delete_command=_delete_command(cluster))

    def _disk(self, disk: Record, booted: Item | None) -> Item:
        place, kind = _last(disk.get("zone") or disk["region"]), _last(disk.get("type", ""))
        size = int(disk.get("sizeGb", 0))
        hourly = storage_price("gcp", kind, vm_cloud("gcp").region_of(place), size)
        what = "data disk" if disk["name"].endswith("-data") else "disk"
        item = self._item(disk, what, place, f"{size} GB {kind}", hourly, _made_for(disk["name"]))
        item = item._replace(size_gb=size)
        return item.as_boot_disk_of(booted) if booted else item

    def _address(self, address: Record, user: Item | None) -> Item:
        region, name = _last(address["region"]), address["name"]
        # An address that no VM holds has a higher price, which the catalog lacks.
        hourly = offers("gcp").address_price(region, True) if address.get("users") else None
        stack = user.made_for if user else name.removesuffix(f"-{address.get('networkTier', '').lower()}")
        item = self._item(address, "address", region, f"static, {address.get('address')}", hourly, stack)
        return item._replace(owner=item.owner or (user.owner if user else None))

    def _snapshot(self, snapshot: Record) -> Item:
        of_a_bake = re.fullmatch(r"(.+)-(raw|clean)", snapshot["name"])
        stack = of_a_bake[1] if of_a_bake else _made_for(_last(snapshot.get("sourceDisk", "")))
        return self._stored(snapshot, "snapshot", gigabytes(snapshot.get("storageBytes")), stack)

    def _image(self, image: Record) -> Item:
        return self._stored(image, "image", gigabytes(image.get("archiveSizeBytes")), stack_of_image(image["name"]))

    def _stored(self, record: Record, what: str, size: float | None, stack: str | None) -> Item:
        place = next(iter(record.get("storageLocations", [])), "global")
        detail = "size unknown" if size is None else f"{size:g} GB"
        hourly = storage_price("gcp", what, _MULTI_REGIONS.get(place, place), size)
        return self._item(record, what, place, detail, hourly, stack)._replace(size_gb=size)


def _is_ours(record: Record) -> bool:
    is_labelled = any(key == _STACK_LABEL or key.startswith(PREFIX) for key in _labels(record))
    return is_labelled or record["name"].startswith(PREFIX) or bool(marks_in([record.get("description")]))


def _labels(record: Record) -> dict[str, str]:
    return record.get("labels") or record.get("resourceLabels") or {}


def _made_for(disk_name: str) -> str | None:
    return re.sub(r"-(data|copy)$", "", disk_name) if disk_name.startswith(PREFIX) else None


def _settings(vm: Record) -> dict[str, str]:
    """Returns the VM's settings. The API's values win: a GKE node records none, and a VM can be edited by hand."""
    recorded = settings_in({one["key"]: one.get("value", "") for one in vm.get("metadata", {}).get("items", [])})
    actual = {"type": _last(vm["machineType"])}
    if provisioning := _PROVISIONING.get(vm.get("scheduling", {}).get("provisioningModel")):
        actual["provisioning"] = provisioning
    for card in vm.get("guestAccelerators", []):
        if gpu := catalog().clouds["gcp"].attachable_by_accelerator.get(_last(card["acceleratorType"])):
            actual["gpu"] = f"{gpu}:{card['acceleratorCount']}"
    return recorded | actual


def _delete_command(resource_id: str) -> str:
    _, project, scope, *place, collection, name = resource_id.split("/")
    where = f" --{scope.removesuffix('s')} {place[0]}" if place else ""
    service = "container" if collection == "clusters" else "compute"
    return f"gcloud {service} {collection} delete {name}{where} --project {project}"


def _path(link: str) -> str:
    return "".join(link.partition("projects/")[1:])


def _last(link: str) -> str:
    return link.rpartition("/")[2]
