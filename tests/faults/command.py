"""Injects seeded faults into `gpurig up`, and checks what is said and that the next `up` recovers."""

import argparse
import json
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

from faults import schedule


def options():
    parser = argparse.ArgumentParser(prog="python tests/faults", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=len(schedule.KINDS), help="how many; each 17 hold every kind")
    parser.add_argument(
        "--real", action="store_true", help=f"strike real steps; each {schedule.REAL_ROUND} hold every kind"
    )
    parser.add_argument("--only", type=int, nargs="+", metavar="NUMBER", help="replay these faults")
    parser.add_argument("--shard", default="1/1", metavar="I/N", help="run this share of the machines")
    parser.add_argument("--results", type=lambda name: Path(name).resolve(), help="append JSON lines to this file")
    parser.add_argument("--resume", action="store_true", help="leave out what --results has as passed")
    parser.add_argument("--list", action="store_true", help="print the faults, and run none")
    parser.add_argument("--table", action="store_true", help="print the table of --results, and run none")
    asked = parser.parse_args()
    if (asked.resume or asked.table) and not asked.results:
        parser.error("--resume and --table need --results")
    return asked


def chosen_chains(asked):
    draw = schedule.real_episodes if asked.real else schedule.episodes
    # The fault that shares a run with a replayed one is replayed too.
    episodes = draw(asked.seed, max(asked.only) + len(schedule.KINDS) if asked.only else asked.count)
    if asked.only:
        episodes = [episode for episode in episodes if any(fault.number in asked.only for fault in episode)]
    shard, shards = map(int, asked.shard.split("/"))
    passed = {
        key for key, result in latest(read(asked.results) if asked.resume else []).items() if not result["failure"]
    }
    chains = (
        [episode for episode in chain if any((asked.seed, asked.real, fault.number) not in passed for fault in episode)]
        for chain in schedule.chains(episodes)[shard - 1 :: shards]
    )
    return [chain for chain in chains if chain]


def read(file):
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def latest(results):
    """A fault that was run again counts once, by its last result."""
    return {(result["seed"], result["real"], result["number"]): result for result in results}


def print_table(all_results):
    results = latest(all_results).values()
    print(f"{'':22}{'passed':>8}{'failed':>8}  where")
    for kind in [*schedule.KINDS, *schedule.MODULE_KINDS, "all"]:
        mine = [result for result in results if kind in (result["kind"], "all")]
        places = Counter("real steps" if result["real"] else result["place"] for result in mine)
        failed = sum(bool(result["failure"]) for result in mine)
        where = ", ".join(f"{place} {count}" for place, count in sorted(places.items()))
        print(f"{kind:22}{len(mine) - failed:8}{failed:8}  {where}")
    for result in (result for result in results if result["failure"]):
        replay = f"--seed {result['seed']} --only {result['number']}" + " --real" * result["real"]
        print(f"{replay}: {result['failure']}")
    return not results or any(result["failure"] for result in results)


def main():
    asked, results = options(), []
    if asked.table:
        return print_table(read(asked.results))
    if asked.list:
        for episode in (episode for chain in chosen_chains(asked) for episode in chain):
            print(*episode, sep=", with ", end=f"; then {episode[0].then}\n")
        return 0
    from faults.episodes import play_chain

    # So that the guest is removed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))
    for chain in chosen_chains(asked):
        with tempfile.TemporaryDirectory(prefix="faults-") as folder:
            for result in play_chain(chain, Path(folder, "rig")):
                results.append(result | {"seed": asked.seed})
                print(f"{'FAILED' if result['failure'] else 'passed'} {result['title']}", flush=True)
                print(result["detail"], end="", flush=True)
                if asked.results:
                    with asked.results.open("a") as file:
                        file.write(json.dumps(results[-1]) + "\n")
    return print_table(read(asked.results) if asked.resume else results)
