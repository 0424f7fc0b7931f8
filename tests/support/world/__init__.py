"""Projects on the real engine and the stand-in clouds, without guests. docs/development.md has an example."""

import json
import os
import shutil
from contextlib import contextmanager

import yaml

from gpurig.base import paths
from gpurig.base.names import new_project_name
from gpurig.base.paths import CLOUD_LINK
from support.world.clouds import Clouds
from support.world.machines import LightCloud
from support.world.running import At as At
from support.world.running import Run
from support.world.things import things_in
from support.world.tools import open_tools as open_tools

_ACCOUNT_KEYS = {"gcp": "gcp:project", "aws": "aws:profile"}


class World:
    """Runs one command at a time, so every call to a cloud is that command's."""

    def __init__(self, folder, tools):
        self.folder, self.tools, self.address = folder, tools, str(tools.sockets / "clouds")
        self.cloud = LightCloud(folder / "cloud")
        self.port = self.cloud.open("nspawn").ssh_port
        self.clouds = Clouds(self.cloud)

    def project(self, name, unique=False, backend=None, user=None):
        """A clone of ours, or a `unique` one as from `init`. It shares a `backend` or a `user`'s home by name."""
        return Project(self, name, new_project_name(name) if unique else "gpurig", backend or name, user or name)

    def things(self, kind=None):
        return [thing for thing in things_in(self.cloud) if kind in (None, thing.kind)]


@contextmanager
def open_world(folder, tools):
    world = World(folder, tools)
    (link := tools.venv / "bin" / CLOUD_LINK).unlink(missing_ok=True)
    link.symlink_to(world.cloud.folder)
    with world.clouds.open(world.address):
        yield world


class Project:
    def __init__(self, world, name, pulumi_name, backend, user):
        self.world, self.name, self.pulumi_name = world, name, pulumi_name
        self.folder, self.backend = world.folder / name, world.folder / "backends" / backend
        home, tools = world.folder / "homes" / user, world.tools
        for folder in (self.folder / "stacks", self.backend, home / "tmp"):
            folder.mkdir(parents=True, exist_ok=True)
        templates = paths.ROOT / "gpurig" / "project" / "templates"
        settings = yaml.safe_load((paths.ROOT / "Pulumi.yaml").read_text()) | {"name": pulumi_name}
        (self.folder / "Pulumi.yaml").write_text(yaml.safe_dump(settings))
        shutil.copy(templates / "main.py.txt", self.folder / "__main__.py")
        (self.folder / ".venv").symlink_to(tools.venv)
        self.environment = os.environ | {
            "PATH": os.pathsep.join([str(tools.venv / "bin"), os.environ["PATH"]]),
            "HOME": str(home),
            "TMPDIR": str(home / "tmp"),
            "GPURIG_HOME": str(home / "gpurig"),
            "PULUMI_HOME": str(home / ".pulumi"),
            "PULUMI_BACKEND_URL": f"file://{self.backend}",
            "PULUMI_CONFIG_PASSPHRASE": "test",
            "SSH_AUTH_SOCK": "",
            "WORLD_FORKS": str(tools.sockets / "forks"),
            "WORLD_CLOUDS": world.address,
            # Go would spend more on collecting garbage, and on waking its threads, than on the work.
            "GOGC": "off",
            "GOMEMLIMIT": "1GiB",
            "GOMAXPROCS": "1",
        }

    def stack_file(self, stack):
        return self.folder / "stacks" / f"Pulumi.{stack}.yaml"

    def write(self, stack, cloud="gcp", account="team-a", machine=None, **sections):
        """As an edit would, it keeps what Pulumi has put beside `config:`."""
        config = {_ACCOUNT_KEYS[cloud]: account} if account else {}
        sections |= {"machine": {"cloud": cloud, "gpu": "none"} | (machine or {})}
        sections |= {"rehearsal": {"sshPort": self.world.port}}
        config |= {f"gpurig:{name}": section for name, section in sections.items()}
        file = self.stack_file(stack)
        kept = [line for line in file.read_text().splitlines(True) if "encryptionsalt" in line] if file.exists() else []
        file.write_text("".join(kept) + yaml.safe_dump({"config": config}))

    def gpurig(self, *arguments, **options):
        return self.run("python", "-m", "gpurig", *arguments, **options)

    def pulumi(self, *arguments, **options):
        return self.run("pulumi", "--non-interactive", "--color=never", *arguments, **options)

    def bare_up(self, stack, **options):
        """As a user would, it makes the stack if the backend has none."""
        if not self._state_file(stack).exists():
            self.pulumi("stack", "init", stack)
        return self.pulumi("up", "--stack", stack, "--yes", "--skip-preview", **options)

    def run(self, program, *arguments, interrupt=None, kill=None, environment=None):
        """Returns a Result whatever the status. `interrupt` or `kill` is an At."""
        command = [self.world.tools.venv / "bin" / program, *arguments]
        return Run(self.world, interrupt, kill).to_the_end(command, self.folder, self.environment | (environment or {}))

    def lose_state(self, stack=None):
        """Of one stack, or else the whole backend."""
        if stack is None:
            shutil.rmtree(self.backend)
            self.backend.mkdir()
            return
        file = self._state_file(stack)
        for path in file.parent.glob(f"{file.name}*"):
            path.unlink()
        for kind in ("history", "backups", "locks/organization"):
            shutil.rmtree(self.backend / ".pulumi" / kind / self.pulumi_name / stack, ignore_errors=True)

    def states(self):
        """By stack, its state as the backend has stored it."""
        return {file.stem: file.read_bytes() for file in self._state_file("any").parent.glob("*.json")}

    def held(self, stack):
        """The ids that the stack's state lists."""
        latest = json.loads(self.states().get(stack, "{}")).get("checkpoint", {}).get("latest") or {}
        return {resource["id"] for resource in latest.get("resources") or [] if "id" in resource}

    def _state_file(self, stack):
        return self.backend / ".pulumi" / "stacks" / self.pulumi_name / f"{stack}.json"
