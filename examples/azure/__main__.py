"""A T4 machine on Azure. It is tested on mocks only, and has not run on Azure.

Log in with `az login`, set sshFrom and azure:subscriptionId, then run `pulumi up`. The VM is billed until you
deallocate it or run `pulumi destroy`: it has no idle stop, and Azure also bills a VM that has shut itself down.
"""

import ipaddress

import pulumi
from gpurig.components import GpuHost, ServerKeys
from pulumi_azure import compute, core, network

config = pulumi.Config()
try:
    ssh_from = ipaddress.IPv4Network(config.require("sshFrom"))
except ValueError as error:
    raise pulumi.RunError(f"sshFrom: {error}. Write a range such as 203.0.113.7/32.") from None
if ssh_from.prefixlen == 0:
    raise pulumi.RunError("sshFrom: This is the whole internet. Write your own address or range.")

group = core.ResourceGroup("gpu", location=config.require("location"))
here = {"resource_group_name": group.name, "location": group.location}

net = network.VirtualNetwork("gpu", address_spaces=["10.0.0.0/16"], **here)
subnet = network.Subnet(
    "gpu", resource_group_name=group.name, virtual_network_name=net.name, address_prefixes=["10.0.0.0/24"]
)
# A Standard address admits nothing that a security group does not allow.
address = network.PublicIp("gpu", allocation_method="Static", sku="Standard", **here)
firewall = network.NetworkSecurityGroup(
    "gpu",
    security_rules=[
        network.NetworkSecurityGroupSecurityRuleArgs(
            name="ssh",
            priority=100,
            direction="Inbound",
            access="Allow",
            protocol="Tcp",
            source_address_prefix=str(ssh_from),
            source_port_range="*",
            destination_address_prefix="*",
            destination_port_range="22",
        )
    ],
    **here,
)
interface = network.NetworkInterface(
    "gpu",
    ip_configurations=[
        network.NetworkInterfaceIpConfigurationArgs(
            name="main", subnet_id=subnet.id, private_ip_address_allocation="Dynamic", public_ip_address_id=address.id
        )
    ],
    **here,
)
guarded = network.NetworkInterfaceSecurityGroupAssociation(
    "gpu", network_interface_id=interface.id, network_security_group_id=firewall.id
)

keys = ServerKeys("gpu")
vm = compute.LinuxVirtualMachine(
    "gpu",
    # NVIDIA's own driver runs on the NC and ND sizes with a T4, A100 or H100. An A10 or RTX PRO 6000 needs GRID.
    size="Standard_NC4as_T4_v3",
    source_image_reference=compute.LinuxVirtualMachineSourceImageReferenceArgs(
        publisher="Canonical", offer="ubuntu-24_04-lts", sku="server", version="latest"
    ),
    # The only disk. It is deleted with the VM, and /data with it.
    os_disk=compute.LinuxVirtualMachineOsDiskArgs(
        caching="ReadWrite", storage_account_type="StandardSSD_LRS", disk_size_gb=128
    ),
    network_interface_ids=[interface.id],
    admin_username=keys.user,
    admin_ssh_keys=[compute.LinuxVirtualMachineAdminSshKeyArgs(username=keys.user, public_key=keys.public_key)],
    # Not user_data, which any process on the VM can read from the metadata service.
    custom_data=keys.cloud_init_base64,
    # This needs the signed driver below: Secure Boot refuses a module that is built on the VM.
    secure_boot_enabled=True,
    vtpm_enabled=True,
    # A replacement needs the old VM's network interface.
    opts=pulumi.ResourceOptions(depends_on=[guarded], delete_before_replace=True),
    **here,
)

host = GpuHost(
    "gpu",
    address=address.ip_address,
    # Not vm.id, which is made of names and so can be the same for a new VM.
    server_id=vm.virtual_machine_id,
    keys=keys,
    gpu="T4",
    os="ubuntu-24.04",
    software={"driver": {"source": "signed"}, "frameworks": {"pytorch": "latest"}},
)
pulumi.export("address", host.address)
pulumi.export("verify", host.verify)
