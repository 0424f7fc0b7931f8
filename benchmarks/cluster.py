"""Times `pulumi preview` of a new cluster on GCP's stand-in, at two sizes: .venv/bin/python -m benchmarks.cluster"""

import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.speed.stacks import enter_project, timed
from gpurig.base import paths
from gpurig.config import stackfile
from gpurig.engine.workspace import open_stack
from gpurig.state.target import Target

RUNS = 3
FEW, MANY, MAX_RATIO = 8, 80, 10


def preview(nodes: int) -> float:
    edits = [f"machine.nodes={nodes}", "limits.hourlyCost=100000"]
    file = stackfile.load(str(paths.ROOT / "stacks" / "Pulumi.gcp-h100-cluster.yaml"), edits)
    with open_stack(Target.of(file, rehearsal=True), create=True) as stack:
        assert stack
        command = ["pulumi", "preview", "--non-interactive", "--stack", stack.name]
        return timed(f"preview-{nodes}", command, stack.workspace.env_vars, stack.workspace.work_dir)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        enter_project(Path(folder))
        Path("__main__.py").write_text((paths.ROOT / "__main__.py").read_text())
        preview(FEW)
        rounds = [{nodes: preview(nodes) for nodes in (FEW, MANY)} for _ in range(RUNS)]
    medians = {}
    for nodes in (FEW, MANY):
        seconds = [one[nodes] for one in rounds]
        medians[nodes] = statistics.median(seconds)
        print(f"{nodes} nodes: {medians[nodes]:.1f} s ({min(seconds):.1f} to {max(seconds):.1f})")
    print(f"ratio {medians[MANY] / medians[FEW]:.1f}, target {MAX_RATIO}")
    return int(medians[MANY] > MAX_RATIO * medians[FEW])


if __name__ == "__main__":
    sys.exit(main())
