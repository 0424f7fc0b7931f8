"""GpuMachine within someone else's program."""

import json
import subprocess
import sys
import typing

import pulumi
import pulumi_aws as aws
import pulumi_gcp as gcp
import pytest
from gpurig.components import GpuMachine, args
from pulumi.runtime import rpc
from pydantic import BaseModel

from gpurig.base import paths
from gpurig.spec import Spec
from gpurig.testing import UNKNOWN, Account, AwsMocks, GcpMocks, Mocks, Refusal, run_program

ACCOUNTS = "test.iam.gserviceaccount.com"
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIMvLIujbWfs/fFv2py6hQzOQnuioCxUjFdK+CxKWUCy9"
T4 = {"machine": {"cloud": "gcp", "gpu": "T4"}}


def declare(program, mocks=None, **options):
    return run_program(program, {"gpu": "L4", "machine": "theirs"}, project="lab", mocks=mocks, **options)


def test_the_example_makes_two_machines_and_each_finds_only_its_own_kept_disk():
    declared = declare(paths.ROOT / "examples/two-machines", account={"trainer": Account(kept_disk_gb=100)})
    types = {vm.inputs["machineType"]: vm.inputs["name"] for vm in declared.of_type("Instance")}
    assert sorted(name[:2] for name in types) == ["g2", "n1"] and len(set(types.values())) == 2
    assert [disk.name for disk in declared.data_disks if disk.import_id] == ["gpurig-lab-dev-trainer-a9cb39-data"]


def test_the_example_with_a_network_of_its_own_puts_a_machine_in_each_region():
    declared = declare(paths.ROOT / "examples/own-network")
    subnets = [vm.inputs["networkInterfaces"][0]["subnetwork"] for vm in declared.of_type("Instance")]
    assert sorted(subnet.split("/", 3)[3] for subnet in subnets) == [
        "us-central1/subnetworks/trainer-id",
        "us-east1/subnetworks/evaluator-id",
    ]


def test_its_outputs_on_aws():
    seen = {}

    def program():
        machine = GpuMachine("one", {"machine": {"cloud": "aws", "gpu": "T4"}})
        secret = pulumi.Output.from_input(machine.private_key.is_secret())
        pulumi.Output.all(address=machine.address, status=machine.verify["status"], secret=secret).apply(seen.update)

    declare(program, AwsMocks())
    assert seen == {"address": "203.0.113.9", "status": "verified", "secret": True}


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (lambda: {"config": {"machine": {"cloud": "gcp", "gpus": "T4"}}}, "machine.gpus: .*Did you mean gpu"),
        (lambda: {"config": T4, "lock": "nowhere.json"}, "There is no nowhere.json"),
        (lambda: {"config": T4, "machine": {"cloud": "aws"}}, "one: machine: This is given both"),
        (lambda: {"config": pulumi.ResourceOptions()}, "one: config: This is not a mapping"),
        (lambda: T4 | {"disk": {}}, "disk: Unknown key. Did you mean disks"),
        (lambda: T4 | {"network": {"subnet": pulumi.Output.secret("lab")}}, "network.subnet: This name cannot be kept"),
        (lambda: T4 | {"network": {"ssh_keys": [pulumi.Output.from_input("no key")]}}, "network.sshKeys: "),
    ],
)
def test_what_cannot_work_is_refused_by_name(arguments, reason):
    with pytest.raises((Refusal, pulumi.RunError), match=reason):
        declare(lambda: GpuMachine("one", **arguments()))


