"""Looks up what exists in the account. Every query goes through the provider, so mocks and rehearsals answer it."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import pulumi
import pulumi_aws as aws

from gpurig.base.names import NODE_MARK, OWNER_LABEL, node_name, resource_name
from gpurig.base.problems import Refused, refuse
from gpurig.clouds.aws import resources as aws_provider
from gpurig.clouds.aws.resources import DATA_VOLUME_TAGS, LIVE_STATES, ORIGINAL_TAG, STACK_TAG, aws_region, region_of
from gpurig.plan import Plan, settings_in
from gpurig.plan.facts import BucketFacts, DiskFacts, Facts, SubnetFacts, VmFacts, split_superseded
from gpurig.plan.program_inputs import how_to_skip, is_skipped, skipping_note
from gpurig.spec import Spec

from ..deployment import running_cli
from ..providers import cloud_config, explicit_provider, may_answer_nothing
from ..secret_inputs import UNKNOWN_TEXT
from .provider import make_provider

T = TypeVar("T")
DiskOrVm = DiskFacts | aws.ec2.GetInstanceResult

_VOLUME_STATES = ["creating", "available", "in-use", "error"]
# EC2's error code when any kind of policy denies a request. The text after the code differs by kind.
_DENIED = "UnauthorizedOperation"
_NOTHING_CHANGED = "Nothing was changed; see docs/aws.md."


def look_up(stack: str, spec: Spec, draft: Plan, offline: Facts | None = None) -> Facts:
    """Returns the stack's facts. The AMI is regional, so the machine resolves it once the plan has a region."""
    places = spec.machine.zones or (str(draft.machine.region),)
    buckets = {one.url.name for one in draft.vm.buckets.values()}
    return look_in(stack, places, spec.network.subnet, draft.machine.type, buckets=buckets)


def look_in(
    stack: str,
    places: Sequence[str],
    subnet: str | None,
    machine_type: str | None,
    everywhere: bool = False,
    buckets: Iterable[str] = (),
) -> Facts:
    name, wanted = resource_name(stack), _regions(places)
    account = Account(explicit_provider("aws") or make_provider(f"{name}-lookup", wanted[0]))

    def disks_and_vms(region: str) -> Iterator[tuple[int, DiskOrVm]]:
        yield from account.data_disks_by_rank(name, region)
        yield from account.vms_by_rank(name, region)

    found = [thing for region in wanted for thing in disks_and_vms(region)]
    if everywhere or all(isinstance(thing, DiskFacts) for _, thing in found):
        found += account.elsewhere(wanted, disks_and_vms)
    ranks = sorted({rank for rank, _ in found})
    nodes = {rank: _facts_of(node_name(name, rank), [thing for at, thing in found if at == rank]) for rank in ranks}
    occupied = [zone for node in nodes.values() for zone in (*(d.zone for d in node.data_disks), node.vm_zone) if zone]
    regions = _regions([*wanted, *occupied])
    return nodes.get(0, Facts())._replace(
        project=account.id(wanted[0]),
        workers={rank: node for rank, node in nodes.items() if rank},
        default_zone=aws_region(cloud_config().get("aws:region")),
        subnet=account.subnet(subnet, [*places, *regions]) if subnet else None,
        buckets={bucket: account.bucket(bucket, wanted[0]) for bucket in sorted(buckets) if UNKNOWN_TEXT not in bucket},
        offering_zones=tuple(
            zone for region in regions if machine_type for zone in account.offering(machine_type, region)
        ),
    )


def _facts_of(name: str, found: Sequence[DiskOrVm]) -> Facts:
    disks, superseded = split_superseded([thing for thing in found if isinstance(thing, DiskFacts)])
    vms = [thing for thing in found if not isinstance(thing, DiskFacts)]
    vms = [vm for vm in vms if _vm_facts(vm).moves == max(_vm_facts(one).moves for one in vms)]
    _require_one("machine", "instances", name, [vm.id for vm in vms])
    _require_one("disks.data", "volumes", name, [disk.id for disk in disks])
    vm = vms[0] if vms else None
    return Facts(
        data_disks=disks,
        superseded_disks=superseded,
        vm_zone=vm.availability_zone if vm else None,
        vm_stopped=vm is not None and vm.instance_state in ("stopping", "stopped"),
        vm=_vm_facts(vm) if vm else None,
    )


