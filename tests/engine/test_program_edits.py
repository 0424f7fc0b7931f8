"""Edits to the resources that a GpuMachine's arguments come from, on the real engine."""

import pytest

pytestmark = [pytest.mark.engine, pytest.mark.slow]

START = """
import pulumi
from pulumi_command import local
from gpurig.components import GpuMachine
"""
GCP = """
import pulumi_gcp as gcp
own = pulumi.ResourceOptions(provider=gcp.Provider("own", project=account, region="us-central1"))
network = gcp.compute.Network("lab", name="lab", auto_create_subnetworks=False, mtu=1460, opts=own)
subnet = gcp.compute.Subnetwork(
    "lab", name=f"lab-{number}", network=network.id, region="us-central1", ip_cidr_range=addresses, opts=own
)
machine = {"cloud": "gcp", "gpu": "T4", "zones": ["us-central1-a"]}
"""
AWS = """
import pulumi_aws as aws
own = pulumi.ResourceOptions(provider=aws.Provider("own", profile=account, region="us-west-2"))
network = aws.ec2.Vpc("lab", cidr_block="10.9.0.0/16", opts=own)
order = own.merge(pulumi.ResourceOptions(delete_before_replace=True))
subnet = aws.ec2.Subnet("lab", vpc_id=network.id, availability_zone="us-west-2a", cidr_block=addresses, opts=order)
machine = {"cloud": "aws", "gpu": "T4", "zones": ["us-west-2a"]}
"""
MACHINE = 'GpuMachine("box", {"rehearsal": {"sshPort": port}}, own, machine=machine, network={"subnet": subnet.id})'
clouds = pytest.mark.parametrize("cloud", [GCP, AWS], ids=["gcp", "aws"])


def up(project, cloud, *arguments, number=0, account="'team-a'"):
    """With its preview, in which the new values are unknown."""
    values = f"port, number, addresses, account = {project.world.port}, {number}, '10.9.{number}.0/24', {account}"
    (project.folder / "__main__.py").write_text(START + values + cloud + MACHINE)
    project.pulumi("up", "--stack", "dev", "--yes", *arguments).ok()


@pytest.fixture
def project(world):
    project = world.project("lab")
    project.pulumi("stack", "init", "dev").ok()
    return project


@clouds
def test_a_replaced_subnet_gets_the_machine_and_its_data(world, project, cloud):
    up(project, cloud)
    world.things("disk")[0].write("weights")

    up(project, cloud, number=1)
    [vm], [disk], [subnet] = map(world.things, ("vm", "disk", "subnetworks" if cloud == GCP else "subnets"))
    assert vm.runs and subnet.id in str(vm.inputs) and "10.9.1.0/24" in subnet.inputs.values()
    assert vm.disks == (disk.id,) and disk.token == "weights"
    up(project, cloud, "--expect-no-changes", number=1)


@clouds
def test_a_provider_that_a_preview_cannot_configure_still_takes_the_kept_disk_back(world, project, cloud):
    late = "local.Command('account', create='printf team-a').stdout"
    up(project, cloud, account=late)
    world.things("disk")[0].write("weights")
    project.pulumi("destroy", "--stack", "dev", "--yes", "--skip-preview").ok()

    up(project, cloud, account=late)
    [vm], [disk] = map(world.things, ("vm", "disk"))
    assert vm.disks == (disk.id,) and disk.token == "weights" and disk.account == "team-a"
