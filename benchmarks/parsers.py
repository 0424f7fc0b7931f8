"""Times each parser at a usual size and at ten times it: .venv/bin/python benchmarks/parsers.py

The figures leave out Python's start and the catalog's loading, which `benchmarks/plan.py` covers. Time is the median
of five runs; memory is the most that Python held at once during another.
"""

import io
import re
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import yaml
from pydantic import TypeAdapter

from gpurig.base import paths
from gpurig.config import stackfile
from gpurig.config.parse import parse_spec
from gpurig.doctor.log import diagnose_stream
from gpurig.importer import import_paste
from gpurig.machine.sync import ignore
from gpurig.plan import Plan
from gpurig.plan.lock import Lock, read_lock
from gpurig.planner import make_plan
from gpurig.spec.values import Gigabytes, Version

RUNS = 5
STACK = paths.ROOT / "stacks" / "Pulumi.aws-l4-pytorch.yaml"
# The bytes of an input, and what reads it.
Work = tuple[int, Callable[[], object]]


def plan_of(path: Path, overrides: list[str]) -> Plan:
    return make_plan("bench", parse_spec(stackfile.load(str(path), overrides).config))


def stack_file(times: int, folder: Path) -> Work:
    document = yaml.safe_load(STACK.read_text())
    step = {"run": "python -m nltk.downloader punkt", "after": ["pytorch"], "minutes": "20m"}
    count = 4 + 8 * (times - 1)
    document["config"]["gpurig:steps"] = {f"step-{n}": step | {"env": {"N": n}} for n in range(count)}
    path = folder / "Pulumi.bench.yaml"
    return path.write_text(yaml.safe_dump(document)), lambda: plan_of(path, [])


def overrides(times: int, _: Path) -> Work:
    typed = [f"steps.step-{n}={{run: 'true', after: [pytorch]}}" for n in range(3 * times)]
    return len("".join(typed)), lambda: plan_of(STACK, typed)


def versions_and_sizes(times: int, _: Path) -> Work:
    pairs = [(f"v12.{n}.1", f"{n + 1}.5 GiB") for n in range(10 * times)]
    adapter = TypeAdapter(list[tuple[Version, Gigabytes]])
    return sum(map(len, map("".join, pairs))), lambda: adapter.validate_python(pairs)


def paste(times: int, _: Path) -> Work:
    command = (
        "Then make the next machine:\n$ gcloud compute instances create trainer --project=lab-1234 \\\n"
        "  --zone=us-central1-a --machine-type=n1-standard-8 --accelerator=count=1,type=nvidia-tesla-t4 \\\n"
        "  --create-disk=auto-delete=yes,boot=yes,image=projects/debian-cloud/global/images/family/debian-12,size=200"
        " \\\n  --maintenance-policy=TERMINATE --tags=training --labels=team=vision --no-shielded-secure-boot\n\n"
    )
    return len(data := (command * times).encode()), lambda: import_paste(data)


def log(times: int, _: Path) -> Work:
    lines = (f"2026-01-02 03:04:{n % 60:02}.123 INFO step {n} loss={1 / n:.5f}\n" for n in range(1, 20_000 * times))
    data = f"{''.join(lines)}torch.OutOfMemoryError: CUDA out of memory.\n".encode()
    return len(data), lambda: diagnose_stream(io.BytesIO(data))[0]


def lock(times: int, folder: Path) -> Work:
    software, path = plan_of(STACK, []).software, folder / "bench.lock.json"
    pins = tuple(f"package-{n}==1.0{f' --hash=sha256:{n:064}' * 15}" for n in range(100 * times))
    software = replace(software, recipes={"pytorch": replace(software.recipes["pytorch"], pypi_pins=pins)})
    Lock(machine_request={}, software_request={}, type=None, zone=None, software=software).write(path)
    return path.stat().st_size, lambda: read_lock(path)


def ignore_rules(times: int, _: Path) -> Work:
    data = "".join(f"*.ext{n}\n/build-{n}/\n!docs/**/keep-{n}.[ch]\n" for n in range(50 * times)).encode()

    def judge_500_paths() -> int:
        rules = ignore.parse_file(data, 0, ".gitignore")
        return sum(ignore.is_ignored(rules, ("src", f"file.ext{n * 7}"), False) for n in range(500))

    return len(data), judge_500_paths


def measure(work: Work) -> tuple[int, float, float]:
    """Bytes, milliseconds and megabytes."""
    size, read = work
    read()
    times = []
    for _ in range(RUNS):
        re.purge()  # a command starts with no pattern compiled
        began = time.perf_counter()
        read()
        times.append(time.perf_counter() - began)
    tracemalloc.start()
    read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return size, statistics.median(times) * 1000, peak / 1e6


def main() -> None:
    print("| Input | Usual | Ten times |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for make in (stack_file, overrides, versions_and_sizes, paste, log, lock, ignore_rules):
            usual, large = (measure(make(times, Path(folder))) for times in (1, 10))
            cells = (f"{size / 1000:,.1f} kB: {ms:.2f} ms, {mb:.2f} MB" for size, ms, mb in (usual, large))
            print(f"| {make.__name__.replace('_', ' ')} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