def _vm_facts(vm: aws.ec2.GetInstanceResult) -> VmFacts:
    tags, boot_gb = vm.tags or {}, int(vm.root_block_devices[0].volume_size)
    return VmFacts(settings_in(tags), boot_gb, id=vm.id, owner=tags.get(OWNER_LABEL))


class Account:
    def __init__(self, provider: pulumi.ProviderResource) -> None:
        self._opts = pulumi.InvokeOptions(provider=provider)

    def id(self, region: str) -> str | None:
        """Returns the account's id, or None under mocks and with `aws:skipRequestingAccountId`."""
        if not running_cli() or cloud_config().get("aws:skipRequestingAccountId", "").lower() == "true":
            return None
        with self._querying("the account's id", region):
            return aws.get_caller_identity(opts=self._opts).account_id

    def elsewhere(self, searched: Sequence[str], find: Callable[[str], Iterable[T]]) -> list[T]:
        """Returns what `find` yields in each enabled region that has not been `searched`."""
        if note := skipping_note():
            pulumi.warn(note)
        if is_skipped():
            return []
        with self._querying("the account's regions", searched[0], fix=how_to_skip()):
            regions = sorted(set(aws.get_regions(opts=self._opts).names or ()) - set(searched))
        found: list[T] = []
        closed = []
        for region in (region for region in regions if not is_skipped(region)):
            before = len(found)
            try:
                found.extend(find(region))
            except Refused as refused:
                if len(found) > before:
                    raise
                if _DENIED not in str(refused):
                    raise Refused(replace(one, fix=how_to_skip(region)) for one in refused.problems) from None
                # Policies commonly close all but a few regions, and this identity can create nothing in the rest.
                closed.append(region)
        if closed:
            pulumi.warn(f"A policy closes {', '.join(closed)} to you, so a VM or a data disk there would not be found.")
        return found

    def tagged(self, resource_type: str, tags: Mapping[str, str], region: str) -> list[str]:
        """Returns the ids of the resources with these tags. The type is a snapshot's or one of `FOUND_BY_TAG`."""
        with self._querying(f"the stack's {resource_type.rpartition(':')[2]}", region) as where:
            match resource_type:
                case aws_provider.INSTANCE:
                    ids = aws.ec2.get_instances(instance_tags=tags, instance_state_names=LIVE_STATES, **where).ids
                case aws_provider.VOLUME:
                    ids = self._volumes(tags, region, _VOLUME_STATES)
                case aws_provider.ADDRESS:
                    ids = aws.ec2.get_eips(tags=tags, **where).allocation_ids
                case aws_provider.GATEWAY:
                    ids = _gateways(tags, where)
                case aws_provider.TEMPLATE:
                    ids = _one_or_none(lambda: aws.ec2.get_launch_template(tags=tags, **where).id, "Launch Template")
                case aws_provider.SNAPSHOT:
                    filters = [_filter(f"tag:{key}", value) for key, value in tags.items()]
                    ids = aws.ebs.get_snapshot_ids(owners=["self"], filters=filters, **where).ids
                case aws_provider.VPC:
                    ids = aws.ec2.get_vpcs(tags=tags, **where).ids
                case aws_provider.SUBNET:
                    ids = aws.ec2.get_subnets(tags=tags, **where).ids
                case _:
                    ids = aws.ec2.get_security_groups(tags=tags, **where).ids
        return sorted(ids or [])

    def data_disks_by_rank(self, name: str, region: str) -> list[tuple[int, DiskFacts]]:
        with self._querying("the stack's Volume", region):
            ids = self._volumes(DATA_VOLUME_TAGS, region, _VOLUME_STATES, _of_any_node(name))
            in_use = set(self._volumes(DATA_VOLUME_TAGS, region, ["in-use"], _of_any_node(name)) if ids else ())
        disks = []
        for volume_id in sorted(ids):
            with self._querying(volume_id, region) as where:
                volume = aws.ebs.get_volume(filters=[_filter("volume-id", volume_id)], **where)
            # EC2 does not say whether a volume was ever attached, but ours is made only once its instance exists.
            attached, tags = volume_id in in_use, volume.tags or {}
            disk = DiskFacts(volume_id, volume.availability_zone, int(volume.size), attached, True, volume.volume_type)
            disk = disk._replace(serial=volume_id, copy_of=tags.get(ORIGINAL_TAG), created=volume.create_time)
            disk = disk._replace(is_restored=bool(volume.snapshot_id) and not disk.copy_of, owner=tags.get(OWNER_LABEL))
            if (rank := _rank(name, tags)) is not None:
                disks.append((rank, disk))
        return disks

    def vms_by_rank(self, name: str, region: str) -> list[tuple[int, aws.ec2.GetInstanceResult]]:
        with self._querying("the stack's Instance", region) as where:
            ids = aws.ec2.get_instances(filters=[_of_any_node(name)], instance_state_names=LIVE_STATES, **where).ids
            vms = [aws.ec2.get_instance(instance_id=one, **where) for one in sorted(ids or [])]
        return [(rank, vm) for vm in vms if (rank := _rank(name, vm.tags or {})) is not None]

    def subnet(self, subnet_id: str, places: Sequence[str]) -> SubnetFacts:
        unseen = SubnetFacts(subnet_id, f"vpc-of-{subnet_id}")
        if UNKNOWN_TEXT in subnet_id:
            return unseen
        for place in dict.fromkeys(places):
            region = region_of(place)
            zone = place if place != region else None
            filters = [_filter("subnet-id", subnet_id), *([_filter("availability-zone", zone)] if zone else [])]
            with self._querying(subnet_id, region, "network.subnet") as where:
                ids = aws.ec2.get_subnets(filters=filters, **where).ids
                if ids is None and may_answer_nothing():
                    return unseen
                if ids:
                    found = aws.ec2.get_subnet(id=subnet_id, availability_zone=zone, **where)
                    return SubnetFacts(subnet_id, found.vpc_id, found.availability_zone)
        message = f"There is no subnet {subnet_id} in {', '.join(_regions(places))}."
        fix = "Write its id, and put its zone or region in machine.zones."
        raise refuse("invalid-value", "network.subnet", message, fix)

    def bucket(self, name: str, region: str) -> BucketFacts:
        """Returns what S3 reveals of a bucket. No failure is an error, since a grant needs no access to the bucket."""
        try:
            aws.s3.get_bucket(bucket=name, region=region, opts=self._opts)
        except Exception as error:  # the SDK raises nothing narrower
            if "couldn't find resource" in str(error):
                return BucketFacts("missing")
            if "StatusCode: 403" in str(error):
                return BucketFacts("denied")
        return BucketFacts()

    def has_role(self, name: str) -> bool:
        """Returns whether it is known to exist. Someone who uses no buckets may have no IAM permission."""
        try:
            aws.iam.get_role(name=name, opts=self._opts)
        except Exception:  # the SDK raises nothing narrower
            return False
        return True

    def offering(self, instance_type: str, region: str) -> list[str]:
        with self._querying(f"the zones that offer {instance_type}", region) as where:
            filters = [_filter("instance-type", instance_type)]
            found = aws.ec2.get_instance_type_offerings(filters=filters, location_type="availability-zone", **where)
        if found.locations is None and may_answer_nothing():
            return [f"{region}{letter}" for letter in "abcdef"]
        # Local and Wavelength Zones are listed too, under longer names.
        return sorted(zone for zone in found.locations or [] if region_of(zone) == region)

    def resolve_image(self, image: str, region: str) -> str:
        """Returns the AMI that an id or a public SSM parameter currently names in this region."""
        if image.startswith("ami-"):
            return image
        with self._querying(image, region, "machine.image") as where:
            # `value` is always marked secret. `insecure_value` is empty for a SecureString, which stays encrypted.
            ami = aws.ssm.get_parameter(image, with_decryption=False, **where).insecure_value
        if ami is None and may_answer_nothing():
            return image
        if not (ami or "").startswith("ami-"):
            fix = "Write an AMI's id, or a parameter that holds one as plain text."
            message = f"The parameter {image} does not hold an AMI's id in {region}."
            raise refuse("invalid-value", "machine.image", message, fix)
        return ami

    def require_bootable(self, ami: str, region: str, boot_gb: int) -> None:
        """Raises Refused if the AMI cannot boot. EC2 would say so only after the old instance has been deleted."""
        with self._querying(ami, region, "machine.image") as where:
            found = aws.ec2.get_ami(filters=[_filter("image-id", ami)], include_deprecated=True, **where)
        if found.architecture is None and may_answer_nothing():
            return
        if found.architecture != "x86_64":
            message = f"{ami} is for {found.architecture}."
            raise refuse("incompatible", "machine.image", message, "Choose an x86_64 image.")
        root = (disk.ebs for disk in found.block_device_mappings or [] if disk.device_name == found.root_device_name)
        if (image_gb := int((next(root, None) or {}).get("volume_size") or 0)) > boot_gb:
            message = f"The image {ami} takes {image_gb} GB."
            raise refuse("invalid-value", "disks.boot", message, f"Write {image_gb}GB or more.")

    @contextmanager
    def _querying(
        self, what: str, region: str, key: str = "machine.cloud", fix: str = _NOTHING_CHANGED
    ) -> Iterator[dict[str, Any]]:
        """Yields the arguments that send a query to the region, and turns a failure into Refused."""
        try:
            yield {"region": region, "opts": self._opts}
        except Exception as error:  # the SDK raises nothing narrower
            message = f"Could not look up {what} in {region}: {' '.join(str(error).split())}"
            raise refuse("cloud-error", key, message, fix) from None

    def _volumes(self, tags: Mapping[str, str], region: str, states: Sequence[str], *more: Any) -> Sequence[str]:
        filters = [_filter("status", *states), *more]
        return aws.ebs.get_ebs_volumes(tags=tags, filters=filters, region=region, opts=self._opts).ids or []


