"""Two machines in two regions of this program's own network. Set gcp:project, then run `pulumi up`."""

import pulumi
import pulumi_gcp as gcp
from gpurig.components import GpuMachine

project = pulumi.Config("gcp").require("project")
gpus = {"trainer": (pulumi.Config().require("gpu"), "us-central1"), "evaluator": ("T4", "us-east1")}

network = gcp.compute.Network("lab", auto_create_subnetworks=False)
account = gcp.serviceaccount.Account("lab", account_id=f"lab-gpus-{pulumi.get_stack()}"[:30])

for number, (name, (gpu, region)) in enumerate(gpus.items()):
    provider = gcp.Provider(region, project=project, region=region, add_pulumi_attribution_label=False)
    in_region = pulumi.ResourceOptions(provider=provider)
    subnet = gcp.compute.Subnetwork(name, network=network.id, ip_cidr_range=f"10.0.{number}.0/24", opts=in_region)
    machine = GpuMachine(
        name,
        machine={"cloud": "gcp", "gpu": gpu, "service_account": account.email},
        network={"subnet": subnet.id},
        disks={"data": "100GB"},
        software={"frameworks": {"pytorch": "latest"}},
        opts=in_region,
    )
    pulumi.export(f"{name}Address", machine.address)
    pulumi.export(f"{name}Status", machine.verify["status"])
