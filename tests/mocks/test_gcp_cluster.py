"""What the program declares for several nodes on GCP, and what it finds of them."""

import asyncio
import ipaddress
import re
from itertools import combinations

import pulumi
import pytest
from pulumi.automation import ConfigValue
from support.plans import plan_of
from support.shipped import declare_stack

from components.gcp import lookup
from components.gcp.programs import erase
from gpurig.base import ssh_keys
from gpurig.catalog import catalog
from gpurig.catalog.offers import offers
from gpurig.clouds.gcp.fabric import gcp_fabric
from gpurig.clouds.gcp.resources import GCP_COLLECTIONS
from gpurig.engine.recovery import adopt_pending, pending_ids
from gpurig.state import State
from gpurig.testing import GcpMocks

NAME, ZONE = "gpurig-gcp-t4-exla", "us-central1-a"
USED_DISK = {"size": 100, "type": "pd-balanced", "lastAttachTimestamp": "2026-01-01", "users": []}
A4 = ("machine={cloud: gcp, type: a4-highgpu-8g, nodes: 2, provisioning: spot, zones: [us-central1-b]}",)


@pytest.fixture(autouse=True)
def one_key(monkeypatch):
    """The mocks remember nothing from one run to the next."""
    key = ssh_keys.new_private_key()
    monkeypatch.setattr("components.rig.new_private_key", lambda: key)


def declare(*overrides, cloud=None, **stack):
    return declare_stack(cloud or GcpMocks(), "gcp:project=test", "limits.hourlyCost=900", *overrides, **stack)


def of_kind(declared, kind):
    return [
        declared.inputs(name) for name, resource in declared.resources.items() if resource.type.endswith(f":{kind}")
    ]


def running(vm):
    return {ZONE: {"currentStatus": "RUNNING", "machineType": vm["machineType"], "metadata": vm["metadata"]}}


def test_workers_share_the_heads_networks_and_placement_and_have_their_own_disk_and_address():
    declared = declare(stack="gcp-h100-cluster")
    head, worker = sorted(of_kind(declared, "Instance"), key=lambda vm: vm["name"])
    subnets = [nic["subnetwork"] for nic in head["networkInterfaces"]]
    assert subnets == [nic["subnetwork"] for nic in worker["networkInterfaces"]] and len(set(subnets)) == 5
    assert [bool(nic.get("accessConfigs")) for nic in worker["networkInterfaces"]] == [True] + [False] * 4
    assert [network["mtu"] for network in of_kind(declared, "Network")] == [8244] * 5
    [policy] = of_kind(declared, "ResourcePolicy")
    assert policy["groupPlacementPolicy"] == {"collocation": "COLLOCATED"}
    assert head["resourcePolicies"] == worker["resourcePolicies"]
    assert [disk["name"] for disk in of_kind(declared, "Disk")].count(f"{worker['name']}-data") == 1
    assert len(of_kind(declared, "Address")) == 2
    assert "vm" not in declared.resources["-1-vm"].depends_on
    assert {"between-nodes", "n4-between-nodes"} <= declared.resources["-1-ready"].depends_on
    assert "10.1.2.3 10.1.2.4" in declared.inputs("-1-cluster")["stdin"]


def test_in_an_existing_subnet_only_the_nodes_reach_each_other_and_one_key_serves_them_all():
    subnet = "network.subnet=projects/host/regions/us-central1/subnetworks/lab"
    declared = declare("machine.nodes=2", subnet, "machine.osLogin=ada@example.com")
    rule = declared.inputs("between-nodes")
    assert rule["project"] == "host" and "sourceRanges" not in rule
    assert rule["sourceTags"] == rule["targetTags"]
    for vm in of_kind(declared, "Instance"):
        assert vm["tags"] == declared.inputs("firewall")["targetTags"] + rule["targetTags"]
    assert not of_kind(declared, "Network") and len(of_kind(declared, "SshPublicKey")) == 1
    assert "os-login-key" in declared.resources["-1-vm"].depends_on


