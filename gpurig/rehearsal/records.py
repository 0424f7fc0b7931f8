"""Lists a stand-in cloud's resources in the format of the real cloud's API."""

from gpurig.clouds.api_calls import Settings
from gpurig.clouds.gcp.resources import gcp_setting
from gpurig.clouds.inventory import Record, Records
from gpurig.rehearsal.cloud import StandInCloud


def of_project(cloud: StandInCloud, settings: Settings) -> dict[str, Records]:
    project = str(gcp_setting("project", settings.get("gcp:project")))
    found: Records = {}
    names = (name for name in cloud.ids() if name.startswith(f"projects/{project}/"))
    held = {name: one["inputs"] | one["computed"] for name in names if (one := cloud.get(name))}
    users = {
        config["natIp"]: [name]
        for name, one in held.items()
        for interface in one.get("networkInterfaces", [])
        for config in interface.get("accessConfigs") or []
    }
    for name, one in held.items():
        kind = name.split("/")[-2]
        record = one | {"selfLink": name, "sizeGb": int(one.get("size") or 0), "users": users.get(one.get("address"))}
        if kind == "instances":
            boot, source = one["bootDisk"]["initializeParams"], name.replace("/instances/", "/disks/")
            disk = {key: one[key] for key in ("name", "zone", "creationTimestamp")}
            disk |= {"selfLink": source, "sizeGb": int(boot["size"]), "type": boot["type"]}
            found.setdefault("disks", []).append(disk)
            record |= {
                "id": one["instanceId"],
                "status": "RUNNING" if cloud.guest(name).supervisor() else "TERMINATED",
                "disks": [{"boot": True, "source": source}],
                "metadata": {"items": [{"key": key, "value": value} for key, value in one["metadata"].items()]},
                # The GPUs are read from the VM's recorded settings instead.
                "guestAccelerators": [],
            }
        found.setdefault(kind, []).append({key: value for key, value in record.items() if value is not None})
    return {project: found}


def of_regions(cloud: StandInCloud, settings: Settings) -> dict[str, Records]:
    # Imported late, because it loads Pulumi's gRPC server.
    from gpurig.rehearsal.aws_account import Account, Key

    found: dict[str, Records] = {}
    cloud = cloud.of_profile(settings.get("aws:profile"))
    keys = [Key(*name.split("/", 2)) for name in cloud.ids() if not name.startswith(("projects/", "users/"))]
    for key in (key for key in keys if key.kind in ("instances", "volumes", "addresses", "snapshots", "images")):
        if one := Account(cloud).outputs(key):
            for kind, record in _as_ec2_records(key.kind, key.id, one):
                found.setdefault(key.region, {}).setdefault(kind, []).append(record)
    return found


def _as_ec2_records(kind: str, own_id: str, one: Record) -> list[tuple[str, Record]]:
    tags = {"Tags": [{"Key": key, "Value": value} for key, value in one.get("tags", {}).items()]}
    zone = {"AvailabilityZone": one.get("availabilityZone")}
    match kind:
        case "instances":
            root = one["rootBlockDevice"]
            vm = {
                "InstanceId": own_id,
                "InstanceType": one["instanceType"],
                "State": {"Name": one["instanceState"]},
                "Placement": zone,
                "SpotInstanceRequestId": one.get("spotInstanceRequestId"),
                "RootDeviceName": root["deviceName"],
                "BlockDeviceMappings": [{"DeviceName": root["deviceName"], "Ebs": {"VolumeId": root["volumeId"]}}],
            }
            volume = {"VolumeId": root["volumeId"], "Size": int(root["volumeSize"]), "VolumeType": root["volumeType"]}
            return [(kind, vm | tags), ("volumes", volume | zone)]
        case "volumes":
            record = {"VolumeId": own_id, "Size": int(one["size"]), "VolumeType": one["type"]}
            record |= zone | {"CreateTime": one.get("createTime")}
        case "addresses":
            record = {"AllocationId": own_id, "PublicIp": one["publicIp"], "InstanceId": one.get("instance")}
        case "snapshots":
            record = {"SnapshotId": own_id, "VolumeSize": one.get("volumeSize")}
        case _:
            record = {"ImageId": own_id, "BlockDeviceMappings": [{"Ebs": {"SnapshotId": one["rootSnapshotId"]}}]}
    return [(kind, record | tags)]


RECORDS = {"gcp": of_project, "aws": of_regions}
