"""Times `gpurig plan` against a `pulumi preview` of an empty program: .venv/bin/python benchmarks/plan.py"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUNS = 15
MAX_RATIO, MAX_MEGABYTES = 0.2, 100


def measure(command: list[str], folder: Path, environment: dict[str, str]) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    began = time.perf_counter()
    process = subprocess.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return time.perf_counter() - began, usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "Pulumi.yaml").write_text("name: empty\nruntime: {name: python, options: {virtualenv: .venv}}\n")
        (folder / "__main__.py").write_text("import pulumi\n")
        (folder / ".venv").symlink_to(sys.prefix)
        environment = os.environ | {
            "PATH": os.pathsep.join([os.environ["PATH"], str(Path(sys.executable).parent)]),
            "PULUMI_BACKEND_URL": f"file://{folder}",
            "PULUMI_HOME": str(folder / "home"),
            "PULUMI_CONFIG_PASSPHRASE": "",
            "PULUMI_SKIP_UPDATE_CHECK": "true",
            "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
        }
        # Both sides run on cached bytecode, as they do for a user.
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        measure(["pulumi", "stack", "init", "empty"], folder, environment)
        commands = [["gpurig", "plan", "gcp-t4-exla"], ["pulumi", "preview", "--non-interactive"]]
        rounds = [[measure(command, folder, environment) for command in commands] for _ in range(RUNS + 1)][1:]

    medians = []
    for index, command in enumerate(commands):
        seconds = [round_[index][0] for round_ in rounds]
        medians.append(statistics.median(seconds))
        print(f"{' '.join(command[:2])}: {medians[-1]:.2f} s ({min(seconds):.2f} to {max(seconds):.2f})")
    ratio, megabytes = medians[0] / medians[1], max(round_[0][1] for round_ in rounds)
    print(f"ratio {ratio:.3f}, target {MAX_RATIO}; peak {megabytes:.0f} MB, target {MAX_MEGABYTES}")
    return 0 if ratio <= MAX_RATIO and megabytes < MAX_MEGABYTES else 1


if __name__ == "__main__":
    sys.exit(main())
