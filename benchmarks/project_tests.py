"""Times `pytest` in a new project from `gpurig init`: .venv/bin/python -m benchmarks.project_tests"""

import os
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.plan import measure

RUNS, MAX_SECONDS = 5, 10
STACKS = ("gcp-t4-exla", "aws-l4-pytorch", "gcp-h100-cluster")


def main() -> int:
    environment = os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    slowest = 0.0
    for stack in STACKS:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name, "project")
            measure(["gpurig", "init", str(folder), "--from", stack], Path(name), environment)
            # With an empty cache, the first run compiles every module, as it does after an install by uv.
            cached = environment | {"PYTHONPYCACHEPREFIX": str(Path(name, "bytecode"))}
            first, *later = (measure(["pytest"], folder, cached)[0] for _ in range(RUNS + 1))
        print(f"{stack}: {first:.1f} s at first, then {statistics.median(later):.1f} s")
        slowest = max(slowest, first, *later)
    print(f"target {MAX_SECONDS} s")
    return 0 if slowest < MAX_SECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
