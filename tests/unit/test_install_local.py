"""Which copy of a project an environment imports."""

import os
import subprocess
import venv

from support.index import write

from gpurig.base import paths


def test_of_two_colleagues_copies_the_one_that_was_synced_last_is_imported(tmp_path):
    venv.create(prefix := tmp_path / "env", symlinks=True)
    variables = os.environ | {"CONDA_PREFIX": str(prefix), "PATH": f"{prefix}/bin:{os.environ['PATH']}"}

    def sync_and_import(name):
        folder = write(tmp_path / name, {"src/lab.py": f"print({name!r})"})
        tool = ["bash", paths.BOOTSTRAP / "tools/install-local.sh", "folder", folder, "."]
        commands = (tool, [prefix / "bin/python", "-Bc", "import lab"])
        return "".join(subprocess.check_output(command, env=variables, text=True) for command in commands).split()

    assert [sync_and_import(name) for name in ("ada", "bob", "ada", "ada")] == [
        ["installed", "ada"],
        ["installed", "bob"],
        ["installed", "ada"],
        ["ada"],
    ]
