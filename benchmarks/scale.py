"""CPU time of `lock`, `offers` and `diff`, at the usual size and ten times it: .venv/bin/python -m benchmarks.scale"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

import yaml

RUNS = 3
# The usual size of each, and the commands that it matters to.
SIZES = {
    "packages": (30, ("lock", "offers", "diff")),
    "environments": (1, ("lock", "offers", "diff")),
    # A cluster's lock needs the real PyTorch, which this index lacks.
    "nodes": (8, ("diff",)),
    "stacks": (4, ("diff",)),
}
# At ten times the size, a command may take this many times as long, and its function no more than in proportion.
MAX_COMMAND_GROWTH, MAX_FUNCTION_GROWTH = 4, 10
_VERSIONS = ("1.0", "1.1", "2.0")


def cpu_seconds() -> float:
    """Returns the time of this process and of its children, such as uv and git."""
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def write_index(folder: Path, packages: int) -> None:
    """Writes wheels that hold only metadata. Each package needs the one with half its number."""
    needs = {f"package{number}": [f"package{number // 2}"] * bool(number) for number in range(packages)}
    needs["ipykernel"] = []
    for name, required in needs.items():
        (folder / name).mkdir(parents=True)
        for version in _VERSIONS:
            lines = ["Metadata-Version: 2.4", f"Name: {name}", f"Version: {version}"]
            with zipfile.ZipFile(folder / name / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
                metadata = "\n".join([*lines, *(f"Requires-Dist: {one}" for one in required), ""])
                wheel.writestr(f"{name}-{version}.dist-info/METADATA", metadata)
        links = (f'<a href="{file.name}#sha256={"0" * 64}">{file.name}</a>' for file in (folder / name).glob("*.whl"))
        (folder / name / "index.html").write_text("".join(links))


def write_project(folder: Path, packages: int = 30, environments: int = 1, nodes: int = 1, stacks: int = 1) -> None:
    """Commits the stacks, and then gives each a larger disk."""
    lists = {f"env{one}": [f"package{one * 7 + number}" for number in range(packages)] for one in range(environments)}
    config: dict[str, object] = {
        "gpurig:machine": {"cloud": "gcp", "gpu": "L4", "nodes": nodes},
        "gpurig:software": {"environments": {name: {"packages": listed} for name, listed in lists.items()}},
        "gpurig:limits": {"hourlyCost": 1000},
    }

    def write(size: str) -> None:
        for number in range(stacks):
            text = yaml.safe_dump({"config": config | {"gpurig:disks": {"data": size}}})
            (folder / "stacks" / f"Pulumi.s{number}.yaml").write_text(text)

    (folder / "stacks").mkdir(parents=True)
    (folder / "Pulumi.yaml").write_text("name: scale\nruntime: python\nstackConfigDir: stacks\n")
    (folder / "__main__.py").write_text("from gpurig.components.main import main\n\nmain()\n")
    write("100GB")
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "base"]):
        subprocess.run(["git", "-c", "user.name=b", "-c", "user.email=b@example.com", *command], cwd=folder, check=True)
    write("200GB")


def function_of(command: str) -> Callable[[], object]:
    """Returns the work behind a command, with its modules imported and its stack read."""
    from gpurig.config import stackfile
    from gpurig.plan.facts import Facts
    from gpurig.planner import offers
    from gpurig.planner.resolve import make_lock
    from gpurig.review.compare import compare
    from gpurig.review.pairs import find_pairs

    def judge_offers() -> object:
        machines = {cloud: offers.machines_of(cloud, "standard") for cloud in ("gcp", "aws")}
        found = [one for cloud in machines for one in offers.offers_of(cloud, machines[cloud], "standard", None, {})]
        return [offers.verdict_on(one, spec) for one in offers.first_of_each(found, lambda offer: offer.model)]

    spec = stackfile.load("s0").spec
    return {
        "lock": lambda: make_lock("s0", spec, Facts(), None),
        "offers": judge_offers,
        "diff": lambda: [compare(one.name, one.base, one.head) for one in find_pairs(None, "HEAD")[0]],
    }[command]


def measure(command: str, folder: Path) -> tuple[float, float]:
    """Returns the median seconds of the command and of its function, each in a new process."""

    def run(*arguments: str) -> tuple[float, str]:
        began = cpu_seconds()
        done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True, check=False)
        (folder / "stacks" / "s0.lock.json").unlink(missing_ok=True)
        if done.returncode:
            sys.exit(done.stderr)
        return cpu_seconds() - began, done.stdout

    arguments = ("--base", "HEAD") if command == "diff" else ("s0",)
    whole = [run("-m", "gpurig", command, *arguments)[0] for _ in range(RUNS + 1)][1:]
    return statistics.median(whole), statistics.median(float(run("-P", __file__, command)[1]) for _ in range(RUNS))


def main() -> int:
    missed = 0
    with tempfile.TemporaryDirectory() as name:
        write_index((folder := Path(name)) / "index", 400)
        os.environ |= {"GPURIG_HOME": name, "UV_DEFAULT_INDEX": (folder / "index").as_uri()}
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        for what, (size, commands) in SIZES.items():
            projects = {count: folder / f"{what}-{count}" for count in (size, 10 * size)}
            for count, project in projects.items():
                write_project(project, **{what: count})
            for command in commands:
                usual, large = (measure(command, project) for project in projects.values())
                times = [f"{small:.2f} s and {big:.2f} s" for small, big in zip(usual, large, strict=True)]
                print(f"{command}, {size} and {10 * size} {what}: command {times[0]}; function {times[1]}", flush=True)
                missed += large[0] > MAX_COMMAND_GROWTH * usual[0] or large[1] > MAX_FUNCTION_GROWTH * usual[1]
    print(f"{missed} above the targets: a growth of {MAX_COMMAND_GROWTH} and of {MAX_FUNCTION_GROWTH}")
    return 1 if missed else 0


if __name__ == "__main__":
    if len(sys.argv) == 1:
        sys.exit(main())
    work, start = function_of(sys.argv[1]), cpu_seconds()
    work()
    print(cpu_seconds() - start)
