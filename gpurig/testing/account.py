"""A pretend account. What it holds is copied from a first run, so it is what an earlier `up` would have left."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pulumi

from gpurig.base.problems import refuse
from gpurig.clouds import cloud_named
from gpurig.clouds.aws import resources as aws
from gpurig.clouds.gcp.resources import TYPES
from gpurig.plan import LOGIN_USER, Plan
from gpurig.plan.facts import HostFacts
from gpurig.testing import hosts
from gpurig.testing.mocks.aws import AwsMocks, filters_of
from gpurig.testing.mocks.commands import Answer
from gpurig.testing.results import Run

_LONG_AGO = "2026-01-01T00:00:00Z"


@dataclass(frozen=True, kw_only=True)
class Account:
    """What exists before the run. In a cluster, it holds for every node."""

    # A data disk of this size, which has been in use.
    kept_disk_gb: int | None = None
    # The VM exists as it is declared, with its data disk, and is stopped.
    stopped_vm: bool = False
    # For `cloud: host`: the fields of `gpurig.plan.facts.HostFacts` in which the host differs from a fitting one.
    host: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.kept_disk_gb is not None and (type(self.kept_disk_gb) is not int or self.kept_disk_gb < 1):
            raise ValueError(f"kept_disk_gb is {self.kept_disk_gb!r}. Give a whole number of GB, such as 200.")
        if unknown := sorted(self.host.keys() - set(HostFacts._fields)):
            raise ValueError(f"A host has no {unknown[0]}. Its fields are: {', '.join(HostFacts._fields)}.")

    @property
    def holds_anything(self) -> bool:
        return bool(self.kept_disk_gb or self.stopped_vm)


def can_hold(plan: Plan) -> bool:
    cloud = cloud_named(plan.machine.cloud)
    return cloud.has_vms or cloud.runs_local_guests


class Holdings(pulumi.runtime.Mocks):
    """Answers the lookups of the disks, VMs and hosts that exist, and leaves everything else to `mocks`."""

    def __init__(self, mocks: pulumi.runtime.Mocks, hosts: Mapping[str, Mapping[str, Any]]) -> None:
        """`hosts` has each host's fields by its machine's resource name, and under "" those of any other."""
        self._mocks, self._hosts = mocks, hosts
        # By function, name and zone.
        self._on_gcp: dict[tuple[str, Any, Any], dict[str, Any]] = {}
        # By the machine's resource name.
        self._on_aws: dict[str, AwsMocks] = {}

    def add(self, stack: str, plan: Plan, first: Run, account: Account) -> None:
        """Adds what the account holds for one machine of the `first` run. `stack` is the name it was planned under."""
        cloud = cloud_named(plan.machine.cloud)
        if not can_hold(plan):
            message = f"{cloud.title} has no VM or data disk for an account to hold."
            raise refuse("usage", "account", message, "Leave out kept_disk_gb and stopped_vm.")
        declared = {(one.type, one.name): one.inputs for one in first.resources.values()}
        for node in plan.nodes:
            size = account.kept_disk_gb or (node.data_disk and node.data_disk.size_gb)
            if cloud.runs_local_guests:
                _add_guest(stack, node, size, account.stopped_vm)
            elif vm := declared.get((aws.INSTANCE, f"{node.name}-vm")):
                self._add_on_aws(plan.name, node, size, vm if account.stopped_vm else None)
            else:
                vm = declared[TYPES["Instance"], f"{node.name}-vm"]
                self._add_on_gcp(node, size, vm if account.stopped_vm else None)

    def _add_on_gcp(self, node: Plan, size: int | None, vm: Mapping[str, Any] | None) -> None:
        zone = node.machine.zone
        if size:
            disk = {"size": size, "type": node.machine.disk_type, "lastAttachTimestamp": _LONG_AGO}
            users = [f"zones/{zone}/instances/{node.vm.name}"] if vm else []
            self._on_gcp["getDisk", f"{node.name}-data", zone] = disk | {"users": users}
        if vm:
            found = {key: vm[key] for key in ("machineType", "metadata", "labels", "scratchDisks") if key in vm}
            boot = [{"initializeParams": [{"size": node.boot_disk_gb}]}]
            self._on_gcp["getInstance", node.vm.name, zone] = found | {"currentStatus": "TERMINATED", "bootDisks": boot}

    def _add_on_aws(self, name: str, node: Plan, size: int | None, vm: Mapping[str, Any] | None) -> None:
        held = self._on_aws.setdefault(name, AwsMocks())
        number, where = f"{list(self._on_aws).index(name):014}{node.rank:03}", {"availabilityZone": node.machine.zone}
        if size:
            disk = {"size": size, "volumeType": node.machine.disk_type, "tags": aws.data_volume_tags(node.name)}
            held.volumes[f"vol-{number}"] = where | disk | {"status": "in-use" if vm else "available"}
        if vm:
            boot = {"rootBlockDevices": [{"volumeSize": node.boot_disk_gb}]}
            held.instances[f"i-{number}"] = where | boot | {"instanceState": "stopped", "tags": vm["tags"]}

    def new_resource(self, args: pulumi.runtime.MockResourceArgs) -> tuple[str | None, dict[str, Any]]:
        # The real preview does not know the deployer's address either, but it is one address.
        if pulumi.runtime.is_dry_run() and not args.name.endswith("-deployer-address"):
            return args.resource_id, args.inputs
        return self._mocks.new_resource(args)

    def call(self, args: pulumi.runtime.MockCallArgs) -> Answer:
        asked, filters = args.args, filters_of(args) if args.token.startswith(("aws:ebs/", "aws:ec2/")) else {}
        if args.token == "command:local:run" and asked.get("command") == "look":
            name = next((name for name in self._hosts if name and name in asked["stdin"]), "")
            return {"stdout": hosts.inspect(asked["stdin"], self._hosts.get(name, {}))}
        place = (args.token.rpartition(":")[2], str(asked.get("name")), str(asked.get("zone")))
        if place in self._on_gcp:
            return self._on_gcp[place]
        named = [*filters.get(f"tag:{aws.STACK_TAG}", ()), *filters.get("volume-id", ()), asked.get("instanceId")]
        for name, held in self._on_aws.items():
            if any(one in named for one in (name, *held.volumes, *held.instances)):
                return held.call(args)
        return self._mocks.call(args)


def _add_guest(stack: str, node: Plan, size: int | None, is_stopped: bool) -> None:
    """Writes what the sandbox looks for into the run's own GPURIG_HOME. The disk is a file without data."""
    from gpurig.sandbox.guest import Description  # the sandbox cannot be imported on Windows
    from gpurig.sandbox.stack import disk_of, guest_of

    if size:
        (disk := disk_of(stack, node.rank)).parent.mkdir(parents=True, exist_ok=True)
        with disk.open("xb") as file:
            file.truncate(size << 30)
    if is_stopped:
        (guest := guest_of(stack, node.rank)).folder.mkdir(parents=True)
        guest.describe(Description(runtime="nspawn", port=2222, user=LOGIN_USER, public_key="", boot_gb=1, mtu=1500))
        (guest.folder / "host_key.pub").touch()
