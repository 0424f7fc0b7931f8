"""The commands on a GKE stack, and the judge of its verify Job."""

import json
from contextlib import nullcontext

import pytest
from pulumi import automation
from support import cloud_servers
from support.plans import plan_of, refused_with
from typer.testing import CliRunner

from gpurig.cli import down
from gpurig.cli.app import COMMANDS, app
from gpurig.cli.output.report import Report
from gpurig.config import stackfile
from gpurig.engine import gke, recovery
from gpurig.engine.stack_status import Status
from gpurig.gke import job
from gpurig.plan.gke import CLUSTER, COMPONENT_TYPE, NODE_POOL
from gpurig.state import State
from gpurig.state.target import Target

ID = "projects/lab/locations/us-east4-c/clusters/gpurig-gke-l4"
WORK_ON_GKE = {"plan", "offers", "check", "lock", "schema", "diff", "up", "down", "status", "allow", "init", "import"}
ARGUMENTS = {"run": ["--", "true"], "upgrade": ["--yes"]}


@pytest.mark.parametrize("command", sorted(COMMANDS.keys() - WORK_ON_GKE))
def test_a_command_that_needs_a_machine_names_the_way_on_gke(command):
    result = CliRunner().invoke(
        app, [command, "gke-l4", "--json", *ARGUMENTS.get(command, ["--", "true"] * (command == "ssh"))]
    )
    (problem,) = json.loads(result.stdout)["problems"]
    assert (result.exit_code, problem["code"], problem["path"]) == (1, "unsupported", "machine.cloud")
    assert ("gpurig plan" if command == "rehearse" else "kubectl") in problem["fix"]


def report(**changes):
    gpus = [{"name": "NVIDIA L4", "sum": sum(n * n for n in range(job.COUNT))}]
    return json.dumps({"gpus": gpus, "driver": "580.95.05", "mtu": 8896} | changes)


def test_the_judge_takes_the_known_sum_alone():
    expected, good = plan_of(stack="gke-l4").steps[0].parameters, json.loads(report())
    assert job.check_report(json.dumps(good | {"driver": "595.71.05"}), expected)["status"] == "verified"
    wrong = {
        "sees 0 GPUs, not 1": {"gpus": []},
        "GPU 0 computed 0": {"gpus": [{"name": "NVIDIA L4", "sum": 0}]},
        "installed driver 535.274.02": {"driver": "535.274.02"},
        "MTU 1460": {"mtu": 1460},
        "without a report": {"gpus": None},
    }
    for cause, change in wrong.items():
        with pytest.raises(job.Failed, match=cause):
            job.check_report(json.dumps(good | change), expected)


@pytest.fixture
def google():
    with cloud_servers.serving() as server:
        settings = cloud_servers.gcp_settings(server) | {"gcp:containerCustomEndpoint": f"{server.url}/v1/"}
        server.config = {key: automation.ConfigValue(value) for key, value in settings.items()}
        yield server


def target(*edits):
    return Target.of(stackfile.load("gke-l4", edits), allow_managed=True)


def deployed():
    def pool(name, kind, gb, **more):
        nodes = {"machineType": kind, "diskSizeGb": gb, "diskType": "pd-balanced", "spot": name == "gpu"}
        return {"type": NODE_POOL, "inputs": {"name": name, "nodeConfig": nodes, **more}}

    resources = [
        {"type": COMPONENT_TYPE, "outputs": {"settings": plan_of(stack="gke-l4").vm.settings}},
        {"type": CLUSTER, "id": ID, "inputs": {"resourceLabels": {"gpurig": "gpurig-gke-l4"}}},
        pool("system", "n1-standard-2", 50, nodeCount=1),
        pool("gpu", "g2-standard-8", 200, autoscaling={"maxNodeCount": 4}),
    ]
    return State({"resources": resources})


def with_l4_quota(google, limit):
    quotas = {"NVIDIA_L4_GPUS": limit, "CPUS": 24}
    google.replies["regions/us-east4"] = {"quotas": [{"metric": name, "limit": n} for name, n in quotas.items()]}
    google.replies["projects/lab"] = {"quotas": [{"metric": "GPUS_ALL_REGIONS", "limit": 8}]}
    google.replies["per-project-region"] = {"dimensionsInfos": [{"details": {}}]}


