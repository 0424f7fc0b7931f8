"""cluster_probe.py TORCH_ENVIRONMENT TORCH_SEES_GPUS MODULE MTU, on the head. Its time is linear in the nodes."""

import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import node_probe
import ray
from cluster_verdict import Fault, all_reduce_checks, bandwidth_check, cause_in, judge_nodes, named
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

# A worker takes up to a minute to notice that the head is a new one.
JOINING_SECONDS = 180
ANSWER_SECONDS = 180


def members(nodes: list[dict[str, str]]) -> list[dict[str, Any]]:
    """Ray's record of each node, in rank order."""
    deadline = time.monotonic() + JOINING_SECONDS
    while True:
        alive = {member["NodeManagerAddress"]: member for member in ray.nodes() if member["Alive"]}
        missing = [rank for rank, node in enumerate(nodes) if node["address"] not in alive]
        if not missing:
            return [alive[node["address"]] for node in nodes]
        if time.monotonic() > deadline:
            raise Fault(f"Ray lacks {named(missing)}. See `journalctl -u gpurig-ray` there.")
        time.sleep(1)


def answer(rank: int, doing: str, promise: Any) -> Any:
    try:
        return ray.get(promise, timeout=ANSWER_SECONDS)
    except ray.exceptions.RayError as error:
        print(error, file=sys.stderr)
        raise Fault(f"node {rank} failed to {doing}: {str(error).strip().splitlines()[-1]}") from None


def answers(doing: str, promises: list[Any]) -> list[Any]:
    return [answer(rank, doing, promise) for rank, promise in enumerate(promises)]


def ring_checks(actors: list[Any], addresses: list[str], mtu: int) -> Iterator[str]:
    """Each node sends to the next, so each has both sent and received."""
    ports, rates = answers("listen", [actor.listen.remote() for actor in actors]), []
    for rank, actor in enumerate(actors):
        peer = (rank + 1) % len(actors)
        address, (for_packets, for_streams) = addresses[peer], ports[peer]
        if not answer(rank, "send a packet", actor.delivers.remote(address, for_packets, mtu)):
            if answer(rank, "send a packet", actor.delivers.remote(address, for_packets, 64)):
                raise Fault(
                    f"small packets from node {rank} reach node {peer}, but none of {mtu} bytes. Lower the MTU."
                )
            raise Fault(f"no UDP packet from node {rank} reaches node {peer}. Open all ports between the nodes.")
        rates.append(answer(rank, f"send to node {peer}", actor.send.remote(address, for_streams)))
    yield f"check|passed|packets|each node sent {mtu} bytes unfragmented to the next"
    yield bandwidth_check(rates)


def all_reduce(actors: list[Any], environment: str, backend: str, processes: list[int]) -> list[str]:
    """Returns each node's output."""
    script = Path(__file__).with_name("all_reduce_probe.py").read_text()
    starts = [actor.start_all_reduce.remote(environment, script, backend, n) for actor, n in zip(actors, processes)]
    try:
        answers("start torchrun", starts)
        while True:
            states = answers("run torchrun", [actor.all_reduce_so_far.remote() for actor in actors])
            # The first to fail are the cause. The others would wait for them until their time is up.
            if failed := [rank for rank, (status, _) in enumerate(states) if status]:
                log = states[failed[0]][1]
                print(log, file=sys.stderr)
                raise Fault(f"the {backend} all-reduce failed on {named(failed)}: {cause_in(log)}")
            if all(status == 0 for status, _ in states):
                return [log for _, log in states]
            time.sleep(0.2)
    finally:
        ray.wait([actor.end_all_reduce.remote() for actor in actors], num_returns=len(actors), timeout=60)


def checks(torch_in: str, torch_sees_gpus: str, module: str, mtu: str) -> Iterator[str]:
    cluster = json.loads(Path(os.environ["GPURIG_CLUSTER"]).read_text())
    nodes = cluster["nodes"]
    try:
        ray.init(f"{nodes[0]['address']}:{cluster['ports']['ray']}", log_to_driver=False)
    except ConnectionError:
        raise Fault("Ray does not answer on node 0. See `journalctl -u gpurig-ray` there.") from None
    # The other nodes do not have the file. With no CPU reserved, a cluster that is full of work can still be checked.
    ray.cloudpickle.register_pickle_by_value(node_probe)
    kind, records = ray.remote(num_cpus=0)(node_probe.Node), members(nodes)
    places = [NodeAffinitySchedulingStrategy(record["NodeID"], soft=False) for record in records]
    actors = [kind.options(scheduling_strategy=place).remote() for place in places]

    found = answers("run a Ray task", [actor.describe.remote(module) for actor in actors])
    judge_nodes(nodes, found, [int(record["Resources"].get("GPU", 0)) for record in records], int(mtu or 0))
    imported = f" and imported {module}" if module else ""
    yield f"check|passed|ray|a task ran on each of {len(nodes)} nodes{imported}, with Ray {ray.__version__}"
    yield "check|passed|names|every node resolves every node's name"
    yield from ring_checks(actors, [node["address"] for node in nodes], found[0]["mtu"])

    gpus = [one["gpus"] for one in found]
    without = [rank for rank, count in enumerate(gpus) if not count]
    why = f"no GPU on {named(without) if any(gpus) else 'these nodes'}" if without else "no PyTorch fits this GPU"
    backend, processes = ("nccl", gpus) if torch_sees_gpus and not without else ("gloo", [1] * len(nodes))
    yield from all_reduce_checks(backend, processes, all_reduce(actors, torch_in, backend, processes), why)


if __name__ == "__main__":
    try:
        for line in checks(*sys.argv[1:]):
            print(line, flush=True)
    except Fault as fault:
        print(f"fault|{fault}", flush=True)
        sys.exit(1)