@pytest.mark.parametrize(
    ("arguments", "keys"),
    [
        (lambda late: {"machine": {"cloud": "gcp", "gpu": late}}, ["machine.gpu"]),
        (lambda late: T4 | {"buckets": {"/mnt/a": {"url": late, "writable": late}}}, ["buckets./mnt/a.writable"]),
        (lambda late: {"config": {"machine": late, "disks": {"boot": late}}}, ["machine", "disks.boot"]),
        (lambda late: {"config": T4 | {"disks": pulumi.Output.secret({})}}, ["disks"]),
        (lambda late: {"config": T4, "lock": late, "folder": late}, ["lock", "folder"]),
    ],
)
def test_an_output_that_planning_needs_is_refused_by_its_key(arguments, keys):
    with pytest.raises(Refusal) as raised:
        declare(lambda: GpuMachine("one", **arguments(pulumi.Output.from_input("lab"))))
    assert raised.value.codes == [("unsupported", key) for key in keys]


def sections_in(annotation):
    if isinstance(annotation, type) and (issubclass(annotation, BaseModel) or typing.is_typeddict(annotation)):
        return [annotation]
    return [section for part in typing.get_args(annotation) for section in sections_in(part)]


def keys_of(section, place=()):
    if typing.is_typeddict(section):
        fields = section.__annotations__
    else:
        fields = {name: field.annotation for name, field in section.model_fields.items()}
    below = (keys_of(inner, (*place, name)) for name, kind in fields.items() for inner in sections_in(kind))
    return {(*place, name) for name in fields}.union(*below)


def test_the_typed_arguments_have_every_key_of_a_stack_file():
    assert keys_of(args.GpuMachineArgs) == {key for key in keys_of(Spec) if key[0] not in ("gke", "rehearsal")}


def on_own_network(region, project):
    provider = gcp.Provider(project, project=project, region=region)
    own = pulumi.ResourceOptions(provider=provider)
    subnet = gcp.compute.Subnetwork(f"{project}-subnet", name="lab", network="shared", opts=own)
    account = gcp.serviceaccount.Account(f"{project}-account", account_id="trainer", opts=own)
    late = account.email.apply
    return GpuMachine(
        project,
        machine=args.MachineArgs(
            cloud="gcp",
            gpu="L4",
            nodes=2,
            service_account=account.email,
            labels={"team": late(lambda _: "vision"), "code": pulumi.Output.secret("t0ken")},
        ),
        network={"subnet": subnet.name, "ssh_keys": [late(lambda _: KEY)], "ssh_from": late(lambda _: ["192.0.2.1"])},
        buckets={"/mnt/runs": {"url": late(lambda _: "gs://runs/today"), "writable": True}},
        secrets={"HF_TOKEN": pulumi.Output.secret(late(lambda _: "hf_t0ken"))},
        opts=own,
    )


def as_sent(declared):
    """Every resource's inputs and outputs, with the wrappers of their secrets."""
    every = (*declared.resources.values(), *declared.components)
    return [one.request.get(part) for one in every for part in ("object", "outputs")]


def without_secrets(value):
    if isinstance(value, dict):
        return {key: without_secrets(item) for key, item in value.items() if rpc._special_sig_key not in value}
    return list(map(without_secrets, value)) if isinstance(value, list) else value


def test_two_machines_take_outputs_under_two_providers_and_look_up_through_their_own():
    class Asking(GcpMocks):
        def call(self, args):
            if "project" in args.args:
                asked.add((args.args["project"], args.provider.split("::")[-2]))
            return super().call(args)

    places, asked = {"east": "us-east1", "west": "europe-west4"}, set()
    declared = declare(lambda: [on_own_network(region, project) for project, region in places.items()], Asking())
    assert {("east", "east"), ("west", "west")} <= asked
    assert not {("east", "west"), ("west", "east")} & asked and all(provider for _, provider in asked)
    vms = declared.of_type("Instance")
    assert len(vms) == 4
    for vm in vms:
        project, inputs = vm.request["provider"].split("::")[-2], vm.inputs
        assert inputs["zone"].startswith(places[project])
        assert inputs["networkInterfaces"][0]["subnetwork"].startswith(f"projects/{project}/regions/{places[project]}/")
        assert (inputs["serviceAccount"]["email"], inputs["labels"]["team"]) == (f"trainer@{ACCOUNTS}", "vision")
        for key, source in (("networkInterfaces", "subnet"), ("serviceAccount", "account")):
            awaited = vm.request["propertyDependencies"][key]["urns"]
            assert any(urn.endswith(f"::{project}-{source}") for urn in awaited)
    assert {one.sources for one in declared.open_ports if one.protocol == "tcp"} == {("192.0.2.1/32",)}
    every = as_sent(declared)
    assert all(text in json.dumps(every) for text in ("hf_t0ken", KEY, "today"))
    assert "t0ken" not in json.dumps(without_secrets(every))


