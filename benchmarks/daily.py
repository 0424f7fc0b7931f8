"""Times the daily commands on a new sandbox: .venv/bin/python -m benchmarks.daily [--ratios]

The ratios are to plain `ssh HOST true` with a new connection. The second table has `sync`, `logs`, `jobs`, `doctor` and
`down` at a usual size and at ten times it, from the command line and through the functions behind it.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gpurig.base import paths
from gpurig.cli import live_doctor
from gpurig.cli.job_places import machines_of
from gpurig.cli.output.report import Report
from gpurig.cli.running import access_of
from gpurig.cli.sync import SyncRequest, sync_nodes
from gpurig.config import stackfile
from gpurig.engine.down import Questions, Removal
from gpurig.engine.reading import daily_state
from gpurig.machine import jobs, remembered, ssh_config
from gpurig.state.target import Target

STACK = "daily-benchmark"
RUNS, SIZED_RUNS = 15, 3
PLAIN = "ssh HOST true"
MAX_RATIOS = {"ssh -- true": 3, "jobs": 3, "status": 3, "run -- true": 4}
STACK_FILE = """config:
  gpurig:machine: {cloud: sandbox, gpu: none}
  gpurig:disks: {data: 2GB}
  gpurig:software: {driver: {source: preinstalled}}
"""
# Copies the first job's folder, which is quicker than running so many.
MORE_JOBS = "cd /var/lib/gpurig/jobs && for number in $(seq 2 {}); do cp -a 1 $number; done"
LOG = "yes 'epoch 12, step 3456: loss 0.7890, 123 samples a second' | head -c {}M"
Work = Callable[[], object]


class Size(NamedTuple):
    files: int
    log_megabytes: int
    jobs: int


SIZES = (Size(1000, 10, 20), Size(10_000, 100, 200))


def run(*command: str) -> None:
    done = subprocess.run(command, input=b"", stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed: {done.stderr.decode()}")


def gpurig(command: str, *words: str) -> None:
    run(str(Path(sys.executable).with_name("gpurig")), command, STACK, *words)


def seconds_of(work: Work) -> float:
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        began = time.perf_counter()
        work()
        return time.perf_counter() - began


def medians(works: Mapping[str, Work], runs: int) -> dict[str, float]:
    """Runs them in turn, so that a busy computer slows all alike. The first round only warms up."""
    rounds = [{title: seconds_of(work) for title, work in works.items()} for _ in range(runs + 1)][1:]
    return {title: statistics.median(one[title] for one in rounds) for title in works}


def enter_project(folder: Path) -> Target:
    images = paths.home() / "images"
    for made in (images, folder / "project/stacks", folder / "home"):
        made.mkdir(parents=True, exist_ok=True)
    (folder / "home/images").symlink_to(images)
    os.environ |= {"GPURIG_HOME": str(folder / "home"), "PULUMI_BACKEND_URL": folder.as_uri()}
    # The commands run on cached bytecode, as they do for a user.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.chdir(folder / "project")
    shutil.copy(paths.ROOT / "Pulumi.yaml", ".")
    Path("__main__.py").write_text("from gpurig.components.main import main\n\nmain()\n")
    Path("stacks", f"Pulumi.{STACK}.yaml").write_text(STACK_FILE)
    return Target.of(stackfile.load(STACK))


@contextmanager
def machine() -> Iterator[None]:
    try:
        gpurig("up", "--yes")
        yield
    finally:
        gpurig("down", "--yes", "--delete-data")


def show_ratios(target: Target) -> bool:
    """Returns whether every ratio meets its target."""
    entry = ssh_config.write_entry(target, access_of(target))
    remembered.forget(target)
    works: dict[str, Work] = {PLAIN: partial(run, "ssh", "-F", str(entry.file), entry.name, "true")}
    times = medians(works | {title: partial(gpurig, *title.split()) for title in MAX_RATIOS}, RUNS)
    print(f"{PLAIN}: {times[PLAIN]:.2f} s")
    for title, most in MAX_RATIOS.items():
        print(f"gpurig {title}: {times[title]:.2f} s, ratio {times[title] / times[PLAIN]:.2f}, target {most}")
    first = medians(works | {"first": lambda: first_command(target)}, SIZED_RUNS)
    print(f"gpurig ssh -- true, with nothing remembered: ratio {first['first'] / first[PLAIN]:.2f}", flush=True)
    return all(times[title] <= most * times[PLAIN] for title, most in MAX_RATIOS.items())


def first_command(target: Target) -> None:
    remembered.forget(target)
    gpurig("ssh", "--", "true")


def fill(size: Size) -> None:
    for number in range(size.files):
        (file := Path(f"code/part{number // 500}/package{number // 20}/module{number}.py")).parent.mkdir(
            parents=True, exist_ok=True
        )
        file.write_text(f"VALUE = {number}\n" * 200)
    gpurig("run", "--", "true")
    gpurig("ssh", "--", MORE_JOBS.format(size.jobs - 1))
    gpurig("run", "--", "sh", "-c", LOG.format(size.log_megabytes))


def after_edit(work: Work) -> None:
    Path("train.py").write_text(f"SEED = {time.time_ns()}\n")
    work()


def works_of(target: Target) -> dict[str, tuple[Work, Work]]:
    """Returns each measure's command, and its function."""

    def sync() -> None:
        sync_nodes(target, SyncRequest(), Report(False))

    def logs() -> None:
        machines_of(target, daily_state(target), None)[0][0].follow(Report(False), None)

    return {
        "sync, nothing changed": (partial(gpurig, "sync"), sync),
        "sync, one file changed": (partial(after_edit, partial(gpurig, "sync")), partial(after_edit, sync)),
        "logs": (partial(gpurig, "logs"), logs),
        "jobs": (partial(gpurig, "jobs"), lambda: jobs.list_jobs(access_of(target))),
        "doctor": (
            partial(gpurig, "doctor"),
            lambda: live_doctor.examine(target, None, Report(False), False, False, 0),
        ),
    }


def times_at(size: Size, target: Target) -> dict[str, list[float]]:
    times = {}
    with machine():
        fill(size)
        for title, (command, function) in works_of(target).items():
            times[title] = list(medians({"command": command, "function": function}, SIZED_RUNS).values())
        times["down"] = [seconds_of(partial(gpurig, "down", "--yes", "--delete-data"))]
    with machine():
        fill(size)
        removal = Removal(target, print, Questions(*[lambda *_: None] * 4))
        times["down"].append(seconds_of(partial(removal.run, delete_data=True)))
    return times


def show_sizes(target: Target) -> None:
    usual, large = (times_at(size, target) for size in SIZES)
    print(f"\nSeconds at {SIZES[0]} and at {SIZES[1]}:")
    print(f"{'':24}{'command':>9}{'at 10x':>9}{'function':>10}{'at 10x':>9}")
    for title in usual:
        (command, function), (large_command, large_function) = usual[title], large[title]
        print(f"{title:24}{command:9.2f}{large_command:9.2f}{function:10.2f}{large_function:9.2f}")


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.daily", description=__doc__)
    parser.add_argument("--ratios", action="store_true", help="leave out the second table, which needs four machines")
    only_ratios = parser.parse_args().ratios
    with tempfile.TemporaryDirectory(prefix="gpurig-daily-") as folder:
        target = enter_project(Path(folder))
        with machine():
            is_met = show_ratios(target)
        if not only_ratios:
            show_sizes(target)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
