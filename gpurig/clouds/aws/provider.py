"""Pulumi's AWS provider, as the engine sees it. Methods import what only some commands need."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from gpurig.base.names import alternate_name, node_name
from gpurig.base.secret import reveal_secrets
from gpurig.catalog import catalog
from gpurig.clouds.api_calls import CloudApiError, Settings, json_setting
from gpurig.clouds.aws import resources as aws
from gpurig.clouds.aws.identity import profile_name, role_name
from gpurig.clouds.provider import NAME_TAKEN, ErrorPatterns, Provider, RecordedVm, Resource, Search
from gpurig.plan.facts import Facts

if TYPE_CHECKING:
    from gpurig.clouds.aws.client import Amazon
    from gpurig.clouds.inventory import Item, Records
    from gpurig.clouds.quota import Reader

_SETTINGS_TO_NOTE = (
    *("profile", "assumeRoles", "sharedConfigFiles", "sharedCredentialsFiles", "region", "stsRegion", "endpoints"),
    *("useFipsEndpoint", "useDualstackEndpoint", "customCaBundle"),
)
_ADVICE = {
    "not eligible for Free Tier": ("machine.cloud", "The free plan has no GPUs: move the account to the paid plan."),
    r"InvalidKeyPair\.Duplicate|creating IAM .*EntityAlreadyExists": ("", NAME_TAKEN),
    r"is not authorized to perform: iam:\w+ on resource: \S+--buckets": (
        "buckets",
        "Ask for the IAM permissions in docs/aws.md, or name a machine.instanceProfile that has access to the buckets.",
    ),
}


class AwsProvider(Provider):
    name, quota_module = "aws", "gpurig.clouds.aws.quota"
    vm, power, disk, address, network = aws.INSTANCE, aws.POWER, aws.VOLUME, aws.ADDRESS, aws.VPC
    regional = (address,)
    running = ("instanceState", "running")
    zone_output, labels_output = "availabilityZone", "tags"
    deletion_order = (
        (network, aws.SNAPSHOT, aws.ROLE),
        (aws.SUBNET, aws.GATEWAY, aws.PROFILE),
        (aws.SECURITY_GROUP, aws.KEY_PAIR, aws.PLACEMENT_GROUP),
        (address, aws.TEMPLATE),
        (vm,),
    )
    shared_in_move = (aws.ROLE, aws.ROLE_POLICY, aws.PROFILE)
    # This makes the provider delete the role's policy with it.
    adopted_inputs: Mapping[str, Mapping[str, Any]] = {aws.ROLE: {"forceDetachPolicies": True}}
    restarts_spot = subnets_are_zonal = True
    ends_channel = "console"
    errors = ErrorPatterns(
        # The last is a spot instance that was interrupted, which only AWS can start.
        stock_out=r"InsufficientInstanceCapacity|no available Spot capacity|IncorrectSpotRequestState",
        over_quota=r"(?:Vcpu|Instance|Address|Vpc|InternetGateway)LimitExceeded|MaxSpotInstanceCountExceeded",
        zone=r"Zone you requested \(([-a-z0-9]+)\)",
        quota_keys={
            "Vcpu|InstanceLimit": "machine.type",
            "MaxSpot": "machine.provisioning",
            "Vpc|InternetGateway": "network.subnet",
            "Address": "network.publicAddress",
        },
    )
    login_keys = (
        *("aws:profile", "aws:assumeRoles", "aws:assumeRoleWithWebIdentity", "aws:accessKey"),
        *("aws:sharedConfigFiles", "aws:sharedCredentialsFiles"),
    )
    file_inputs = ("sharedConfigFiles", "sharedCredentialsFiles", "customCaBundle")

    def advice(self, error: str) -> tuple[str, str] | None:
        return next((advice for pattern, advice in _ADVICE.items() if re.search(pattern, error)), None)

    def account_in(self, resources: Sequence[Resource], settings: Settings) -> str | None:
        arns = (str(one.get("outputs", {}).get("arn")) for one in resources)
        found = filter(None, (re.match(r"arn:[^:]*:ec2:[^:]*:([0-9]{12}):", arn) for arn in arns))
        allowed = json.loads(settings.get("aws:allowedAccountIds") or "[]")
        return next((arn[1] for arn in found), allowed[0] if len(allowed) == 1 else None)

    def named_login(self, config: Mapping[str, Any]) -> str | None:
        profile, roles = config.get("aws:profile"), re.findall(r"arn:[\w+=,.@:/-]+", str(config.get("aws:assumeRoles")))
        return " ".join([*([f"profile {profile}"] if isinstance(profile, str) else []), *roles]) or None

    def settings_for(self, account: str | None, zone: str | None) -> dict[str, str]:
        return {"aws:region": aws.region_of(zone)} if zone else {}

    def account_identity(self, settings: Settings) -> tuple[object, ...]:
        return (_profile(settings), *map(settings.get, self.login_keys[1:]))

    def account_title(self, settings: Settings) -> str:
        with suppress(CloudApiError, LookupError, TypeError):
            return f"the AWS account of {json_setting(settings, 'aws:assumeRoles', [])[-1]['roleArn']}"
        if any(map(settings.get, ("aws:accessKey", "aws:assumeRoleWithWebIdentity"))):
            return "the AWS account of a stack's own credentials"
        return f"the AWS account of profile {profile}" if (profile := _profile(settings)) else "the default AWS account"

    def settings_to_note(self, settings: Settings) -> dict[str, str]:
        known = {**settings, "aws:profile": _profile(settings)}
        return {key: value for name in _SETTINGS_TO_NOTE if (value := known.get(key := f"aws:{name}"))}

    def listing_settings(self, settings: Settings, places: str) -> Settings:
        # The partition's other regions are learnt from this one.
        place = re.search(catalog().clouds["aws"].zone_pattern, places)
        return {"aws:region": place[1], **settings} if place else settings

    def fetch_records(self, settings: Settings) -> tuple["dict[str, Records]", list[str]]:
        from gpurig.clouds.aws.listing import AmazonLister

        home = aws.aws_region(settings.get("aws:region")) or catalog().clouds["aws"].default_zone
        return AmazonLister(settings, aws.region_of(home)).records()

    def items_in(self, records: "Records", scope: str, settings: Settings) -> "list[Item]":
        from gpurig.clouds.aws.inventory import RegionInventory

        return list(RegionInventory(records, scope, settings.get("aws:profile")).items())

    def quota_reader(self, settings: Settings, region: str, account: str | None) -> "Reader":
        from gpurig.clouds.aws.quota_reader import AwsQuota

        return AwsQuota(_client(settings, region))

    def stop(self, vm: RecordedVm, settings: Settings) -> None:
        _client(settings, vm.zone).stop(vm.id)

    def start(self, vm: RecordedVm, settings: Settings, seconds: float) -> None:
        _client(settings, vm.zone).start(vm.id, seconds)

    def last_run(self, vm: RecordedVm, settings: Settings) -> tuple[float, float]:
        return _client(settings, vm.zone).last_run(vm.id)

    def was_preempted(self, vm: RecordedVm, settings: Settings) -> bool:
        return _client(settings, vm.zone).was_interrupted(vm.id)

    def told_ends(self, vm: RecordedVm, settings: Settings) -> str:
        return _client(settings, vm.zone).console_output(vm.id)

    def boot_disk(self, vm: Mapping[str, Any]) -> dict[str, str]:
        root = vm["rootBlockDevice"]
        return {"volume": root["volumeId"], "device": root["deviceName"], "ami": vm["ami"]}

    def id_of(self, resource_type: str, inputs: Mapping[str, Any], settings: Settings) -> str | None:
        if resource_type in (aws.ROLE, aws.PROFILE):
            return str(inputs["name"])
        if resource_type == aws.ROLE_POLICY:
            return f"{inputs['role']}:{inputs['name']}"
        return inputs[aws.NAMED_BY[resource_type]] if resource_type in aws.NAMED_BY else None

    def tag_search(self, resource_type: str, inputs: Mapping[str, Any]) -> dict[str, Any] | None:
        if resource_type not in aws.FOUND_BY_TAG:
            return None
        name = inputs["tags"][aws.STACK_TAG]
        tags = aws.data_volume_tags(name) if resource_type == aws.VOLUME else {aws.STACK_TAG: name}
        return {"type": resource_type, "region": inputs["region"], "tags": tags}

    def was_made_by(self, found: Resource, resources: Sequence[Resource], marks: Iterable[object]) -> bool:
        outputs, held = reveal_secrets(found["outputs"]), {one["id"] for one in resources if one.get("id")}
        if found["type"] == aws.ROLE:
            return bool(outputs.get("description")) and outputs["description"] in marks
        if found["type"] == aws.PROFILE:
            # It is created after the role, which only one state can have.
            return found["id"] in (profile_name(one["id"]) for one in resources if one["type"] == aws.ROLE)
        if found["type"] in (aws.ADDRESS, aws.TEMPLATE):
            # They are created after the key pair, which only one state can have in a region.
            regions = [one["inputs"]["region"] for one in resources if one["type"] == aws.KEY_PAIR]
            return outputs.get("region") in regions and (outputs.get("instance") or None) in {None, *held}
        return not held.isdisjoint([outputs.get("vpcId"), *(outputs.get("vpcSecurityGroupIds") or [])])

    def find_remains(
        self, search: Search, name: str, facts: Facts, zones: Iterable[str], cluster_zones: list[str], everywhere: bool
    ) -> list[Resource]:
        """Searches other regions only with `everywhere`, since each one costs three requests."""
        nodes, regions = [node_name(name, rank) for rank in (0, *facts.workers)], sorted(set(map(aws.region_of, zones)))
        tagged = _tag_searches(nodes, regions)
        role, question = role_name(name), {"gpurig:wanted": tagged, "gpurig:name": name if everywhere else ""}
        answer = search.ask(question | {"gpurig:role": role})
        identity = [{"type": aws.ROLE, "id": role}, {"type": aws.PROFILE, "id": profile_name(role)}] * answer["hasRole"]
        if answer["regions"]:
            tagged = _tag_searches(nodes, regions := sorted({*regions, *answer["regions"]}))
            answer = search.ask({"gpurig:wanted": tagged})
        names = (name, alternate_name(name))
        by_name = [_in_region(kind, region, one) for kind in aws.NAMED_BY for region in regions for one in names]
        return search.read([*_found(tagged, answer["ids"]), *by_name, *identity])

    def find_snapshots(self, search: Search, names: list[str], zones: list[str]) -> list[Resource]:
        """Searches for the names as tags in the region of each zone, since a copy may be in any of them."""
        regions = sorted(set(map(aws.region_of, zones)))
        tagged = [{"type": aws.SNAPSHOT, "region": at, "tags": {aws.MOVE_TAG: one}} for at in regions for one in names]
        return search.read(_found(tagged, search.ask({"gpurig:wanted": tagged})["ids"]))


def _profile(settings: Settings) -> str | None:
    return settings.get("aws:profile") or os.environ.get("AWS_PROFILE") or None


def _client(settings: Settings, place: str) -> "Amazon":
    from gpurig.clouds.aws.client import Amazon

    return Amazon(settings, aws.region_of(place))


def _found(tagged: list[Resource], ids: list[list[str]]) -> list[Resource]:
    return [_in_region(one["type"], one["region"], each) for one, own in zip(tagged, ids, strict=True) for each in own]


def _tag_searches(nodes: list[str], regions: list[str]) -> list[Resource]:
    """Returns the tag searches for these nodes. A worker's only resources are an instance and an address."""
    return [
        {"type": kind, "region": region, "tags": {aws.STACK_TAG: node}}
        for region in regions
        for node in nodes
        for kind in (aws.FOUND_BY_TAG if node == nodes[0] else (aws.INSTANCE, aws.ADDRESS))
        if kind != aws.VOLUME
    ]


def _in_region(kind: str, region: str, resource_id: str) -> Resource:
    return {"type": kind, "id": resource_id, "inputs": {"region": region}, "outputs": {"region": region}}
