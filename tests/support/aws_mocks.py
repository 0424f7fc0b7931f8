"""What the AWS provider answers under Pulumi's mocks."""

import re
from dataclasses import dataclass, field

import pulumi

from gpurig.clouds.aws import resources as aws

HOST_KEY = "ssh-ed25519 AAAAhost"
INSTANCE_ID, VOLUME_ID = "i-0123456789abcdef0", "vol-0123456789abcdef0"


@dataclass
class AwsMocks(pulumi.runtime.Mocks):
    # By id, as getVolume, getInstance and getSubnet give them. A volume may also have a "status".
    volumes: dict = field(default_factory=dict)
    instances: dict = field(default_factory=dict)
    subnets: dict = field(default_factory=dict)
    regions: tuple = ("us-east-1", "us-west-2", "eu-west-1")
    zone_letters: str = "abc"
    # What every SSM parameter holds; by default, an AMI that differs by region.
    image: str | None = None
    # Of every AMI; None where there is no such AMI.
    image_gb: int | None = 8
    architecture: str = "x86_64"
    # By region, what every question there fails with; or by "REGION FUNCTION", what one does.
    errors: dict = field(default_factory=dict)
    calls: list = field(default_factory=list)

    def new_resource(self, args):
        ids = {aws.INSTANCE: INSTANCE_ID, aws.VOLUME: args.resource_id or VOLUME_ID}
        # The first node has the ids above, and a worker has its rank in them.
        rank = int(found[1]) if (found := re.search(r"--(\d+)-", args.name)) else 0
        if rank and not args.resource_id:
            ids = {kind: f"{first[:-3]}{rank:03}" for kind, first in ids.items()}
        computed = {
            aws.VPC: {"defaultRouteTableId": "rtb-0123456789abcdef0"},
            aws.ADDRESS: {"publicIp": f"203.0.113.{9 + rank}"},
            aws.INSTANCE: {"privateIp": f"10.71.0.{9 + rank}", "primaryNetworkInterfaceId": f"eni-{rank}"},
        }.get(args.typ, {})
        if args.inputs.get("instanceMarketOptions", {}).get("marketType") == "spot":
            computed["spotInstanceRequestId"] = f"sir-{rank}"
        if args.typ.startswith("command:") and "create" in args.inputs:
            printed = {"deployer-address": "198.51.100.4/32", "host-key": HOST_KEY}
            found = (text for name, text in printed.items() if args.name.endswith(name))
            computed = {"stdout": next(found, 'result: {"status": "verified"}')}
        return ids.get(args.typ, f"{args.name}-id"), args.inputs | computed

    def call(self, args):
        self.calls.append(args)
        region = args.args.get("region", "")
        filters = {one["name"]: one["values"] for one in args.args.get("filters", [])}
        if error := self.errors.get(region) or self.errors.get(f"{region} {args.token.rpartition(':')[2]}"):
            return {}, [("", error)]

        def here(things):
            return [name for name, thing in things.items() if thing["availabilityZone"].startswith(region)]

        match args.token.rpartition(":")[2]:
            case "getRegions":
                return {"names": list(self.regions)}
            case "getEbsVolumes":
                states = {name: self.volumes[name].get("status", "available") for name in here(self.volumes)}
                return {"ids": [name for name, state in states.items() if state in filters["status"]]}
            case "getVolume":
                return {"volumeType": "gp3"} | self.volumes[filters["volume-id"][0]]
            case "getInstances":
                return {"ids": here(self.instances)}
            case "getInstance":
                usual = {"instanceState": "running", "rootBlockDevices": [{"volumeSize": 50}], "tags": {}}
                return usual | {"id": args.args["instanceId"]} | self.instances[args.args["instanceId"]]
            case "getSubnets":
                zones = {name: self.subnets[name]["availabilityZone"] for name in here(self.subnets)}
                fitting = (name for name, zone in zones.items() if zone in filters.get("availability-zone", [zone]))
                return {"ids": [name for name in fitting if name in filters["subnet-id"]]}
            case "getSubnet":
                return {"vpcId": "vpc-0123456789abcdef0"} | self.subnets[args.args["id"]]
            case "getInstanceTypeOfferings":
                return {"locations": [region + letter for letter in self.zone_letters]}
            case "getAmi" if self.image_gb is None:
                return {}, [("", "Your query returned no results. Please change your search criteria and try again.")]
            case "getAmi":
                root = {"deviceName": "/dev/sda1", "ebs": {"volume_size": str(self.image_gb)}}
                mappings = [{"deviceName": "/dev/sdb", "virtualName": "ephemeral0"}, root]
                return {
                    "architecture": self.architecture,
                    "rootDeviceName": "/dev/sda1",
                    "blockDeviceMappings": mappings,
                }
            case "getBucket":
                return {"bucket": args.args["bucket"]}
            case "getParameter":
                return {"insecureValue": f"ami-of-{region}" if self.image is None else self.image}
        raise NotImplementedError(args.token)
