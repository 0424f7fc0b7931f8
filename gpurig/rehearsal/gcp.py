"""Stands in for the GCP provider. As on GCP, names collide, ids repeat, zones run out, host keys change at boot."""

import hashlib
import json
import random
import threading
import time
from datetime import UTC, datetime
from typing import Any

from gpurig.catalog import catalog
from gpurig.clouds.gcp.rehearsal import CLOCK_SPEED, STAND_IN_LISTS, link_address
from gpurig.clouds.gcp.resources import GCP_COLLECTIONS, NODES_TAG, TYPES, gcp_id
from gpurig.clouds.provider import RecordedVm
from gpurig.config.defaults import guest_system
from gpurig.rehearsal import gcp_iam, gcp_lists, gcp_rules
from gpurig.rehearsal.cloud import StandInCloud, loopback_address
from gpurig.rehearsal.gcp_attributes import CLOUD_INIT_SECONDS, FirstBoot
from gpurig.rehearsal.gcp_conditions import INACCESSIBLE_ZONES, Conditions
from gpurig.rehearsal.gcp_guests import run_guest
from gpurig.rehearsal.gcp_rules import API
from gpurig.rehearsal.server import Properties, ProviderError, Resource, StandIn
from gpurig.sandbox.guest import Description, Link, grow_disk
from gpurig.sandbox.host import choose_runtime

_IMMUTABLE = ("project", "selfLink", "instanceId", "creationTimestamp")
# The kinds that a killed run's recovery does not look for.
_OTHER_KINDS = {
    "gcp:oslogin/sshPublicKey:SshPublicKey": "sshPublicKeys",
    "gcp:compute/attachedDisk:AttachedDisk": "attachments",
}


