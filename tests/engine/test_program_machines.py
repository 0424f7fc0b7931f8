"""The `gpurig` command on the machines of a user's own Pulumi program, on the real engine."""

import json

import pytest
from support.program import program_with_guests
from support.project import codes_in
from support.scenario import Scenario

from gpurig.rehearsal.gcp_conditions import Conditions

pytestmark = [pytest.mark.engine, pytest.mark.guest, pytest.mark.slow]

TRAINER, EVALUATOR = "dev/trainer", "dev/team/evaluator"
TWO_PROJECTS = """
import pulumi_gcp as gcp

for name, project, region in (("trainer", "research", "us-central1"), ("team/evaluator", "product", "europe-west4")):
    provider = gcp.Provider(project, project=project, region=region, access_token=f"token-of-{project}")
    own = pulumi.ResourceOptions(provider=provider)
    network = gcp.compute.Network(project, name="own", auto_create_subnetworks=False, mtu=1460, opts=own)
    subnet = gcp.compute.Subnetwork(
        project, name="own", network=network.id, region=region, ip_cidr_range="10.9.0.0/24", opts=own
    )
    account = gcp.serviceaccount.Account(project, account_id="worker", opts=own)
    machine = {"cloud": "gcp", "gpu": "T4", "zones": [f"{region}-a"], "serviceAccount": account.email}
    GpuMachine(name, {"machine": machine, "network": {"subnet": subnet.id}, **GUESTS}, own)
"""
ON_AWS = """
import pulumi_aws as aws

own = pulumi.ResourceOptions(provider=aws.Provider("other", profile="other", region="us-west-2"))
GpuMachine("box", {"machine": {"cloud": "aws", "gpu": "T4", "zones": ["us-west-2a"]}, **GUESTS}, own)
"""
CLUSTER = """
GpuMachine("pair", {"machine": {"cloud": "gcp", "gpu": "T4", "zones": ["us-central1-a"], "nodes": 2}, **GUESTS})
"""
life = Scenario()


@pytest.fixture
def program(new_home, tmp_path_factory):
    with program_with_guests(tmp_path_factory.mktemp("program")) as program:
        yield program


def running(cloud):
    """The project or region of each VM that runs."""
    vms = (vm for vm in cloud.ids("instances/") if cloud.guest(vm).supervisor())
    return [vm.removeprefix("projects/").partition("/")[0] for vm in vms]


def changes_nothing(program):
    program.up("--expect-no-changes")
    return True


@life.chapter
def two_machines_come_up_in_the_networks_and_projects_that_the_program_makes(program):
    program.write(TWO_PROJECTS)
    program.up()
    assert running(program.cloud) == ["product", "research"]
    for vm in program.cloud.ids("instances/"):
        inputs, project = program.cloud.get(vm)["inputs"], vm.split("/")[1]
        assert inputs["serviceAccount"]["email"] == f"worker@{project}.iam.gserviceaccount.com"
        assert inputs["networkInterfaces"][0]["subnetwork"].endswith("/subnetworks/own")
    assert "verify" in program.steps_run(TRAINER)


@life.chapter
def the_daily_commands_neither_run_the_program_nor_touch_its_stack(program):
    program.write("raise SystemExit('an edit that nobody has applied')")
    before = program.stored()
    (program.folder / "train.py").write_text("open('/data/model', 'w').write('weights'); print('trained')")
    assert program.gpurig("run", TRAINER, "--", "python3", "train.py").strip() == "trained"
    assert program.ssh("ls /data/model /data/lab || echo none", f"organization/{EVALUATOR}") == "none"
    assert "train.py" in program.gpurig_json("sync", stack=EVALUATOR)["copied"]
    hosts = {program.gpurig_json("ssh-config", "--no-include", stack=one)["host"] for one in (TRAINER, EVALUATOR)}
    assert hosts == {"dev.trainer", "dev.team.evaluator"}

    assert program.gpurig_json("stop", stack=TRAINER)["state"] == "stopped"
    assert running(program.cloud) == ["product"]
    states = {one["stack"]: one["state"] for one in json.loads(program.gpurig("status", "--json"))["stacks"]}
    assert states == {TRAINER: "stopped", EVALUATOR: "running"}
    Conditions(stocked_out=["us-central1-a"]).impose(program.cloud)
    assert codes_in(program.gpurig_json("start", stack=TRAINER, fails=True)) == [("stock-out", TRAINER)]
    Conditions().impose(program.cloud)
    assert program.gpurig_json("start", stack=TRAINER)["changes"] == 1

    # The light steps install nothing, which the doctor finds.
    checks = program.gpurig_json("doctor", stack=TRAINER, fails=True)["checks"]
    assert "not compared" not in next(str(check) for check in checks if "done as deployed" in str(check))
    assert codes_in(program.gpurig_json("down", "--yes", stack="dev", fails=True)) == [("unsupported", "dev")]
    assert program.stored() == before


@life.chapter
def a_second_up_changes_nothing(program):
    program.write(TWO_PROJECTS)
    assert changes_nothing(program)
    assert program.steps_run(TRAINER) == []


@life.chapter
def run_starts_a_machine_that_pulumi_has_seen_stopped_and_no_step_runs_again(program):
    program.gpurig("run", TRAINER, "--then", "stop", "--", "true")
    assert running(program.cloud) == ["product"]
    assert f"gpurig start {TRAINER}" in program.up(fails=True)
    program.pulumi("refresh", "--stack", "dev", "--yes", "--skip-preview")
    assert program.gpurig("run", TRAINER, "--yes", "--", "cat", "/data/model") == "weights"
    program.up()
    assert program.steps_run(TRAINER) == []


@life.chapter
def after_destroy_up_takes_the_kept_disk_back(program):
    program.pulumi("destroy", "--stack", "dev", "--yes", "--skip-preview")
    assert program.cloud.ids() == program.cloud.ids("disks/") and len(program.cloud.ids()) == 2
    assert codes_in(program.gpurig_json("jobs", stack=TRAINER, fails=True)) == [("no-machine", "dev")]
    program.up()
    assert program.ssh("cat /data/model", TRAINER) == "weights"


def test_two_machines_under_two_providers(request):
    life.run(request)


def test_an_aws_machine_stops_and_starts_in_the_account_of_its_provider(program):
    program.write(ON_AWS)
    program.up()
    account = program.cloud.of_profile("other")
    assert program.gpurig_json("stop", stack="dev")["state"] == "stopped"
    assert running(account) == []
    program.gpurig("start")
    assert running(account) == ["us-west-2"]
    assert changes_nothing(program)


def test_a_cluster_runs_a_job_on_every_node_and_rests_as_a_whole(program):
    program.write(CLUSTER)
    program.pulumi("config", "set", "gcp:project", "test", "--stack", "dev")
    program.up()
    program.gpurig("run", "dev/pair", "--", "touch", "/data/mark")
    assert program.gpurig_json("stop", stack="dev/pair")["state"] == "stopped"
    assert running(program.cloud) == []
    assert program.gpurig_json("start", stack="dev/pair")["changes"] == 2
    assert program.gpurig("ssh", "dev/pair", "--node", "1", "--", "ls", "/data/mark").strip() == "/data/mark"
    assert changes_nothing(program)
