"""A Pulumi program of the user's own, on the stand-in clouds and guests of a Project."""

import json
import shutil
from contextlib import contextmanager

from gpurig.rehearsal.cloud import StandInCloud
from support.needs import need_sandbox
from support.project import Project

_START = """
import pathlib, pulumi, gpurig.base.paths
gpurig.base.paths.BOOTSTRAP = pathlib.Path({bootstrap!r})
from gpurig.components import GpuMachine
GUESTS = {{"rehearsal": {{"sshPort": {port}}}, "disks": {{"data": "10GB"}}}}
"""


class Program(Project):
    """The project `lab`, in a folder without stacks/. Its stack is `dev`, and GUESTS are sections for each machine."""

    def __init__(self, folder):
        super().__init__(folder)
        self.around, self.folder = folder, folder / "lab"
        shutil.rmtree(folder / "stacks")
        (folder / "Pulumi.yaml").unlink()
        self.folder.mkdir()
        runtime = {"name": "python", "options": {"virtualenv": str(folder / ".venv")}}
        (self.folder / "Pulumi.yaml").write_text(json.dumps({"name": "lab", "runtime": runtime}))
        self.pulumi("stack", "init", "dev")

    def write(self, code):
        start = _START.format(bootstrap=str(self.around / "bootstrap"), port=self.port)
        (self.folder / "__main__.py").write_text(start + code)

    def up(self, *arguments, fails=False):
        return self.pulumi("up", "--stack", "dev", "--yes", "--skip-preview", *arguments, fails=fails)

    def stored(self):
        """What gpurig must leave as it is: the stack's file, its state and its history."""
        files = [self.folder / "Pulumi.dev.yaml", *(self.around / "state/.pulumi").rglob("lab/**/*.json")]
        return {path: path.read_bytes() for path in files}

    def clean_up(self):
        super().clean_up()
        for cloud in map(StandInCloud, self.cloud.folder.glob("profile-*")):
            for resource_id in cloud.ids():
                cloud.remove(resource_id)


@contextmanager
def program_with_guests(folder):
    need_sandbox("nspawn")
    program = Program(folder)
    try:
        yield program
    finally:
        program.clean_up()
