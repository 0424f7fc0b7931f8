"""What the AWS provider answers."""

import re
from dataclasses import dataclass, field
from typing import Any

import pulumi

from gpurig.clouds.aws import resources as aws
from gpurig.testing.mocks.commands import Answer, CommandMocks, failure

INSTANCE_ID, VOLUME_ID = "i-0123456789abcdef0", "vol-0123456789abcdef0"
_ById = dict[str, dict[str, Any]]


def filters_of(args: pulumi.runtime.MockCallArgs) -> dict[str, list[str]]:
    return {one["name"]: one["values"] for one in args.args.get("filters", [])}


@dataclass
class AwsMocks(CommandMocks):
    """An AWS account in the provider's own terms, for what `Account` cannot say."""

    # By id, as getVolume, getInstance and getSubnet give them. A volume may also have a "status".
    volumes: _ById = field(default_factory=dict)
    instances: _ById = field(default_factory=dict)
    # With None, every subnet exists, wherever it is looked for first.
    subnets: _ById | None = None
    regions: tuple[str, ...] = ("us-east-1", "us-west-2", "eu-west-1")
    # The zones that offer every instance type.
    zone_letters: str = "abcdef"
    # What every SSM parameter holds; by default, an AMI that differs by region.
    image: str | None = None
    # Of every AMI; None where there is no such AMI.
    image_gb: int | None = 8
    architecture: str = "x86_64"
    # By region, what every question there fails with; or by "REGION FUNCTION", what one does.
    errors: dict[str, str] = field(default_factory=dict)
    # The questions, as they were asked.
    calls: list[pulumi.runtime.MockCallArgs] = field(default_factory=list)

    def new_resource(self, args: pulumi.runtime.MockResourceArgs) -> tuple[str | None, dict[str, Any]]:
        resource_id, outputs = super().new_resource(args)
        # The first node has these ids, and a worker has its rank in them.
        rank = int(found[1]) if (found := re.search(r"--(\d+)-", args.name)) else 0
        if (first := {aws.INSTANCE: INSTANCE_ID, aws.VOLUME: VOLUME_ID}.get(args.typ)) and not args.resource_id:
            resource_id = f"{first[:-3]}{rank:03}" if rank else first
        computed: _ById = {
            aws.VPC: {"defaultRouteTableId": "rtb-0123456789abcdef0"},
            aws.ADDRESS: {"publicIp": f"203.0.113.{9 + rank}"},
            aws.INSTANCE: {"privateIp": f"10.71.0.{9 + rank}", "primaryNetworkInterfaceId": f"eni-{rank}"},
        }
        if args.typ.startswith("aws:iam/"):
            # Pulumi names a resource that has no name.
            outputs = {"name": args.name} | outputs
        if args.typ == aws.INSTANCE and args.inputs.get("instanceMarketOptions", {}).get("marketType") == "spot":
            outputs["spotInstanceRequestId"] = f"sir-{rank}"
        return resource_id, outputs | computed.get(args.typ, {})

    def call(self, args: pulumi.runtime.MockCallArgs) -> Answer:
        self.calls.append(args)
        function, asked, filters = args.token.rpartition(":")[2], args.args, filters_of(args)
        region = asked.get("region", "")
        if error := self.errors.get(region) or self.errors.get(f"{region} {function}"):
            return failure(error)

        def here(things: _ById) -> list[str]:
            return [name for name, thing in things.items() if thing["availabilityZone"].startswith(region)]

        match function:
            case "getRegions":
                return {"names": list(self.regions)}
            case "getEbsVolumes":
                states = {name: self.volumes[name].get("status", "available") for name in here(self.volumes)}
                return {"ids": [name for name, state in states.items() if state in filters.get("status", [state])]}
            case "getVolume" if (volume_id := filters.get("volume-id", [""])[0]) in self.volumes:
                return {"volumeType": "gp3"} | self.volumes[volume_id]
            case "getInstances":
                return {"ids": here(self.instances)}
            case "getInstance" if asked.get("instanceId") in self.instances:
                usual = {"instanceState": "running", "rootBlockDevices": [{"volumeSize": 50}], "tags": {}}
                return usual | {"id": asked["instanceId"]} | self.instances[asked["instanceId"]]
            case "getSubnets" if self.subnets is not None:
                zones = {name: self.subnets[name]["availabilityZone"] for name in here(self.subnets)}
                fitting = (name for name, zone in zones.items() if zone in filters.get("availability-zone", [zone]))
                return {"ids": [name for name in fitting if name in filters.get("subnet-id", [name])]}
            case "getSubnets":
                return {"ids": filters.get("subnet-id", [])}
            case "getSubnet":
                usual = {"vpcId": "vpc-0123456789abcdef0", "availabilityZone": f"{region}a"}
                return usual | asked | (self.subnets or {}).get(asked.get("id", ""), {})
            case "getInstanceTypeOfferings":
                return {"locations": [region + letter for letter in self.zone_letters]}
            case "getAmi" if self.image_gb is None:
                return failure("Your query returned no results. Please change your search criteria and try again.")
            case "getAmi":
                root = {"deviceName": "/dev/sda1", "ebs": {"volume_size": str(self.image_gb)}}
                mappings = [{"deviceName": "/dev/sdb", "virtualName": "ephemeral0"}, root]
                image = {"id": f"ami-of-{region}", "architecture": self.architecture, "rootDeviceName": "/dev/sda1"}
                return image | {"blockDeviceMappings": mappings}
            case "getBucket":
                return {"bucket": asked["bucket"]}
            case "getParameter":
                return {"insecureValue": f"ami-of-{region}" if self.image is None else self.image}
        return {}
