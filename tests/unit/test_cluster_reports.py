"""What `status`, `stop`, `upgrade`, `diff` and the progress of `up` make of several nodes."""

import json
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest
from support.cloud_servers import gcp_settings, serving
from support.jobs import gpurig, reply
from support.plans import draft
from support.review import STACK, reruns, stacks_of, write

from gpurig.base.names import NODE_TYPE, node_name
from gpurig.base.problems import refuse
from gpurig.cli import upgrade as upgrading
from gpurig.cli.output import watching
from gpurig.clouds.gcp.provider import GcpProvider
from gpurig.config import stackfile
from gpurig.config.parse import parse_spec
from gpurig.doctor.live.desired import DesiredStack
from gpurig.engine import allow, cloud_status, node_status, stop, workspace
from gpurig.machine import spending
from gpurig.machine.usage import MachineUsage
from gpurig.plan.facts import DiskFacts, Facts
from gpurig.plan.payload import build_payloads
from gpurig.planner import draft_plan
from gpurig.review.engine import read_preview
from gpurig.state import State
from gpurig.state.holdings import recorded_facts
from gpurig.state.target import Target

NAME, ZONE, HOUR = "gcp-t4-exla", "us-central1-a", 3600
PLAN = draft({"cloud": "gcp", "gpu": "T4"}, disks={"boot": "50GB"})
FIREWALL = "gcp:compute/firewall:Firewall"


def cluster_with(*statuses):
    """Workers come first, as they may in a real state."""
    resources = [{"urn": "::rig", "type": "gpurig:index:Rig"}]
    resources += [{"urn": f"::rig-{name}", "type": FIREWALL} for name in ("between-nodes", "firewall")]
    for rank, power in reversed(list(enumerate(statuses))):
        name = node_name("rig", rank)
        vm = {"name": name, "project": "lab", "zone": ZONE, "instanceId": name, "currentStatus": power}
        vm |= {"bootDisk": {"initializeParams": {"size": 50}}}
        vm |= {"metadata": {f"gpurig-{key}": value for key, value in PLAN.vm.settings.items()}}
        own = [
            {"type": "gcp:compute/instance:Instance", "id": name, "outputs": vm},
            {"type": "gpurig:gcp:Machine", "outputs": {"access": {"address": f"203.0.113.{rank}", "port": rank}}},
        ]
        resources += [{"urn": f"::{name}", "type": NODE_TYPE, "parent": "::rig"}] if rank else []
        resources += [one | {"urn": f"{one['type']}::{name}", "parent": f"::{name}"} for one in own]
    return State({"resources": resources})


def usage_but(silent):
    def glance(access, *_):
        if access.port == silent:
            raise ConnectionError("Connection timed out")
        return MachineUsage([], [(HOUR, 3 * HOUR)], [], False)

    return glance


@pytest.fixture
def target():
    yield (target := Target.of(stackfile.load(NAME)))
    spending.delete_ledger(target)


def test_status_names_the_nodes_that_are_down_and_counts_all_that_bills(target, monkeypatch):
    state = cluster_with(*["RUNNING"] * 4)
    facts = [recorded_facts(node.state) for node in state.nodes]
    kept = Facts(data_disks=(DiskFacts("kept", ZONE, 100, False, True),))
    found = facts[0]._replace(workers={1: facts[1]._replace(vm_stopped=True), 2: facts[2], 3: facts[3], 7: kept})
    monkeypatch.setattr(
        workspace, "open_with_state", lambda _: nullcontext((SimpleNamespace(get_all_config=dict), state))
    )
    monkeypatch.setattr(cloud_status, "look_up", lambda *_, **__: found)
    monkeypatch.setattr(cloud_status.ownership, "foreign_resources", lambda *_: [])
    monkeypatch.setattr(node_status, "read_usage", usage_but(2))
    monkeypatch.setattr(node_status, "list_jobs", lambda *_: [])
    monkeypatch.setattr(node_status, "idle_state", lambda *_: None)
    monkeypatch.setattr(GcpProvider, "last_run", lambda *_: (HOUR, 2 * HOUR))

    told = reply("status", stack=NAME)
    assert [(node["state"], node["reachable"]) for node in told["nodes"]] == [
        *[("running", True), ("stopped", False), ("running", False), ("running", True)]
    ]
    assert [one["path"] for one in told["problems"] if f"`gpurig up {NAME}`" in one["fix"]] == [
        f"{NAME}, node {rank}" for rank in (1, 2)
    ]
    machines = [one for one in told["billing"] if one["name"] == "machine"]
    assert ([one["node"] for one in machines], told["billing"][-1]["id"]) == ([0, 2, 3], "kept")
    cost = told["cost"]
    assert (told["state"], cost["running_hours"], cost["may_be_more"]) == ("running", 2, True)
    assert cost["so_far"] == pytest.approx((2 + 1 + 2) * machines[0]["hourly"], abs=0.01)
    text = gpurig("status", stack=NAME).output
    assert all(part in text for part in ("2 of 4 nodes answer", "Node 2: unreachable", "node 7: data disk"))


