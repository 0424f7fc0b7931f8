"""GpuMachine within someone else's program."""

import asyncio
import json
import runpy
import subprocess
import sys
import typing

import pulumi
import pulumi_aws as aws
import pulumi_gcp as gcp
import pytest
from google.protobuf.json_format import MessageToDict
from gpurig.components import GpuMachine, args
from pulumi.runtime import rpc
from pydantic import BaseModel
from support.aws_mocks import AwsMocks
from support.declared import Declared
from support.gcp_mocks import GcpMocks

from gpurig.base import paths
from gpurig.spec import Spec

UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"
ACCOUNTS = "test.iam.gserviceaccount.com"
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIMvLIujbWfs/fFv2py6hQzOQnuioCxUjFdK+CxKWUCy9"
T4 = {"machine": {"cloud": "gcp", "gpu": "T4"}}


def declare(program, mocks=None, project="lab", preview=False):
    mocks = mocks or GcpMocks()
    declared = Declared(mocks, "dev")

    async def run():
        pulumi.runtime.settings.SETTINGS.outputs.clear()
        pulumi.runtime.set_mocks(mocks, project, "dev", preview=preview, monitor=declared)
        pulumi.runtime.set_all_config({"gcp:project": "test", f"{project}:gpu": "L4", f"{project}:machine": "theirs"})
        await pulumi.runtime.stack.run_pulumi_func(program)

    asyncio.run(run())
    return declared


def of_type(declared, suffix):
    return [request for request in declared.requests.values() if request.type.endswith(suffix)]


class KeptDisk(GcpMocks):
    name = ""

    def _answer(self, function, asked):
        if function == "getDisk" and (asked["name"], asked["zone"]) == (self.name, "us-central1-a"):
            return {"size": 100, "type": "pd-balanced", "lastAttachTimestamp": "2026-01-01T00:00:00Z"}
        return super()._answer(function, asked)


def test_the_example_makes_two_machines_and_each_finds_only_its_own_kept_disk():
    mocks = KeptDisk()
    mocks.name = "gpurig-lab-dev-trainer-a9cb39-data"
    declared = declare(lambda: runpy.run_path(str(paths.ROOT / "examples/two-machines/__main__.py")), mocks)
    types = {vm.object["machineType"]: vm.object["name"] for vm in of_type(declared, ":Instance")}
    assert sorted(name[:2] for name in types) == ["g2", "n1"] and len(set(types.values())) == 2
    assert sorted(disk.importId.rpartition("/")[2] for disk in of_type(declared, ":Disk")) == ["", mocks.name]


def test_the_example_with_a_network_of_its_own_puts_a_machine_in_each_region():
    class Mocks(GcpMocks):
        def new_resource(self, args):
            resource_id, outputs = super().new_resource(args)
            return args.name if args.typ.endswith(":Subnetwork") else resource_id, outputs

    declared = declare(lambda: runpy.run_path(str(paths.ROOT / "examples/own-network/__main__.py")), Mocks())
    subnets = [vm.object["networkInterfaces"][0]["subnetwork"] for vm in of_type(declared, ":Instance")]
    assert sorted(subnet.split("/", 3)[3] for subnet in subnets) == [
        "us-central1/subnetworks/trainer",
        "us-east1/subnetworks/evaluator",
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
        (lambda: {"config": {"machine": {"cloud": "gcp", "gpus": "T4"}}}, "one: machine.gpus: .*Did you mean gpu"),
        (lambda: {"config": T4, "lock": "nowhere.json"}, "There is no nowhere.json"),
        (lambda: {"config": T4, "machine": {"cloud": "aws"}}, "one: machine: This is given both"),
        (lambda: {"config": pulumi.ResourceOptions()}, "one: config: This is not a mapping"),
        (lambda: T4 | {"disk": {}}, "one: disk: Unknown key. Did you mean disks"),
        (lambda: T4 | {"network": {"subnet": pulumi.Output.secret("lab")}}, "network.subnet: This name cannot be kept"),
        (lambda: T4 | {"network": {"ssh_keys": [pulumi.Output.from_input("no key")]}}, "network.sshKeys: "),
    ],
)
def test_what_cannot_work_is_refused_by_name(arguments, reason):
    with pytest.raises(pulumi.RunError, match=reason):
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
    with pytest.raises(pulumi.RunError) as raised:
        declare(lambda: GpuMachine("one", **arguments(pulumi.Output.from_input("lab"))))
    lines = str(raised.value).removeprefix("one: ").splitlines()
    assert [line.partition(": This cannot be an Output")[0] for line in lines] == keys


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


class Previewing:
    """As the engine does, it gives a new resource no id, and only its inputs as outputs."""

    def new_resource(self, args):
        return "", args.inputs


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


