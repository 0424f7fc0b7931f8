"""A cluster's life on AWS."""

import json

import pytest
from support.aws_project import kinds_left, move_to_aws
from support.project import STACK
from support.scenario import Scenario

pytestmark = [pytest.mark.engine, pytest.mark.guest, pytest.mark.slow]

REGION, BOOT = "us-east-1", "cat /proc/sys/kernel/random/boot_id"
INSTALLS = {"prepare", "system_packages", "driver", "cuda", "cudnn", "elixir", "exla", "fabric"}
FAST = ("network.fabric=fast", "machine.type=g4dn.8xlarge", "limits.hourlyCost=20")
life = Scenario()


@pytest.fixture(autouse=True)
def account(project):
    project.script("efa").write_text(project.script("driver").read_text())
    return move_to_aws(project)


def on(project, rank, command):
    return project.gpurig("ssh", STACK, "--node", str(rank), "--", command).strip()


def steps_run(project, rank):
    return set(on(project, rank, "cat /var/log/steps-run; sudo truncate --size 0 /var/log/steps-run").split())


def reaches(project, rank, other):
    return on(project, rank, f"head -c 4 </dev/tcp/gpurig-node{other}/22") == "SSH-"


def by_node(account, kind):
    return {one["tags"]["gpurig"].partition("--")[2] or "0": key for key, one in account.all_of(REGION, kind).items()}


def resize(project, nodes):
    project.set(f"machine.nodes={nodes}")
    return project.gpurig("up", STACK, "--yes")


@life.chapter
def from_one_node_to_three_and_to_two_the_first_runs_on_and_no_volume_is_lost(project, account):
    resize(project, 1)
    first, boot = by_node(account, "instances")["0"], on(project, 0, BOOT)
    assert "prepare" in steps_run(project, 0)

    resize(project, 3)
    assert reaches(project, 0, 2) and reaches(project, 2, 1)
    ran = steps_run(project, 0)
    assert "cluster" in ran and not ran & INSTALLS
    assert "exla" in steps_run(project, 1)
    on(project, 2, "echo shard >/data/model")
    instances, volumes = by_node(account, "instances"), by_node(account, "volumes")
    assert sorted(volumes) == ["0", "1", "2"]

    resize(project, 2)
    assert by_node(account, "instances") == {"0": first, "1": instances["1"]}
    assert (by_node(account, "volumes"), sorted(by_node(account, "addresses"))) == (volumes, ["0", "1"])
    assert not (steps_run(project, 0) | steps_run(project, 1)) & INSTALLS
    assert on(project, 0, BOOT) == boot
    project.up("--expect-no-changes")


@life.chapter
def with_the_fast_wiring_and_three_nodes_again_each_finds_its_data(project, account):
    project.set(*FAST)
    assert ": This replaces" in resize(project, 3)
    assert on(project, 2, "cat /data/model") == "shard"
    assert {vm["placementGroup"] for vm in account.all_of(REGION, "instances").values()} == {
        f"gpurig-{STACK}-{REGION}a"
    }
    assert "fabric" in steps_run(project, 1) and reaches(project, 1, 0)
    project.up("--expect-no-changes")


@life.chapter
def back_at_one_node_the_first_still_runs(project, account):
    boot = on(project, 0, BOOT)
    resize(project, 1)
    assert (on(project, 0, BOOT), list(by_node(account, "instances"))) == (boot, ["0"])


@life.chapter
def what_a_killed_run_was_making_is_found_and_down_deletes_every_nodes_volume(project, account):
    project.set(*FAST, "machine.nodes=2")
    project.up()
    volumes = len(by_node(account, "volumes"))
    # As the state is when the engine dies before it hears that these were made.
    # `pulumi stack import` would drop the pending operations.
    [file] = (project.folder / "state/.pulumi/stacks").glob(f"*/{STACK}.json")
    stored = json.loads(file.read_text())
    state = stored["checkpoint"]["latest"]
    resources, lost = state["resources"], []
    for one in resources:
        names = ("--1-vm", "-interfaces", f"-placement-{REGION}a")
        if one["urn"].endswith(names) or {*one.get("dependencies", ()), one.get("parent")} & {r["urn"] for r in lost}:
            lost.append(one)
    state["resources"] = [one for one in resources if one not in lost]
    state["pending_operations"] = [
        {"type": "creating", "resource": {key: value for key, value in one.items() if key not in ("id", "outputs")}}
        for one in lost
        if one["type"].startswith("aws:")
    ]
    file.write_text(json.dumps(stored))

    project.gpurig("down", STACK, "--yes")
    assert kinds_left(project) == volumes * ["volumes"]
    project.gpurig("down", STACK, "--yes", "--delete-data")
    assert project.cloud.ids() == []


def test_a_clusters_life_on_aws(request):
    life.run(request)
