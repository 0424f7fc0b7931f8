"""A rehearsal's AWS account: the resources in it, and the provider's functions that query them."""

import zlib
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from gpurig.rehearsal.cloud import StandInCloud, stand_in_ami
from gpurig.rehearsal.server import Properties, ProviderError

REGIONS = ("us-east-1", "us-east-2", "us-west-2", "eu-west-1")
# Takes the place of the region for IAM's resources.
GLOBAL = "global"
_ZONE_LETTERS = "abcdef"
_SOMEONE_ELSES_VPC = "vpc-00000000000000000"
_LISTS = {"getVpcs": "vpcs", "getSecurityGroups": "groups", "getEbsVolumes": "volumes", "getEips": "addresses"}


class Conditions(BaseModel):
    """Simulated conditions in AWS, such as stock-outs. Tests set them."""

    stocked_out: list[str] = []
    # Zones where a new instance would be over the quota.
    over_quota: list[str] = []
    image_release: int = 0
    # For each region that denies every request, the end of its error message.
    closed: dict[str, str] = {}
    # This many starts of a spot instance fail because its request has not yet registered the stop.
    early_starts: int = 0
    # The zone of each subnet that gpurig did not create. Any such subnet exists, in the zone where it was first seen.
    foreign_subnets: dict[str, str] = {}
    # By name, the buckets that the deployer cannot list.
    buckets: dict[str, Literal["missing", "denied"]] = {}
    denies_iam: bool = False
    # Kinds of IAM resource, such as roles, that are created even though the provider then fails.
    outlasting: list[str] = []


def caller_identity(profile: str | None) -> Properties:
    number = f"10{zlib.crc32((profile or '').encode()):010d}"
    return {"id": number, "accountId": number, "arn": f"arn:aws:iam::{number}:user/rehearsal", "userId": "rehearsal"}


class Key(NamedTuple):
    region: str
    kind: str
    id: str

    def __str__(self) -> str:
        return "/".join(self)


