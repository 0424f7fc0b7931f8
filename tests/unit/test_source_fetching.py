"""A build's source, from a server on loopback that accepts a request and never answers it."""

import os
import shutil
import socket
import subprocess

import pytest
from support.needs import need_program

from gpurig.base.paths import BOOTSTRAP


@pytest.mark.slow
def test_a_fetch_that_stalls_ends_and_is_tried_again(tmp_path):
    need_program("git")
    shutil.copytree(BOOTSTRAP / "lib", tmp_path / "lib", ignore=shutil.ignore_patterns("notes.sh"))
    (tmp_path / "env.sh").touch()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    script = "source lib/common.sh; source lib/build.sh; source=. RETRY_SECONDS=0 GIT_STALL_SECONDS=1; fetch_source"
    with socket.create_server(("127.0.0.1", 0)) as server:
        variables = dict.fromkeys(("GPURIG", "WORK", "PREFIX"), tmp_path) | {
            "PATH": os.environ["PATH"],
            "ON_HOST": "yes",
        }
        variables |= {"REPOSITORY": f"http://127.0.0.1:{server.getsockname()[1]}/a.git", "REVISION": "v1"}
        done = subprocess.run(["bash", "-c", script], cwd=tmp_path, env=variables, capture_output=True, timeout=40)
    assert done.stderr.count(b"too slow") == 4
    assert "cannot fetch from" in (tmp_path / "cause").read_text()
