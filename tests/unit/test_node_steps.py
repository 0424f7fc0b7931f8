"""What is planned for a cluster's nodes, and the decisions of the programs that run there."""

import json

import pytest
from support.plans import draft, spec_of
from support.steps import hashes, step_of

from bootstrap.cluster import node, silence_ray
from bootstrap.probes import cluster_verdict as verdict
from gpurig.plan.facts import Facts
from gpurig.planner import make_plan, resolve

L4 = {"cloud": "gcp", "gpu": "L4"}
SANDBOX = {"cloud": "sandbox", "gpu": "none"}
BUILD = {"mine": {"repository": "https://example.org/mine.git", "revision": "0" * 40}}
NODES = [{"name": "gpurig-node0", "address": "10.0.0.2"}, {"name": "gpurig-node1", "address": "10.0.0.3"}]


def changed(before, after):
    return {name for name, value in hashes(after).items() if hashes(before).get(name) != value}


def test_growing_reinstalls_nothing_and_restarts_no_ray():
    sections = {"software": {"frameworks": {"jax": "0.12"}, "builds": BUILD}, "limits": {"idleStop": "1h"}}
    one, two, five = (draft(SANDBOX | {"nodes": count}, **sections) for count in (1, 2, 5))
    new = {"cluster", "cluster-python", "ray", "ray-start", "cluster-verify"}
    assert changed(one, two) == new | {"idle", "verify"}
    assert changed(two, five) == changed(two.workers[0], five.workers[0]) == {"cluster", "verify"}


@pytest.mark.parametrize(
    ("machine", "software", "ray_in", "torch_in", "nccl"),
    [
        (L4, {"frameworks": {"pytorch": "2.14", "jax": "0.12"}}, "pytorch", "pytorch", "yes"),
        (L4, {"frameworks": {"tensorflow": "2.20"}}, "tensorflow", "cluster", "yes"),
        (L4, {}, "cluster", "cluster", "yes"),
        (SANDBOX, {"environments": {"a": {"python": "3.9"}, "b": {}}}, "b", "cluster", ""),
        (SANDBOX, {"environments": {"a": {"python": "3.9"}}}, "cluster", "cluster", ""),
    ],
)
def test_ray_goes_into_the_stacks_own_python_where_it_can(machine, software, ray_in, torch_in, nccl):
    plan = draft(machine | {"nodes": 2}, software=software)
    found = step_of(plan, "cluster-verify").parameters
    assert (found["INTO"], found["TORCH_IN"], found["TORCH_SEES_GPUS"]) == (ray_in, torch_in, nccl)
    assert sum("IS_DEFAULT" in step.parameters for step in plan.steps) == 1
    warned = any("cannot use this stack's environments" in problem.message for problem in plan.problems)
    assert warned == (ray_in == "cluster" and bool(software))


def test_the_pytorch_for_the_proof_fits_an_old_driver():
    plan = draft(L4 | {"nodes": 2}, software={"driver": {"source": "distro"}})
    asked = draft(L4, software={"driver": {"source": "distro"}, "frameworks": {"pytorch": "latest"}})
    ours, theirs = plan.software.recipes["cluster-python"], asked.software.recipes["pytorch"]
    assert (ours.pypi, ours.torch_backend) == (theirs.pypi, theirs.torch_backend)


@pytest.mark.parametrize(("packages", "ray"), [([], "ray==2.60.1"), (["ray==2.55.0"], "ray==2.55.0")])
def test_a_lock_of_one_node_fits_and_ray_is_pinned_around_it(monkeypatch, packages, ray):
    def pypi_pins(recipe, *_):
        resolved = recipe.constraints if recipe.pypi == ("ray[default]",) else ("protobuf==5.1", *packages)
        return tuple(f"{pin} --hash=sha256:0" for pin in resolved)

    monkeypatch.setattr(resolve, "conda_pins", lambda wanted, *_: wanted)
    monkeypatch.setattr(resolve, "pypi_pins", pypi_pins)
    software = {"frameworks": {"pytorch": {"version": "2.14", "packages": packages}}}
    one, two = (spec_of(SANDBOX | {"nodes": count}, software=software) for count in (1, 2))
    lock = resolve.make_lock("test", one, Facts(), None, newest=True).lock
    assert "pytorch" not in changed(make_plan("test", one, lock=lock), make_plan("test", two, lock=lock))
    grown = resolve.make_lock("test", two, Facts(), lock).lock
    assert {pin.split()[0] for pin in grown.software.recipes["ray"].pypi_pins} == {ray, "protobuf==5.1"}
    assert resolve.make_lock("test", two, Facts(), grown).lock == grown
    assert not changed(make_plan("test", one, lock=lock), make_plan("test", one, lock=grown))


