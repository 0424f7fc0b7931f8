"""Runs the harness in a copy of the tree, which later edits cannot disturb, and in which long waits are short."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
COPIED = ("gpurig", "components", "bootstrap", "stacks", "tests/support", "tests/faults", "tests/standins/nvidia")
# Each of these would add up to ten idle minutes to a fault.
SHORTER = {
    "components/remote.py": {"DIAL_ERROR_LIMIT": 10},
    "gpurig/remote/command.py": {"TIMEOUT_SECONDS": 15},
    "bootstrap/lib/common.sh": {"RETRY_SECONDS": 0},
    "bootstrap/lib/fetch.sh": {"STALL_SECONDS": 2},
}


def copy_tree(tree):
    for name in COPIED:
        shutil.copytree(ROOT / name, tree / name)
    for name in ("__main__.py", "Pulumi.yaml"):
        shutil.copy(ROOT / name, tree)
    (tree / "gpurig/components").symlink_to("../components")
    for name, waits in SHORTER.items():
        text = (tree / name).read_text()
        for wait, value in waits.items():
            text, found = re.subn(rf"\b({wait} ?= ?)\d+", rf"\g<1>{value}", text)
            assert found, f"{name} no longer sets {wait}"
        (tree / name).write_text(text)


# Each of a thousand Pythons would compile the program again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
with tempfile.TemporaryDirectory(prefix="faults-tree-") as folder:
    copy_tree(Path(folder))
    command = [sys.executable, "-P", "-c", "from faults.command import main; raise SystemExit(main())", *sys.argv[1:]]
    sys.exit(subprocess.call(command, env=os.environ | {"PYTHONPATH": f"{folder}{os.pathsep}{folder}/tests"}))