def test_stop_powers_off_what_ssh_reaches_and_has_the_cloud_stop_the_rest(target, monkeypatch):
    before, off, asked = cluster_with("RUNNING", "RUNNING", "TERMINATED"), [], []
    monkeypatch.setattr(stop, "read_usage", usage_but(1))
    monkeypatch.setattr(stop, "list_jobs", lambda _: [])
    monkeypatch.setattr(stop, "run_with_timeout", lambda access, _: off.append(access.port))
    monkeypatch.setattr(stop, "POLL_SECONDS", 0)
    states = [before, cluster_with("TERMINATED", "STOPPING", "TERMINATED"), cluster_with(*["TERMINATED"] * 3)]
    monkeypatch.setattr(stop, "refreshed_state", lambda *_: states.pop(0))
    with serving() as server:
        server.replies["/stop"] = {"status": "RUNNING"}
        config = {key: SimpleNamespace(value=value) for key, value in gcp_settings(server).items()}
        outcome = stop.CloudStop(SimpleNamespace(get_all_config=lambda: config), target, print).run(
            before, asked.append
        )
    assert (off, [request.path.split("/")[-2] for request in server.requests]) == ([0], ["rig--1"])
    assert asked == [["whatever runs there, which cannot be seen (Connection timed out) on node 1"]]
    assert (outcome.state, states, [item.node for item in outcome.billed]) == ("stopped", [], [0, 1, 2])


def test_allow_takes_the_rule_for_ssh_and_not_the_one_between_nodes():
    assert allow._firewall(cluster_with("RUNNING", "RUNNING"))["urn"] == "::rig-firewall"


def test_an_upgrade_goes_no_further_than_the_first_node_that_fails(monkeypatch):
    def run(upgrade):
        upgrade.report.fields["outcome"] = "rolled back" if upgrade.machine.access.port else "upgraded"
        if upgrade.machine.access.port:
            raise refuse("step-failed", "", "It failed.", upgrade.stack)

    monkeypatch.setattr(upgrading, "state_of", lambda _: cluster_with(*["RUNNING"] * 3))
    monkeypatch.setattr(upgrading, "deployed_steps", lambda _: [SimpleNamespace(job={})] * 2)
    monkeypatch.setattr(upgrading.Machine, "ask", lambda *_: "")
    monkeypatch.setattr(upgrading.Upgrade, "run", run)
    told = reply("upgrade", "--yes", stack=NAME)
    assert [told["outcome"], *(node["outcome"] for node in told["nodes"])] == ["rolled back", "upgraded", "rolled back"]
    assert [(one["code"], one["path"], one["fix"]) for one in told["problems"]] == [
        ("step-failed", "node 1", f"{NAME} --node 1")
    ]
    assert [node["node"] for node in reply("upgrade", "--yes", "--node", "2", stack=NAME)["nodes"]] == [2]
    [problem] = reply("upgrade", "--yes", "--node", "3", stack=NAME)["problems"]
    assert (problem["code"], problem["path"], "0 to 2" in problem["fix"]) == ("usage", "--node", True)


