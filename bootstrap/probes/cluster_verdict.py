"""What the nodes' answers must show. Each function returns the lines of checks, or raises a Fault that names a node."""

import json
import re
from collections.abc import Sequence
from statistics import median
from typing import Any


class Fault(Exception):
    pass


def named(ranks: Sequence[int]) -> str:
    return ("node " if len(ranks) == 1 else "nodes ") + ", ".join(map(str, ranks))


def judge_nodes(nodes: list[dict[str, str]], found: list[dict[str, Any]], ray_gpus: list[int], mtu: int) -> None:
    for rank, one in enumerate(found):
        if one["rank"] != rank:
            raise Fault(f"the task for node {rank} ran on node {one['rank']}")
        for node in nodes:
            if (address := one["names"].get(node["name"], "nothing")) != node["address"]:
                raise Fault(f"on node {rank}, {node['name']} resolves to {address}, not {node['address']}")
        if ray_gpus[rank] != one["gpus"]:
            raise Fault(f"Ray has {ray_gpus[rank]} GPUs on node {rank}, not {one['gpus']}")
        if one["mtu"] != (wanted := mtu or found[0]["mtu"]):
            raise Fault(f"node {rank} has the MTU {one['mtu']}, not {'' if mtu else 'that of node 0, '}{wanted}")


def gigabits(bytes_a_second: float) -> str:
    return f"{bytes_a_second * 8 / 1e9:.2f} Gbit/s"


def bandwidth_check(rates: list[float]) -> str:
    """Each is from a node to the next."""
    slowest = rates.index(min(rates))
    link = f"node {slowest} to node {(slowest + 1) % len(rates)}"
    detail = f"TCP between neighbours: {gigabits(median(rates))} median, {gigabits(min(rates))} from {link}"
    return f"check|passed|bandwidth|{detail}"


def cause_in(log: str) -> str:
    """torchrun ends with a long summary that does not hold the cause."""
    own = re.split(r"^.*(?:failed \(exitcode|Sending process \d+ closing signal)", log, flags=re.MULTILINE)[0]
    lines = [line.strip() for line in own.splitlines() if line.strip()]
    return next((line for line in reversed(lines) if "Error" in line), lines[-1] if lines else "it printed nothing")


def all_reduce_checks(backend: str, processes: list[int], logs: list[str], why_not_gpu: str) -> list[str]:
    total, device = sum(processes), "cuda" if backend == "nccl" else "cpu"
    known, results = total * (total + 1) // 2, []
    for rank, log in enumerate(logs):
        own = [json.loads(found) for found in re.findall(r"^reduced\|(.*)$", log, re.MULTILINE)]
        if len(own) != processes[rank]:
            raise Fault(f"{len(own)} of {processes[rank]} processes on node {rank} gave a result of the all-reduce")
        for one in own:
            if (one["sum"], one["device"]) != (known, device):
                raise Fault(f"node {rank} got the sum {one['sum']} on {one['device']}, not {known} on {device}")
        results += own
    how = f"PyTorch {results[0]['version']}, {gigabits(min(one['rate'] for one in results))} of bus bandwidth"
    if backend == "nccl":
        return [f"check|passed|all-reduce-gpu|NCCL summed {total} GPUs on {len(logs)} nodes to {known}; {how}"]
    return [
        f"check|passed|all-reduce-cpu|Gloo summed {total} nodes to {known}; {how}",
        f"check|not verified|all-reduce-gpu|NCCL did not run: {why_not_gpu}",
    ]