def _gateways(tags: Mapping[str, str], where: dict[str, Any]) -> Sequence[str]:
    """Returns the tagged gateways. No function lists them, so several (from lost states) are found by their VPCs."""

    def one(*filters: aws.ec2.GetInternetGatewayFilterArgsDict) -> Sequence[str]:
        return _one_or_none(
            lambda: aws.ec2.get_internet_gateway(tags=tags, filters=list(filters), **where).id, "Internet Gateway"
        )

    try:
        return one()
    except Exception as error:  # the SDK raises nothing narrower
        if "multiple EC2 Internet Gateways matched" not in str(error):
            raise
    vpcs = aws.ec2.get_vpcs(tags=tags, **where).ids
    return [found for vpc in vpcs for found in one(_filter("attachment.vpc-id", vpc))]


def _one_or_none(find: Callable[[], str], title: str) -> Sequence[str]:
    """Returns the id that `find` gives, or nothing. This is for the types that no function lists."""
    try:
        return [find()]
    except Exception as error:  # the SDK raises nothing narrower
        if f"no matching EC2 {title} found" in str(error):
            return []
        raise


def _filter(name: str, *values: str) -> Any:
    """Returns a filter, typed Any because each SDK function declares its own type for this shape."""
    return {"name": name, "values": list(values)}


def _of_any_node(name: str) -> Any:
    return _filter(f"tag:{STACK_TAG}", name, f"{name}{NODE_MARK}*")


def _rank(name: str, tags: Mapping[str, str]) -> int | None:
    """Returns the node's rank, or None for a tag that only starts like a worker's, as on a copy set aside by hand."""
    found = re.fullmatch(f"{name}(?:{NODE_MARK}([1-9][0-9]*))?", tags.get(STACK_TAG, name))
    return int(found[1] or 0) if found else None


def _regions(places: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(map(region_of, places)))


def _require_one(key: str, kind: str, name: str, ids: Sequence[str]) -> None:
    """Raises Refused for several ids. A copy from a snapshot or an image can inherit tags, so a guess is unsafe."""
    if len(ids) > 1:
        message = f"Several {kind} are tagged {STACK_TAG}={name}: {', '.join(ids)}."
        raise refuse("conflict", key, message, "Remove that tag from all but the stack's own.")
