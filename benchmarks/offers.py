"""Times `gpurig offers` against `gpurig plan`: .venv/bin/python -m benchmarks.offers"""

import os
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.plan import measure

RUNS = 7
# The arguments of `offers`, the stack that `plan` gets, and the highest ratio of their times.
CASES = [
    ([], "gcp-t4-exla", 1.1),
    (["gcp-t4-exla"], "gcp-t4-exla", 2),
    (["aws-l4-pytorch"], "aws-l4-pytorch", 2),
    (["aws-t4-nlp"], "aws-t4-nlp", 2),
    (["gcp-l4-vllm"], "gcp-l4-vllm", 2),
]


def main() -> int:
    missed = 0
    with tempfile.TemporaryDirectory() as folder:
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        environment = os.environ | {"PATH": path, "GPURIG_HOME": folder}
        # Both sides run on cached bytecode, as they do for a user.
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        for arguments, stack, target in CASES:
            commands = [["gpurig", "offers", *arguments], ["gpurig", "plan", stack]]
            rounds = [[measure(one, Path(folder), environment)[0] for one in commands] for _ in range(RUNS + 1)][1:]
            offers, plan = map(statistics.median, zip(*rounds, strict=True))
            ratio = offers / plan
            print(f"{' '.join(commands[0])}: {offers:.2f} s; plan: {plan:.2f} s; ratio {ratio:.2f}, target {target}")
            missed += ratio > target
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