def plain(request):
    """The inputs as a diff shows them."""
    return json.dumps(MessageToDict(request.object), sort_keys=True)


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
    vms = of_type(declared, ":Instance")
    assert len(vms) == 4
    for vm in vms:
        project, inputs = vm.provider.split("::")[-2], MessageToDict(vm.object)
        assert inputs["zone"].startswith(places[project])
        assert inputs["networkInterfaces"][0]["subnetwork"].startswith(f"projects/{project}/regions/{places[project]}/")
        assert (inputs["serviceAccount"]["email"], inputs["labels"]["team"]) == (f"trainer@{ACCOUNTS}", "vision")
        for key, source in (("networkInterfaces", "subnet"), ("serviceAccount", "account")):
            assert any(urn.endswith(f"::{project}-{source}") for urn in vm.propertyDependencies[key].urns)
    assert all("192.0.2.1/32" in plain(rule) for rule in of_type(declared, ":Firewall") if "-firewall" in rule.name)
    every = [MessageToDict(request.object) for request in declared.by_urn.values()]
    assert all(text in json.dumps(every) for text in ("hf_t0ken", KEY, "today"))
    assert "t0ken" not in json.dumps(without_secrets([*every, *declared.outputs.values()]))


def test_a_preview_shows_what_it_cannot_know_as_unknown_and_looks_none_of_it_up():
    class Mocks(Previewing, GcpMocks):
        pass

    mocks = Mocks()
    declared = declare(lambda: on_own_network("us-east1", "east"), mocks, preview=True)
    assert not {"getSubnetwork", "getBucket"} & {function for function, _ in mocks.asked}
    vm = MessageToDict(of_type(declared, ":Instance")[0].object)
    assert vm["networkInterfaces"][0]["subnetwork"] == vm["serviceAccount"]["email"] == UNKNOWN
    assert UNKNOWN in json.dumps(vm["labels"]["team"]) and vm["machineType"].startswith("g2-")
    assert len(of_type(declared, ":Firewall")) == 2
    every = [MessageToDict(request.object) for request in declared.by_urn.values()]
    assert "not-known" not in json.dumps(without_secrets(every))


@pytest.mark.parametrize("preview", [False, True])
def test_on_aws_it_takes_a_subnet_a_bucket_and_a_provider_from_a_parent(preview):
    class Mocks(AwsMocks):
        def new_resource(self, args):
            if preview:
                return "", args.inputs
            return ("subnet-0123", args.inputs) if args.name == "subnet" else super().new_resource(args)

    def program():
        provider = aws.Provider("west", region="us-west-2")
        parent = pulumi.ComponentResource("lab:index:Lab", "lab", None, pulumi.ResourceOptions(providers=[provider]))
        own = pulumi.ResourceOptions(parent=parent)
        subnet, bucket = aws.ec2.Subnet("subnet", vpc_id="vpc-1", opts=own), aws.s3.Bucket("b", bucket="runs", opts=own)
        machine, buckets = {"cloud": "aws", "gpu": "T4"}, {"/mnt/runs": pulumi.Output.concat("s3://", bucket.bucket)}
        GpuMachine("one", machine=machine, network={"subnet": subnet.id}, buckets=buckets, opts=own)

    mocks = Mocks(subnets={"subnet-0123": {"availabilityZone": "us-west-2b"}})
    declared = declare(program, mocks, preview=preview)
    [vm], [policy] = of_type(declared, ":Instance"), of_type(declared, ":RolePolicy")
    assert (vm.object["subnetId"], vm.object["region"]) == (UNKNOWN if preview else "subnet-0123", "us-west-2")
    assert policy.object["policy"] == UNKNOWN if preview else "arn:aws:s3:::runs" in policy.object["policy"]
    used = [
        one.provider for one in (*declared.requests.values(), *mocks.calls) if getattr(one, "type", "aws")[:3] == "aws"
    ]
    assert {provider.split("::")[-2] for provider in used} == {"west"}


def test_a_policy_pack_sees_the_gpu_the_cost_and_who_may_connect():
    declared = declare(lambda: GpuMachine("one", T4, network={"ssh_from": ["auto", "0.0.0.0/0"]}))
    judged = [MessageToDict(one.object) for one in declared.by_urn.values() if one.type.endswith(("Rig", "GpuMachine"))]
    assert [(one["gpu"], one["gpuCount"], one["sshFrom"]) for one in judged] == [("T4", 1, ["0.0.0.0/0", "auto"])] * 2
    assert 0.35 < judged[0]["hourlyCost"] < 1


@pytest.mark.more
def test_importing_it_loads_no_clouds_sdk():
    program = "import sys; from gpurig.components import GpuMachine; "
    program += "assert not {'pulumi_gcp', 'pulumi_aws'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