class GcpStandIn(StandIn):
    finishes_alone = True

    def __init__(self, cloud: StandInCloud) -> None:
        self.cloud, self._iam = cloud, gcp_iam.GcpIam(cloud)
        # A cluster's VMs are created in parallel, and must not be given the same stock or address.
        self._allocating = threading.Lock()
        self._starting: set[str] = set()
        # Only for the VMs that this process created. Any other VM has finished its first boot.
        self._boots: dict[str, FirstBoot] = {}
        self._first_asked: dict[str, float] = {}

    def diff(self, resource: Resource, old_inputs: Properties, inputs: Properties) -> tuple[list[str], list[str]]:
        if resource.type in gcp_iam.TYPES:
            return gcp_iam.diff(old_inputs, inputs)
        record = self.cloud.get(resource.id)
        return gcp_rules.diff(_kind(resource), old_inputs, inputs, _actual(record) if record else {})

    def create(self, resource: Resource, inputs: Properties) -> tuple[str, Properties]:
        if not (project := inputs.get("project") or self.config.get("project")):
            raise ProviderError("project: required field is not set")
        Conditions.of(self.cloud).require_network()
        if resource.type in gcp_iam.TYPES:
            return self._iam.create(resource, inputs, project)
        kind, resource_id = _kind(resource), _id_of(resource, project, inputs)
        if kind != "sshPublicKeys" and self.cloud.get(resource_id):
            raise ProviderError(f"googleapi: Error 409: The resource '{resource_id}' already exists, alreadyExists")
        computed: Properties = {"project": project, "selfLink": API + resource_id}
        computed["creationTimestamp"] = datetime.now(UTC).isoformat(timespec="milliseconds")
        if kind == "addresses":
            computed |= {"address": loopback_address(), "networkTier": inputs.get("networkTier", "PREMIUM")}
        elif kind == "disks":
            computed["diskId"] = str(random.getrandbits(63))
            if snapshot_id := inputs.get("snapshot", "").removeprefix(API):
                self._record(snapshot_id)
                self.cloud.copy_disk(snapshot_id, resource_id)
        elif kind == "snapshots":
            disk_id = f"projects/{project}/zones/{inputs['zone']}/disks/{inputs['sourceDisk'].rpartition('/')[2]}"
            if vm_id := self._booting_from(disk_id):
                self.cloud.guest(vm_id).export_boot_disk(self.cloud.disk_file(resource_id))
            else:
                self._record(disk_id)
                self.cloud.copy_disk(disk_id, resource_id)
        elif kind == "images":
            self.cloud.copy_disk(inputs["sourceSnapshot"].removeprefix(API), resource_id)
        elif kind == "attachments":
            disk = self.cloud.disk_file(inputs["disk"].removeprefix(API))
            # A guest picks up a new disk only when it starts.
            self.cloud.guest(inputs["instance"].removeprefix(API)).restart(data_disk=disk)
        with self._allocating:
            if kind == "instances":
                Conditions.of(self.cloud).require_quota(inputs["zone"])
                self._require_stock(resource_id, "instance to create")
                computed |= self._built(inputs, None, project) | {"instanceId": str(random.getrandbits(63))}
            self.cloud.put(resource_id, {"inputs": inputs, "computed": computed})
        try:
            self._apply(resource_id)
        except Exception:
            self.cloud.remove(resource_id)
            raise
        if kind == "instances":
            self._boots[resource_id] = FirstBoot()
        Conditions.of(self.cloud).require_in_time(self.cloud, kind)
        return resource_id, self._outputs(resource_id)

    def read(self, resource: Resource, inputs: Properties, outputs: Properties) -> tuple[Properties, Properties] | None:
        Conditions.of(self.cloud).require_network()
        if resource.type in gcp_iam.TYPES:
            return self._iam.read(resource, inputs, self.config.get("project", ""))
        if not (record := self.cloud.get(resource.id)):
            return None
        # The provider diffs against what it read. A stand-in diffs inputs, so what it read is copied into them.
        found = self._outputs(resource.id)
        return {key: found[key] for key in found if key in record["inputs"] or key == "scratchDisks"}, found

    def update(self, resource: Resource, outputs: Properties, inputs: Properties) -> Properties:
        record = self._record(resource.id)
        if resource.type == TYPES["Instance"]:
            record["computed"] = self._update_instance(resource.id, _actual(record), inputs)
        self.cloud.put(resource.id, record | {"inputs": inputs})
        self._apply(resource.id)
        return self._outputs(resource.id)

    def delete(self, resource: Resource, outputs: Properties) -> None:
        Conditions.of(self.cloud).require_network()
        if resource.type in gcp_iam.TYPES:
            self._iam.delete(resource, self.config.get("project", ""))
            return
        # Deleting a missing instance fails. For every other kind, the provider treats a 404 as success.
        if _kind(resource) == "instances":
            self._record(resource.id)
        # The provider detaches a disk before deleting it, so only other kinds are protected by being in use.
        is_protected = _kind(resource) not in ("disks", "snapshots")
        if is_protected and (users := self._users(resource.id, outputs.get("address"))):
            text = f"The resource '{resource.id}' is already being used by '{users[0]}'"
            raise ProviderError(f"googleapi: Error 400: {text}")
        self.cloud.remove(resource.id)

    def invoke(self, token: str, arguments: Properties) -> Properties:
        Conditions.of(self.cloud).require_network()
        function = token.rpartition(":")[2]
        if function in gcp_iam.FUNCTIONS:
            return self._iam.answer(function, arguments)
        if function == "getRegions":
            names = sorted({zone.rpartition("-")[0] for zone in self._zones()})
            return {"names": names, STAND_IN_LISTS: gcp_lists.aggregated(self.cloud, arguments["project"])}
        if function == "getZones":
            return {"names": [zone for zone in self._zones() if zone.rpartition("-")[0] == arguments["region"]]}
        if function == "getSubnetwork":
            return {"network": f"{API}projects/{arguments['project']}/global/networks/{arguments['name']}"}
        if function == "getAddresses":
            ids = [one.split("/") for one in self.cloud.ids("addresses/")]
            return {"addresses": [{"name": one[-1], "region": one[3]} for one in ids if one[1] == arguments["project"]]}
        if function == "getNetwork":
            if not self.cloud.get(network := "projects/{project}/global/networks/{name}".format_map(arguments)):
                raise ProviderError(f"invoking {token}: 1 error occurred:\n\t* {network} not found\n\n")
            return {"subnetworksSelfLinks": [API + one for one in self._users(network) if "/subnetworks/" in one]}
        if function == "getImage":
            return _actual(self._record("projects/{project}/global/images/{name}".format_map(arguments)))
        if function not in ("getDisk", "getInstance", "getInstanceGuestAttributes"):
            return super().invoke(token, arguments)
        kind = "disks" if function == "getDisk" else "instances"
        resource_id = f"projects/{arguments['project']}/zones/{arguments['zone']}/{kind}/{arguments['name']}"
        if refusal := INACCESSIBLE_ZONES.get(arguments["zone"]):
            raise ProviderError(f"invoking {token}: 1 error occurred:\n\t* Error when reading: {refusal}\n\n")
        if vm_id := self._booting_from(resource_id):
            size = self._outputs(vm_id)["bootDisk"]["initializeParams"]["size"]
            return {"size": size, "guestOsFeatures": [{"type": "UEFI_COMPATIBLE"}, {"type": "GVNIC"}]}
        if not self.cloud.get(resource_id):
            raise ProviderError(f"invoking {token}: 1 error occurred:\n\t* {resource_id} not found\n\n")
        if function == "getInstanceGuestAttributes":
            return self._guest_attributes(resource_id)
        found: Properties = self._outputs(resource_id) | {"id": resource_id}
        if kind == "instances":
            # In a function's result, every block is a list.
            found["bootDisks"] = [{"initializeParams": [found.pop("bootDisk")["initializeParams"]]}]
        return found

    def start(self, vm: RecordedVm) -> None:
        """Stands in for the API call that starts a VM."""
        resource_id = gcp_id(TYPES["Instance"], vm.outputs["project"], vm.outputs)
        with self._allocating:
            self._require_stock(resource_id, "starting instance")
        self._apply(resource_id)

    def _booting_from(self, disk_id: str) -> str | None:
        """Returns the id of the VM that boots from this disk, if any. A boot disk has the same name as its VM."""
        vm_id = disk_id.replace("/disks/", "/instances/")
        return vm_id if vm_id != disk_id and self.cloud.get(vm_id) else None

    def _zones(self) -> list[str]:
        """Returns only the zones that matter, which saves a rehearsal from querying a hundred empty zones."""
        used = {resource_id.split("/")[3] for resource_id in self.cloud.ids("zones/")}
        return sorted(used | {catalog().clouds["gcp"].default_zone, *INACCESSIBLE_ZONES})

    def _guest_attributes(self, resource_id: str) -> Properties:
        record = self._record(resource_id)
        enabled = record["inputs"].get("metadata", {}).get("enable-guest-attributes") == "TRUE"
        if not enabled or "booted" not in record or Conditions.of(self.cloud).hides_guest_attributes:
            return {}
        published: str | None = self.cloud.guest(resource_id).host_key
        if boot := self._boots.get(resource_id):
            # The clock starts at the first query, so it comes at the worst moment however slow this computer is.
            waited = time.monotonic() - self._first_asked.setdefault(resource_id, time.monotonic())
            published = boot.read(CLOUD_INIT_SECONDS + max(waited, 0) * CLOCK_SPEED, str(published))
        if not published:
            return {}
        key, value = published.split()
        return {"queryValues": [{"namespace": "hostkeys", "key": key, "value": value}]}

    def _record(self, resource_id: str) -> dict[str, Any]:
        if not (record := self.cloud.get(resource_id)):
            raise ProviderError(f"googleapi: Error 404: The resource '{resource_id}' was not found, notFound")
        return record

    def _users(self, resource_id: str, address: str | None = None) -> list[str]:
        mention = f'"natIp": "{address}"' if address else f'{resource_id}"'
        return [one for one in self.cloud.ids() if mention in json.dumps((self.cloud.get(one) or {}).get("inputs"))]

    def _outputs(self, resource_id: str) -> Properties:
        outputs = _actual(self._record(resource_id))
        if "/disks/" in resource_id:
            outputs["users"] = [API + user for user in self._users(resource_id)]
        elif "/instances/" in resource_id:
            status = "RUNNING" if self.cloud.guest(resource_id).supervisor() else "TERMINATED"
            outputs |= {"currentStatus": status, "desiredStatus": status}
        return outputs

    def _require_stock(self, resource_id: str, activity: str) -> None:
        _, project, _, zone, *_ = resource_id.split("/")
        others = [other for other in self.cloud.ids(f"zones/{zone}/instances/") if other != resource_id]
        running = sum(bool(other in self._starting or self.cloud.guest(other).supervisor()) for other in others)
        Conditions.of(self.cloud).require_stock(project, zone, running, activity)
        self._starting.add(resource_id)

    def _free_address(self) -> str:
        """Returns an unused loopback address. Its last number is also the VM's host number on the guests' link."""
        vms = filter(None, map(self.cloud.get, self.cloud.ids("instances/")))
        taken = {link_address(_actual(vm)["networkInterfaces"][0]["networkIp"]) for vm in vms}
        return next(address for address in iter(loopback_address, None) if link_address(address) not in taken)

    def _built(self, inputs: Properties, before: Properties | None, project: str) -> Properties:
        vm = gcp_rules.as_built(inputs, before, project, Conditions.of(self.cloud).newest_image, self._free_address())
        if vm.get("guestAccelerators") and vm["scheduling"]["onHostMaintenance"] != "TERMINATE":
            text = "Instances with guest accelerators do not support live migration."
            raise ProviderError(f"googleapi: Error 400: {text}")
        return vm

    def _update_instance(self, resource_id: str, before: Properties, inputs: Properties) -> Properties:
        guest, built = self.cloud.guest(resource_id), self._built(inputs, before, before["project"])
        if guest.supervisor() and gcp_rules.needs_a_stop(before, inputs):
            if before.get("scratchDisks"):
                text = "VM has a Local SSD attached but an undefined value for `discard-local-ssd`."
                raise ProviderError(f"googleapi: Error 400: {text}")
            guest.stop()
        if not guest.supervisor():
            with self._allocating:
                self._require_stock(resource_id, "starting instance")
        return built | {key: before[key] for key in _IMMUTABLE if key in before}

    def _apply(self, resource_id: str) -> None:
        actual = _actual(self._record(resource_id))
        if "/disks/" in resource_id and grow_disk(self.cloud.disk_file(resource_id), int(actual["size"])):
            # A guest sees a file's new size only after a restart.
            for guest in map(self.cloud.guest, self._users(resource_id)):
                if guest.supervisor():
                    guest.restart()
        elif "/instances/" in resource_id:
            self._run_instance(resource_id, actual)

    def _run_instance(self, resource_id: str, vm: Properties) -> None:
        interface, settings = vm["networkInterfaces"][0], self.cloud.open()
        disk_id = next((disk["source"].removeprefix(API) for disk in vm.get("attachedDisks", [])), None)
        if disk_id:
            disk = self._record(disk_id)
            disk["computed"]["lastAttachTimestamp"] = time.strftime("%Y-%m-%dT%H:%M:%S%z")
            self.cloud.put(disk_id, disk)
        # A subnet that the stand-in did not create represents one that already existed.
        subnet = self.cloud.get(interface["subnetwork"])
        mtu = self._record(subnet["inputs"]["network"])["inputs"]["mtu"] if subnet else None
        user, key = self._login(vm)
        image_id = self._record(resource_id)["inputs"]["bootDisk"]["initializeParams"]["image"]
        # The link simulates the firewall rule that applies to this tag.
        tag = next((tag for tag in vm.get("tags", []) if tag.endswith(NODES_TAG)), None)
        link = Link(name=f"{self.cloud.folder}/{tag}", address=link_address(interface["networkIp"])) if tag else None
        wanted = Description(
            link=link,
            system=guest_system(image_id),
            runtime="nspawn" if link else choose_runtime(settings.backend),
            address=next((config["natIp"] for config in interface.get("accessConfigs", [])), interface["networkIp"]),
            port=settings.ssh_port,
            user=user,
            public_key=key,
            boot_script=vm["metadata"].get("startup-script", ""),
            boot_gb=vm["bootDisk"]["initializeParams"]["size"],
            mtu=mtu or catalog().clouds["gcp"].default_mtu,
            data_disk=self.cloud.disk_file(disk_id) if disk_id else None,
            baked=self.cloud.disk_file(image_id) if self.cloud.get(image_id) else None,
        )
        run_guest(self.cloud.guest(resource_id), wanted)
        self.cloud.put(resource_id, {"booted": time.time()} | self._record(resource_id))

    def _login(self, vm: Properties) -> tuple[str, str]:
        """Returns the user and the key. With OS Login, the key's comment serves as the account's POSIX name."""
        if vm["metadata"].get("enable-oslogin") != "TRUE":
            user, _, key = vm["metadata"]["ssh-keys"].partition(":")
            return user, key
        keys = [self._record(key_id)["inputs"]["key"] for key_id in self.cloud.ids("sshPublicKeys/")]
        if not keys:
            raise ProviderError("nobody could log in: OS Login is on, and no account has a key")
        return keys[0].split()[-1], keys[0]


def _kind(resource: Resource) -> str:
    if resource.type in _OTHER_KINDS:
        return _OTHER_KINDS[resource.type]
    if resource.type not in GCP_COLLECTIONS:
        raise ProviderError(f"the stand-in has no {resource.type}")
    return GCP_COLLECTIONS[resource.type].rpartition("/")[2]


def _id_of(resource: Resource, project: str, inputs: Properties) -> str:
    match kind := _kind(resource):
        case "sshPublicKeys":
            return f"users/{inputs['user']}/{kind}/{hashlib.sha256(inputs['key'].encode()).hexdigest()}"
        case "attachments":
            return f"projects/{project}/zones/{inputs['zone']}/attachments/{inputs['disk'].rpartition('/')[2]}"
    return gcp_id(resource.type, project, inputs)


def _actual(record: dict[str, Any]) -> Properties:
    return dict(record["inputs"] | record["computed"])
