"""Where the AWS stand-in puts a new instance, and whether its guest is on the private link."""

from gpurig.rehearsal.aws_account import Account, Key
from gpurig.rehearsal.aws_kinds import api_error
from gpurig.rehearsal.cloud import loopback_address
from gpurig.rehearsal.server import Properties
from gpurig.sandbox.guest import Link

_LINK_ADDRESSES = [f"10.77.0.{host}" for host in range(10, 255)]


def launch_outputs(account: Account, region: str, inputs: Properties) -> Properties:
    """Returns the outputs that RunInstances would fill in, or raises the error that it would raise."""
    first = _first_interface(account, region, inputs)
    if not (zone := account.zone_of(region, first["subnetId"])):
        raise api_error("RunInstances", "InvalidSubnetID.NotFound: The subnet ID does not exist")
    if inputs.get("availabilityZone", zone) != zone:
        raise api_error("RunInstances", f"InvalidParameterValue: The subnet is in {zone}")
    if group := inputs.get("placementGroup"):
        if not account.outputs(Key(region, "placements", group)):
            raise api_error("RunInstances", f"InvalidPlacementGroup.Unknown: {group} is unknown")
        members = account.all_of(region, "instances", placementGroup=group).values()
        if any(member["availabilityZone"] != zone for member in members):
            raise api_error("RunInstances", f"InvalidParameterValue: {group} is in another zone")
    # A guest is reachable only on loopback, so an instance with no public address gets a loopback private address.
    loopback, is_private = loopback_address(), first.get("associatePublicIpAddress") in (False, "false")
    taken = {vm["privateIp"] for vm in account.all_of(region, "instances").values()}
    return {
        "availabilityZone": zone,
        "subnetId": first["subnetId"],
        "vpcSecurityGroupIds": first["securityGroups"],
        "privateIp": loopback if is_private else next(one for one in _LINK_ADDRESSES if one not in taken),
        "loopback": loopback,
    }


def link_of(account: Account, instance: Key) -> Link | None:
    """Returns the instance's link. As on AWS, it has one only if its security group admits its own members."""
    vm = account.outputs(instance) or {}
    groups = (account.outputs(Key(instance.region, "groups", one)) or {} for one in vm["vpcSecurityGroupIds"])
    is_open = any(rule.get("self") for group in groups for rule in group.get("ingress", []))
    if not is_open or vm["privateIp"] not in _LINK_ADDRESSES:
        return None
    return Link(name=vm["vpcSecurityGroupIds"][0], address=vm["privateIp"])


def _first_interface(account: Account, region: str, inputs: Properties) -> Properties:
    if "launchTemplate" not in inputs:
        return inputs | {"securityGroups": inputs["vpcSecurityGroupIds"]}
    if not (template := account.outputs(Key(region, "templates", inputs["launchTemplate"]["id"]))):
        raise api_error("RunInstances", "InvalidLaunchTemplateId.NotFound: The launch template does not exist")
    if "subnetId" in inputs or "vpcSecurityGroupIds" in inputs:
        raise api_error("RunInstances", "InvalidParameterCombination: Interfaces, and a subnet or groups beside them")
    return dict(template["networkInterfaces"][0])