def test_up_needs_quota_for_one_node_and_warns_of_less_than_a_full_pool(google):
    def check(limit, state=None, *edits):
        with_l4_quota(google, limit)
        return gke.before_update(
            target("machine.provisioning=standard", *edits), state or State({}), google.config, True
        )

    assert check(4) == []
    (short,) = check(2)
    assert (short.severity, short.code) == ("warning", "quota") and "with 4, the pool needs 4 x L4" in short.message
    with refused_with("quota", "machine.gpu", "With one GPU node, it needs 1 x L4"):
        check(0)
    # Its own nodes may be what is in use.
    replacing, short = check(0, deployed())
    assert (replacing.code, replacing.path) == ("machine-change", "machine.provisioning")
    assert "replaces nodes" in replacing.message and (short.severity, short.code) == ("warning", "quota")


@pytest.mark.parametrize(
    ("name", "limit", "is_refused", "path", "told"),
    [
        ("SSD_TOTAL_GB", 249, True, "disks", "needs 250 GB"),
        ("SSD_TOTAL_GB", 500, False, "disks", "needs 850 GB"),
        ("IN_USE_ADDRESSES", 4, False, "network.publicAddress", "needs 5 addresses"),
        ("NETWORKS", 0, True, "network.subnet", "needs 1 network"),
    ],
)
def test_up_counts_the_nodes_disks_and_addresses_and_the_network(google, name, limit, is_refused, path, told):
    with_l4_quota(google, 4)
    google.replies["projects/lab" if name == "NETWORKS" else "regions/us-east4"]["quotas"] += [
        {"metric": name, "limit": limit}
    ]
    with refused_with("quota", path, told) if is_refused else nullcontext():
        [warning] = gke.before_update(target("machine.provisioning=standard"), State({}), google.config, True)
        assert (warning.code, warning.path, told in warning.message) == ("quota", path, True)


def test_an_unchanged_cluster_asks_for_no_quota(google):
    assert gke.before_update(target(), deployed(), google.config, True) == google.requests == []


def status(google):
    gke.fill_status(found := Status(target(), "gcp"), deployed(), google.config)
    return found


def test_status_counts_the_nodes_that_run_now(google):
    google.replies[ID] = {"status": "RUNNING"}
    nodes = [{"labels": {"gpurig-pool": pool}} for pool in ("system", "gpu", "gpu")]
    google.replies["zones/us-east4-c/instances"] = {"items": nodes}
    found = status(google)
    assert (found.cloud, found.state, found.zone, found.problems) == ("gke", "running", "us-east4-c", [])
    assert found.billed[-1].detail == "pool gpu: 2 of at most 4 x g2-standard-8"
    two = plan_of("machine.nodes=2", stack="gke-l4").cost.hourly
    assert sum(item.hourly for item in found.billed) == pytest.approx(two)
    assert google.requests[-1].values["filter"] == 'labels.gpurig = "gpurig-gke-l4"'


def test_status_tells_a_cluster_that_is_gone_from_one_that_cannot_be_asked(google):
    assert (status(google).state, status(google).billed) == ("absent", [])
    google.replies[ID] = cloud_servers.google_error(403, "Permission denied")
    unknown = status(google)
    assert (unknown.state, unknown.problems[0].code) == ("unknown", "not-checked")
    assert sum(item.hourly for item in unknown.billed) == pytest.approx(plan_of(stack="gke-l4").cost.least_hourly)


def test_what_a_killed_run_was_making_is_adopted_under_the_providers_ids():
    place = {"location": "us-east4-c"}
    making = [
        {"urn": "a", "type": CLUSTER, "inputs": place | {"name": "gpurig-gke-l4"}},
        {"urn": "b", "type": NODE_POOL, "inputs": place | {"name": "gpu", "cluster": "gpurig-gke-l4"}},
    ]
    state = State({"pending_operations": [{"type": "creating", "resource": one} for one in making]})
    config = {"gcp:project": automation.ConfigValue("lab")}
    cluster, pool = recovery.adopt_pending(state, recovery.pending_ids(state, None, config))["resources"]
    assert (cluster["id"], pool["id"]) == (ID, f"{ID}/nodePools/gpu")


def test_down_names_what_kubernetes_has_made_before_it_asks(monkeypatch, capsys):
    monkeypatch.setattr(gke, "open_stack", lambda _: nullcontext())
    monkeypatch.setattr(gke.gke_contents, "left_billing", lambda *_: ["the volume models"])
    monkeypatch.setattr(down.typer, "confirm", lambda *_, **__: False)
    state = State({"resources": [one | {"urn": one["type"]} for one in deployed().resources]})
    with refused_with("cancelled", "gke-l4"):
        down._Asking(target(), Report(False), ask=True).machine(state)
    assert "may still be billed afterwards: the volume models" in capsys.readouterr().out
