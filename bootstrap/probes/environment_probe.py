"""Each package that the user listed imports, and each framework in the environment passes its own probe."""

import argparse
import importlib.util
import re
import subprocess
import sys
from pathlib import Path
from typing import Dict, List, Tuple

HERE = Path(__file__).parent
FRAMEWORKS = {"pytorch": "torch", "jax": "jax", "tensorflow": "tensorflow"}
# What a library says when it is imported on a machine without NVIDIA's driver or toolkit.
NEEDS_GPU = re.compile(
    r"libcuda\.so|libnvidia|libcudart|no NVIDIA driver|No CUDA GPUs|CUDA_HOME|active drivers", re.IGNORECASE
)


def run(script: str, *arguments: str) -> Tuple[int, str]:
    command = [sys.executable, "-B", str(HERE / script), *arguments]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, encoding="utf-8", errors="replace", check=False
    )
    return done.returncode, done.stdout


def import_all(names: List[str]) -> Dict[str, str]:
    """One process is fastest. A package that fails there is tried again alone, since others may disturb it."""
    outcomes: Dict[str, str] = {}
    while len(outcomes) < len(names):
        waiting = [name for name in names if name not in outcomes]
        status, printed = run("imports.py", *waiting)
        found = dict(re.findall(r"^import\|(.*?)\|(.*)$", printed, re.MULTILINE))
        if len(found) < len(waiting):
            found[waiting[len(found)]] = f"failed Python ended with status {status}"
        for name, outcome in found.items():
            outcomes[name] = (
                import_all([name])[name] if outcome.startswith("failed") and name != waiting[0] else outcome
            )
    return outcomes


def check_imports(environment: str, names: List[str], gpus: int, may_fail: bool) -> None:
    if names and not importlib.util.find_spec("importlib.metadata"):
        print(f"check|not verified|{environment}-imports|before 3.8, Python cannot look up a package's modules")
        return
    outcomes = import_all(names)
    failed = {
        name.rstrip("?"): outcome[len("failed ") :]
        for name, outcome in outcomes.items()
        if outcome.startswith("failed")
    }
    excused = [name for name, error in failed.items() if may_fail or (not gpus and NEEDS_GPU.search(error))]
    broken = [f"{name} ({error})" for name, error in failed.items() if name not in excused]
    if broken:
        sys.exit(
            f"In {environment}, these do not import: {'; '.join(broken)}. To accept that, add imports to ignoreRules."
        )
    imported = [name.rstrip("?") for name, outcome in outcomes.items() if outcome == "imported"]
    if imported:
        more = f" and {len(imported) - 5} more" if len(imported) > 5 else ""
        print(f"check|passed|{environment}-imports|{', '.join(imported[:5])}{more}")
    for name in excused:
        print(f"check|not verified|{environment}-{name}|{failed[name]}")


def check_frameworks(environment: str, gpus: int, on_cpu: List[str]) -> None:
    present = [name for name, module in FRAMEWORKS.items() if is_installed(module)]
    for name in present:
        status, printed = run(f"{name}_probe.py", "0" if name in on_cpu else str(gpus))
        if status != 0:
            sys.exit(f"In {environment}, the {name} probe failed.")
        for verdict, check, detail in re.findall(r"^check\|(.*?)\|(.*?)\|(.*)$", printed, re.MULTILINE):
            is_cpu_build = gpus and name in on_cpu and verdict != "passed"
            # Beside a framework that uses the GPU, another one for the CPU is usual.
            if not (is_cpu_build and set(present) - set(on_cpu)):
                title = check if name == environment else f"{environment}-{check}"
                print(f"check|{verdict}|{title}|{'this build has no CUDA' if is_cpu_build else detail}")


def is_installed(module: str) -> bool:
    """A folder that another package left under that name does not count."""
    found = importlib.util.find_spec(module)
    return bool(found and found.origin and found.origin != "namespace")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--name", required=True)
    for option in ("--packages", "--on-cpu"):
        parser.add_argument(option, type=lambda text: text.split(",") if text else [], default=[])
    parser.add_argument("--may-fail", action="store_true")
    parser.add_argument("gpus", type=int)
    given = parser.parse_args()
    check_imports(given.name, given.packages, given.gpus, given.may_fail)
    check_frameworks(given.name, given.gpus, given.on_cpu)