def test_names_come_and_go_among_the_lines_of_others():
    before = "127.0.0.1 localhost\n"
    edited = node.with_names(before, NODES) + "10.9.9.9 printer"
    assert node.with_names(edited, NODES[:1]) == f"{before}10.9.9.9 printer\n10.0.0.2 gpurig-node0 # gpurig cluster\n"
    assert node.with_names(edited, []) == f"{before}10.9.9.9 printer\n"


def test_the_interface_is_the_one_with_the_private_address():
    listing = "1: lo    inet 127.0.0.1/8 scope host lo\n2: ens4    inet 10.0.0.30/32 x\n3: ens5    inet 10.0.0.3/32 x\n"
    assert node.describe(1, 8, ["a", "b"], ["10.0.0.2", "10.0.0.3"], listing)["interface"] == "ens5"
    with pytest.raises(SystemExit, match=r"node 0 has no interface with its private address, 10\.0\.0\.2"):
        node.describe(0, 8, ["a", "b"], ["10.0.0.2", "10.0.0.3"], listing)


def test_silencing_ray_spares_the_cache_and_refuses_an_unknown_ray(tmp_path):
    file, text = tmp_path / "dashboard/modules/usage_stats/usage_stats_head.py", "    async def run(self):\n        a\n"
    with pytest.raises(SystemExit, match="cannot switch off"):
        silence_ray.silence(tmp_path)
    file.parent.mkdir(parents=True)
    file.write_text(text)
    (tmp_path / "cached").hardlink_to(file)
    for _ in range(2):
        silence_ray.silence(tmp_path)
    assert (file.read_text().count("return"), (tmp_path / "cached").read_text()) == (1, text)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"mtu": 1500}, "node 1 has the MTU 1500, not 8896"),
        ({"names": {"gpurig-node1": "10.0.0.3"}}, "on node 1, gpurig-node0 resolves to nothing"),
        ({"gpus": 4}, "Ray has 8 GPUs on node 1, not 4"),
    ],
)
def test_a_node_that_differs_is_named(fault, message):
    good = {"names": {one["name"]: one["address"] for one in NODES}, "gpus": 8, "mtu": 8896}
    verdict.judge_nodes(NODES, [good | {"rank": 0}, good | {"rank": 1}], [8, 8], 8896)
    with pytest.raises(verdict.Fault, match=message):
        verdict.judge_nodes(NODES, [good | {"rank": 0}, good | {"rank": 1} | fault], [8, 8], 8896)


def log_of(count, total=10, device="cuda"):
    return f"noise\nreduced|{json.dumps({'sum': total, 'device': device, 'rate': 1e9, 'version': '2'})}\n" * count


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (log_of(2, total=7), "node 1 got the sum 7 on cuda, not 10"),
        (log_of(2, device="cpu"), "node 1 got the sum 10 on cpu"),
        (log_of(1), "1 of 2 processes on node 1"),
    ],
    ids=["wrong", "on the CPU", "missing"],
)
def test_the_all_reduce_must_be_right_on_every_gpu(second, message):
    [line] = verdict.all_reduce_checks("nccl", [2, 2], [log_of(2)] * 2, "")
    assert line.startswith("check|passed|all-reduce-gpu|NCCL summed 4 GPUs on 2 nodes to 10")
    with pytest.raises(verdict.Fault, match=message):
        verdict.all_reduce_checks("nccl", [2, 2], [log_of(2), second], "")


@pytest.mark.parametrize(("software", "steps"), [({}, set()), ({"cuda": "12.2"}, {"cuda", "cudnn"})])
def test_a_sandbox_can_do_without_a_driver_and_a_toolkit(software, steps):
    plan = draft(SANDBOX, software={"driver": {"source": "preinstalled"}, **software})
    assert {step.name for step in plan.steps} - {"ready", "mtu", "prepare", "system_packages", "verify"} == steps


def test_a_lock_pins_ray(monkeypatch):
    monkeypatch.setattr(resolve, "conda_pins", lambda wanted, *_: wanted)
    monkeypatch.setattr(resolve, "pypi_pins", lambda recipe, *_: (f"{recipe.pypi[0]}==1 --hash=sha256:0",))
    spec = spec_of(SANDBOX | {"nodes": 2})
    step = step_of(
        make_plan("test", spec, lock=resolve.make_lock("test", spec, Facts(), None, newest=True).lock), "ray"
    )
    assert step.parameters["PYPI_PINS"] == "ray[default]==1 --hash=sha256:0"