def test_the_longest_stack_name_gives_an_rdma_cluster_valid_names_that_a_killed_run_finds_again(tmp_path):
    stack = tmp_path / f"Pulumi.{'x' * 60}.yaml"
    stack.write_text("config: {gpurig:disks: {data: 100GB}, gpurig:network: {tier: standard}}")
    declared = declare(*A4, stack=str(stack))
    cloud = [(r.type, declared.inputs(name)) for name, r in declared.resources.items() if r.type.startswith("gcp:")]
    assert all(re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", inputs["name"]) for _, inputs in cloud)
    pending = [{"type": "creating", "resource": {"urn": n, "type": t, "inputs": i}} for n, (t, i) in enumerate(cloud)]
    state, config = State({"pending_operations": pending}), {"gcp:project": ConfigValue("test")}
    adopted = adopt_pending(state, pending_ids(state, None, config))["resources"]
    assert len({resource["id"] for resource in adopted}) == len(cloud)
    of_machines = {kind for kind in GCP_COLLECTIONS if kind.startswith("gcp:compute/")}
    assert {kind for kind, _ in cloud} == of_machines - {"gcp:compute/snapshot:Snapshot", "gcp:compute/image:Image"}
    ranges = [ipaddress.ip_network(subnet["ipCidrRange"]) for subnet in of_kind(declared, "Subnetwork")]
    assert len(ranges) == 10 and not any(one.overlaps(other) for one, other in combinations(ranges, 2))


def test_growing_from_one_node_gives_the_first_vm_a_tag_and_nothing_else():
    alone = declare()
    cloud = GcpMocks(vms=running(alone.inputs("vm")))
    grown = declare("machine.nodes=2", cloud=cloud)
    assert grown.inputs("vm") == alone.inputs("vm") | {"tags": grown.inputs("between-nodes")["targetTags"]}
    assert not grown.resources["vm"].replace_on_changes
    assert grown.inputs("network") == alone.inputs("network")


def test_shrinking_to_one_node_keeps_the_first_vms_wiring_and_announces_the_rest():
    l4 = "machine.gpu=L4"
    before = declare(l4, "machine.nodes=2")
    vm = before.inputs("vm")
    cloud = GcpMocks(vms=running(vm), worker_vms={1: running(vm)}, worker_disks={1: {ZONE: USED_DISK}})
    after = declare(l4, cloud=cloud)
    assert vm.pop("tags") and after.inputs("vm") == vm and vm["resourcePolicies"]
    assert after.inputs("network")["mtu"] == 8896 and not after.resources["vm"].replace_on_changes
    assert before.resources["-1-data"].retain_on_delete
    assert all(words in str(after.warnings) for words in ("This deletes node 1", "The data disk of node 1 is kept"))


def test_a_workers_kept_disk_is_adopted_and_holds_the_cluster_to_its_zone():
    cloud = GcpMocks(worker_disks={1: {"us-central1-b": USED_DISK}})
    declared = declare("machine.nodes=2", "machine.zones=[us-central1-a, us-central1-b]", cloud=cloud)
    assert declared.resources["-1-data"].import_id == f"projects/test/zones/us-central1-b/disks/{NAME}--1-data"
    assert {vm["zone"] for vm in of_kind(declared, "Instance")} == {"us-central1-b"}


def ask(cloud, question):
    """Runs a lookup alone."""

    async def run():
        pulumi.runtime.set_mocks(cloud, "gpurig", "s")
        answer = question()
        await pulumi.runtime.stack.wait_for_rpcs(await_all_outstanding_tasks=False)
        return answer

    return asyncio.run(run())


@pytest.mark.parametrize(("nodes", "kept", "most_questions"), [(1, [], 4), (2, [1, 3, 9, 17], 53), (20, [19], 57)])
def test_the_lookup_finds_departed_nodes_past_gaps_with_few_questions(nodes, kept, most_questions):
    vm = {"machineType": "n1-standard-8", "currentStatus": "RUNNING"}
    cloud = GcpMocks(vms={ZONE: vm}, worker_disks={rank: {ZONE: USED_DISK} for rank in kept})
    assert list(ask(cloud, lambda: lookup.look_up("s", [ZONE], "test", nodes=nodes)).workers) == kept
    assert len(cloud.asked) <= most_questions


def test_erasing_finds_the_last_possible_node_and_spares_what_was_not_named():
    cloud = GcpMocks(worker_disks={1: {"us-east1-b": USED_DISK}, 99: {"us-east1-b": USED_DISK}})
    ids = [f"projects/test/zones/us-east1-b/disks/gpurig-s--{rank}-data" for rank in (1, 99)]
    found = ask(cloud, lambda: lookup.look_up("s", ["us-central1-a"], "test", everywhere=True, every_node=True))
    assert [disk.id for disk in found.together.data_disks] == ids
    assert [disk.id for disk in ask(cloud, lambda: erase._only("s", "test", ["us-east1-b"], ids[1:]))] == ids[1:]


def cluster(*overrides):
    return plan_of(
        "machine.nodes=2", "machine.gpu=", "machine.memory=", "machine.zones=", "limits.hourlyCost=900", *overrides
    )


@pytest.mark.parametrize(
    ("overrides", "compact"),
    [
        (["machine.gpu=T4"], False),
        (["machine.gpu=L4", "machine.provisioning=spot"], True),
        (["machine.gpu=L4", "machine.provisioning=flex-start"], False),
        (["machine.type=a4-highgpu-8g", "machine.provisioning=flex-start"], True),
        (["machine.gpu=L4", "machine.provisioning=reservation", "machine.reservation=kept"], False),
    ],
)
def test_placement_is_compact_where_google_allows_it_and_the_plan_says_where_not(overrides, compact):
    plan = cluster(*overrides)
    assert plan.fabric.compact == compact
    assert any("placement policy" in problem.message for problem in plan.problems) != compact


@pytest.mark.parametrize(
    ("kind", "image", "transport", "subnets", "warning"),
    [
        ("a3-highgpu-8g", "accelerator", "sockets", 4, "does not install GPUDirect-TCPX,"),
        ("a3-megagpu-8g", "plain", "sockets", 8, "does not install GPUDirect-TCPXO,"),
        ("a3-ultragpu-8g", "plain", "verbs", 8, "gIB plugin needs"),
        ("a4-highgpu-8g", "accelerator", "gib", 8, None),
    ],
)
def test_the_plan_warns_of_a_plugin_that_nccl_will_lack(kind, image, transport, subnets, warning):
    plan = cluster(f"machine.type={kind}", f"machine.image={image}", "machine.provisioning=spot")
    [step] = [step for step in plan.steps if step.name == "fabric"]
    assert (step.parameters["TRANSPORT"], len(step.parameters["SUBNETS"].split())) == (transport, subnets)
    warned = [problem.message for problem in plan.problems if problem.path == "network.fabric"]
    assert [warning in message for message in warned] == ([True] if warning else [])


def test_the_catalog_wires_real_types_and_names_known_sources():
    facts = gcp_fabric()
    assert facts.types.keys() <= offers("gcp").machine_types.keys()
    for entry in (facts.network, facts.placement, facts.gib, facts.nccl, *facts.types.values()):
        assert entry.sources and set(entry.sources) <= catalog().sources.keys()
