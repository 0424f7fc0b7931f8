"""The notes by which `down` takes back a step's changes to an existing host."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from gpurig.base import paths

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the steps use GNU tools")


def run_step(folder, script):
    variables = {"PATH": os.environ["PATH"], "STEP": "driver", "STATE": str(folder), "WORK": str(folder)}
    command = ["bash", "-c", f"source lib/common.sh; {script}"]
    return subprocess.run(command, cwd=paths.BOOTSTRAP, env=variables, capture_output=True, text=True, check=False)


def copy_of(file, kind):
    return file.parent / "undo/driver" / kind / file.relative_to("/")


@pytest.mark.parametrize("status", [0, 3])
def test_a_steps_own_clean_up_runs_beside_the_notes(tmp_path, status):
    script = f"""at_exit 'echo $EXIT_STATUS'; will_change "$WORK/list"; echo ours >"$WORK/list"; exit {status}"""
    ran = run_step(tmp_path, script)
    assert (ran.returncode, ran.stdout) == (status, f"{status}\n")
    assert copy_of(tmp_path / "list", "after").read_text() == "ours\n"


@pytest.mark.parametrize("has_copies", [True, False])
def test_a_file_with_no_copy_to_compare_with_counts_as_edited(tmp_path, has_copies):
    run_step(tmp_path, 'will_change "$WORK/list"; echo ours >"$WORK/list"')
    if not has_copies:
        shutil.rmtree(tmp_path / "undo/driver/after")
    assert run_step(tmp_path, "true").returncode == 0
    assert copy_of(tmp_path / "list", "edited").exists() != has_copies


def test_no_step_replaces_the_exit_trap():
    scripts = [script for script in paths.BOOTSTRAP.rglob("*.sh") if script.parent.name != "mac"]
    assert [script.name for script in scripts if re.search(r"\btrap .* EXIT", script.read_text())] == ["common.sh"]
