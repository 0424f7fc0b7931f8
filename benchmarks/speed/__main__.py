"""Measures the table of docs/evidence.md. Run as root, from the repository: python -m benchmarks.speed"""

import argparse
import fcntl
import os
import shutil
import signal
import sys
import time
from pathlib import Path

from gpurig.base.problems import Refused, refuse
from gpurig.sandbox import host

from . import overheads, peers, samples
from .installs import Installs
from .link import Link
from .report import LEAST_RUNS, Report
from .samples import Job, Sample
from .stacks import enter_project


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("--measure", nargs="+", choices=samples.MEASURES, default=samples.MEASURES)
    add("--tool", nargs="+", choices=samples.TOOLS, default=samples.TOOLS)
    add("--link", nargs="+", choices=samples.LINKS, default=samples.LINKS)
    add("--runs", type=int, default=LEAST_RUNS, help="of each install")
    add("--minutes", type=float, default=float("inf"), help="start no sample after this long")
    add("--quick", action="store_true", help="without the driver, to try the benchmark itself")
    add("--report", action="store_true", help="take no sample")
    add("--folder", type=Path, default=Path.home() / ".cache/gpurig-speed", help="for the cache, the peers and guests")
    add("--results", type=Path, help="samples in this file are not taken again; by default FOLDER/results.jsonl")
    return parser.parse_args()


def _take(job: Job, installs: Installs) -> Sample:
    if job.measure == "step":
        return Sample(job=job, values=overheads.step())
    if job.measure == "memory":
        return Sample(job=job, values=overheads.memory())
    if job.measure == "noop":
        return Sample(job=job, values=overheads.noop(installs))
    if job.measure == "nodes":
        return Sample(job=job, values={"builds": [installs.count_builds()]})
    return installs.take(job)


def _measure(options: argparse.Namespace, folder: Path, results: Path) -> None:
    deadline, done = time.monotonic() + options.minutes * 60, {sample.job for sample in samples.read(results)}
    jobs = [
        job
        for job in samples.schedule(options.runs)
        if job not in done and job.measure in options.measure and job.tool in options.tool
        if job.link in ("", *options.link)
    ]
    host.prepare("nspawn")
    if not shutil.which("tc", path=host.ROOT_PATH):
        host.install(["iproute2"])
    enter_project(folder)
    peers.install(folder / "peers")
    installs = Installs(Link(folder / "cache"), folder / "peers", ("driver",) if options.quick else ())
    for number, job in enumerate(jobs, 1):
        # A first try may only fill the cache.
        for _ in range(2):
            if time.monotonic() > deadline:
                print("The time is up. The same command goes on from here.", file=sys.stderr)
                return
            print(f"{time.strftime('%X')} {number}/{len(jobs)}:", *filter(None, job), file=sys.stderr, flush=True)
            samples.append(results, sample := _take(job, installs))
            if not sample.misses:
                break
            print(
                f"  not counted: the cache lacked {sample.misses}, as {installs.link.cache.misses[0]}", file=sys.stderr
            )


def main() -> int:
    options = _options()
    folder = options.folder.resolve()
    results = (options.results or folder / ("quick.jsonl" if options.quick else "results.jsonl")).resolve()
    if not options.report:
        host.require_linux()
        if os.geteuid():
            raise refuse("credentials", "benchmark", "It needs root to make and shape a network link.", "Use sudo.")
        # So that the guest is removed.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        for made in (folder, results.parent):
            made.mkdir(parents=True, exist_ok=True)
        with (folder / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise refuse("busy", "--folder", f"Another run is using {folder}.", "Wait for it.") from None
            _measure(options, folder, results)
    report = Report(samples.read(results))
    print(report.text())
    return int(report.has_missed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Refused as refused:
        sys.exit(str(refused))
    except KeyboardInterrupt:
        sys.exit("Interrupted. The same command goes on from here.")
