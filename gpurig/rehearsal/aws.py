"""Stands in for the AWS provider: ids are random, stock-outs are per zone, and resources in use cannot be deleted."""

import base64
import os
import threading
from datetime import UTC, datetime
from pathlib import Path

import yaml

from gpurig.clouds.aws import resources as aws
from gpurig.clouds.provider import RecordedVm
from gpurig.rehearsal import aws_iam, aws_spot
from gpurig.rehearsal.aws_account import Account, Key, caller_identity
from gpurig.rehearsal.aws_kinds import KINDS, STOPS_THE_INSTANCE, USED_BY, Kind, api_error, random_id
from gpurig.rehearsal.aws_launch import launch_outputs, link_of
from gpurig.rehearsal.cloud import StandInCloud, loopback_address, system_of_ami
from gpurig.rehearsal.server import Properties, ProviderError, Resource, StandIn, changed_keys
from gpurig.sandbox.guest import Description, grow_disk
from gpurig.sandbox.host import choose_runtime

_VPC_MTU = 9001
# An encrypted volume reads as random bytes until it is written. Only the start is imitated, to save disk space.
_NOISE_BYTES = 32 << 20


class AwsStandIn(StandIn):
    finishes_alone = True

    def __init__(self, cloud: StandInCloud) -> None:
        self._root_cloud, self.cloud, self.account = cloud, cloud, Account(cloud)
        # An address and a volume may arrive at once, and each restarts the guest.
        self._changing = threading.Lock()

    def configure(self, config: Properties) -> None:
        super().configure(config)
        self.cloud = self._root_cloud.of_profile(config.get("profile"))
        self.account = Account(self.cloud)
        number, allowed = caller_identity(config.get("profile"))["accountId"], config.get("allowedAccountIds")
        if allowed and number not in allowed:
            raise ProviderError(f"AWS account ID not allowed: {number}")

    def diff(self, resource: Resource, old_inputs: Properties, inputs: Properties) -> tuple[list[str], list[str]]:
        if resource.type in aws_iam.KINDS:
            return aws_iam.diff(resource, old_inputs, inputs)
        kind = _kind(resource)
        changed = [key for key in changed_keys(old_inputs, inputs) if key in inputs or key not in kind.computed]
        replaces = {"region", *kind.replaced_by}
        if old_inputs.get("rootBlockDevice", {}).get("encrypted") != inputs.get("rootBlockDevice", {}).get("encrypted"):
            replaces.add("rootBlockDevice")
        return changed, [key for key in changed if key in replaces]

    def create(self, resource: Resource, inputs: Properties) -> tuple[str, Properties]:
        if resource.type in aws_iam.KINDS:
            return aws_iam.create(self.account, resource, inputs)
        kind, region = _kind(resource), self._region(inputs)
        key = Key(region, kind.name, inputs.get(kind.id_from) or random_id(kind.id_from))
        if key.kind == "tags" and (volume := self.cloud.get(str(key._replace(kind="volumes")))):
            volume["inputs"]["tags"] |= {inputs["key"]: inputs["value"]}
            self.cloud.put(str(key._replace(kind="volumes")), volume)
            return key.id, inputs
        with self._changing:
            self.cloud.put(str(key), {"inputs": inputs, "computed": {"region": region} | self._admit(key, inputs)})
            try:
                self._apply(key, inputs)
            except Exception:
                self.cloud.remove(str(key))
                raise
        return key.id, self._existing(key)

    def read(self, resource: Resource, inputs: Properties, outputs: Properties) -> tuple[Properties, Properties] | None:
        if resource.type in aws_iam.KINDS:
            return aws_iam.read(self.account, resource)
        key = self._key(resource, outputs)
        if not (record := self.cloud.get(str(key))):
            return None
        found = self._existing(key)
        # The provider reads back more of a block than was given, but does not report that as a difference.
        given = {name: value for name, value in record["inputs"].items() if name == "rootBlockDevice"}
        return {name: found[name] for name in record["inputs"]} | given, found

    def update(self, resource: Resource, outputs: Properties, inputs: Properties) -> Properties:
        if resource.type in aws_iam.KINDS:
            return aws_iam.update(self.account, resource, inputs)
        key = self._key(resource, outputs)
        with self._changing:
            before = self._existing(key)
            # The provider cannot take a profile off an instance.
            inputs = {name: before[name] for name in before.keys() & {"iamInstanceProfile"}} | inputs
            if _size(inputs) < _size(before):
                raise api_error("ModifyVolume", "InvalidParameterValue: New size cannot be smaller than existing size")
            if restarts := key.kind == "instances" and bool(STOPS_THE_INSTANCE & set(changed_keys(before, inputs))):
                # The provider stops the instance before it finds out whether AWS accepts the change.
                self.cloud.guest(str(key)).stop()
                aws_spot.require_same_type(before, inputs)
            self._update_record(key, inputs=inputs)
            if restarts:
                self._start(key)
            self._apply(key, inputs)
        return self._existing(key)

    def delete(self, resource: Resource, outputs: Properties) -> None:
        if resource.type in aws_iam.KINDS:
            aws_iam.delete(self.account, resource, outputs)
            return
        key = self._key(resource, outputs)
        if outputs.get("skipDestroy"):
            return
        with self._changing:
            for kind, naming in USED_BY.get(key.kind, []):
                if any(key.id in user.get(naming, "") for user in self.account.all_of(key.region, kind).values()):
                    raise api_error("Delete", f"DependencyViolation: {key.id} has dependencies and cannot be deleted.")
            if key.kind == "attachments":
                self._stop_for_detaching(Key(key.region, "instances", outputs["instanceId"]), outputs)
            elif key.kind == "instances":
                if request := outputs.get("spotInstanceRequestId"):
                    aws_spot.cancel(self.account, key.region, request)
                aws_spot.terminate(self.account, key)
            elif key.kind == "vpcs":
                self.cloud.remove(str(Key(key.region, "routes", outputs["defaultRouteTableId"])))
            self.cloud.remove(str(key))

    def invoke(self, token: str, arguments: Properties) -> Properties:
        if token.endswith(":getCallerIdentity"):
            return caller_identity(self.config.get("profile"))
        if (function := token.rpartition(":")[2]) in aws_iam.FUNCTIONS:
            return aws_iam.answer(self.account, function, arguments)
        region = self._region(arguments)
        if (why := self.account.conditions.closed.get(region)) is not None:
            text = f"UnauthorizedOperation: You are not authorized to perform this operation.{why}"
            raise api_error("Describe", text)
        answer = self.account.answer(function, region, arguments)
        return super().invoke(token, arguments) if answer is None else answer

    def start(self, vm: RecordedVm) -> None:
        """Stands in for the API call that starts a VM."""
        self._start(Key(aws.region_of(vm.zone), "instances", vm.id))

    def _region(self, properties: Properties) -> str:
        if not (region := properties.get("region") or self.config.get("region")):
            raise ProviderError("missing region information")
        return str(region)

    def _key(self, resource: Resource, outputs: Properties) -> Key:
        return Key(self._region(outputs), _kind(resource).name, resource.id)

    def _existing(self, key: Key) -> Properties:
        if not (outputs := self.account.outputs(key)):
            raise api_error("Describe", f"NotFound: The ID '{key.id}' does not exist in {key.region}")
        return outputs

    def _update_record(self, key: Key, **fields: object) -> None:
        self.cloud.put(str(key), (self.cloud.get(str(key)) or {}) | fields)

    def _admit(self, key: Key, inputs: Properties) -> Properties:
        """Raises the errors that AWS would raise, and returns the outputs that AWS would fill in."""
        match key.kind:
            case "vpcs":
                return {"defaultRouteTableId": random_id("rtb-")}
            case "subnets" if self.account.all_of(key.region, "subnets", **_only(inputs, "vpcId", "cidrBlock")):
                raise api_error("CreateSubnet", "InvalidSubnet.Conflict: The CIDR conflicts with another subnet")
            case "keys" if self.cloud.get(str(key)):
                raise api_error("ImportKeyPair", "InvalidKeyPair.Duplicate: The keypair already exists")
            case "placements" if self.cloud.get(str(key)):
                raise api_error("CreatePlacementGroup", "InvalidPlacementGroup.Duplicate: The group already exists")
            case "templates" if self.account.all_of(key.region, "templates", name=inputs["name"]):
                raise api_error("CreateLaunchTemplate", "InvalidLaunchTemplateName.AlreadyExistsException")
            case "addresses":
                return {"publicIp": loopback_address()}
            case "associations":
                # An address has only one association, so a new association ends the previous one.
                for earlier in self.account.all_of(key.region, "associations", allocationId=inputs["allocationId"]):
                    self.cloud.remove(str(earlier))
                return {"instanceId": inputs["networkInterfaceId"].replace("eni-", "i-")}
            case "volumes":
                if snapshot_id := inputs.get("snapshotId"):
                    self._copy(Key(key.region, "snapshots", snapshot_id), key)
                elif inputs.get("encrypted"):
                    _write_noise(self.cloud.disk_file(str(key)))
                created = {"createTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")}
                if "size" in inputs:
                    return created
                return created | {"size": self.cloud.disk_file(str(key)).stat().st_size >> 30}
            case "images":
                return {"rootSnapshotId": inputs["ebsBlockDevices"][0]["snapshotId"]}
            case "snapshots" if vm := self.account.booting_from(key.region, inputs.get("volumeId")):
                self.cloud.guest(str(vm)).export_boot_disk(self.cloud.disk_file(str(key)))
                return {"volumeSize": _size(self._existing(vm))}
            case "snapshots" if "volumeId" in inputs:
                self._copy(Key(key.region, "volumes", inputs["volumeId"]), key)
            case "snapshots":
                self._copy(Key(inputs["sourceRegion"], "snapshots", inputs["sourceSnapshotId"]), key)
            case "attachments":
                instance = self._existing(Key(key.region, "instances", inputs["instanceId"]))
                if self._existing(key._replace(kind="volumes"))["availabilityZone"] != instance["availabilityZone"]:
                    raise api_error("AttachVolume", "InvalidVolume.ZoneMismatch: The volume is in another zone")
                if (self.account.outputs(key) or inputs)["instanceId"] != inputs["instanceId"]:
                    raise api_error("AttachVolume", f"VolumeInUse: {key.id} is already attached to an instance")
            case "instances":
                self._existing(Key(key.region, "keys", inputs["keyName"]))
                made = launch_outputs(self.account, key.region, inputs)
                self._require_quota(made["availabilityZone"])
                self._require_stock("RunInstances", made["availabilityZone"], inputs["instanceType"])
                return made | aws_spot.create_request(self.account, key, inputs | made)
        return {}

    def _copy(self, source: Key, copy: Key) -> None:
        self._existing(source)
        self.cloud.copy_disk(str(source), str(copy))

    def _require_quota(self, zone: str) -> None:
        if zone in self.account.conditions.over_quota:
            text = "You have requested more vCPU capacity than your current vCPU limit of 0 allows."
            raise api_error("RunInstances", f"VcpuLimitExceeded: {text}")

    def _require_stock(self, operation: str, zone: str, instance_type: str) -> None:
        if zone in self.account.conditions.stocked_out:
            raise api_error(
                f"{operation}, exceeded maximum number of attempts, {self.config.get('maxRetries', 25)}",
                f"InsufficientInstanceCapacity: We currently do not have sufficient {instance_type} capacity "
                f"in the Availability Zone you requested ({zone}).",
            )

    def _apply(self, key: Key, inputs: Properties) -> None:
        def instance(properties: Properties) -> Key:
            return Key(key.region, "instances", properties.get("instanceId") or properties["instance"])

        match key.kind:
            case "instances" if not self.cloud.guest(str(key)).exists:
                self._make_guest(key, inputs)
            case "volumes" if grow_disk(self.cloud.disk_file(str(key)), _size(inputs)):
                # A guest sees a file's new size only after a restart.
                for attachment in self.account.all_of(key.region, "attachments", volumeId=key.id).values():
                    self._restart_if_running(instance(attachment))
            case "addresses" if "instance" not in inputs:
                pass
            case "addresses" | "associations" | "attachments":
                vm = instance(self._existing(key))
                wiring = self._wiring(vm)
                if wiring != self.cloud.guest(str(vm)).description.model_dump(include=set(wiring)):
                    self._restart_if_running(vm)
            case "groups":
                for vm in self.account.all_of(key.region, "instances"):
                    if (guest := self.cloud.guest(str(vm))).exists:
                        guest.join(link_of(self.account, vm))
            case "power":
                self._start(instance(inputs))

    def _make_guest(self, key: Key, inputs: Properties) -> None:
        """Creates the instance's guest, configured as cloud-init would configure it."""
        config = yaml.safe_load(base64.b64decode(inputs["userDataBase64"]))
        [user] = [user for user in config["users"] if user != "default"]
        settings, image = self._root_cloud.open(), self.account.outputs(Key(key.region, "images", inputs["ami"]))
        link = link_of(self.account, key)
        description = Description(
            runtime="nspawn" if link else choose_runtime(settings.backend),
            port=settings.ssh_port,
            user=user["name"],
            public_key="\n".join(user["ssh_authorized_keys"]),
            ecdsa_host_key=config["ssh_keys"]["ecdsa_private"],
            boot_script="\n".join(config.get("bootcmd", ())),
            boot_gb=_size(inputs),
            mtu=_VPC_MTU,
            system=system_of_ami(inputs["ami"]),
            link=link,
            baked=self.cloud.disk_file(str(Key(key.region, "snapshots", image["rootSnapshotId"]))) if image else None,
        )
        self.cloud.guest(str(key)).create(description.model_copy(update=self._wiring(key)))

    def _wiring(self, key: Key) -> Properties:
        instance, attached = self._existing(key), self.account.all_of(key.region, "attachments", instanceId=key.id)
        volumes = [attachment._replace(kind="volumes") for attachment in attached]
        volume, more = next(iter(volumes), None), volumes[1:]
        return {
            "address": self.account.public_address(key) or instance.get("loopback") or instance["privateIp"],
            "data_disk": self.cloud.disk_file(str(volume)) if volume else None,
            "ebs_serial": aws.volume_serial(volume.id) if volume else None,
            "more_volumes": {aws.volume_serial(one.id): self.cloud.disk_file(str(one)) for one in more if one},
        }

    def _start(self, key: Key) -> None:
        instance, guest = self._existing(key), self.cloud.guest(str(key))
        if instance["instanceState"] == "stopped":
            aws_spot.require_startable(self.account, key, instance)
            self._require_stock("StartInstances", instance["availabilityZone"], instance["instanceType"])
        if not guest.supervisor():
            guest.change(**self._wiring(key))
            guest.start()
            self._update_record(key, booted=True)

    def _restart_if_running(self, key: Key) -> None:
        if (guest := self.cloud.guest(str(key))).supervisor():
            guest.restart(**self._wiring(key))

    def _stop_for_detaching(self, key: Key, attachment: Properties) -> None:
        if attachment.get("stopInstanceBeforeDetaching"):
            self.cloud.guest(str(key)).stop()
        elif self.cloud.guest(str(key)).supervisor():
            raise ProviderError(f"waiting for EBS Volume Attachment ({key.id}) delete: timeout (last state: 'busy')")


def _kind(resource: Resource) -> Kind:
    if resource.type not in KINDS:
        raise ProviderError(f"the stand-in has no {resource.type}")
    return KINDS[resource.type]


def _only(properties: Properties, *names: str) -> Properties:
    return {name: properties[name] for name in names}


def _size(properties: Properties) -> int:
    return int(properties.get("size") or properties.get("rootBlockDevice", {}).get("volumeSize", 0))


def _write_noise(disk: Path) -> None:
    disk.parent.mkdir(parents=True, exist_ok=True)
    disk.write_bytes(os.urandom(_NOISE_BYTES))
