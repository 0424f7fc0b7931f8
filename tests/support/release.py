"""A user's clone of gpurig, first at the last release and then updated to this code.

The commands, the program, `ready`, `prepare` and the jobs are each version's own. Only the installing is left out.
"""

import json
import os
import shutil
import subprocess
import sys

from gpurig.base import paths
from support.needs import lacking, need_program

RELEASE = "ce52ff13daa6727e4f9a0833550adab303e5b993"
STACK = "mine"
_CODE = ("gpurig", "components", "bootstrap", "__main__.py", "Pulumi.yaml")
_VERIFY = 'source lib/common.sh\necho "check|not verified|all|light steps" | python3 tools/report.py >result.json\n'
# For the end of the last library that `prepare` reads.
_NO_INSTALLS = """
for name in apt_{update,install} hold_kernel has_foreign_driver disable_nouveau enable_components make_tools_python; do
  eval "$name() { :; }"
done
for name in pip python; do install -D /dev/stdin "$GPURIG/tools/bin/$name" <<<'#!/bin/sh'; done
"""


class Clone:
    def __init__(self, folder, config, environment=()):
        self.folder = folder
        need_program("pulumi")
        archive = subprocess.run(["git", "-C", paths.ROOT, "archive", RELEASE, *_CODE], capture_output=True)
        if archive.returncode:
            lacking("this checkout lacks the last release; run `git fetch --unshallow`")
        (folder / "stacks").mkdir(parents=True)
        subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
        (folder / f"stacks/Pulumi.{STACK}.yaml").write_text(json.dumps({"config": config}))
        self.environment = os.environ | {"PYTHONPATH": str(folder), "PULUMI_CONFIG_PASSPHRASE": "test"}
        self.environment |= dict(environment)
        self._lighten()

    def update(self):
        """As `git pull` does."""
        for name in _CODE:
            if (paths.ROOT / name).is_dir():
                shutil.rmtree(self.folder / name)
                shutil.copytree(paths.ROOT / name, self.folder / name, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(paths.ROOT / name, self.folder)
        self._lighten()

    def _lighten(self):
        for script in (self.folder / "bootstrap/steps").glob("*.sh"):
            if script.stem not in ("ready", "prepare"):
                script.write_text(_VERIFY if script.stem == "verify" else "true\n")
        with (self.folder / "bootstrap/lib/tools.sh").open("a") as library:
            library.write(_NO_INSTALLS)

    def gpurig(self, command, *arguments):
        done = subprocess.run(
            [sys.executable, "-m", "gpurig", command, STACK, *arguments],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr + done.stdout[-2000:]
        print(f"$ gpurig {command} {' '.join(arguments)}\n{done.stderr}")
        return done.stdout.strip()
