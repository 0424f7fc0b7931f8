"""Which of an AWS region's resources are ours, and what each costs. Pure."""

import re
import shlex
from collections.abc import Iterator
from datetime import datetime

from gpurig.base.names import OWNER_LABEL
from gpurig.catalog.offers import offers
from gpurig.clouds import inventory
from gpurig.clouds.aws.resources import DATA_VOLUME_TAGS, STACK_TAG, tags_in
from gpurig.clouds.inventory import PREFIX, Item, Record, Records, gigabytes, stack_of_image, storage_price
from gpurig.plan import settings_in

# For an instance, EC2 reports only its last start.
_CREATED = ("CreateTime", "StartTime", "CreationDate", "LaunchTime")


def root_volume(instance: Record) -> str | None:
    """Returns the id of the instance's root volume, which has no tags of its own."""
    devices = {one["DeviceName"]: one.get("Ebs", {}) for one in instance.get("BlockDeviceMappings", [])}
    volume_id: str | None = devices.get(instance.get("RootDeviceName"), {}).get("VolumeId")
    return volume_id


class RegionInventory:
    def __init__(self, records: Records, region: str, profile: str | None) -> None:
        self._records, self._region = records, region
        self._where = f"--region {region}" + (f" --profile {shlex.quote(profile)}" if profile else "")

    def items(self) -> Iterator[Item]:
        vms, booting = dict[str, Item](), dict[str | None, Item]()
        for instance in self._ours("instances"):
            yield (vm := self._vm(instance))
            vms[vm.id] = booting[root_volume(instance)] = vm
        for volume in self._records.get("volumes", []):
            if volume.get("State") != "deleted" and ((booted := booting.get(volume["VolumeId"])) or _is_ours(volume)):
                yield self._volume(volume, booted)
        for address in self._ours("addresses"):
            yield self._address(address, vms.get(address.get("InstanceId", "")))
        held: dict[str, Item] = {}
        for record in self._ours("images"):
            yield (image := self._image(record))
            held |= dict.fromkeys(_snapshots_of(record), image)
        for snapshot in self._ours("snapshots"):
            yield self._snapshot(snapshot, held.get(snapshot["SnapshotId"]))

    def _ours(self, kind: str) -> list[Record]:
        return list(filter(_is_ours, self._records.get(kind, [])))

    def _command(self, *calls: str) -> str:
        return " && ".join(f"aws ec2 {call} {self._where}" for call in calls)

    def _item(self, record: Record, key: str, what: str, detail: str, hourly: float | None, *deletion: str) -> Item:
        tags, created = tags_in(record), next(filter(None, map(record.get, _CREATED)), None)
        name = tags.get("Name") or str(record[key])
        zone = record.get("Placement", record).get("AvailabilityZone")
        # Before images and their snapshots were tagged, only the name showed the stack.
        made_for = tags.get(STACK_TAG) or stack_of_image(name) or re.sub(r"-(data|move)$", "", name)
        # botocore parses every timestamp except an image's.
        since = datetime.fromisoformat(str(created)).timestamp() if created else None
        place, owner = zone or self._region, tags.get(OWNER_LABEL)
        return Item(what, record[key], name, place, detail, hourly, since, made_for, owner, self._command(*deletion))

    def _vm(self, vm: Record) -> Item:
        settings = settings_in(tags_in(vm)) | {"type": vm["InstanceType"]}
        is_stopped = vm["State"]["Name"] in ("stopping", "stopped")
        zone = vm["Placement"]["AvailabilityZone"]
        what, detail, hourly, _ = inventory.describe_vm("aws", settings, zone, is_stopped)
        calls = [f"terminate-instances --instance-ids {vm['InstanceId']}"]
        if request := vm.get("SpotInstanceRequestId"):
            # Otherwise the request would launch another instance.
            calls.insert(0, f"cancel-spot-instance-requests --spot-instance-request-ids {request}")
        return self._item(vm, "InstanceId", what, detail, hourly, *calls)._replace(part_of=vm["InstanceId"])

    def _volume(self, volume: Record, booted: Item | None) -> Item:
        size, kind = volume["Size"], volume["VolumeType"]
        what = "data disk" if DATA_VOLUME_TAGS.items() <= tags_in(volume).items() else "disk"
        hourly, call = storage_price("aws", kind, self._region, size), f"delete-volume --volume-id {volume['VolumeId']}"
        item = self._item(volume, "VolumeId", what, f"{size} GB {kind}", hourly, call)._replace(size_gb=size)
        return item.as_boot_disk_of(booted)._replace(name=booted.name) if booted else item

    def _address(self, address: Record, user: Item | None) -> Item:
        hourly = offers("aws").address_price(self._region, True)
        call = f"release-address --allocation-id {address['AllocationId']}"
        item = self._item(address, "AllocationId", "address", f"static, {address.get('PublicIp')}", hourly, call)
        return item._replace(owner=item.owner or (user.owner if user else None))

    def _image(self, image: Record) -> Item:
        snapshots = _snapshots_of(image)
        calls = [f"deregister-image --image-id {image['ImageId']}", *map(_delete_snapshot_call, snapshots)]
        return self._item(image, "ImageId", "image", f"billed as {', '.join(snapshots)}", 0.0, *calls)

    def _snapshot(self, snapshot: Record, image: Item | None) -> Item:
        # EC2 charges only for the blocks that no earlier snapshot holds, and does not report their number.
        size = gigabytes(snapshot.get("FullSnapshotSizeInBytes")) or snapshot.get("VolumeSize")
        detail, call = f"at most {size:g} GB" if size else "size unknown", _delete_snapshot_call(snapshot["SnapshotId"])
        hourly = storage_price("aws", "snapshot", self._region, size)
        item = self._item(snapshot, "SnapshotId", "snapshot", detail, hourly, call)._replace(size_gb=size)
        return item._replace(delete_command=image.delete_command) if image else item


def _delete_snapshot_call(snapshot_id: str) -> str:
    return f"delete-snapshot --snapshot-id {snapshot_id}"


def _snapshots_of(image: Record) -> list[str]:
    return [found for one in image.get("BlockDeviceMappings", []) if (found := one.get("Ebs", {}).get("SnapshotId"))]


def _is_ours(record: Record) -> bool:
    tags = tags_in(record)
    return STACK_TAG in tags or tags.get("Name", "").startswith(PREFIX)