def test_the_doctor_sees_no_pending_change_in_what_only_the_deployment_knew():
    file = stackfile.load(NAME, ["machine.nodes=2", "network.fabric=plain"])
    late = {"NODE_ADDRESSES": "10.0.0.2 10.0.0.3", "OWN_ADDRESS": "10.0.0.3", "HEAD_ADDRESS": "10.0.0.2"}
    late |= {"HEAD_IDENTITY": "1", "NODE_IDENTITIES": "12"}
    plan = draft_plan(NAME, parse_spec(file.config, file.folder))
    steps = [
        replace(step, parameters={key: late.get(key, value) for key, value in step.parameters.items()})
        for step in plan.workers[0].steps
    ]
    jobs = {name: json.loads(payload.stdin) for name, payload in build_payloads(steps).items()}
    # It grew from one machine, so its file still says auto.
    wish = DesiredStack(Target.of(stackfile.load(NAME, ["machine.nodes=2"])), rank=1)
    assert wish.stack(jobs, None).planned == {name: job["hash"] for name, job in jobs.items()}


def test_progress_names_the_node_and_has_one_row_for_a_step():
    names, said = ["rig", "rig--h0a1b2c3d", *(f"rig--{rank}" for rank in range(2, 80))], []
    watcher = watching.Watcher("rig", said.append, True, names)
    step = "gpurig:index:Bootstrap$command:remote:Command"
    for types, name in [
        *((step, f"{name}-driver") for name in names),
        ("command:remote:Command", "rig-cluster-verify"),
    ]:
        resource = SimpleNamespace(urn=f"urn:pulumi:s::p::{types}::{name}", op=SimpleNamespace(value="create"))
        watcher(SimpleNamespace(resource_pre_event=SimpleNamespace(metadata=resource)))
    assert said == [*(f"[node {rank}] driver: started" for rank in range(80)), "cluster-verify: started"]
    assert list(map(str, watcher.table().columns[0].cells)) == ["[80 nodes] driver", "cluster-verify"]


def test_the_plan_shows_the_nodes_and_their_fabric():
    plan = reply("plan", "--set", "machine.nodes=3", stack=NAME)
    assert [node["data_disk"] for node in plan["nodes"]] == [f"gpurig-{NAME}{mark}-data" for mark in ("", "--1", "--2")]
    assert plan["fabric"]["mtu"] > 1500
    assert "3, each as below" in gpurig("plan", "--set", "machine.nodes=3", stack=NAME).stdout


@pytest.mark.parametrize(
    ("text", "count", "said", "at_risk"),
    [
        (STACK, 5, "Grows from 3 to 5 nodes.", False),
        (STACK, 2, "Shrinks from 3 to 2 nodes. No data disk is deleted.", False),
        (STACK.replace("data: 100GB", "data: none"), 2, "The data of the removed nodes is lost.", True),
        (STACK.replace("data: 100GB", ""), 2, "The data of a removed node is lost if it has no data disk.", True),
    ],
    ids=["grow", "shrink", "diskless", "disk not named"],
)
def test_diff_says_what_growing_and_shrinking_do(tmp_path, text, count, said, at_risk):
    write(tmp_path, {"rig.yaml": text.replace("gpu: T4", "gpu: T4, nodes: 3")})
    review = stacks_of(tmp_path / "rig.yaml", "--base", tmp_path / "rig.yaml", f"--set=machine.nodes={count}")["rig"]
    assert (said in review["verdict"], review["data"]["at_risk"], review["machine"]["effect"]) == (
        True,
        at_risk,
        "keep",
    )
    assert list(reruns(review)) == ["cluster", "verify", "cluster-verify"]


@pytest.mark.parametrize(("op", "counts"), [("delete", False), ("replace", True)])
def test_a_worker_that_leaves_is_no_replacement(op, counts):
    step = {"op": op, "urn": "urn:pulumi:rig::p::gcp:compute/instance:Instance::gpurig-rig--1-vm"}
    assert read_preview(json.dumps({"steps": [step], "changeSummary": {}}).encode(), "").replaces_machine == counts
