"""A VM with its network and disks."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime

import pulumi
from pulumi_gcp import compute, oslogin

from gpurig.base.problems import refuse
from gpurig.clouds import vm_cloud
from gpurig.clouds.gcp.identity import SCOPE
from gpurig.clouds.gcp.rehearsal import CLOCK_SPEED, link_address
from gpurig.plan import DATA_DEVICE_NAME, SETTING_PREFIX, Plan
from gpurig.plan.boot_script import boot_script
from gpurig.plan.facts import Facts
from gpurig.plan.program_inputs import FIREWALL_ONLY_VARIABLE
from gpurig.spec import Spec
from gpurig.state import aside

from ..deployment import last_state
from ..machine import Access, Machine, owner_label, public_key
from ..stored_values import store_once_or_fail
from . import host_key, lookup, vm
from .disk import DataDisk
from .fabric import Fabric
from .identity import Identity, look_up_buckets
from .network import Network


def look_up(stack: str, spec: Spec, draft: Plan, offline: Facts) -> Facts:
    zones = vm_cloud("gcp").zones(spec.machine.zones) or [str(draft.machine.zone)]
    zones = list(dict.fromkeys([*zones, *aside.zones_of(last_state())]))
    project = str(lookup.configured("project"))
    facts = lookup.look_up(stack, zones, project, spec.network.subnet, nodes=draft.node_count)
    return facts._replace(buckets=look_up_buckets(draft.vm, project))


class GcpMachine(Machine):
    network: Network
    fabric: Fabric | None = None
    account: Identity | None = None
    logins: Sequence[pulumi.Resource] = ()

    def __init__(
        self,
        plan: Plan,
        private_key: pulumi.Output[str],
        opts: pulumi.ResourceOptions | None = None,
        stack: str | None = None,
        head: "GcpMachine | None" = None,
    ) -> None:
        """A worker shares its `head`'s networks, placement, account and OS Login key, and does not wait for its VM."""
        super().__init__("gpurig:gcp:Machine", plan.name, None, opts)
        child = pulumi.ResourceOptions(parent=self)
        if plan.vm.identity:
            self.account = head.account if head else Identity(plan.name, plan.vm.identity, self)
        # Whatever is billed waits for the grants, so a refused grant costs nothing, and they outlive the VM.
        granted = self.granted = self.account.resources if self.account else []
        network = self.network = Network(plan, child, head.network if head else None, granted)
        labels = owner_label(plan)
        data = DataDisk(plan.data_disk, plan.machine, labels, child, granted).disk if plan.data_disk else None
        key = pulumi.Output.concat(public_key(private_key), " ", plan.login_user)
        if head:
            self.fabric, self.logins = head.fabric, head.logins
        else:
            self.fabric = Fabric(plan, child) if plan.fabric.kind else None
            self.logins = [self._os_login(plan, plan.vm.os_login_email, key)] if plan.vm.os_login_email else []
        self.vm = self._vm(plan, network, data, key)

        # `id` is made from the name, so it would not change when a VM is recreated.
        self.identity = self.vm.instance_id
        rules = [network.firewall, network.between_nodes, *(self.fabric.firewalls if self.fabric else ())]
        self.prerequisites = [self.vm, *self.logins, *filter(None, rules)]
        private = self.vm.network_interfaces.apply(_private_address)
        self.private_address = private.apply(link_address) if plan.rehearsal else private
        address = network.address.address if network.address else private
        pinned = self._host_key(plan, address)
        access = Access(address, plan.network.ssh_port, pinned, private_key, plan.login_user, plan.network.jump_host)
        self.register_access(access)

    def _os_login(self, plan: Plan, email: str, key: pulumi.Output[str]) -> pulumi.Resource:
        return oslogin.SshPublicKey(
            f"{plan.name}-os-login-key",
            user=email,
            key=key,
            project=lookup.configured("project"),
            # An account holds a key once, so deleting the old entry last could delete the new one too.
            opts=pulumi.ResourceOptions(parent=self, delete_before_replace=True),
        )

    def _vm(self, plan: Plan, network: Network, data: compute.Disk | None, key: pulumi.Output[str]) -> compute.Instance:
        machine, fabric = plan.machine, self.fabric
        card, after = machine.accelerator_type, [*self.logins, *self.granted]
        account, scopes = (self.account.email, [SCOPE]) if self.account else (plan.vm.service_account, plan.vm.scopes)
        return compute.Instance(
            f"{plan.name}-vm",
            name=plan.vm.name,
            zone=machine.zone,
            machine_type=machine.type,
            # Set only on an n1: even an empty list would conflict with the GPUs that other families report.
            guest_accelerators=[{"type": card, "count": machine.gpu_count}] if card else None,
            scheduling=vm.scheduling(plan),
            reservation_affinity=vm.reservation_affinity(plan),
            boot_disk={
                "initialize_params": {"image": machine.image, "size": plan.boot_disk_gb, "type": machine.disk_type}
            },
            attached_disks=[{"source": data.self_link, "device_name": DATA_DEVICE_NAME}] if data else [],
            scratch_disks=[{"interface": "NVME"} for _ in range(plan.vm.local_ssds)] or None,
            network_interfaces=[_interface(plan, network), *(fabric.interfaces if fabric else ())],
            resource_policies=fabric.placement.self_link if fabric and fabric.placement else None,
            service_account={"email": account, "scopes": list(scopes)} if account is not None else None,
            shielded_instance_config=vm.shielded(plan),
            metadata=_metadata(plan, network, key),
            labels={**plan.vm.labels, "gpurig": plan.name},
            tags=[*plan.vm.network_tags, *network.tags] or None,
            allow_stopping_for_update=True,
            desired_status="RUNNING",
            opts=vm.options(plan).merge(pulumi.ResourceOptions(parent=self, depends_on=after)),
        )

    def _host_key(self, plan: Plan, address: pulumi.Output[str]) -> pulumi.Output[str]:
        started = datetime.now(UTC)

        async def read(instance: list[str]) -> dict[str, str]:
            identity, zone, project, created, reached_at = instance
            # There is no identity where `--target` left the VM out.
            if pulumi.runtime.is_dry_run() or not identity or os.environ.get(FIREWALL_ONLY_VARIABLE):
                return {"key": "", "error": ""}
            scanned = None if plan.network.jump_host else reached_at
            where = host_key.Vm(str(plan.vm.name), zone, project, scanned, plan.network.ssh_port)
            if host_key.has_booted_by(created, started):
                key, error = await host_key.read_published_key(where)
            else:
                tick = host_key.TICK_SECONDS / (CLOCK_SPEED if plan.rehearsal else 1)
                key, error = await host_key.wait_for_key(where, tick)
            error = error and refuse("host-key", "machine", error, "See docs/gcp.md.").handed_over()
            return {"key": key, "error": error}

        made = pulumi.Output.all(self.identity, self.vm.zone, self.vm.project, self.vm.creation_timestamp, address)
        reading: pulumi.Output[dict[str, str]] = made.apply(read)
        return store_once_or_fail(f"{plan.name}-host-key", reading["key"], reading["error"], self, [self.identity])


