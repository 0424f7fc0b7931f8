"""gpurig.testing, as a user's tests call it."""

import asyncio
import gc
import os
import signal
import sys

import pulumi
import pulumi_gcp as gcp
import pytest
from gpurig.components import GpuMachine
from support.index import write

from gpurig.base import paths
from gpurig.clouds.price_cache import store_prices
from gpurig.config import stackfile
from gpurig.plan.lock import Lock
from gpurig.plan.prices import RegionPrices
from gpurig.planner import make_plan
from gpurig.testing import UNKNOWN, Account, Mocks, Refusal, run_program, run_stack, stack_files

GCP, AWS = "{cloud: gcp, gpu: T4}", "{cloud: aws, gpu: T4, zones: us-east-1d}"


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Returns a function that writes the stack `rig` of a project like one from `init`, and works in that project."""
    program = (paths.ROOT / "gpurig/project/templates/main.py.txt").read_text()
    write(tmp_path, {"Pulumi.yaml": "name: gpurig-mine-0123abcd", "__main__.py": program, "src/deep/file": ""})
    monkeypatch.chdir(tmp_path / "src/deep")

    def with_stack(machine=GCP, **sections):
        config = "".join(f"  gpurig:{key}: {text}\n" for key, text in ({"machine": machine} | sections).items())
        return write(tmp_path, {"stacks/Pulumi.rig.yaml": f"config:\n{config}"})

    return with_stack


def refusal_of(run, *arguments, **options):
    with pytest.raises(Refusal) as caught:
        run(*arguments, **options)
    return caught.value


def test_a_stack_shows_its_resources_steps_outputs_plan_cost_and_ports(project):
    folder = project(software='{cuda: "12.2"}', limits="{hourlyCost: 3}")
    assert stack_files() == [folder / "stacks/Pulumi.rig.yaml"]
    run = run_stack("rig", "machine.gpu=T4:2")
    assert run.inputs("vm")["guestAccelerators"] == [{"type": "nvidia-tesla-t4", "count": 2}]
    assert run.of_type("Instance") == [run.resources["vm"]] and run.of_type("gpurig:index:Rig")
    assert run.data_disks == [run.resources["data"]] and run.data_disks[0].import_id is None
    assert run.steps["cuda"].parameters["VERSION"].startswith("12.2") and run.steps.keys() <= run.resources.keys()
    assert (run.outputs["address"], run.outputs["verify"]["status"]) == ("203.0.113.9", "verified")
    assert list(run.plans) == ["rig"] and 0 < run.hourly_cost == run.plan.cost.hourly < run.hourly_limit == 3
    assert (run.who_may_reach(22), run.who_may_reach(80), run.open_to_world) == ({"198.51.100.4/32"}, set(), [])
    with pytest.raises(KeyError, match=r"no resource disk, only .*data"):
        run.inputs("disk")


def test_a_refusal_has_each_code_and_path(project):
    project(limits="{hourlyCost: 0.01}")
    refusal = refusal_of(run_stack, "rig")
    assert refusal.codes == [("over-budget", "limits.hourlyCost")]
    assert str(refusal).startswith("[over-budget] limits.hourlyCost: This stack costs")
    assert refusal_of(run_stack, "rgi").codes == [("not-found", "rgi")]
    assert refusal_of(run_stack, "rig", "machine.gpus=T4").codes == [("unknown-key", "machine.gpus")]
    assert refusal_of(run_program, "nowhere.py").codes[0][0] == "not-found"
    assert refusal_of(run_program, lambda: GpuMachine("one", {"machine": {}})).codes[0][0] == "missing-key"


@pytest.mark.parametrize("machine", [GCP, AWS, "{cloud: sandbox}"])
def test_an_account_holds_a_kept_disk_or_a_stopped_vm_on_any_cloud(project, machine):
    project(machine, disks="{data: 200GB}")
    kept = run_stack("rig", account=Account(kept_disk_gb=200))
    assert [disk.import_id for disk in kept.data_disks] in ([kept.plan.data_disk.existing_id], [])
    assert kept.plan.data_disk.existing_id
    assert refusal_of(run_stack, "rig", account=Account(kept_disk_gb=300)).codes == [("unsupported", "disks.data")]
    assert refusal_of(run_stack, "rig", account=Account(stopped_vm=True)).codes == [("stopped", "machine")]


@pytest.mark.parametrize("machine", [GCP, AWS])
def test_a_preview_only_warns_of_a_stopped_cluster_and_lacks_what_the_cloud_computes(project, machine):
    project(machine)
    run = run_stack("rig", "machine.nodes=2", account=Account(stopped_vm=True), preview=True)
    assert "The machine is stopped" in str(run.warnings) and run.plan.changes == ()
    assert len({disk.import_id for disk in run.data_disks} - {None}) == 2
    assert (run.outputs["address"], run.open_to_world) == (UNKNOWN, [])


def test_an_account_that_cannot_be_is_refused(project):
    project("{cloud: gke, gpu: L4}")
    assert refusal_of(run_stack, "rig", account=Account(kept_disk_gb=10)).codes == [("usage", "account")]
    for wrong in ({"kept_disk_gb": "200GB"}, {"kept_disk_gb": 0}, {"host": {"gpu": "T4"}}):
        with pytest.raises(ValueError, match=r"whole number|no gpu\. Its fields"):
            Account(**wrong)
    with pytest.raises(ValueError, match="is for typo"):
        run_program(lambda: None, account={"typo": Account()})


@pytest.mark.parametrize(
    ("machine", "software", "gpu"),
    [
        ("address: lab", "{}", "T4"),
        ("address: lab, gpu: 'H100:8', os: ubuntu-24.04", "{frameworks: {pytorch: latest}}", "H100"),
        ("address: lab, gpu: [L4, T4]", "{driver: '535'}", "L4"),
        ("address: lab, gpu: K80", "{}", "K80"),
        ("address: lab, gpu: none", "{}", None),
        ("hosts: [one, two], gpu: A10G, sudo: true", "{}", "A10G"),
    ],
)
def test_a_host_is_made_up_to_suit_its_stack(project, machine, software, gpu):
    project(f"{{cloud: host, {machine}}}", software=software)
    assert run_stack("rig").plan.machine.gpu == gpu


def test_a_host_can_differ_from_its_stack(project):
    project("{cloud: host, address: lab, gpu: L4}")
    assert refusal_of(run_stack, "rig", account=Account(host={"gpus": ["Tesla T4"]})).codes == [
        ("incompatible", "machine.gpu")
    ]


def test_what_would_wait_or_needs_a_network_of_the_users_is_answered_at_once(project):
    private = "{subnet: %s, publicAddress: false, jumpHost: bastion, sshFrom: 10.8.0.4}"
    for machine, subnet in ((GCP, "lab"), (AWS, "subnet-0123456789abcdef0")):
        project(machine, network=private % subnet)
        assert run_stack("rig").who_may_reach(22) == {"10.8.0.4/32"}


def test_encrypted_values_need_no_passphrase_and_a_range_among_them_counts_as_open(project):
    hidden = "{secure: v1:abc}"
    project(
        secrets=f"{{HF_TOKEN: {hidden}}}",
        network=f"{{sshFrom: [auto, {hidden}], sshKeys: [{hidden}]}}",
        mirrors=f"{{pypi: {hidden}}}",
    )
    assert repr(run_stack("rig").open_to_world) == (
        "[firewall opens tcp port 22 to [secret:network.sshFrom.1], 198.51.100.4/32]"
    )
    run = run_stack("rig", secrets={"network.sshFrom.1": "192.0.2.0/24", "secrets.OTHER": "hush"})
    assert not run.open_to_world and "sourceRanges" in run.resources["firewall"].secret_inputs
    holders = [one for one in run.resources.values() if "hush" in str(one.inputs)]
    assert holders and all("stdin" in one.secret_inputs for one in holders)
    assert run_stack("rig", secrets={"network.sshFrom.1": "0.0.0.0/0"}).open_to_world


def test_the_lock_holds_unless_an_override_contradicts_it(project):
    folder = project()
    spec = stackfile.load("rig").spec
    plan = make_plan("rig", spec)
    Lock.of(spec, "n1-highmem-8", plan.machine.zone, plan.software).write(folder / "stacks/rig.lock.json")
    assert run_stack("rig").plan.machine.type == run_stack("rig", "disks.boot=80GB").plan.machine.type == "n1-highmem-8"
    assert run_stack("rig", lock=False).plan.machine.type == plan.machine.type
    assert run_stack("rig", "machine.gpu=L4").plan.machine.gpu == "L4"
    project("{cloud: gcp, gpu: L4}")
    assert refusal_of(run_stack, "rig").codes == [("lock", "machine.gpu")]


def test_a_run_neither_sees_nor_changes_this_computers_settings(project, new_home, monkeypatch):
    monkeypatch.chdir(folder := project("{cloud: aws, gpu: T4}"))
    usual = run_stack("rig").plan
    store_prices("aws", usual.machine.region, RegionPrices(on_demand={usual.machine.type: 9.0}))
    for name, value in {"AWS_REGION": "eu-west-1", "GPURIG_FALLBACK_ZONE": "x", "PULUMI_CONFIG": "{"}.items():
        monkeypatch.setenv(name, value)

    def process():
        files = sorted([*folder.rglob("*"), *new_home.glob("*")])
        return files, dict(os.environ), list(sys.path), gc.get_threshold(), signal.getsignal(signal.SIGINT)

    before, plan = process(), run_stack("rig").plan
    assert (plan.machine, plan.cost, process()) == (usual.machine, usual.cost, before)
    assert run_stack("rig", env={"AWS_REGION": "eu-west-1"}).plan.machine.region == "eu-west-1"


def test_the_projects_own_program_runs_with_its_modules_each_time_and_inside_an_event_loop(project):
    folder = project()
    rule = "gcp.compute.Firewall('jupyter', network='n', allows=[{'protocol': 'tcp', 'ports': ['8888']}])"
    program = (folder / "__main__.py").read_text() + "import extra\n"
    write(folder, {"extra.py": f"import pulumi_gcp as gcp\n{rule}", "__main__.py": program})

    async def test():
        return run_stack("rig")

    for run in (run_stack("rig"), asyncio.run(test())):
        assert repr(run.open_to_world) == "[jupyter opens tcp port 8888 to 0.0.0.0/0]"


def test_a_program_has_its_projects_config_and_an_account_for_each_machine():
    example = paths.ROOT / "examples/two-machines"
    run = run_program(example, account={"trainer": Account(kept_disk_gb=100)})
    assert {name: plan.machine.gpu for name, plan in run.plans.items()} == {"trainer": "L4", "evaluator": "T4"}
    assert run.resources["trainer/data"].import_id.endswith("/gpurig-lab-dev-trainer-a9cb39-data")
    assert run.resources["evaluator/data"].import_id is None and "evaluator/driver" in run.steps
    assert run.hourly_cost == sum(plan.cost.hourly for plan in run.plans.values())
    assert run.secret_outputs == {"trainerKey", "evaluatorKey"}
    with pytest.raises(LookupError, match="2 machines"):
        _ = run.plan
    assert run_program(example / "__main__.py", {"gpu": "T4"}).plans["trainer"].machine.gpu == "T4"


def test_one_account_holds_for_each_machine_that_has_a_disk():
    def program():
        for cloud in ("gcp", "aws"):
            GpuMachine(cloud, machine={"cloud": cloud, "gpu": "T4"})
        GpuMachine("lab", machine={"cloud": "host", "address": "lab"})

    run = run_program(program, account=Account(kept_disk_gb=150))
    assert [(disk.inputs["size"], bool(disk.import_id)) for disk in run.data_disks] == [(150, True)] * 2
    other = run_program(program, account={"lab": Account(host={"gpus": ["NVIDIA L4"]})})
    assert (run.plans["lab"].machine.gpu, other.plans["lab"].machine.gpu) == ("T4", "L4")


def test_other_resources_get_the_outputs_and_answers_that_the_test_supplies():
    class Server(pulumi.CustomResource):
        def __init__(self, name):
            super().__init__("other:index:Server", name, {"ip": None, "token": pulumi.Config().require_secret("token")})

    def program():
        pulumi.export("ip", Server("twin").ip)
        pulumi.export("number", gcp.organizations.get_project().number)
        gcp.storage.Bucket("twin", location="EU")

    answers = {"gcp:organizations/getProject:getProject": {"number": "42"}}
    mocks = Mocks(outputs={"other:index:Server": {"ip": "203.0.113.5"}}, answers=answers)
    run = run_program(program, mocks=mocks, secrets={"token": "hush"})
    assert run.outputs == {"ip": "203.0.113.5", "number": "42"}
    assert run.resources.keys() == {"twin (other:index:Server)", "twin (gcp:storage/bucket:Bucket)"}
    assert (run.of_type("Server")[0].inputs, run.of_type("Server")[0].secret_inputs) == ({"token": "hush"}, {"token"})


def test_a_programs_own_failure_passes_through_and_spoils_no_later_run():
    with pytest.raises(ZeroDivisionError):
        run_program(lambda: pulumi.export("x", pulumi.Output.from_input(0).apply(lambda zero: 1 / zero)))
    with pytest.raises(pulumi.RunError, match="bad"):
        run_program(lambda: pulumi.error("bad"))
    assert run_program(lambda: pulumi.export("x", 1)).outputs == {"x": 1}
