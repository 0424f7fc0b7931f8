"""What the planner, the quota check and the state make of several nodes."""

import pytest
from support.plans import codes_of, refused_with

from gpurig.base.names import MAX_NODES, NODE_TYPE, data_disk_name, node_name, resource_name
from gpurig.clouds.quota import held_by, needs_of
from gpurig.config.parse import parse_spec
from gpurig.engine.capacity import needs_capacity
from gpurig.plan.facts import DiskFacts, Facts, HostFacts, VmFacts
from gpurig.plan.program_inputs import facts_from_json, facts_to_json
from gpurig.planner import make_plan
from gpurig.state import State

ZONE = "us-central1-a"


def plan(nodes, facts=None, network=None, **machine):
    machine = {"cloud": "gcp", "gpu": "L4", "zones": [ZONE], "nodes": nodes} | machine
    config = {"machine": machine, "disks": {"data": "100GB"}, "network": network or {}}
    return make_plan("lab", parse_spec(config), facts)


def disk(rank, zone=ZONE):
    return DiskFacts(f"projects/p/zones/{zone}/disks/{data_disk_name('lab', rank)}", zone, 100, True, True)


def built(cluster):
    head, *workers = [
        Facts(data_disks=(disk(node.rank),), vm=VmFacts(node.vm.settings, 50), vm_zone=ZONE) for node in cluster.nodes
    ]
    return head._replace(workers=dict(enumerate(workers, 1)))


def test_cost_and_budget_count_every_node():
    assert plan(4).cost.hourly == pytest.approx(4 * plan(1).cost.hourly, abs=0.001)
    with refused_with("over-budget", "limits.hourlyCost"):
        plan(40)


def test_no_name_is_too_long_or_that_of_another_stack():
    assert len(data_disk_name("X" * 200, MAX_NODES - 1)) <= 63
    assert node_name(resource_name("lab"), 1) not in {resource_name("lab-1"), resource_name("lab--1")}


@pytest.mark.parametrize("cloud", [{}, {"cloud": "aws", "zones": ["us-east-1a"]}])
@pytest.mark.parametrize(("before", "after"), [(1, 3), (3, 1), (3, 2), (2, 3)])
def test_a_change_of_size_leaves_the_first_vm_as_it_is(before, after, cloud):
    old = plan(before, **cloud)
    zone = old.machine.zone
    facts = built(old).with_each(lambda node: node._replace(vm_zone=zone, data_disks=(disk(0, zone),)))
    new = plan(after, facts, **cloud)
    assert (new.vm.settings, new.vm.must_replace, new.vm.stop_first) == (old.vm.settings, False, None)
    assert (new.network.mtu, new.fabric.nics) == (old.network.mtu, old.fabric.nics)


def test_a_cluster_that_grew_from_one_vm_is_told_what_it_lacks_and_what_getting_it_takes():
    facts = built(plan(1))
    assert plan(2).network.mtu > 8000 > plan(2, facts).network.mtu
    assert ("limitation", "network.fabric") in codes_of(plan(2, facts).problems)
    assert "network.fabric" not in [problem.path for problem in plan(2, facts, {"fabric": "plain"}).problems]
    assert plan(2, facts, {"fabric": "fast"}).vm.must_replace


def test_a_vm_that_is_replaced_anyway_gets_the_fast_wiring():
    assert plan(2, built(plan(1)), provisioning="spot").fabric.kind


def test_shrinking_says_what_goes_and_what_is_still_billed():
    said = {one.code: str(one) for one in plan(2, built(plan(3))).problems if one.path == "machine.nodes"}
    assert "node 2" in said["machine-change"]
    assert f"gcloud compute disks delete {data_disk_name('lab', 2)}" in said["still-billed"]


def test_any_nodes_disk_holds_the_cluster_to_its_zone():
    facts = Facts(workers={1: Facts(data_disks=(disk(1, "us-central1-b"),))})
    assert plan(2, facts, zones=[ZONE, "us-central1-b"]).machine.zone == "us-central1-b"


def test_a_disk_that_a_move_left_behind_is_never_replaced_by_a_blank_one():
    facts = Facts(data_disks=(disk(0),), workers={1: Facts(data_disks=(disk(1, "us-central1-b"),))})
    with refused_with("unfinished", "disks.data", "--move"):
        plan(2, facts)