declare = GcpMachine


def _interface(plan: Plan, network: Network) -> compute.InstanceNetworkInterfaceArgs:
    # The subnet's project and the tier are always set. Otherwise the provider would keep their old values.
    public = None
    if address := network.address:
        public = [
            compute.InstanceNetworkInterfaceAccessConfigArgs(nat_ip=address.address, network_tier=address.network_tier)
        ]
    return compute.InstanceNetworkInterfaceArgs(
        subnetwork=network.subnet_id,
        subnetwork_project=network.subnet_project,
        nic_type=plan.vm.nic_type,
        access_configs=public,
    )


def _private_address(interfaces: "Sequence[compute.outputs.InstanceNetworkInterface] | None") -> str:
    # There are no interfaces where `--target` left the VM out.
    return (interfaces[0].network_ip or "") if interfaces else ""


def _metadata(plan: Plan, network: Network, key: pulumi.Output[str]) -> dict[str, pulumi.Input[str]]:
    settings: dict[str, pulumi.Input[str]] = dict(plan.vm.settings)
    if network.mtu is not None:
        # The network's actual MTU, not the planned one: after an update of only the VM, a new MTU must stay pending.
        settings["mtu"] = network.mtu.apply(str)
    metadata = {SETTING_PREFIX + name: value for name, value in settings.items()}
    metadata |= {"block-project-ssh-keys": "TRUE", "enable-guest-attributes": "TRUE"}
    # Secret only so that a diff leaves it out.
    metadata["startup-script"] = pulumi.Output.secret(boot_script())
    if plan.vm.os_login_email:
        return metadata | {"enable-oslogin": "TRUE"}
    return metadata | {"enable-oslogin": "FALSE", "ssh-keys": pulumi.Output.concat(plan.login_user, ":", key)}
