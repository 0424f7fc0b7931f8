"""The programs on a world's PATH. They take some seconds to set up, and then serve one world after another."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from gpurig.base import paths
from support.needs import need_program
from support.world.quick_cli import quickened

_CLIENTS = ("python", "ssh", "pulumi-resource-gcp", "pulumi-resource-aws", "pulumi-resource-command")


@dataclass(frozen=True)
class Tools:
    venv: Path
    # A socket's path must be short, so these have a folder of their own.
    sockets: Path
    fork_server: psutil.Process

    def cpu_seconds(self):
        """Of this process and of all that it has started."""
        return sum(os.times()[:4]) + sum(self.fork_server.cpu_times()[:4])


@contextmanager
def open_tools(folder, stock_cli=False):
    """Needs Linux. With `stock_cli`, Pulumi is not even quickened."""
    _write_programs(folder / "venv" / "bin", stock_cli)
    # No script runs, and the state would hold each of them twice.
    shutil.copytree(paths.BOOTSTRAP, folder / "bootstrap", copy_function=lambda _, copy: Path(copy).touch())
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), "PYDANTIC_DISABLE_PLUGINS": "__all__"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory(prefix="world-") as sockets:
        command = [sys.executable, "-P", "-m", "support.world.forks", folder, f"{sockets}/forks"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=environment, start_new_session=True, **pipes) as server:
            assert server.stdout.readline() == b"ready\n", "the fork server did not start"
            yield Tools(folder / "venv", Path(sockets), psutil.Process(server.pid))


def _write_programs(folder, stock_cli):
    folder.mkdir(parents=True)
    for name in _CLIENTS:
        (folder / name).write_text(f"#!{sys.executable} -IS\n{Path(__file__).with_name('client.py').read_text()}")
        (folder / name).chmod(0o755)
    cli = Path(need_program("pulumi")).resolve()
    for beside in cli.parent.glob("pulumi-language-python*"):
        (folder / beside.name).symlink_to(beside)
    if stock_cli or not any(folder.glob("pulumi-language-*")):
        (folder / "pulumi").symlink_to(cli)
    else:
        (folder / "pulumi").write_bytes(quickened(cli.read_bytes()))
        (folder / "pulumi").chmod(0o755)