def test_quota_counts_every_node_and_credits_those_that_run():
    def gpus(needs):
        return sum(need.amount for need in needs if need.path == "machine.gpu" and not need.optional)

    facts = built(plan(2))
    assert (gpus(needs_of(plan(5, facts))), gpus(held_by(plan(5, facts), facts))) == (5, 2)
    assert [need.amount for need in needs_of(plan(5)) if need.path == "network.subnet"] == [1]
    assert needs_capacity(plan(3, facts), facts)
    assert not needs_capacity(plan(2, facts), facts)


def test_the_facts_of_a_cluster_survive_the_way_between_programs():
    facts = built(plan(3))
    assert facts_from_json(facts_to_json(facts)) == facts


def found(address, **changes):
    host = HostFacts(address, "ada", "debian-12", "x86_64", "2.36", "6.1", True, "/opt/x", False, 99, address=address)
    return Facts(host=host._replace(**changes))


def hosts(listed, *facts, **machine):
    together = facts[0]._replace(workers=dict(enumerate(facts[1:], 1))) if facts else None
    return make_plan("lab", parse_spec({"machine": {"cloud": "host", "hosts": listed, **machine}}), together)


def test_a_host_keeps_its_name_when_one_before_it_leaves():
    three, two = hosts(["a", "b", "root@c:2222"], user="ada"), hosts("a, root@c:2222", user="ada")
    assert [node.host.login.user for node in three.nodes] == ["ada", "ada", "root"]
    assert (two.workers[0].name, two.workers[0].rank) == (three.workers[1].name, 1)
    assert hosts(["a"]).name == three.name


@pytest.mark.parametrize(
    ("make", "code", "key", "told"),
    [
        (lambda: hosts([], address="a", nodes=2), "unsupported", "nodes", "machine.hosts"),
        (lambda: hosts(["a", "b"], address="c"), "invalid-value", "address", ""),
        (lambda: hosts(["a", "b"], nodes=3), "invalid-value", "nodes", "lists 2"),
        (lambda: hosts(["a", "A"]), "invalid-value", "hosts", "listed twice"),
        (
            lambda: hosts(["a", {"address": "b", "privateAddress": "b"}]),
            "invalid-value",
            "hosts.privateAddress",
            "not an IPv4 address",
        ),
        (lambda: hosts(["a", "b"], found("10.0.0.1"), found("10.0.0.2", sudo=False)), "credentials", "hosts", "On b: "),
        (lambda: hosts(["a", "b"], found("10.0.0.1"), found("127.0.0.1")), "missing-key", "hosts", "privateAddress"),
        (lambda: hosts(["a", "b"], found("10.0.0.1"), found("10.0.0.1")), "conflict", "hosts", "both have 10.0.0.1"),
        (
            lambda: hosts(["a", "b"], found("10.0.0.1"), found("10.0.0.2", gpus=("NVIDIA L4",), driver="580.1")),
            "incompatible",
            "hosts",
            "GPUs",
        ),
        (
            lambda: hosts(["b"], found("10.0.0.2", neighbours=(hosts(["a", "b"]).workers[0].name,))),
            "unsupported",
            "hosts",
            "its head",
        ),
    ],
)
def test_hosts_that_cannot_form_a_cluster_are_refused_by_name(make, code, key, told):
    with refused_with(code, f"machine.{key}", told):
        make()


def test_the_state_tells_the_nodes_apart_whatever_their_order():
    def node(name, address, **outputs):
        parent = {"urn": f"u::{name}", "type": NODE_TYPE if "--" in name else "gpurig:index:Rig"}
        outputs |= {"access": address}
        return [parent, {"urn": f"m::{name}", "type": "gpurig:x:Machine", "parent": parent["urn"], "outputs": outputs}]

    state = State({"resources": [*node("g--10", "c"), *node("g--hab", "b", rank=2), *node("g", "a")]})
    assert [(one.rank, one.state.machine["access"]) for one in state.nodes] == [(0, "a"), (2, "b"), (10, "c")]
    assert state.machine["access"] == "a"
