"""What moto lacks: placement groups, launching with a template's interfaces, and the request behind a spot instance.

These are our reading of EC2. The requests are still held to AWS's model of the API, and the answers written by it.
"""

from moto.core.responses import ActionResult
from moto.ec2.exceptions import EC2ClientError
from moto.ec2.models.instances import InstanceBackend
from moto.ec2.models.launch_templates import LaunchTemplateBackend
from moto.ec2.models.spot_requests import SpotInstanceRequest, SpotRequestBackend
from moto.ec2.responses import EC2Response
from moto.ec2.utils import random_spot_request_id

GROUPS = {}
_run_instances, _answer_run_instances = InstanceBackend.run_instances, EC2Response.run_instances
_create_launch_template = LaunchTemplateBackend.create_launch_template


def _group(region, name):
    if (region, name) not in GROUPS:
        raise EC2ClientError("InvalidPlacementGroup.Unknown", f"The placement group '{name}' is unknown.")
    return GROUPS[region, name]


def create_placement_group(self):
    name, tags = self._get_param("GroupName"), self._parse_tag_specification().get("placement-group", {})
    GROUPS[self.region, name] = {
        "GroupName": name,
        "GroupId": f"pg-{len(GROUPS):017x}",
        "State": "available",
        "Strategy": self._get_param("Strategy"),
        "Tags": [{"Key": key, "Value": value} for key, value in tags.items()],
    }
    return ActionResult({"PlacementGroup": GROUPS[self.region, name]})


def describe_placement_groups(self):
    return ActionResult({"PlacementGroups": [_group(self.region, name) for name in self._get_param("GroupNames")]})


def answer_run_instances(self):
    name = self._get_param("Placement.GroupName")
    # The server takes one request at a time.
    self.ec2_backend.joining = _group(self.region, name)["GroupName"] if name else ""
    self.ec2_backend.spot_options = self._get_param("InstanceMarketOptions.SpotOptions")
    return _answer_run_instances(self)


def run_instances(self, *arguments, **options):
    if template := options.get("launch_template"):
        if options["subnet_id"] or options["security_group_ids"] or options["nics"]:
            raise EC2ClientError("InvalidParameterCombination", "The template has interfaces of its own.")
        options["nics"] = self._get_template_from_args(template).data["NetworkInterfaces"]
    reservation = _run_instances(self, *arguments, **options)
    for instance in reservation.instances:
        instance.placement.group_name = self.joining
        if self.spot_options:
            request = _request_for(self, instance, self.spot_options)
            self.spot_instance_requests[request.id] = request
            instance.instance_lifecycle, instance.spot_instance_request_id = "spot", request.id
    return reservation


def _request_for(backend, instance, options):
    """Its constructor would launch another instance."""
    request = object.__new__(SpotInstanceRequest)
    request.ec2_backend, request.id, request.instance = backend, random_spot_request_id(), instance
    request.state, request._status_code, request.status_message = "active", "fulfilled", ""
    request.type = options["SpotInstanceType"]
    request.instance_interruption_behaviour = options["InstanceInterruptionBehavior"]
    request.price, request.valid_from, request.valid_until = "1.000000", None, None
    return request


def cancel_spot_instance_requests(self, request_ids):
    """moto forgets a request that is cancelled, and EC2 goes on listing it."""
    requests = [self.spot_instance_requests[one] for one in request_ids]
    for request in requests:
        request.state = "cancelled"
    return requests


def create_launch_template(self, name, description, data, tags):
    """moto copies a template's own tags among those for what is launched from it."""
    given = [one for one in data.get("TagSpecifications", []) if one["ResourceType"] != "launch-template"]
    return _create_launch_template(self, name, description, data | {"TagSpecifications": given}, tags)


LaunchTemplateBackend.create_launch_template = create_launch_template
EC2Response.create_placement_group = create_placement_group
EC2Response.describe_placement_groups = describe_placement_groups
EC2Response.run_instances = answer_run_instances
InstanceBackend.run_instances = run_instances
SpotRequestBackend.cancel_spot_instance_requests = cancel_spot_instance_requests
