"""Which samples there are, in which order they are taken, and the file that keeps them."""

from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from gpurig.base.problems import refuse

MEASURES = ("step", "memory", "install", "second", "disk", "nodes", "baked", "noop")
TOOLS = ("gpurig", "pyinfra", "ansible", "tuned-ansible")
LINKS = ("shaped", "unshaped")


class Job(NamedTuple):
    measure: str
    tool: str = "gpurig"
    # Empty where nothing is downloaded.
    link: str = ""
    run: int = 1


class Sample(BaseModel):
    format: int = 1
    job: Job
    values: dict[str, list[float]]
    # Answers that the cache did not have. A sample with any is left out of the report.
    misses: int = 0
    passed: list[str] = []
    packages: list[str] = []
    # Each step's start and end, in seconds from the command's start.
    steps: dict[str, tuple[float, float]] = {}


def schedule(runs: int) -> list[Job]:
    """The tools take turns, so that a machine which drifts favours none. What has a target comes first."""
    numbers = range(1, runs + 1)
    # Each of the first three leaves what the next one takes: the module, then the data disk.
    turns = [
        *((measure, "gpurig") for measure in ("install", "second", "disk")),
        *(("install", one) for one in TOOLS[1:]),
    ]
    shaped, unshaped = ([Job(*turn, link, run) for run in numbers for turn in turns] for link in LINKS)
    baked = [Job("baked", link=link, run=run) for link in LINKS for run in numbers]
    return [*shaped, Job("nodes"), Job("step"), Job("memory"), *baked, Job("noop"), *unshaped]


def read(path: Path) -> list[Sample]:
    """The warm ones."""
    lines = path.read_text().splitlines() if path.exists() else []
    try:
        return [sample for sample in map(Sample.model_validate_json, lines) if not sample.misses]
    except ValidationError:
        raise refuse(
            "stored-data", "--results", f"{path} has a line that is no sample.", "Delete it, or name another file."
        ) from None


def append(path: Path, sample: Sample) -> None:
    with path.open("a") as file:
        file.write(sample.model_dump_json() + "\n")