def test_a_preview_shows_what_it_cannot_know_as_unknown_and_looks_none_of_it_up():
    mocks = GcpMocks()
    declared = declare(lambda: on_own_network("us-east1", "east"), mocks, preview=True)
    assert not {"getSubnetwork", "getBucket"} & {function for function, _ in mocks.asked}
    vm = declared.of_type("Instance")[0].inputs
    assert vm["networkInterfaces"][0]["subnetwork"] == vm["serviceAccount"]["email"] == UNKNOWN
    assert UNKNOWN in json.dumps(vm["labels"]["team"]) and vm["machineType"].startswith("g2-")
    assert len(declared.of_type("Firewall")) == 2
    every = as_sent(declared)
    assert "not-known" not in json.dumps(without_secrets(every))


@pytest.mark.parametrize("preview", [False, True])
def test_on_aws_it_takes_a_subnet_a_bucket_and_a_provider_from_a_parent(preview):
    def program():
        provider = aws.Provider("west", region="us-west-2")
        parent = pulumi.ComponentResource("lab:index:Lab", "lab", None, pulumi.ResourceOptions(providers=[provider]))
        own = pulumi.ResourceOptions(parent=parent)
        subnet, bucket = aws.ec2.Subnet("subnet", vpc_id="vpc-1", opts=own), aws.s3.Bucket("b", bucket="runs", opts=own)
        machine, buckets = {"cloud": "aws", "gpu": "T4"}, {"/mnt/runs": pulumi.Output.concat("s3://", bucket.bucket)}
        GpuMachine("one", machine=machine, network={"subnet": subnet.id}, buckets=buckets, opts=own)

    mocks = AwsMocks(subnets={"subnet-0123": {"availabilityZone": "us-west-2b"}})
    declared = declare(program, Mocks(aws=mocks, outputs={"subnet": {"id": "subnet-0123"}}), preview=preview)
    [vm], [policy] = declared.of_type("Instance"), declared.of_type("RolePolicy")
    assert (vm.inputs["subnetId"], vm.inputs["region"]) == (UNKNOWN if preview else "subnet-0123", "us-west-2")
    assert policy.inputs["policy"] == UNKNOWN if preview else "arn:aws:s3:::runs" in policy.inputs["policy"]
    used = [one.request["provider"] for one in declared.resources.values() if one.type.startswith("aws:")]
    used += [call.provider for call in mocks.calls]
    assert {provider.split("::")[-2] for provider in used} == {"west"}


def test_a_policy_pack_sees_the_gpu_the_cost_and_who_may_connect():
    declared = declare(lambda: GpuMachine("one", T4, network={"ssh_from": ["auto", "0.0.0.0/0"]}))
    judged = [one.inputs for one in declared.components if one.type.endswith(("Rig", "GpuMachine"))]
    assert [(one["gpu"], one["gpuCount"], one["sshFrom"]) for one in judged] == [("T4", 1, ["0.0.0.0/0", "auto"])] * 2
    assert 0.35 < judged[0]["hourlyCost"] < 1


@pytest.mark.more
def test_importing_it_loads_no_clouds_sdk():
    program = "import sys; from gpurig.components import GpuMachine; "
    program += "assert not {'pulumi_gcp', 'pulumi_aws'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