@dataclass(frozen=True)
class Account:
    cloud: StandInCloud

    @property
    def conditions(self) -> Conditions:
        return Conditions.model_validate(self.cloud.read("aws.json") or {})

    def set_conditions(self, **changes: Any) -> None:
        self.cloud.write("aws.json", self.conditions.model_copy(update=changes).model_dump())

    def all_of(self, region: str, kind: str, **inputs: str) -> dict[Key, Properties]:
        """Returns the current properties of each resource of this kind whose inputs have these values."""
        keys = (Key(*name.split("/", 2)) for name in self.cloud.ids(f"{kind}/") if name.startswith(f"{region}/"))
        found = {key: self.outputs(key) for key in keys}
        return {key: one for key, one in found.items() if one and inputs.items() <= one.items()}

    def outputs(self, key: Key) -> Properties | None:
        if not (record := self.cloud.get(str(key))):
            return None
        outputs: Properties = record["inputs"] | record["computed"]
        if key.kind == "instances":
            state = self.state_of(key)
            has_address = state == "running" and bool(self.public_address(key))
            outputs |= {"instanceState": state, "associatePublicIpAddress": has_address}
            outputs["primaryNetworkInterfaceId"] = key.id.replace("i-", "eni-")
            root = {"volumeId": key.id.replace("i-", "vol-"), "deviceName": "/dev/xvda"}
            outputs["rootBlockDevice"] = outputs["rootBlockDevice"] | root
        elif key.kind == "power":
            outputs["state"] = self.state_of(key._replace(kind="instances"))
        return outputs

    def public_address(self, instance: Key) -> str | None:
        direct = self.all_of(instance.region, "addresses", instance=instance.id)
        joined = self.all_of(instance.region, "associations", instanceId=instance.id).values()
        keys = [*direct, *(Key(instance.region, "addresses", one["allocationId"]) for one in joined)]
        return next((one["publicIp"] for one in map(self.outputs, keys) if one), None)

    def booting_from(self, region: str, volume_id: str | None) -> Key | None:
        vms = self.all_of(region, "instances").items()
        return next((key for key, vm in vms if vm["rootBlockDevice"]["volumeId"] == volume_id), None)

    def state_of(self, instance: Key) -> str:
        """Returns the state. A new guest counts as running, though it boots only once it has its address and volume."""
        has_booted = (self.cloud.get(str(instance)) or {}).get("booted")
        return "stopped" if has_booted and not self.cloud.guest(str(instance)).supervisor() else "running"

    def zone_of(self, region: str, subnet_id: str) -> str | None:
        own = self.outputs(Key(region, "subnets", subnet_id))
        zone = own["availabilityZone"] if own else self.conditions.foreign_subnets.get(subnet_id, "")
        return zone if zone.startswith(region) else None

    def answer(self, function: str, region: str, arguments: Properties) -> Properties | None:
        filters = {one["name"]: one["values"] for one in arguments.get("filters", [])}
        tags = arguments.get("instanceTags") or arguments.get("tags") or {}
        patterns = {name[4:]: values for name, values in filters.items() if name.startswith("tag:")}

        def fits(own: Properties) -> bool:
            like = (any(fnmatchcase(own.get(name, ""), one) for one in values) for name, values in patterns.items())
            return tags.items() <= own.items() and all(like)

        def tagged(kind: str) -> list[str]:
            return [key.id for key, one in self.all_of(region, kind).items() if fits(one.get("tags", {}))]

        match function:
            case "getRegions":
                # A rehearsal can deploy to any region, so every region in use counts as enabled.
                used = (name.partition("/")[0] for name in self.cloud.ids() if not name.startswith("projects/"))
                return {"names": sorted({*REGIONS, *used} - {GLOBAL})}
            case "getInstanceTypeOfferings":
                return {"locations": [region + letter for letter in _ZONE_LETTERS]}
            case "getParameter":
                release = f"{region} {arguments['name']} {self.conditions.image_release}"
                return {"insecureValue": stand_in_ami(arguments["name"], release)}
            case "getAmi":
                root = {"deviceName": "/dev/xvda", "ebs": {"volume_size": "8"}}
                return {"architecture": "x86_64", "rootDeviceName": "/dev/xvda", "blockDeviceMappings": [root]}
            case "getAmiIds":
                return {"ids": [key.id for key in self.all_of(region, "images", name=filters["name"][0])]}
            case "getSnapshotIds" if "volume-id" not in filters:
                return {"ids": tagged("snapshots")}
            case "getSnapshotIds":
                of_volume = self.all_of(region, "snapshots", volumeId=filters["volume-id"][0]).items()
                return {"ids": [key.id for key, one in of_volume if one["tags"]["Name"] in filters["tag:Name"]]}
            case "getInstances":
                return {"ids": tagged("instances")}
            case "getInstance":
                vm = self._one(region, "instances", [arguments["instanceId"]], "EC2 Instance")
                fields = {name: vm[name] for name in ("id", "availabilityZone", "instanceState", "tags")}
                return fields | {"rootBlockDevices": [vm["rootBlockDevice"]]}
            case "getVolume":
                volume = self._one(region, "volumes", filters["volume-id"], "EBS Volume")
                fields = {name: volume[name] for name in ("id", "availabilityZone", "size")}
                fields |= {name: volume[name] for name in ("tags", "createTime", "snapshotId") if name in volume}
                return fields | {"volumeType": volume["type"]}
            case "getInternetGateway":
                vpcs, every = filters.get("attachment.vpc-id"), self.all_of(region, "gateways").items()
                ids = [key.id for key, one in every if fits(one["tags"]) and (not vpcs or one["vpcId"] in vpcs)]
                return {"id": self._one(region, "gateways", ids, "EC2 Internet Gateway")["id"]}
            case "getLaunchTemplate":
                return {"id": self._one(region, "templates", tagged("templates"), "EC2 Launch Template")["id"]}
            case "getSubnets" if "subnet-id" in filters:
                [subnet_id], zones = filters["subnet-id"], filters.get("availability-zone", [])
                zone = self.conditions.foreign_subnets.get(subnet_id)
                is_here = zone is None or (zone in zones if zones else zone.startswith(region))
                return {"ids": [subnet_id] if is_here else []}
            case "getSubnets":
                return {"ids": tagged("subnets")}
            case "getSubnet":
                seen = {arguments["id"]: arguments.get("availabilityZone", f"{region}a")}
                self.set_conditions(foreign_subnets=seen | self.conditions.foreign_subnets)
                return {"vpcId": _SOMEONE_ELSES_VPC, "availabilityZone": self.zone_of(region, arguments["id"])}
        if function not in _LISTS:
            return None
        ids = tagged(_LISTS[function])
        if "status" in filters:
            ids = [one for one in ids if self._status(region, one) in filters["status"]]
        return {"allocationIds" if function == "getEips" else "ids": ids}

    def _status(self, region: str, volume_id: str) -> str:
        return "in-use" if self.all_of(region, "attachments", volumeId=volume_id) else "available"

    def _one(self, region: str, kind: str, ids: list[str], title: str) -> Properties:
        if len(ids) > 1:
            raise ProviderError(f"multiple {title}s matched; use additional constraints")
        if not (found := ids and self.outputs(Key(region, kind, ids[0]))):
            raise ProviderError(f"no matching {title} found")
        return found | {"id": ids[0]}
