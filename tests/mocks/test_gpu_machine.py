"""GpuMachine within someone else's program."""

import asyncio
import runpy
import subprocess
import sys

import pulumi
import pytest
from gpurig.components import GpuMachine
from support.aws_mocks import AwsMocks
from support.declared import Declared
from support.gcp_mocks import GcpMocks

from gpurig.base import paths

T4 = {"machine": {"cloud": "gcp", "gpu": "T4"}}


def declare(program, mocks=None, project="lab"):
    mocks = mocks or GcpMocks()
    declared = Declared(mocks, "dev")

    async def run():
        pulumi.runtime.settings.SETTINGS.outputs.clear()
        pulumi.runtime.set_mocks(mocks, project, "dev", preview=False, monitor=declared)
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
        (
            lambda: {"config": T4, "opts": pulumi.ResourceOptions(providers=[pulumi.ProviderResource("gcp", "own")])},
            "explicit gcp provider",
        ),
    ],
)
def test_what_cannot_work_is_refused_by_name(arguments, reason):
    with pytest.raises(pulumi.RunError, match=reason):
        declare(lambda: GpuMachine("one", **arguments()))


@pytest.mark.parametrize(
    ("arguments", "keys"),
    [
        (lambda late: {"config": T4 | {"network": {"subnet": late}}}, ["network.subnet"]),
        (lambda late: {"config": {"machine": late, "disks": {"boot": late}}}, ["machine", "disks.boot"]),
        (lambda late: {"config": T4 | {"network": {"sshFrom": ["auto", late]}}}, ["network.sshFrom.1"]),
        (lambda late: {"config": T4 | {"disks": pulumi.Output.secret({})}}, ["disks"]),
        (lambda late: {"config": late}, ["config"]),
        (lambda late: {"config": T4, "lock": late, "folder": late}, ["lock", "folder"]),
    ],
)
def test_an_output_is_refused_by_its_key(arguments, keys):
    with pytest.raises(pulumi.RunError) as raised:
        declare(lambda: GpuMachine("one", **arguments(pulumi.Output.from_input("lab"))))
    lines = str(raised.value).removeprefix("one: ").splitlines()
    assert [line.partition(": Outputs are not supported")[0] for line in lines] == keys


@pytest.mark.more
def test_importing_it_loads_no_clouds_sdk():
    program = "import sys; from gpurig.components import GpuMachine; "
    program += "assert not {'pulumi_gcp', 'pulumi_aws'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
