"""The folder that holds a rehearsal's cloud: a JSON file per resource, guests for VMs, files for disks."""

import hashlib
import json
import random
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from pydantic import BaseModel, Field

from gpurig.base.files import replace_file
from gpurig.config.defaults import GUEST_OS, GUEST_SUITES, guest_system
from gpurig.sandbox.guest import Guest, free_port
from gpurig.spec import Backend


class Settings(BaseModel):
    format: int = 1
    # A guest cannot use port 22, which this computer's own sshd may hold on every address.
    ssh_port: int = Field(default_factory=free_port)
    backend: Backend = "auto"


def loopback_address() -> str:
    return f"127.{random.randint(1, 254)}.{random.randint(0, 255)}.{random.randint(2, 254)}"


def stand_in_ami(parameter: str, release: str) -> str:
    """Returns an AMI id. An instance gets only this id, so the id's end encodes any system other than the default."""
    system, digits = guest_system(parameter), _digest(release)[:17]
    return f"ami-{digits if system == GUEST_OS else digits[:9] + _digest(system)[:8]}"


def system_of_ami(ami: str) -> str:
    return next((system for system in GUEST_SUITES if ami.endswith(_digest(system)[:8])), GUEST_OS)


def _file_of(resource_id: str, suffix: str) -> str:
    return f"resources/{resource_id.replace('/', '+')}{suffix}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@dataclass(frozen=True)
class StandInCloud:
    folder: Path

    def read(self, name: str) -> dict[str, Any] | None:
        try:
            return dict(json.loads((self.folder / name).read_bytes()))
        except FileNotFoundError:  # another thread may also have just removed the file
            return None

    def write(self, name: str, content: dict[str, Any]) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        replace_file(self.folder / name, json.dumps(content, indent=2).encode())

    def open(self, backend: Backend | None = None) -> Settings:
        """Returns the settings, and creates them on first use."""
        settings = Settings.model_validate((stored := self.read("settings.json")) or {})
        if backend or not stored:
            settings.backend = backend or settings.backend
            self.write("settings.json", settings.model_dump())
        return settings

    def of_profile(self, profile: str | None) -> Self:
        """Returns the profile's own cloud, as each AWS profile is an account. GCP projects share a folder."""
        return replace(self, folder=self.folder / f"profile-{quote(profile, safe='')}") if profile else self

    def get(self, resource_id: str) -> dict[str, Any] | None:
        return self.read(_file_of(resource_id, ".json"))

    def put(self, resource_id: str, record: dict[str, Any]) -> None:
        self.write(_file_of(resource_id, ".json"), record | {"id": resource_id})

    def remove(self, resource_id: str) -> None:
        self.guest(resource_id).remove()
        for suffix in (".img", ".json"):
            (self.folder / _file_of(resource_id, suffix)).unlink(missing_ok=True)

    def clouds(self) -> set[str]:
        """Returns the names of the clouds that have resources in this folder."""
        return {"gcp" if one.startswith(("projects/", "users/")) else "aws" for one in self.ids()}

    def ids(self, kind: str = "") -> list[str]:
        names = (path.stem.replace("+", "/") for path in (self.folder / "resources").glob("*.json"))
        return sorted(name for name in names if f"/{kind}" in name)

    def guest(self, resource_id: str) -> Guest:
        return Guest(self.folder / _file_of(resource_id, ".guest"))

    def disk_file(self, resource_id: str) -> Path:
        return self.folder / _file_of(resource_id, ".img")

    def copy_disk(self, source_id: str, copy_id: str) -> None:
        """Copies a disk's or a snapshot's file. Uses cp, because Python's copy would fill in a sparse file's holes."""
        subprocess.run(["cp", "--sparse=always", self.disk_file(source_id), self.disk_file(copy_id)], check=True)
